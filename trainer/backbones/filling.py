"""Filling packed sequences up to a fixed shape, so that a step can be compiled.

The filler is made of real sequences on both sides. Flash attention writes nothing to rows that belong to no
sequence, and their gradients would be whatever the memory held.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.trainer.backbones.packing import Packed, Sharing, Spans

Sizes = Mapping[str, int]
"""How much a batch holds of each thing, or how much a shape has room for."""

_ALIGNMENT = 8  # A GPU's matrix products are fastest on multiples of it.


def sizes_of(source: Packed, target: Packed) -> dict[str, int]:
    sizes = {"source": len(source.tokens), "target": len(target.tokens), "sequences": len(target.lengths)}
    return sizes | {"shared": len(target.sharing.key_rows) - len(target.tokens) if target.sharing else 0}


def filled(source: Packed, target: Packed, room: Sizes, longest: int) -> tuple[Packed, Packed]:
    """With shapes that depend on `room` and `longest` alone. No sequence may be longer than `longest`."""
    # So many sequences could fill all the room. Each needs a token on both sides, on top of that room.
    fillers = math.ceil((max(room["source"], room["target"] + room["shared"]) + _ALIGNMENT) / (longest - 1))
    sequences = room["sequences"] + fillers

    def spans(own: Spans, rows: int, bound: int = longest) -> Spans:
        used = sum(own.lengths)
        ends = used + ((rows - used + torch.arange(fillers)) // fillers).cumsum(0)
        return Spans(padded(torch.cat([own.starts, ends.int()]), sequences + 1, rows), [], bound)

    def side(own: Packed, rows: int) -> Packed:
        return Packed(
            **vars(spans(own, rows)),
            tokens=padded(own.tokens, rows),
            positions=padded(own.positions, rows),
            sentences=None if own.sentences is None else padded(own.sentences, rows),
        )

    source_rows, target_rows = (aligned(room[name] + fillers) for name in ("source", "target"))
    full = side(target, target_rows)
    if target.sharing:
        key_rows = target_rows + room["shared"]
        sharing = Sharing(
            key_rows=padded(target.sharing.key_rows, key_rows, target_rows - 1),
            keys=spans(target.sharing.keys, key_rows),
            readers=spans(target.sharing.readers, target_rows, 2 * longest),
        )
        full = replace(full, sharing=sharing)
    return side(source, source_rows), full


def padded(values: Tensor, size: int, value: int = 0) -> Tensor:
    if len(values) > size:
        raise ValueError(f"{len(values)} values do not fit a shape of {size}.")
    return F.pad(values, (0, size - len(values)), value=value)


def aligned(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
