"""A sentence with its context as token ids, and its likelihood. Training and scoring share both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from longloom.trainer.backbones.filling import Sizes, filled, padded, sizes_of
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.tasks.objective import Predictions, TaskModel

if TYPE_CHECKING:
    from longloom.trainer.backbones.translators.families import Family

TERM = "loss_lm"


@dataclass(frozen=True)
class Example:
    source: list[int]
    prefix: list[int]
    """What decoding forces: the opening, and the translation of the context. It bears no loss."""
    labels: list[int]
    """The sentence's translation, and the end token."""

    @classmethod
    def of(cls, family: "Family", sources: Sequence[str], targets: Sequence[str]) -> Self:
        """The last of each side is the sentence, and the others are its context."""
        *earlier, own = targets
        labels = [*family.target(own, follows=bool(earlier)), family.end]
        return cls(family.source(sources), family.prefix(earlier), labels)

    @property
    def inputs(self) -> list[int]:
        return self.prefix + self.labels[:-1]

    @property
    def tokens(self) -> int:
        return len(self.source) + len(self.inputs)

    def fits(self, family: "Family") -> bool:
        return len(self.labels) <= family.room(self.source, self.prefix)


@dataclass(frozen=True)
class Batch:
    source: Packed
    target: Packed
    rows: Tensor
    """[labels]: the decoder's states that predict them."""
    labels: Tensor
    counts: dict[str, int]

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Self:
        target = Packed.of([example.inputs for example in examples])
        ends = zip(examples, target.starts[1:].tolist(), strict=True)
        rows = [row for example, end in ends for row in range(end - len(example.labels), end)]
        labels = [label for example in examples for label in example.labels]
        counts = {TERM: len(labels), "predictions": len(labels), "tokens": sum(e.tokens for e in examples)}
        source = Packed.of([example.source for example in examples])
        return cls(source, target, torch.tensor(rows), torch.tensor(labels), counts)

    def sizes(self) -> dict[str, int]:
        return sizes_of(self.source, self.target) | {"labels": len(self.labels)}

    def filled(self, room: Sizes, longest: int) -> Self:
        source, target = filled(self.source, self.target, room, longest)
        rows, labels = padded(self.rows, room["labels"]), padded(self.labels, room["labels"], NO_LABEL)
        return replace(self, source=source, target=target, rows=rows, labels=labels)


class FineTunedModel(TaskModel):
    def __init__(self, body: Body) -> None:
        super().__init__(body.shape.d_model)
        self.body = body

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """-Σ log P(token | the source with its context, the context's translation, the tokens before)."""
        states = self.body(batch.source, batch.target)[batch.rows]
        sums = {TERM: self.body.output(states, batch.labels)}
        if self.objectives:
            size = batch.counts["predictions"]
            texts = batch.target.sequence_of(batch.rows[:size])
            predictions = Predictions(states[:size], batch.labels[:size], texts, self.body.output, batch)
            sums |= self.objective_sums(predictions)
        return sums
