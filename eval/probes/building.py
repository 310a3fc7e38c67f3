"""Selecting the coherent examples of a split, and making incoherent ones of it (Table 9)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.data_shards.sources.word_lists import read_word_lists
from longloom.data_shards.teacher import fetch_teacher, load_teacher
from longloom.data_shards.text.languages import is_english, language_name
from longloom.data_shards.text.negation import Negation
from longloom.errors import InputError, suggest
from longloom.eval.findings import digest
from longloom.eval.probes.grammar import Filter, load_filter
from longloom.eval.probes.links import Links
from longloom.eval.probes.model_names import identity, is_ours
from longloom.eval.probes.movers import story_similarities
from longloom.eval.probes.probe_set import ASPECTS, COHERENT, ProbeExample, ProbeSet
from longloom.eval.probes.relatedness import Relatedness
from longloom.eval.probes.repetition import Stage, load_step, repetitions
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.record.overlap import check_split

DEFAULT_FILTER = "google-t5/t5-base"
DEFAULT_PARAPHRASER = ("google/flan-t5-base::Paraphrase:",)
_WEAKLY_RELATED = 563 / 4909  # The paper's share. Its threshold holds for its own encoder alone.
_EDITS = 1  # Raise it when a change gives other examples, so that saved sets are built anew.

Edits = Callable[[Sequence[str], np.random.Generator], dict[str, list[str]]]


@dataclass(frozen=True)
class ProbeDesign:
    """All that a set is built from."""

    corpus: Corpus
    split: str = "test"
    limit: int | None = None
    aspects: Sequence[str] = ASPECTS
    seed: int = 0
    words: Path | None = None
    filter: str | None = DEFAULT_FILTER
    paraphraser: Sequence[str] = DEFAULT_PARAPHRASER
    encoder: str | None = None

    def __post_init__(self) -> None:
        language = self.corpus.conventions.language
        if not is_english(language):
            raise InputError(
                f"The probes edit and filter text by English grammar, and {self.corpus.path} is in "
                f"{language_name(language)}. `longloom analyse` and order-auc work in any language."
            )

    def fetch_models(self) -> None:
        """Enough of those on the hub to know their commits."""
        paraphrasers = self.paraphraser if "repetition" in self.aspects else ()
        with suppress(InputError):  # Loading the model says why, if a set has to be built.
            for name in (self.filter or "", *paraphrasers):
                model = name.partition("::")[0]
                if model and not is_ours(model):
                    find_backbone(model, weights=False)
            if {"repetition", "relatedness"} & set(self.aspects):
                fetch_teacher(self.encoder or self.corpus.teacher)

    def settings(self, identity: Callable[[str], str] = identity) -> dict[str, Any]:
        check_split(self.corpus, self.split)
        for aspect in set(self.aspects) - set(ASPECTS):
            raise InputError(f"'{aspect}' is no aspect. {suggest(aspect, ASPECTS)}")
        size = self.corpus.splits[self.split]
        return {
            "corpus": self.corpus.fingerprint,
            "split": self.split,
            "records": min(size, self.limit or size),
            "aspects": [aspect for aspect in ASPECTS if aspect in self.aspects],
            "seed": self.seed,
            "words": digest(read_word_lists(self.words)),
            "filter": self.filter and identity(self.filter),
            "paraphraser": [identity(name) for name in self.paraphraser if "repetition" in self.aspects],
            "encoder": identity(self.encoder or self.corpus.teacher),
            "edits": _EDITS,
        }


def build_set(design: ProbeDesign, device: torch.device, stage: Stage) -> ProbeSet:
    """`stage` is told of each long piece of work."""
    design.fetch_models()
    settings = design.settings()
    # Loaded first, so that a wrong name is found before the work.
    grammar = load_filter(design.filter, device) if design.filter else None
    builder = _Builder(design, design.encoder or design.corpus.teacher, device, stage)
    examples = [example for aspect in settings["aspects"] for example in builder.examples(aspect)]
    if grammar:
        examples = builder.graded(examples, grammar)
    return ProbeSet(settings | builder.facts, examples)


class _Builder:
    def __init__(self, design: ProbeDesign, encoder: str, device: torch.device, stage: Stage) -> None:
        self._design = design
        self._encoder = encoder
        self._device = device
        self._stage = stage
        self._lists = read_word_lists(design.words)
        self._conventions = design.corpus.conventions
        records = list(design.corpus.records(design.split, design.limit))
        self._prompts = [record["prompt"] for record in records]
        self._stories = [record["sentences"] for record in records]
        self.facts: dict[str, Any] = {}

    def examples(self, aspect: str) -> Iterator[ProbeExample]:
        stories = self._stories
        place = ASPECTS.index(aspect)
        randoms = [random_stream(self._design.seed, Purpose.PROBE, place, i) for i in range(len(stories))]
        if aspect == "repetition":
            selected: list[int] = []
            changed = self._repeated(randoms)
        elif aspect == "relatedness":
            selected = self._weakly_related()
            changed = self._edited(Relatedness(stories).edits, randoms)
        else:
            is_cased = not self._conventions.lower_case
            editor = Negation(self._lists) if aspect == "negation" else Links(aspect, self._lists, is_cased)
            selected = [i for i, story in enumerate(stories) if editor.selects(story)]
            changed = self._edited(editor.edits, randoms)
        yield from (ProbeExample(aspect, COHERENT, i, self._prompts[i], stories[i]) for i in selected)
        for i, (kind, story) in sorted(changed.items()):
            yield ProbeExample(aspect, kind, i, self._prompts[i], stories[i], story)

    def _edited(
        self, edits: Edits, randoms: Sequence[np.random.Generator]
    ) -> dict[int, tuple[str, list[str]]]:
        """The kinds that a story allows are equally likely."""
        found = {}
        for i, (story, random) in enumerate(zip(self._stories, randoms, strict=True)):
            options = [option for option in edits(story, random).items() if option[1] != story]
            if options:
                found[i] = options[random.integers(len(options))]
        return found

    def _repeated(self, randoms: Sequence[np.random.Generator]) -> dict[int, tuple[str, list[str]]]:
        steps = [load_step(name, self._device) for name in self._design.paraphraser]
        encoder = load_teacher(self._encoder, str(self._device))
        found = repetitions(self._stories, randoms, steps, encoder, self._conventions, self._stage)
        return {i: ("paraphrase", story) for i, story in found.items()}

    def _weakly_related(self) -> list[int]:
        texts = [[prompt, *story] for prompt, story in zip(self._prompts, self._stories, strict=True)]
        encoder = load_teacher(self._encoder, str(self._device))
        found = story_similarities(texts, encoder, self._stage("Moving words", len(texts)))
        ranked = sorted((value, i) for i, value in enumerate(found) if value is not None)
        weakest = ranked[: max(1, round(_WEAKLY_RELATED * len(ranked)))]
        self.facts["weakly_related_up_to"] = weakest[-1][0] if weakest else None
        return sorted(i for _, i in weakest)

    def graded(self, examples: Sequence[ProbeExample], grammar: Filter) -> list[ProbeExample]:
        def new(example: ProbeExample) -> list[str]:
            return [text for text in example.perturbed or () if text not in example.original]

        texts = list(dict.fromkeys(text for example in examples for text in new(example)))
        prose = [self._conventions.undo(text, {}) for text in texts]
        scores = dict(zip(texts, grammar(prose, self._stage("Checking grammar", len(texts))), strict=True))
        return [replace(e, grammar=min((scores[text] for text in new(e)), default=None)) for e in examples]
