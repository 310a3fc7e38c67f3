"""A trained story model, ready to write: what `longloom.load` returns."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self, overload

import torch
from torch import Tensor

from longloom.data_shards.corpus.order import Purpose, random_stream
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.languages import ENGLISH
from longloom.data_shards.text.sentences import split_sentences
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.storage.locations import Location
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.backbones.truncation import end_of
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.decoding.rules import Rules
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.hardware import choose_device, choose_precision, computing_in
from longloom.trainer.recipe import INT8, Sampling
from longloom.trainer.record.card import find_model
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.files import find_teacher, read_hint
from longloom.trainer.tasks.hint.growing_story import Brief
from longloom.trainer.tasks.hint.layout import Story, StoryLayout
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.prose import Beginning, Prose, Stream, text_of
from longloom.trainer.tasks.hint.sampling import sample_stories
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)

Place = int | tuple[int, int]
"""What a story's random numbers depend on: its prompt's index, and for any but the first its own number."""


@dataclass(frozen=True)
class Written:
    sentences: list[str]
    finished: bool
    """False if the story was stopped at the token limit."""
    prompt_cut: bool
    """Whether the prompt was too long for the model, which then read its end."""
    language: str = ENGLISH
    beginning: str = ""
    """The text that the story was given to start with."""

    @property
    def text(self) -> str:
        return text_of(self.sentences, self.language, self.beginning)


@dataclass(frozen=True, repr=False)
class Storyteller:
    """A trained story model, as `longloom.load` returns it."""

    model: HintModel
    layout: StoryLayout
    card: StoryCard
    device: torch.device
    precision: str
    compiler: StepCompiler | None = field(default=None, kw_only=True)

    @classmethod
    def load(
        cls, path: str | Location, *, device: str = "auto", precision: str = "auto", plugins: Allowed = ()
    ) -> "Storyteller":
        folder = find_model(path)
        card = StoryCard.read(folder).with_plugins(plugins, folder)
        card = replace(card, teacher=find_teacher(card.teacher, folder))
        place = choose_device("cpu" if precision == INT8 and device == "auto" else device)
        may_halve = precision != "fp32"
        if precision != INT8:
            precision = choose_precision(precision, place)
        model = read_hint(folder, place, may_halve).eval()
        layout = StoryLayout(Vocabulary.read(folder), card.max_tokens, card.conventions.language)
        task: Any = task_class(card.task)
        teller = task.storyteller(cls(model, layout, card, place, precision), folder)
        if precision == INT8:
            round_to_int8(model.body)
        return teller

    def with_teacher(self, teacher: str) -> Self:
        """The same model, whose decoding rules are given this sentence embedder."""
        return replace(self, card=replace(self.card, teacher=teacher))

    def steering_teacher(self, sampling: Sampling) -> str:
        """The name of the teacher, if one of these decoding rules reads it. Otherwise empty."""
        return self.card.teacher if Rules(sampling.rules).read_teacher else ""

    def compiled(self) -> Self:
        """The same model, with a decoding step that is compiled at its first use."""
        return replace(self, compiler=StepCompiler.of(self.model.body, self.precision))

    @overload
    def generate(self, prompts: str | None, *, n: None = None, **options: object) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def generate(self, prompts: str | Sequence[str] | None, **options: object) -> list[str]: ...
    def generate(self, prompts: str | Sequence[str] | None, **options: Any) -> str | list[str]:
        """A story for a prompt. For a list of prompts, or with `n`, a list. For the options, see `write`."""
        texts = [story.text for story in self.write(prompts, **options)]
        is_single = (prompts is None or isinstance(prompts, str)) and options.get("n") is None
        return texts[0] if is_single else texts

    def write(
        self,
        prompts: str | Sequence[str] | None,
        *,
        n: int | None = None,
        beginning: str | None = None,
        sentences: int | None = None,
        seed: int | None = None,
        top_p: float | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        rules: Sequence[Any] | None = None,
        batch: int = 32,
        raw: bool = False,
        on_text: Callable[[str], object] | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """Stories, each with `.text`, `.sentences`, `.finished` and `.prompt_cut`.

        Each prompt gets `n` stories, one after the other in the list. Each starts with exactly `beginning`,
        whose first sentence is the prompt if `prompts` is None. Each has `sentences` sentences, with
        those of the beginning. `on_text` is given the text of a single story in pieces, as it is written.

        Settings that are not given are the recipe's. Up to `batch` stories are under way at once.
        Prompts and stories are ordinary prose, whatever the corpus's conventions, unless `raw` is set.
        `rules` replace the recipe's decoding rules: names such as "top-k=50", import paths or your objects.
        """
        sampling = self.card.sampling.changed(
            seed=seed, top_p=top_p, temperature=temperature, max_tokens=max_tokens, rules=rules
        )
        _check_counts(batch=batch, n=n, sentences=sentences)
        texts = [prompts] if isinstance(prompts, str) else None if prompts is None else list(prompts)
        _check_texts(texts, beginning)
        style = Conventions(language=self.layout.language) if raw else self.card.conventions
        start = (
            Beginning() if beginning is None else Beginning.of(beginning, style, self.layout, texts is None)
        )
        common = self._brief(start, sentences, sampling.max_tokens, is_limit_given=max_tokens is not None)
        briefs, places, proses = list[Brief](), list[Place](), list[Prose]()
        for index, text in enumerate(
            split_sentences(start.text, style.language)[:1] if texts is None else texts
        ):
            prompt, names = (text, {}) if raw else self._styled(text)
            prose = Prose(style, start.names | names, start)
            brief = replace(common, prompt=prompt, stands_alone=prose.stands_alone if sentences else None)
            for number in range(n or 1):
                briefs.append(brief)
                places.append((index, number) if number else index)
                proses.append(prose)
        if on_text:
            if len(briefs) != 1:
                raise InputError(f"on_text follows a single story, and these are {len(briefs)}. Ask for one.")
            briefs = [replace(briefs[0], watch=Stream(proses[0], self.layout, on_text))]
        stories = self.sample_briefs(briefs, places, sampling, batch, report)
        self._warn_of_limits(stories)
        return [
            replace(story, sentences=prose.sentences(story.sentences), beginning=start.text)
            for story, prose in zip(stories, proses, strict=True)
        ]

    def _brief(self, start: Beginning, sentences: int | None, limit: int, is_limit_given: bool) -> Brief:
        """What all the stories of a call are asked."""
        window = self.layout.max_tokens
        if sentences is None:
            goes_on = start.text or (is_limit_given and limit > window)
            least = 1 if start.text else 0
            return Brief(beginning=start.tokens, least_sentences=least, max_tokens=limit if goes_on else None)
        new = sentences - len(start.sentences)
        if new < 1:
            raise InputError(
                f"sentences is {sentences}, and counts the {len(start.sentences)} that the beginning has "
                f"already. Ask for at least {len(start.sentences) + 1}."
            )
        if not is_limit_given:
            limit = (new + 1) * (window + 2)  # Out of reach, as no sentence is longer than the window.
        return Brief(beginning=start.tokens, least_sentences=new, most_sentences=new, max_tokens=limit)

    def _warn_of_limits(self, stories: Sequence[Written]) -> None:
        cut = sum(story.prompt_cut for story in stories)
        if cut:
            log.warning(
                "%d of %d prompts were cut to %d tokens. The model read their ends, and not their starts.",
                *(cut, len(stories), self.layout.prompt_limit),
            )
        stopped = sum(not story.finished for story in stories)
        if stopped:
            log.warning("%d of %d stories were stopped at the token limit.", stopped, len(stories))

    def _styled(self, prompt: str) -> tuple[str, dict[str, str]]:
        """As much of a prompt as the model can read, in the corpus's style, with the names taken out."""

        def in_style(text: str) -> tuple[str, dict[str, str]]:
            return self.card.conventions.apply(" ".join(join_accents(text).split()))

        encode = self.layout.vocabulary.encode
        return in_style(end_of(prompt, self.layout.prompt_limit, lambda text: encode(in_style(text)[0])))

    def sample(
        self,
        prompts: Sequence[str],
        indices: Sequence[int],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """In the corpus's own style. A story depends on the seed and its prompt's index alone."""
        return self.sample_briefs(list(map(Brief, prompts)), indices, sampling, batch, report)

    def sample_briefs(
        self,
        briefs: Sequence[Brief],
        places: Sequence[Place],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        read = [self.layout.source(brief.prompt) for brief in briefs]
        return self._sample(read, briefs, places, sampling, batch, report)

    def _sample(
        self,
        read: Sequence[tuple[list[int], bool]],
        briefs: Sequence[Brief],
        places: Sequence[Place],
        sampling: Sampling,
        batch: int | None = None,
        report: Callable[[float], None] = lambda done: None,
    ) -> list[Written]:
        """`read` has what `StoryLayout.source` gives for each prompt."""
        sources, end = [source for source, _ in read], self.layout.vocabulary.end
        keys = [place if isinstance(place, tuple) else (place,) for place in places]
        randoms = [random_stream(sampling.seed, Purpose.GENERATION, *key) for key in keys]
        more = batch, report, self.compiler, briefs, self.card.teacher
        with self.inference(), self.compiler.lock if self.compiler else nullcontext():
            stories = sample_stories(self.model.body, self.layout, sources, sampling, randoms, *more)
        return [
            Written(self.layout.sentences(story), story[-1] == end, cut, self.layout.language)
            for story, (_, cut) in zip(stories, read, strict=True)
        ]

    def states(self, stories: Sequence[Story]) -> Sequence[Tensor]:
        """The decoder's last layer on each story, [inputs, width]."""
        sides = Packed.of([story.source for story in stories]), Packed.of([story.inputs for story in stories])
        with self.inference():
            states = self.model.body(*(to_device(side, self.device) for side in sides))
        return states.split(sides[1].lengths)

    @contextmanager
    def inference(self) -> Iterator[None]:
        # Not inference mode, in which autocast would convert every weight again for every token.
        with torch.no_grad(), computing_in(self.precision, self.device):
            yield


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, Integral) or count < 1):
            raise InputError(f"{name} is {count!r}, and must be a whole number of at least 1.")


def _check_texts(prompts: Sequence[str] | None, beginning: str | None) -> None:
    if prompts is None and beginning is None:
        raise InputError("Give a prompt, or a beginning to continue.")
    if beginning is not None and not (isinstance(beginning, str) and beginning.strip()):
        raise InputError(f"The beginning to continue is {beginning!r}. Give the story's first words.")
    named = {f"Prompt {number}": text for number, text in enumerate([] if prompts is None else prompts, 1)}
    for name, text in (named | {"The beginning": beginning or ""}).items():
        if re.search("[\ud800-\udfff]", text):  # What Python makes of bytes that are not UTF-8.
            raise InputError(f"{name} is not valid text. Give it in UTF-8.")
