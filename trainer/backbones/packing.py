"""Sequences laid end to end, with no padding."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
class Spans:
    """Where the sequences lie among the rows of a tensor."""

    starts: Tensor
    """[sequences + 1], int32."""
    lengths: list[int]
    """Empty in a batch of fixed shape, since a compiled step would freeze them."""
    longest: int
    """No sequence is longer."""


def spans_of(lengths: list[int]) -> Spans:
    return Spans(torch.tensor([0, *accumulate(lengths)], dtype=torch.int32), lengths, max(lengths))


@dataclass(frozen=True)
class Borrowed(Spans):
    """What each sequence attends to, where some hold only their ends and borrow another's beginning."""

    rows: Tensor
    """For each sequence in turn, the rows of all its tokens."""


@dataclass(frozen=True)
class Packed(Spans):
    tokens: Tensor
    """[tokens]"""
    positions: Tensor
    """[tokens], from 0 in each sequence."""
    sentences: Tensor | None = None
    """[tokens]: the sentence that each belongs to, from 0 in each sequence."""
    readers: Spans | None = None
    """Of targets that may have the source of the one before them: for each source, its targets' rows."""
    borrowed: Borrowed | None = None

    @classmethod
    def of(cls, sequences: Sequence[Ids], sentences: Sequence[Ids] | None = None) -> "Packed":
        lengths = [len(sequence) for sequence in sequences]
        return cls(
            **vars(spans_of(lengths)),
            tokens=joined(sequences),
            positions=joined([np.arange(length) for length in lengths]),
            sentences=None if sentences is None else joined(sentences),
        )

    def sequence_of(self, rows: Tensor) -> Tensor:
        """The number of the sequence that each of these tokens belongs to."""
        return torch.searchsorted(self.starts.long(), rows, right=True) - 1


def joined(sequences: Sequence[Ids]) -> Tensor:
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


def device_kind(tensor: Tensor) -> str:
    """The meta device, on which tests follow a GPU's path, counts as a GPU."""
    return "cpu" if tensor.is_cpu else "cuda"


def to_device(holder: Holder, device: torch.device) -> Holder:
    """A copy of a dataclass or a list, with its tensors, however deeply nested, on the device.

    All tensors of one dtype travel in one copy, which the host does not wait for.
    """
    groups: dict[torch.dtype, list[Tensor]] = defaultdict(list)
    for tensor in tensors_in(holder):
        if tensor.is_cpu and device.type != "cpu":
            groups[tensor.dtype].append(tensor)
    moved: dict[int, Tensor] = {}
    for tensors in groups.values():
        whole = torch.cat([tensor if tensor.ndim == 1 else tensor.flatten() for tensor in tensors])
        if device.type == "cuda":
            with torch.cuda.device(device):  # A new thread would otherwise open a context on the first GPU.
                whole = whole.pin_memory()
        # Not views, which autograd would take all to have changed when a model changes one in place.
        sizes = [tensor.numel() for tensor in tensors]
        pieces = whole.to(device, non_blocking=True).unsafe_split_with_sizes(sizes)
        for tensor, piece in zip(tensors, pieces, strict=True):
            moved[id(tensor)] = piece if tensor.ndim == 1 else piece.view(tensor.shape)
    return _with_tensors(holder, moved) if moved else holder


def tensors_in(holder: Any) -> Iterator[Tensor]:
    if isinstance(holder, Tensor):
        yield holder
    elif _is_dataclass_value(holder):
        for field in fields(holder):
            yield from tensors_in(getattr(holder, field.name))
    elif _is_list_of_holders(holder):
        for item in holder:
            yield from tensors_in(item)


def _with_tensors(holder: Any, moved: Mapping[int, Tensor]) -> Any:
    if _is_dataclass_value(holder):
        values = {field.name: _with_tensors(getattr(holder, field.name), moved) for field in fields(holder)}
        return replace(holder, **values)
    if _is_list_of_holders(holder):
        return [_with_tensors(item, moved) for item in holder]
    return moved.get(id(holder), holder)


def _is_dataclass_value(holder: Any) -> bool:
    return is_dataclass(holder) and not isinstance(holder, type)


def _is_list_of_holders(holder: Any) -> bool:
    return isinstance(holder, list) and any(isinstance(x, Tensor) or is_dataclass(x) for x in holder[:1])
