"""Writing a safetensors file one tensor at a time. The library's own writer needs them all at once."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def write_tensors(path: Path, layout: Mapping[str, Tensor], tensors: Iterable[tuple[str, Tensor]]) -> None:
    """Write `tensors`, in whatever order they come, and keep none.

    The header comes first, so `layout` gives each one's shape and type ahead, as a tensor that may be on the
    meta device. A failure leaves no file: one with gaps could read as whole.
    """
    header, starts = _header(layout)
    file = path.open("wb")
    try:
        with file:
            file.write(header)
            for name, tensor in tensors:
                if name not in starts:
                    raise ValueError(f"'{name}' comes twice, or is not in the layout.")
                if (tensor.shape, tensor.dtype) != (layout[name].shape, layout[name].dtype):
                    raise ValueError(f"'{name}' has another shape or type than in the layout.")
                file.seek(len(header) + starts.pop(name))
                if tensor.numel():
                    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
                    file.write(flat.view(torch.uint8).numpy().data)
            if starts:
                raise ValueError(f"'{next(iter(starts))}' is in the layout, and never came.")
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _header(layout: Mapping[str, Tensor]) -> tuple[bytes, dict[str, int]]:
    """The file's first bytes, and where each tensor starts after them."""
    entries, starts, end = {}, {}, 0
    # The format allows no gaps, so only the widest types coming first keeps every tensor aligned.
    for name, like in sorted(layout.items(), key=lambda item: -item[1].element_size()):
        starts[name], end = end, end + like.nbytes
        entries[name] = {
            "dtype": _TYPES[like.dtype],
            "shape": like.shape,
            "data_offsets": [starts[name], end],
        }
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, starts
