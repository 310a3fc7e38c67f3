"""The output layer and its cross-entropy, run only where there is a label and a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.trainer.backbones.linear import linear
from longloom.trainer.backbones.matmul import product
from longloom.trainer.backbones.packing import device_kind

NO_LABEL = -100
LOGITS_IN_A_CHUNK = {"cpu": 1 << 25, "cuda": 1 << 28}
_MOST_ROWS = {"cpu": 768, "cuda": 1 << 16}  # A small vocabulary's logits then stay in the CPU's cache.
_TOKENS_IN_A_BLOCK = 4000  # Of the vocabulary. So do their gradients, until they are added.


def _chunks(states: Tensor, vocabulary: int) -> list[slice]:
    kind = device_kind(states)
    rows = max(1, min(LOGITS_IN_A_CHUNK[kind] // vocabulary, _MOST_ROWS[kind]))
    return [slice(start, min(start + rows, len(states))) for start in range(0, len(states), rows)]


@dataclass(frozen=True)
class Targets:
    """A sparse matrix of weights, states × vocabulary. Each field is [entries]."""

    rows: Tensor
    labels: Tensor
    weights: Tensor


def _chunks_with_targets(states: Tensor, vocabulary: int, targets: Targets) -> list[tuple[slice, Targets]]:
    """Every chunk has all entries, the others' with no weight. To pick its own, the host would read them."""
    chunks = _chunks(states, vocabulary)
    if len(chunks) == 1:
        return [(chunks[0], targets)]
    parts = []
    for rows in chunks:
        weights = targets.weights * ((targets.rows >= rows.start) & (targets.rows < rows.stop))
        places = (targets.rows - rows.start) % (rows.stop - rows.start)
        parts.append((rows, Targets(places, targets.labels, weights)))
    return parts


def _capped(logits: Tensor, cap: float | None) -> Tensor:
    return cap * (logits.float() / cap).tanh() if cap else logits


def _with_markers(logits: Tensor, markers: Sequence[int], own: Tensor | None) -> Tensor:
    """In place. own: [rows, markers]."""
    for index, token in enumerate(markers):
        assert own is not None
        logits[..., token] = own[..., index]
    return logits


class _SummedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient as soon as its loss is known, so no logits wait for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor,
        targets: Targets,
        cap: float | None = None,
        markers: Sequence[int] = (),
        marker_logits: Tensor | None = None,
    ) -> Tensor:
        kind = device_kind(states)
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else bias.dtype
        total = bias.new_zeros(())
        d_states = torch.empty_like(states)
        d_weight, d_bias = (torch.zeros_like(x) if x.requires_grad else None for x in (weight, bias))
        d_markers = None if marker_logits is None else torch.empty_like(marker_logits)
        states, weight, bias = states.to(dtype), weight.to(dtype), bias.to(dtype)
        for rows, part in _chunks_with_targets(states, len(weight), targets):
            own = None if marker_logits is None else marker_logits[rows]
            logits = _capped(_with_markers(product(states[rows], weight, bias), markers, own), cap)
            slopes = 1 - (logits / cap).square() if cap else None
            log_p = logits.log_softmax(-1, dtype=total.dtype)
            del logits  # It is as large as a chunk may be.
            at_labels, shares = (part.rows, part.labels), part.weights.to(total.dtype)
            total -= (log_p[at_labels] * shares).sum()
            mass = shares.new_zeros(len(log_p)).index_put_((part.rows,), shares, accumulate=True)
            d_logits = log_p.exp_().mul_(mass[:, None]).index_put_(at_labels, -shares, accumulate=True)
            if slopes is not None:
                d_logits *= slopes
            if d_markers is not None:
                d_markers[rows] = torch.stack([d_logits[:, token] for token in markers], 1)
                _with_markers(d_logits, markers, torch.zeros_like(d_markers[rows]))
            if d_bias is not None:
                d_bias += d_logits.sum(0)
            d_logits = d_logits.to(dtype)
            d_states[rows] = product(d_logits, weight.T)
            if d_weight is not None:
                _add_product(d_weight, d_logits, states[rows])
        ctx.save_for_backward(d_states, d_weight, d_bias, d_markers)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # In place, they spare a tensor of the embeddings' size. A compiler sees to that by itself.
        times: Any = torch.mul if torch.compiler.is_compiling() else Tensor.mul_
        *gradients, d_markers = (None if x is None else times(x, scale) for x in ctx.saved_tensors)
        return *gradients, None, None, None, d_markers


def _add_product(d_weight: Tensor, d_logits: Tensor, states: Tensor) -> None:
    tokens = _TOKENS_IN_A_BLOCK if states.is_cpu and not torch.compiler.is_compiling() else len(d_weight)
    for first in range(0, len(d_weight), tokens):
        block = slice(first, first + tokens)
        d_weight[block] += product(d_logits[:, block].T, states.T)


class OutputLayer(nn.Module):
    bias: Tensor

    def __init__(
        self, embedding: nn.Embedding | nn.Linear, scale: float = 1.0, cap: float | None = None
    ) -> None:
        """Logits are W · (scale · state) + bias, then cap · tanh(that / cap) if there is a cap."""
        super().__init__()
        self.weight, self.scale, self.cap = embedding.weight, scale, cap
        self.rounded: nn.Module | None = None
        """Stands in for the weights and the bias, in a model that computes in int8."""
        self.markers: tuple[int, ...] = ()
        self.marker_rows: Tensor | None = None
        """Stand in for those tokens' rows of the weights."""
        if isinstance(embedding, nn.Linear) and embedding.bias is not None:
            self.bias = embedding.bias
        else:
            self.register_buffer("bias", torch.zeros(len(self.weight)))  # BART has one, and never trains it.

    def forward(self, states: Tensor, targets: Tensor | Targets | None = None, each: bool = False) -> Tensor:
        """-Σ weight · log P(label). states: [rows, width]. A tensor has a label or NO_LABEL for each row.

        Without targets it gives the logits, and with `each` the `token_losses`, since ZeRO gathers the
        weights only for a call of the module.
        """
        if targets is None:
            return self.logits(states)
        if each and isinstance(targets, Tensor):
            return self.token_losses(states, targets)
        if isinstance(targets, Tensor):
            rows = torch.arange(len(targets), device=targets.device)
            targets = Targets(rows, targets.clamp(min=0), targets != NO_LABEL)
        if torch.is_grad_enabled():
            states = self._scaled(states)
            markers = self.markers, self._marker_logits(states)
            return _SummedCrossEntropy.apply(states, self.weight, self.bias, targets, self.cap, *markers)
        total = states.new_zeros((), dtype=torch.float32)
        for chunk, part in _chunks_with_targets(states, len(self.bias), targets):
            total -= (self.logits(states[chunk]).log_softmax(-1)[part.rows, part.labels] * part.weights).sum()
        return total

    def token_losses(self, states: Tensor, labels: Tensor) -> Tensor:
        chunks = _chunks(states, len(self.bias)) or [slice(0)]  # ZeRO waits for a gradient even so.
        return torch.cat(
            [F.cross_entropy(self.logits(states[r]), labels[r], reduction="none") for r in chunks]
        )

    def logits(self, states: Tensor) -> Tensor:
        states = self._scaled(states)
        logits = self.rounded(states) if self.rounded else linear(states, self.weight, self.bias)
        return _capped(_with_markers(logits, self.markers, self._marker_logits(states)), self.cap).float()

    def _marker_logits(self, states: Tensor) -> Tensor | None:
        if self.marker_rows is None:
            return None
        return states @ self.marker_rows.T + torch.stack([self.bias[token] for token in self.markers])

    def _scaled(self, states: Tensor) -> Tensor:
        return states if self.scale == 1 else states * self.scale
