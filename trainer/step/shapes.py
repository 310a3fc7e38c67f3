"""The few shapes that a run's batches are filled up to. Each is compiled once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from longloom.trainer.backbones.filling import Sizes

SAMPLE = 1000
"""The micro-batches that shapes are fitted to."""
_MOST_SHAPES = 8
_BATCHES_FOR_A_SHAPE = 100  # Fewer would never repay its compilation.
_COSTLY = ("source", "target", "labels")  # Rows that go through the layers. All else is indices.
_SWEEPS = 4


class Fillable(Protocol):
    """A batch of a task that `has_fixed_shapes`."""

    def sizes(self) -> dict[str, int]: ...

    def filled(self, room: Sizes, longest: int) -> Self:
        """With filler that adds to no sum. The shapes of its tensors depend on the arguments alone."""


@dataclass(frozen=True)
class Shapes:
    rooms: Sequence[Sizes]
    """From the cheapest to one that holds all the others."""
    longest: int

    @classmethod
    def fitted(cls, sample: Sequence[Sizes], longest: int, batches_in_the_run: int) -> Self:
        names = list(sample[0])
        sizes = np.array([[one[name] for name in names] for one in sample])
        costly = np.array([name.endswith(_COSTLY) for name in names])
        largest = sizes.max(0)
        if len(sample) < batches_in_the_run:  # Larger batches will come.
            largest += largest - np.median(sizes, 0).astype(int)
        rooms = np.tile(largest, (np.clip(batches_in_the_run // _BATCHES_FOR_A_SHAPE, 1, _MOST_SHAPES), 1))
        rooms[:, costly] = _tightest(sizes[:, costly], largest[costly], len(rooms))
        ordered = sorted({tuple(room) for room in rooms.tolist()}, key=lambda room: np.dot(room, costly))
        return cls([dict(zip(names, room, strict=True)) for room in ordered], longest)

    def room_for(self, sizes: Sizes) -> Sizes:
        """The cheapest that fits. A batch beyond them all gets a new shape, which depends on it alone."""
        for room in self.rooms:
            if all(size <= room[name] for name, size in sizes.items()):
                return room
        grown = dict(self.rooms[-1])
        for name, size in sizes.items():
            while grown[name] < size:
                grown[name] += grown[name] // 2 + 1
        return grown

    def fill(self, batch: Any, room: Sizes | None = None) -> Any:
        """Its counts stay behind, since a compiled step would freeze them."""
        return replace(batch.filled(room or self.room_for(batch.sizes()), self.longest), counts={})


def _tightest(sizes: NDArray[np.int64], largest: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """[count, kinds]: rooms that leave little filler in batches of these sizes, [batches, kinds].

    The last is `largest`. The others are added one by one, and then each figure in turn is moved to its best.
    """

    def rows(rooms: NDArray[np.int64]) -> NDArray[np.int64]:
        """[rooms, batches]: what each batch takes in each room, or in the largest if it does not fit."""
        return np.where((sizes <= rooms[:, None]).all(-1), rooms.sum(-1, keepdims=True), largest.sum())

    def best(tried: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.int64]:
        return tried[np.minimum(rows(tried), rows(others).min(0)).sum(1).argmin()]

    percentiles = np.percentile(sizes, range(101), axis=0, method="higher").astype(int)
    rooms = largest[None]
    while len(rooms) < count:
        rooms = np.vstack([best(np.vstack([sizes, percentiles]), rooms), rooms])
        for _, index, kind in product(range(_SWEEPS), range(len(rooms) - 1), range(len(largest))):
            tried = np.tile(rooms[index], (len(percentiles), 1))
            tried[:, kind] = percentiles[:, kind]
            rooms[index] = best(np.vstack([rooms[index], tried]), np.delete(rooms, index, 0))
    return rooms
