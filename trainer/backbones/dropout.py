"""Dropout that is faster on a CPU than torch's own."""

import torch
from torch import Tensor
from torch.nn import functional as F

_LEVELS = 1 << 16


def dropout(x: Tensor, rate: float) -> Tensor:
    """As `F.dropout`, with the rate rounded to a multiple of 2⁻¹⁶ on a CPU.

    There torch spends a 64-bit draw on each element, on one thread. Here each draw decides four.
    """
    dropped = round(rate * _LEVELS)
    if dropped == 0:
        return x
    if not x.is_cpu or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return (x * keep).mul_(_LEVELS / (_LEVELS - dropped))
