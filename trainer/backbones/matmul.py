"""Matrix products for training on a CPU.

torch multiplies in fp32 with MKL, which leaves the AVX-512 of AMD's processors unused. oneDNN uses it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.linear import is_narrower, linear, onednn_product, widened

_PROCESSOR = torch.cpu.get_capabilities()
_PREFERS_ONEDNN = "AMD" in str(_PROCESSOR.get("cpu_name")) and bool(_PROCESSOR.get("avx512_f"))
_LEAST_WORK = 1 << 24


def takes_onednn(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or not (_PREFERS_ONEDNN and x.is_cpu and torch.backends.mkldnn.enabled):
        return False
    is_fp32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_fp32 and x.ndim == 2 and len(x) * weight.numel() >= _LEAST_WORK


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x Wᵀ + bias, with no gradient. The weight may be held in bf16 where `x` is fp32."""
    if is_narrower(weight, x):
        return widened(product, x, weight, bias)
    if takes_onednn(x, weight):
        return onednn_product(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    """Keeps the weight as it is held, never a copy, and the input only if the weight is trained."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.transposed = transposed
        weight = _at_most(x.dtype, weight.T if transposed else weight)
        return product(x, weight, None if bias is None else bias.to(x.dtype))

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        d_x = d_weight = None
        if ctx.needs_input_grad[0]:
            d_x = product(d_out, _at_most(d_out.dtype, weight if ctx.transposed else weight.T))
        if ctx.needs_input_grad[1]:
            d_weight = product(x.T, d_out.T) if ctx.transposed else product(d_out.T, x.T)
        return d_x, d_weight, d_out.sum(0) if ctx.needs_input_grad[2] else None, None


def _at_most(dtype: torch.dtype, weight: Tensor) -> Tensor:
    return weight.to(dtype) if weight.dtype.itemsize > dtype.itemsize else weight


def trainable_linear(x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool = False) -> Tensor:
    """As `linear`, with gradients."""
    if not torch.is_grad_enabled():
        return linear(x, weight, bias, transposed)
    rows = x.reshape(-1, x.shape[-1])
    if not (is_narrower(weight, x) or takes_onednn(rows, weight)):
        return nn.functional.linear(x, weight.T if transposed else weight, bias)
    out = _Linear.apply(rows, weight, bias, transposed)
    return out if x.ndim == 2 else out.unflatten(0, x.shape[:-1])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return trainable_linear(input, self.weight, self.bias)


def _conv1d_forward(layer: Any, x: Tensor) -> Tensor:
    return trainable_linear(x, layer.weight, layer.bias, transposed=True)


def is_transposed(layer: nn.Module) -> bool:
    """GPT-2's linear layers, whose weights are [inputs, outputs]."""
    return (type(layer).__module__, type(layer).__name__) == ("transformers.pytorch_utils", "Conv1D")


def use_our_linears(module: nn.Module) -> None:
    """Make each linear layer in it take our product. It keeps its parameters, and is of its class still."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
        elif is_transposed(layer):
            replace_forward(layer, _conv1d_forward)


def replace_forward(module: nn.Module, forward: Callable[..., Any]) -> None:
    """Its own stays as `stock_forward`.

    It takes a subclass: a bound method would form a cycle, which keeps a dropped model's weights in memory.
    """
    if type(module).forward is not forward:
        module.__class__ = _subclass(type(module), forward)  # type: ignore[arg-type]


@cache
def _subclass(base: type[nn.Module], forward: Callable[..., Any]) -> type:
    members = {"forward": forward, "stock_forward": base.forward, "__module__": base.__module__}
    return type(base.__name__, (base,), members)
