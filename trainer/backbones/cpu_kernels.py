"""A linear layer and dropout that are faster on a CPU than torch's own."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEW_ROWS = range(4, 65)
_LEVELS = 1 << 16


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `F.linear`. For the few rows of a decoding step, MKL is faster with the weights on the left."""
    is_plain = x.is_cpu and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if is_plain and x.ndim == 2 and len(x) in _FEW_ROWS:
        return torch.add((weight @ x.T).T, bias, out=x.new_empty(len(x), len(weight)))
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def dropout(x: Tensor, rate: float) -> Tensor:
    """As `F.dropout`, with the rate rounded to a multiple of 2⁻¹⁶ on a CPU.

    There torch spends a 64-bit draw on each element, on one thread. Here each draw decides four.
    """
    dropped = round(rate * _LEVELS)
    if dropped == 0:
        return x
    if x.device.type != "cpu":
        return F.dropout(x, rate)
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return (x * keep).mul_(_LEVELS / (_LEVELS - dropped))
