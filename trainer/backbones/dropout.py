"""Dropout that is faster on a CPU than torch's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_LEVELS = 1 << 16


def dropout(x: Tensor, rate: float, onto: Tensor | None = None) -> Tensor:
    """`F.dropout`, added onto a residual if there is one. On a CPU the rate is rounded to a multiple of 2⁻¹⁶.

    There torch spends a slow 64-bit draw on each element. Here it only seeds a faster generator, each of
    whose draws decides four.
    """
    dropped = round(rate * _LEVELS)
    if dropped and x.is_cpu and not torch.compiler.is_compiling():
        words = np.random.SFC64(int(torch.randint(2**63 - 1, ()))).random_raw((x.numel() + 3) // 4)
        keep = torch.from_numpy((words.view(np.uint16)[: x.numel()] >= dropped).view(np.uint8))
        return _Masked.apply(x, keep.view(x.shape), _LEVELS / (_LEVELS - dropped), onto)
    if dropped:
        x = F.dropout(x, rate)
    return x if onto is None else onto + x


class _Masked(torch.autograd.Function):
    """onto + scale · keep · x, in one pass each way."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float, onto: Tensor | None) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return torch.addcmul(x.new_zeros(()) if onto is None else onto, x, keep, value=scale)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None, Tensor | None]:
        d_x = torch.addcmul(d_out.new_zeros(()), d_out, *ctx.saved_tensors, value=ctx.scale)
        return d_x, None, None, d_out if ctx.needs_input_grad[3] else None
