"""Sequences laid end to end, with no padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Holder = TypeVar("Holder")
Item = TypeVar("Item")
Ids = Sequence[int] | NDArray[np.int64]


@dataclass(frozen=True)
class Packed:
    tokens: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens], from 0 in each sequence."""
    starts: Tensor
    """[sequences + 1], int32."""
    lengths: list[int]
    sentences: Tensor | None = None
    """[tokens]: the sentence that each belongs to, from 0 in each sequence."""

    @classmethod
    def of(cls, sequences: Sequence[Ids], sentences: Sequence[Ids] | None = None) -> "Packed":
        lengths = [len(sequence) for sequence in sequences]
        return cls(
            tokens=_joined(sequences),
            positions=_joined([np.arange(length) for length in lengths]),
            starts=torch.tensor([0, *accumulate(lengths)], dtype=torch.int32),
            lengths=lengths,
            sentences=None if sentences is None else _joined(sentences),
        )

    def sequence_of(self, rows: Tensor) -> Tensor:
        """The number of the sequence that each of these tokens belongs to."""
        return torch.searchsorted(self.starts.long(), rows, right=True) - 1


def _joined(sequences: Sequence[Ids]) -> Tensor:
    return torch.from_numpy(np.concatenate([np.asarray(ids, dtype=np.int64) for ids in sequences]))


def within_budget(
    items: Iterable[Item], size: Callable[[Item], int], budget: int, most: int | None = None
) -> Iterator[list[Item]]:
    """Runs of up to `most` items, whose sizes fit the budget. A larger item is a run of its own."""
    run: list[Item] = []
    used = 0
    for item in items:
        needed = size(item)
        if run and (used + needed > budget or len(run) == most):
            yield run
            run, used = [], 0
        run.append(item)
        used += needed
    if run:
        yield run


def to_device(holder: Holder, device: torch.device) -> Holder:
    """A copy of a dataclass with its tensors, however deeply nested, on the device."""
    value: Any = holder
    if isinstance(value, Tensor):
        value = value.to(device, non_blocking=True)
    elif is_dataclass(value) and not isinstance(value, type):
        value = replace(value, **{f.name: to_device(getattr(value, f.name), device) for f in fields(value)})
    return value
