"""Sequences laid end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import accumulate, chain
from typing import Any, TypeVar

import torch
from torch import Tensor

Holder = TypeVar("Holder")


@dataclass(frozen=True)
class Packed:
    tokens: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens], from 0 in each sequence."""
    starts: Tensor
    """[sequences + 1], int32."""
    lengths: list[int]

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Packed":
        lengths = [len(sequence) for sequence in sequences]
        return cls(
            tokens=torch.tensor(list(chain.from_iterable(sequences)), dtype=torch.long),
            positions=torch.cat([torch.arange(length) for length in lengths]),
            starts=torch.tensor([0, *accumulate(lengths)], dtype=torch.int32),
            lengths=lengths,
        )


def to_device(holder: Holder, device: torch.device) -> Holder:
    """A copy of a dataclass with its tensors, however deeply nested, on the device."""
    value: Any = holder
    if isinstance(value, Tensor):
        value = value.to(device, non_blocking=True)
    elif is_dataclass(value) and not isinstance(value, type):
        value = replace(value, **{f.name: to_device(getattr(value, f.name), device) for f in fields(value)})
    return value
