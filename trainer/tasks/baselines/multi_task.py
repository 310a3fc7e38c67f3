"""BART-MTL: the language-model loss, and a classifier of human texts and HINT's three kinds of negative."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import Draw
from longloom.trainer.backbones.filling import Sizes, padded
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.backbones.packing import device_kind
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.tasks.baselines.task import BaselineTask
from longloom.trainer.tasks.hint.examples import StoryExample, examples_of
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.task import Workload

CLASSIFIER = WeightsFile("classifier", prefix="classifier.")
CLASSES = ("human", "repeat", "substitute", "shuffle")


@dataclass(frozen=True)
class MultiTaskBatch(HintBatch):
    last_rows: Tensor
    """[texts]: where each text's end token is the label."""
    classes: Tensor
    """[texts]: indices into `CLASSES`."""

    def filled(self, room: Sizes, longest: int) -> Self:
        return replace(
            super().filled(room, longest),
            last_rows=padded(self.last_rows, room["sequences"]),
            classes=padded(self.classes, room["sequences"], NO_LABEL),
        )


class MultiTaskModel(HintModel):
    def __init__(self, story: HintModel) -> None:
        super().__init__(story.body, story.margin)
        self.heads = story.heads
        self.classifier = nn.Linear(story.body.shape.d_model, len(CLASSES))
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)  # As HINT's heads start, and the same on every rank.

    def forward(self, batch: MultiTaskBatch) -> dict[str, Tensor]:  # type: ignore[override]
        states = self.body(batch.source, batch.target)
        sums = self.language_model_sums(states, batch)
        with torch.autocast(device_kind(states), enabled=False):
            logits = self.classifier(states[batch.last_rows].float())
        return sums | {
            "loss_classifier": F.cross_entropy(logits, batch.classes, ignore_index=NO_LABEL, reduction="sum"),
            "classifier_accuracy": (logits.argmax(-1) == batch.classes).float().sum(),
        }


class MultiTask(BaselineTask):
    extra_weights = (CLASSIFIER,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        weight = self.keys.baselines.classifier_weight
        self.terms = {**self.terms, "loss_classifier": weight, "classifier_accuracy": 0.0}

    @classmethod
    def workload(cls, recipe: Recipe, record_tokens: float) -> Workload:
        return Workload(2 * min(record_tokens, recipe.max_tokens))

    @property
    def negatives(self) -> int:
        return 1 + super().negatives

    def examples(self, draw: Draw) -> list[StoryExample]:
        return examples_of(draw, self.layout, order=False, vectors=None, every_negative=True)

    def batch(self, draws: Sequence[Draw]) -> HintBatch:
        examples = [example for draw in draws for example in self.examples(draw)]
        return _classified(self.collate(examples), examples)

    def empty_batch(self) -> HintBatch:
        return _classified(super().empty_batch(), [])

    def build_model(self) -> HintModel:
        return self._restored(MultiTaskModel(super().build_model()))


def _classified(batch: HintBatch, examples: Sequence[StoryExample]) -> MultiTaskBatch:
    counts = batch.counts | dict.fromkeys(("loss_classifier", "classifier_accuracy"), len(examples))
    classes = [CLASSES.index(example.kind or "human") for example in examples]
    return MultiTaskBatch(
        **vars(replace(batch, counts=counts)),
        last_rows=batch.target.starts[1 : len(examples) + 1].long() - 1,
        classes=torch.tensor(classes, dtype=torch.long),
    )
