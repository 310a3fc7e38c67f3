"""Matrix products for training on a CPU.

torch multiplies in fp32 with MKL, which leaves the AVX-512 of AMD's processors unused. oneDNN uses it.
"""

from typing import Any

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.linear import linear, onednn_product

_PROCESSOR = torch.cpu.get_capabilities()
_PREFERS_ONEDNN = "AMD" in str(_PROCESSOR.get("cpu_name")) and bool(_PROCESSOR.get("avx512_f"))
_LEAST_WORK = 1 << 24


def takes_onednn(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or not (_PREFERS_ONEDNN and x.is_cpu and torch.backends.mkldnn.enabled):
        return False
    is_fp32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_fp32 and x.ndim == 2 and len(x) * weight.numel() >= _LEAST_WORK


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + bias, with no gradient."""
    if takes_onednn(x, weight):
        return onednn_product(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return product(d_out, weight.T), product(d_out.T, x.T), d_out.sum(0)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() and takes_onednn(input, self.weight):
            return _Linear.apply(input, self.weight, self.bias)
        return linear(input, self.weight, self.bias)
