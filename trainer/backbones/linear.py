"""A linear product that is faster on a CPU than torch's own, where no gradient is needed.

torch multiplies in fp32 with MKL, which runs at half of oneDNN's rate on AMD's processors, and which lays the
weights out again for every product. So this calls oneDNN's operators, whose private names
tests/trainer/test_linear.py pins.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from weakref import WeakSet

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

from longloom.trainer.backbones.packing import device_kind

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_LEAST_WORK = 1 << 20  # Multiplications. In a smaller product, oneDNN's call costs more than it saves.
_LEAST_ROWS = 4  # Fewer take as long, because reading the weights sets the pace.
_USUAL_ROWS = 32
_MOST_PACKED = 1 << 29  # Weights. Copies of a larger model's would cost too much memory.
_WEIGHTS_IN_A_BLOCK = 1 << 22  # That are converted at once.


@dataclass
class _Copies:
    """A weight in oneDNN's layout."""

    fingerprint: Tensor
    by_dtype: dict[torch.dtype, Tensor] = field(default_factory=dict)
    users: WeakSet[object] = field(default_factory=WeakSet)


_packed = WeakIdKeyDictionary()
"""From a weight to its copies."""


def keep_packed(weights: Iterable[Tensor], user: object) -> None:
    """For as long as `user` lives, which must not change these weights, multiply with copies of them.

    It pays where a product has few rows, as in decoding. The next user gets the same copies unless a weight
    has changed. Its values tell that, as torch counts neither a fused optimizer's changes nor `.data`'s.
    """
    weights = list(weights)
    if sum(weight.numel() for weight in weights) > _MOST_PACKED:
        return
    for weight in weights:
        if _HAS_ONEDNN and weight.is_cpu:
            with torch.autocast("cpu", enabled=False):
                fingerprint = weight.detach() @ torch.linspace(1, 2, weight.shape[1], dtype=weight.dtype)
            if weight not in _packed or not torch.equal(_packed[weight].fingerprint, fingerprint):
                _packed[weight] = _Copies(fingerprint)
            _packed[weight].users.add(user)


def _packed_copy(weight: Tensor, dtype: torch.dtype, transposed: bool) -> Tensor | None:
    copies = _packed.get(weight)
    if copies is None or not copies.users:
        return None
    if dtype not in copies.by_dtype:
        plain = (weight.detach().T.contiguous() if transposed else weight.detach()).to(dtype)
        copies.by_dtype[dtype] = torch.ops.mkldnn._reorder_linear_weight(plain, _USUAL_ROWS)
    return copies.by_dtype[dtype]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False) -> Tensor:
    """As `F.linear`. The weight may be narrower than `x`, and a `transposed` one is [inputs, outputs]."""
    matrix = weight.T if transposed else weight
    if is_narrower(weight, x):
        return widened(linear, x, matrix, bias)
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not (_HAS_ONEDNN and x.is_cpu):
        return F.linear(x, matrix, bias)
    rows = x.shape[:-1].numel()
    if x.ndim < 2 or not rows or max(rows, _LEAST_ROWS) * weight.numel() < _LEAST_WORK:
        return F.linear(x, matrix, bias)
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        is_native = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        packed = _packed_copy(weight, dtype, transposed) if is_native else None
        if packed is not None:
            return onednn_product(x.to(dtype), packed, None if bias is None else bias.to(dtype))
    elif x.dtype == weight.dtype == torch.float32:
        packed = _packed_copy(weight, torch.float32, transposed)
        return onednn_product(x, matrix if packed is None else packed, bias)
    return F.linear(x, matrix, bias)


def is_narrower(weight: Tensor, x: Tensor) -> bool:
    """Whether a weight that is held in bf16 must compute in fp32."""
    is_mixed = weight.dtype == torch.bfloat16 and x.dtype == torch.float32
    return is_mixed and not torch.is_autocast_enabled(device_kind(x))


def widened(multiply: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x Wᵀ + bias in the precision of `x`. Only a block of the weight is ever held in that precision."""
    rows = max(1, _WEIGHTS_IN_A_BLOCK // weight.shape[1])
    if torch.compiler.is_compiling() or len(weight) <= rows:
        out = multiply(x, weight.to(x.dtype))
    else:
        out = torch.cat([multiply(x, block.to(x.dtype)) for block in weight.split(rows)], -1)
    return out if bias is None else out + bias


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
