"""A judge: a classifier of `transformers` that tells human texts from perturbed ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.tasks.objective import Predictions, TaskModel

LABELS = ("perturbed", "human")
GRAMMAR_LABELS = ("unacceptable", "acceptable")
PERTURBED, HUMAN = range(2)


@dataclass(frozen=True)
class JudgeBatch:
    tokens: Tensor
    mask: Tensor
    """[texts, longest]: false where `tokens` is padding."""
    labels: Tensor
    targets: Tensor
    """[texts]: the P(human) that is taught."""
    unpaired: Tensor
    """How many stories are left out because they allow no negative."""
    counts: dict[str, int]


def padded(texts: Sequence[Sequence[int]], pad: int) -> tuple[Tensor, Tensor]:
    """Tokens and mask, each [texts, longest]."""
    tokens = pad_sequence([torch.tensor(text) for text in texts], batch_first=True, padding_value=pad)
    return tokens, torch.arange(tokens.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]


class JudgeModel(TaskModel):
    def __init__(self, classifier: Any) -> None:
        super().__init__(classifier.config.hidden_size)
        self.classifier = classifier

    @without_cudnn_attention()
    def logits(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """[texts, 2], in fp32."""
        return self.classifier(input_ids=tokens, attention_mask=mask).logits.float()

    @without_cudnn_attention()
    def forward(self, batch: JudgeBatch) -> dict[str, Tensor]:
        """A sum for each term, which the loop divides by the global batch's count."""
        output = self.classifier(
            input_ids=batch.tokens, attention_mask=batch.mask, output_hidden_states=bool(self.objectives)
        )
        logits = output.logits.float()
        losses = F.cross_entropy(logits, torch.stack([1 - batch.targets, batch.targets], 1), reduction="none")
        sums = {
            "loss_judge": (losses * (batch.labels != NO_LABEL)).sum(),
            "accuracy": (logits.argmax(-1) == batch.labels).float().sum(),
            "unpaired": batch.unpaired,
        }
        if self.objectives:
            sums |= self.objective_sums(_predictions(output.hidden_states[-1], logits, batch))
        return sums


def _predictions(states: Tensor, logits: Tensor, batch: JudgeBatch) -> Predictions:
    """One for each text, whose state is the mean over its tokens. states: [texts, longest, width]."""
    means = (states * batch.mask[..., None]).sum(1) / batch.mask.sum(1, keepdim=True)
    texts = torch.arange(batch.counts["predictions"], device=states.device)
    return Predictions(means[texts], batch.labels[texts], texts, lambda _: logits[texts], batch)
