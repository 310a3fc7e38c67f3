"""A linear layer that is faster on a CPU than torch's own."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FEW_ROWS = range(4, 65)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `F.linear`. For the few rows of a decoding step, MKL is faster with the weights on the left."""
    is_plain = x.is_cpu and not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if is_plain and x.ndim == 2 and len(x) in _FEW_ROWS:
        return torch.add((weight @ x.T).T, bias, out=x.new_empty(len(x), len(weight)))
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
