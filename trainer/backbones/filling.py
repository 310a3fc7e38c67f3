"""Filling packed sequences up to a fixed shape, so that a step can be compiled.

The filler is made of real sequences on both sides. Flash attention writes nothing to rows that belong to no
sequence, and their gradients would be whatever the memory held.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.trainer.backbones.packing import Packed, Spans

Sizes = Mapping[str, int]
"""How much a batch holds of each thing, or how much a shape has room for."""

_ALIGNMENT = 8  # A GPU's matrix products are fastest on multiples of it.


def sizes_of(source: Packed, target: Packed) -> dict[str, int]:
    return {"source": len(source.tokens), "target": len(target.tokens), "sequences": len(target.lengths)}


def filled(source: Packed, target: Packed, room: Sizes, longest: int) -> tuple[Packed, Packed]:
    """With shapes that depend on `room` and `longest` alone. No sequence may be longer than `longest`."""
    if target.borrowed:
        raise ValueError("Targets that borrow their beginnings cannot be filled.")
    # So many sequences could fill all the room. Each needs a token on both sides, on top of that room.
    fillers = math.ceil((max(room["source"], room["target"]) + _ALIGNMENT) / (longest - 1))

    def spans(own: Spans, rows: int, bound: int) -> Spans:
        used = sum(own.lengths)
        ends = used + ((rows - used + torch.arange(fillers)) // fillers).cumsum(0)
        starts = padded(torch.cat([own.starts, ends.int()]), room["sequences"] + fillers + 1, rows)
        return Spans(starts, [], bound)

    def side(own: Packed, size: int) -> Packed:
        rows = aligned(size + fillers)
        return Packed(
            **vars(spans(own, rows, longest)),
            tokens=padded(own.tokens, rows),
            positions=padded(own.positions, rows),
            sentences=None if own.sentences is None else padded(own.sentences, rows),
            readers=own.readers and spans(own.readers, rows, 2 * longest),  # A text and its negative.
        )

    return side(source, room["source"]), side(target, room["target"])


def padded(values: Tensor, size: int, value: int = 0) -> Tensor:
    if len(values) > size:
        raise ValueError(f"{len(values)} values do not fit a shape of {size}.")
    return F.pad(values, (0, size - len(values)), value=value)


def aligned(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
