"""A linear product that is faster on a CPU than torch's own, where no gradient is needed.

torch multiplies in fp32 with MKL, which runs at half of oneDNN's rate on AMD's processors, and which lays the
weights out again for every product. So this calls oneDNN's operators, whose private names
tests/trainer/test_linear.py pins.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakIdKeyDictionary

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_LEAST_WORK = 1 << 20  # Multiplications. In a smaller product, oneDNN's call costs more than it saves.
_LEAST_ROWS = 4  # Fewer take as long, because reading the weights sets the pace.
_USUAL_ROWS = 32

_packed = WeakIdKeyDictionary()
"""From a weight to its state when it was last packed, and that copy."""


def keep_packed(weights: Iterable[Tensor]) -> None:
    """From their next product on, keep a copy of these weights in oneDNN's layout for as long as they live.

    It pays where a product has few rows, as in decoding.
    """
    for weight in weights:
        _packed.setdefault(weight, (None, None))


def _packed_copy(weight: Tensor, dtype: torch.dtype) -> Tensor | None:
    entry = _packed.get(weight)
    if entry is None or weight.is_inference():  # Such a tensor does not count its changes.
        return None
    state = weight.data_ptr(), weight._version, dtype
    if entry[0] != state:
        copy = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(dtype), _USUAL_ROWS)
        entry = _packed[weight] = state, copy
    return entry[1]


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
            return _product(x.to(dtype), packed, bias.to(dtype))
    elif x.dtype == weight.dtype == torch.float32:
        packed = _packed_copy(weight, torch.float32)
        return _product(x, weight if packed is None else packed, bias)
    return F.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
