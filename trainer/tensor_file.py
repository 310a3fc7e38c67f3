"""Safetensors files that are written one tensor at a time. The library's own writer needs all at once."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

SHARD_BYTES = 1 << 30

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


@dataclass(frozen=True)
class TensorFile:
    name: str
    tensors: Mapping[str, Tensor]
    """By the names that they are stored under. One on the meta device is fetched when its turn comes."""
    metadata: Mapping[str, str] = field(default_factory=lambda: {"format": "pt"})
    may_be_sharded: bool = False

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def shards(self) -> list["TensorFile"]:
        """Named as `transformers` names them. They depend on the tensors alone, and not on who writes."""
        groups: list[dict[str, Tensor]] = []
        room = 0
        for name, tensor in self.tensors.items():
            if not groups or tensor.nbytes > room:
                groups.append({})
                room = SHARD_BYTES
            groups[-1][name] = tensor
            room -= tensor.nbytes
        if len(groups) < 2 or not self.may_be_sharded:
            return [self]
        names = (f"{Path(self.name).stem}-{n:05d}-of-{len(groups):05d}" for n in range(1, len(groups) + 1))
        return [
            replace(self, name=f"{name}.safetensors", tensors=group, may_be_sharded=False)
            for name, group in zip(names, groups, strict=True)
        ]

    def write_index(self, folder: Path) -> None:
        """If it has shards."""
        shards = self.shards()
        if len(shards) > 1:
            places = {name: shard.name for shard in shards for name in shard.tensors}
            index = {"metadata": {"total_size": self.size}, "weight_map": places}
            (folder / f"{self.name}.index.json").write_text(json.dumps(index, indent=1))

    def write(self, folder: Path, fetch: Callable[[str], Tensor] | None = None) -> None:
        """All of it, in this process."""
        fetch = fetch or self.tensors.__getitem__
        for shard in self.shards():
            tensors = ((name, fetch(name)) for name in shard.tensors)
            write_tensors(folder / shard.name, shard.tensors, tensors, shard.metadata)
        self.write_index(folder)


def state_of(model: nn.Module) -> dict[str, Tensor]:
    """Unlike `state_dict`, with the parameters themselves, and a tied one once."""
    return dict((*model.named_parameters(), *model.named_buffers()))


def unsharded_name(name: str) -> str:
    """Of the file that this is a shard of. Any other name stays."""
    return re.sub(r"-\d{5}-of-\d{5}(?=\.safetensors$)", "", name)


def write_tensors(
    path: Path,
    layout: Mapping[str, Tensor],
    tensors: Iterable[tuple[str, Tensor]],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write `tensors`, in whatever order they come, and keep none.

    The header comes first, so `layout` gives each one's shape and type ahead, as a tensor that may be on the
    meta device. A failure leaves no file: one with gaps could read as whole.
    """
    header, starts = _header(layout, metadata)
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


def _header(layout: Mapping[str, Tensor], metadata: Mapping[str, str] | None) -> tuple[bytes, dict[str, int]]:
    """The file's first bytes, and where each tensor starts after them."""
    entries: dict[str, object] = {"__metadata__": dict(metadata)} if metadata else {}
    starts, end = {}, 0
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
