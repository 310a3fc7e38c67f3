"""A linear product that is faster on a CPU than torch's own, where no gradient is needed.

torch multiplies in fp32 with MKL, which runs at half of oneDNN's rate on AMD's processors, and which lays the
weights out again for every product. So this calls oneDNN's operators, whose private names
tests/trainer/test_linear.py pins.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from weakref import WeakSet

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_LEAST_WORK = 1 << 20  # Multiplications. In a smaller product, oneDNN's call costs more than it saves.
_LEAST_ROWS = 4  # Fewer take as long, because reading the weights sets the pace.
_USUAL_ROWS = 32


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
    for weight in weights:
        if _HAS_ONEDNN and weight.is_cpu:
            with torch.autocast("cpu", enabled=False):
                fingerprint = weight.detach() @ torch.linspace(1, 2, weight.shape[1], dtype=weight.dtype)
            if weight not in _packed or not torch.equal(_packed[weight].fingerprint, fingerprint):
                _packed[weight] = _Copies(fingerprint)
            _packed[weight].users.add(user)


def _packed_copy(weight: Tensor, dtype: torch.dtype) -> Tensor | None:
    copies = _packed.get(weight)
    if copies is None or not copies.users:
        return None
    if dtype not in copies.by_dtype:
        plain = weight.detach().to(dtype)
        copies.by_dtype[dtype] = torch.ops.mkldnn._reorder_linear_weight(plain, _USUAL_ROWS)
    return copies.by_dtype[dtype]


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `F.linear`."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not (_HAS_ONEDNN and x.is_cpu):
        return F.linear(x, weight, bias)
    if x.ndim != 2 or not x.shape[0] or max(x.shape[0], _LEAST_ROWS) * weight.numel() < _LEAST_WORK:
        return F.linear(x, weight, bias)
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        is_native = dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        packed = _packed_copy(weight, dtype) if is_native else None
        if packed is not None:
            return onednn_product(x.to(dtype), packed, bias.to(dtype))
    elif x.dtype == weight.dtype == torch.float32:
        packed = _packed_copy(weight, torch.float32)
        return onednn_product(x, weight if packed is None else packed, bias)
    return F.linear(x, weight, bias)


def onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
