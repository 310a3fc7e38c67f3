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
        masks = Masks(rate, int(torch.randint(2**63 - 1, ())), x.device)
        return _Masked.apply(x, masks.draw(x.shape), masks.scale, onto)
    if dropped:
        x = F.dropout(x, rate)
    return x if onto is None else onto + x


class Masks:
    """Dropout's masks, one after another. The same seed gives them again."""

    def __init__(self, rate: float, seed: int, device: torch.device) -> None:
        self._dropped = round(rate * _LEVELS)
        self.scale = _LEVELS / (_LEVELS - self._dropped)
        self._random = (
            np.random.SFC64(seed) if device.type == "cpu" else torch.Generator(device).manual_seed(seed)
        )

    def draw(self, shape: torch.Size) -> Tensor:
        """1 for each element that is kept, and 0 for the others."""
        if isinstance(self._random, torch.Generator):
            levels = torch.randint(_LEVELS, shape, generator=self._random, device=self._random.device)
            return levels >= self._dropped
        words = self._random.random_raw((shape.numel() + 3) // 4)
        keep = words.view(np.uint16)[: shape.numel()] >= self._dropped
        return torch.from_numpy(keep.view(np.uint8)).view(shape)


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
