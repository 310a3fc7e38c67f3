"""The output layer and its cross-entropy, run only where there is a label and a chunk at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LOGITS_IN_A_CHUNK = {"cpu": 1 << 25, "cuda": 1 << 28}


def _chunks(states: Tensor, vocabulary: int) -> list[slice]:
    rows = max(1, _LOGITS_IN_A_CHUNK[states.device.type] // vocabulary)
    return [slice(start, start + rows) for start in range(0, len(states), rows)]


class _SummedCrossEntropy(torch.autograd.Function):
    """Takes each chunk's gradient as soon as its loss is known, so no logits wait for the backward pass."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, labels: Tensor) -> Tensor:
        kind = states.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        total = weight.new_zeros(())
        d_states, d_weight = torch.empty_like(states), torch.zeros_like(weight)
        states, weight, bias = states.to(dtype), weight.to(dtype), bias.to(dtype)
        for rows in _chunks(states, len(weight)):
            log_p = F.linear(states[rows], weight, bias).log_softmax(-1, dtype=total.dtype)
            at_labels = torch.arange(len(log_p), device=log_p.device), labels[rows]
            total -= log_p[at_labels].sum()
            d_logits = log_p.exp_()
            d_logits[at_labels] -= 1
            d_logits = d_logits.to(dtype)
            d_states[rows] = d_logits @ weight
            if dtype == d_weight.dtype:
                d_weight.addmm_(d_logits.T, states[rows])
            else:
                d_weight += d_logits.T @ states[rows]
        ctx.gradients = d_states, d_weight
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_states, d_weight = ctx.gradients
        del ctx.gradients  # They are scaled in place, so they serve once.
        return d_states.mul_(scale), d_weight.mul_(scale), None, None


class OutputLayer(nn.Module):
    bias: Tensor

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.weight = embedding.weight
        self.register_buffer("bias", torch.zeros(embedding.num_embeddings))  # BART never trains it.

    def forward(self, states: Tensor, labels: Tensor) -> Tensor:
        """-Σ log P(label), equations 1 and 2. states: [labels, width]."""
        if torch.is_grad_enabled():
            return _SummedCrossEntropy.apply(states, self.weight, self.bias, labels)
        return self.token_losses(states, labels).sum()

    def token_losses(self, states: Tensor, labels: Tensor) -> Tensor:
        losses = states.new_empty(len(labels), dtype=torch.float32)
        for rows in _chunks(states, len(self.bias)):
            losses[rows] = F.cross_entropy(self.logits(states[rows]), labels[rows], reduction="none")
        return losses

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.weight, self.bias).float()
