"""The models of BART-MTL and Plan&Write: each a story model with one more module."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.trainer.tasks.hint.model import HintBatch, HintModel

CLASSES = ("human", "repeat", "substitute", "shuffle")


@dataclass(frozen=True)
class MultiTaskBatch(HintBatch):
    last_rows: Tensor
    """[texts]: where each text's end token is the label."""
    classes: Tensor
    """[texts]: indices into `CLASSES`."""


class MultiTaskModel(HintModel):
    def __init__(self, story: HintModel) -> None:
        super().__init__(story.body, story.margin)
        self.heads = story.heads
        self.classifier = nn.Linear(story.body.shape.d_model, len(CLASSES))
        for parameter in self.classifier.parameters():
            nn.init.zeros_(parameter)  # As HINT's heads start, and the same on every rank.

    def forward(self, batch: MultiTaskBatch) -> dict[str, Tensor]:  # type: ignore[override]
        states = self.body(batch.source, batch.target)
        lm = self.body.output(states[batch.label_rows], batch.labels)
        with torch.autocast(states.device.type, enabled=False):
            logits = self.classifier(states[batch.last_rows].float())
        return {
            "loss_lm": lm,
            "loss_classifier": F.cross_entropy(logits, batch.classes, reduction="sum"),
            "classifier_accuracy": (logits.argmax(-1) == batch.classes).float().sum(),
        }


@dataclass(frozen=True)
class PlanAndWriteBatch(HintBatch):
    plan: HintBatch
    """The planner's texts. The other fields are the writer's."""


class PlanAndWriteModel(HintModel):
    """`body` is the writer. The two bodies share no weight."""

    def __init__(self, writer: HintModel, planner: HintModel) -> None:
        super().__init__(writer.body, writer.margin)
        self.heads, self.planner = writer.heads, planner.body

    def forward(self, batch: PlanAndWriteBatch) -> dict[str, Tensor]:  # type: ignore[override]
        sums, plan = super().forward(batch), batch.plan
        states = self.planner(plan.source, plan.target)
        return sums | {"loss_plan": self.planner.output(states[plan.label_rows], plan.labels)}
