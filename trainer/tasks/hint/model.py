"""HINT (Guan et al., 2021): a language model with a similarity head and an order head."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.trainer.backbones.filling import Sizes, aligned, filled, padded, sizes_of
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.output_layer import NO_LABEL
from longloom.trainer.backbones.packing import Packed, device_kind
from longloom.trainer.tasks.objective import Predictions, TaskModel


@dataclass(frozen=True)
class Means:
    """How each sentence's states are averaged. Each field is [tokens of all the sentences]."""

    rows: Tensor
    sentences: Tensor
    shares: Tensor
    """One over the length of the token's sentence, or 0 for filler."""


@dataclass(frozen=True)
class Pairs:
    """The pairs of sentences that one head scores, over all texts of a batch."""

    rows: Tensor
    """[markers]: where the decoder's states are taken."""
    i: Tensor
    j: Tensor
    """[pairs]: indices into `rows`."""
    targets: Tensor
    shares: Tensor
    """[pairs]: one over the number of pairs in the pair's text, or 0 for filler."""

    means: Means | None = None
    """Are read in place of the markers' states."""

    def read(self, states: Tensor) -> Tensor:
        """[markers, width], from the decoder's states."""
        if self.means is None:
            return states.index_select(0, self.rows)
        parts = states.index_select(0, self.means.rows).float() * self.means.shares[:, None]
        return parts.new_zeros(len(self.rows), states.shape[1]).index_add(0, self.means.sentences, parts)

    def sizes(self, head: str) -> dict[str, int]:
        tokens = {f"{head} tokens": len(self.means.rows)} if self.means else {}
        return {f"{head} markers": len(self.rows), f"{head} pairs": len(self.i), **tokens}

    def filled(self, room: Sizes, head: str) -> "Pairs":
        i, j, targets, shares = (
            padded(values, room[f"{head} pairs"]) for values in (self.i, self.j, self.targets, self.shares)
        )
        means = self.means and Means(*(padded(x, room[f"{head} tokens"]) for x in vars(self.means).values()))
        return Pairs(padded(self.rows, room[f"{head} markers"]), i, j, targets, shares, means)


@dataclass(frozen=True)
class Unwanted:
    """The tokens of the sentences that one objective wants the model not to write. Each field is [tokens]."""

    rows: Tensor
    labels: Tensor
    texts: Tensor
    """The number of the human text that each was made from."""


@dataclass(frozen=True)
class HintBatch:
    source: Packed
    target: Packed
    """The decoder's inputs."""
    label_rows: Tensor
    labels: Tensor
    similarity: Pairs
    order: Pairs
    counts: dict[str, int]
    unwanted: list[Unwanted] = field(default_factory=list, kw_only=True)
    """For each objective that makes negatives, in the recipe's order."""

    def sizes(self) -> dict[str, int]:
        heads = self.similarity.sizes("similarity") | self.order.sizes("order")
        return sizes_of(self.source, self.target) | {"labels": len(self.labels)} | heads

    def filled(self, room: Sizes, longest: int) -> Self:
        source, target = filled(self.source, self.target, room, longest)
        return replace(
            self,
            source=source,
            target=target,
            label_rows=padded(self.label_rows, aligned(room["labels"])),
            labels=padded(self.labels, aligned(room["labels"]), NO_LABEL),
            similarity=self.similarity.filled(room, "similarity"),
            order=self.order.filled(room, "order"),
        )


class BilinearHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width, width))

    def forward(self, states: Tensor) -> Tensor:
        """Hᵢᵀ W Hⱼ for all i and j, in fp32: [markers, width] to [markers, markers].

        Dividing by √width only rescales W. Without it, Adam's first step saturates the sigmoid for good.
        """
        with torch.autocast(device_kind(states), enabled=False):
            states = states.to(self.weight.dtype)
            return states @ self.weight @ states.T / states.shape[-1] ** 0.5


class Heads(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.similarity, self.order = BilinearHead(width), BilinearHead(width)
        self.rate_factor = 1.0

    def train_only(self, terms: Container[str]) -> None:
        """Freeze a head whose loss is not among the terms."""
        self.order.requires_grad_("loss_order" in terms)
        self.similarity.requires_grad_("loss_similarity" in terms)

    def sums(self, states: Tensor, batch: HintBatch, margin: float) -> dict[str, Tensor]:
        """A frozen head is left out. Any other runs even on no pairs, as ZeRO needs."""
        sums = {}
        if self.order.weight.requires_grad:
            pairs = batch.order
            logits = self.order(pairs.read(states))[pairs.i, pairs.j]  # Equation 10.
            sums["loss_order"] = order_loss(logits, pairs)
            sums["order_logit"] = (logits.detach().abs() * (pairs.shares > 0)).sum()
        if self.similarity.weight.requires_grad:
            pairs = batch.similarity
            s = self.similarity(pairs.read(states))  # Equation 7.
            logits = (s + s.T)[pairs.i, pairs.j]  # Equation 6.
            sums["loss_similarity"] = similarity_loss(logits, pairs, margin)
            sums["similarity_logit"] = (logits.detach().abs() * (pairs.shares > 0)).sum()
        return sums


def similarity_loss(logits: Tensor, pairs: Pairs, margin: float) -> Tensor:
    """Equation 5, summed over texts: each text's mean of max(|pᵢⱼ - tᵢⱼ|, Δ)."""
    return ((logits.sigmoid() - pairs.targets).abs().clamp(min=margin) * pairs.shares).sum()


def order_loss(logits: Tensor, pairs: Pairs) -> Tensor:
    """Equations 8 and 9, summed over texts: each text's mean cross-entropy over i < j."""
    return (F.binary_cross_entropy_with_logits(logits, pairs.targets, reduction="none") * pairs.shares).sum()


class HintModel(TaskModel):
    def __init__(self, body: Body, margin: float = 0.1) -> None:
        super().__init__(body.shape.d_model)
        self.body = body
        self.heads = Heads(self.width)
        self.margin = margin

    def forward(self, batch: HintBatch) -> dict[str, Tensor]:
        """A sum for each term, which the loop divides by the global batch's count."""
        states = self.body(batch.source, batch.target)
        return self.language_model_sums(states, batch) | self.heads.sums(states, batch, self.margin)

    def language_model_sums(self, states: Tensor, batch: HintBatch) -> dict[str, Tensor]:
        """L_LM, and the recipe's objectives on the same predictions. states: [target tokens, width]."""
        predicting = states.index_select(0, batch.label_rows)
        sums = {"loss_lm": self.body.output(predicting, batch.labels)}
        if self.objectives:
            texts = batch.target.sequence_of(batch.label_rows)
            head = self.body.output
            negatives = [
                Predictions(states.index_select(0, own.rows), own.labels, own.texts, head, batch)
                for own in batch.unwanted
            ]
            sums |= self.objective_sums(Predictions(predicting, batch.labels, texts, head, batch), negatives)
        return sums
