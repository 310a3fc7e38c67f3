"""Fine-tuning a pretrained translator on sentences with their context."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.corpus.stream import Draw
from longloom.errors import InputError
from longloom.plugins import Allowed
from longloom.trainer.adapters import add_adapters
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import (
    body_for,
    body_weights,
    export_dtype,
    loads_by_layer,
    skeleton_of,
)
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.backbones.truncation import start_of
from longloom.trainer.footprint import Footprint, measure_network
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.distilled import Distilled
from longloom.trainer.tasks.pretrained_translation.card import FineTunedCard
from longloom.trainer.tasks.pretrained_translation.keys import FineTuneKeys
from longloom.trainer.tasks.pretrained_translation.model import TERM, Batch, Example, FineTunedModel
from longloom.trainer.tasks.pretrained_translation.opening import find_pretrained, open_translator, speaks
from longloom.trainer.tasks.task import TOKENS_OF_A_PAIR, Coverage, Task, Workload, check_window
from longloom.trainer.tensor_file import TensorFile

_HELD_OUT_SENTENCES = 10  # Of a document. With one, the validation loss would rest on very few.
_NEEDS = "It needs pairs that have text on both sides and fit max_tokens. See `longloom inspect`."


class FineTuneTask(Task):
    """A draw gives one sentence, so `batch` counts sentences."""

    Keys = FineTuneKeys
    terms = {TERM: 1.0}  # noqa: RUF012  (No task changes it.)
    corpus_kinds = (PARALLEL,)
    default_metrics = ("bleu", "doc-bleu", "chrf", "length-ratio", "repeated-ngrams")
    card_class = FineTunedCard
    takes_distil = True

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        # Every recipe imports every task for its keys, and `transformers` takes seconds.
        from longloom.trainer.backbones.huggingface.loading import read_plain_shape
        from longloom.trainer.backbones.translators.families import read_family

        super().__init__(recipe, corpus, checkpoint)
        self._is_fresh = not self.origin and not recipe.pretrained
        card = FineTunedCard.read(self.origin) if self.origin else None
        if self.origin:
            self._folder = self.origin
        elif recipe.backbone == "random":
            raise InputError(f"The task {recipe.task} needs a backbone, such as google-t5/t5-small.")
        elif self._is_fresh:
            self._folder = find_backbone(recipe.backbone, weights=False)
        else:
            self._folder = self.backbone_folder = find_pretrained(recipe.backbone)
        self._system = card.system if card and recipe.chat.system is None else recipe.chat.system
        self.family = read_family(self._folder, self._languages(card), self._system)
        self._shape = read_plain_shape(self._folder)
        self._distilled = Distilled(recipe, corpus)
        self._held_out = set(corpus.shards("val"))
        check_window(recipe, self._shape.max_position_embeddings)

    def _languages(self, card: FineTunedCard | None) -> str | None:
        given, own = self.keys.languages, self.corpus.languages
        if given and not speaks(own, given):
            raise InputError(
                f"languages is {given}, but {self.corpus.path} is {'-'.join(own)}. Make them agree."
            )
        if not given and card and speaks(own, card.codes):
            return card.codes
        if not given and not own:
            raise InputError(f"{self.corpus.path} does not know its languages. Add such as languages=en-de.")
        return given or "-".join(own)

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        sentences = 1 + recipe.keys(FineTuneKeys).context / 2
        return Workload(min(record_tokens, sentences * TOKENS_OF_A_PAIR))

    @classmethod
    def load(cls, folder: Path, *, device: str, precision: str, plugins: Allowed) -> Any:
        return open_translator(str(folder), device=device, precision=precision, plugins=plugins)

    def _drawn(self, draw: Draw) -> list[list[tuple[str, str]]]:
        """Random pairs of sentences that have text on both sides, each after 0 to `context` before it."""
        stripped = zip(
            map(str.strip, draw.record["source"]), map(str.strip, draw.record["target"]), strict=True
        )
        pairs = [pair for pair in stripped if all(pair)]
        wanted = _HELD_OUT_SENTENCES if draw.entry.shard in self._held_out else 1
        places = draw.random.permutation(len(pairs))[:wanted].tolist()
        contexts = draw.random.integers(self.keys.context + 1, size=len(places)).tolist()
        return [pairs[max(0, place - size) : place + 1] for place, size in zip(places, contexts, strict=True)]

    def _example(self, pairs: Sequence[tuple[str, str]]) -> Example | None:
        """The oldest context is dropped first. Half a pair would teach omissions, so none is cut."""
        family, window = self.family, self.recipe.max_tokens
        sources = [start_of(source, window, family.source_spelling.encode) for source, _ in pairs]
        targets = [start_of(target, window, family.target) for _, target in pairs]
        for first in range(len(pairs)):
            example = Example.of(family, sources[first:], targets[first:])
            if max(len(example.source) - self._frame, len(example.inputs)) <= window and example.fits(family):
                return example
        return None

    @cached_property
    def _frame(self) -> int:
        """The tokens of the prompt or the template, which come on top of the window."""
        return len(self.family.source([]))

    def examples(self, draw: Draw) -> list[Example]:
        return list(filter(None, map(self._example, self._drawn(draw))))

    def coverage(self, draw: Draw) -> Coverage:
        drawn = self._drawn(draw)
        if not drawn:
            return Coverage(0, unserved={TERM: _NEEDS})
        characters = sum(map(len, drawn[0][-1]))
        if self._example(drawn[0]):
            return Coverage(characters)
        return Coverage(characters, characters, unserved={TERM: _NEEDS})

    def micro_batches(self, draws: Sequence[Draw]) -> list[Batch]:
        taught = (replace(d, entry=replace(d.entry, record=self._distilled.record(d))) for d in draws)
        recipe, examples = self.recipe, (example for draw in taught for example in self.examples(draw))
        runs = within_budget(
            examples, lambda each: each.tokens, recipe.micro_batch_tokens, recipe.micro_batch
        )
        return [Batch.of(run) for run in runs]

    def empty_batch(self) -> Batch:
        batch = Batch.of([Example.of(self.family, [""], [""])])
        labels = torch.full_like(batch.labels, NO_LABEL)
        return replace(batch, labels=labels, counts=dict.fromkeys(batch.counts, 0))

    @property
    def has_fixed_shapes(self) -> bool:
        return self._shape.is_packed

    @property
    def longest_sequence(self) -> int:
        return self.recipe.max_tokens + self._frame

    @property
    def notices(self) -> list[str]:
        return list(filter(None, [self._shape.padding_notice]))

    @property
    def loads_by_layer(self) -> bool:
        return loads_by_layer(self._folder, self._shape, self._is_fresh)

    def build_model(self) -> FineTunedModel:
        return FineTunedModel(body_for(self.recipe, self._folder, self._shape, self._is_fresh))

    def skeleton(self) -> nn.Module:
        return skeleton_of(self._shape)

    def footprint(self) -> Footprint:
        def lengths(draw: Draw) -> tuple[int, int]:
            examples = self.examples(draw)
            return (len(examples[0].source), len(examples[0].inputs)) if examples else (0, 0)

        network = measure_network(self.skeleton(), self.recipe, is_padded=not self.has_fixed_shapes)
        return Footprint(network, lengths, token_budget=self.recipe.micro_batch_tokens)

    def adapt(self, model: Any) -> None:
        add_adapters(model.body.network, self.recipe.lora, self.recipe.seed)

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        own = {name.removeprefix("body."): tensor for name, tensor in state.items()}
        return [body_weights(own, self._shape)]

    def describe_model(self, step: int, folder: Path) -> None:
        from longloom.trainer.backbones.huggingface.loading import write_config

        family, recipe = self.family, self.recipe
        write_config(folder, self._shape.config, export_dtype(recipe))
        (folder / "generation_config.json").write_text(json.dumps(family.generation_settings(), indent=1))
        for name, content in family.files.items():
            (folder / name).write_bytes(content)
        card = FineTunedCard(
            **self.card_fields(step),
            languages=family.languages,
            codes="-".join(family.codes),
            prompt=family.prompt,
            is_chat=not family.config.is_encoder_decoder,
            system=self._system,
            context=self.keys.context,
            decoding=self.keys.settled_decoding(),
        )
        card.write(folder)
