"""The order of training samples: a function of (shard sizes, seed, position), whatever reads it.

Each epoch shuffles the shards and the rows of each, cuts that sequence into equal lanes, and shuffles each
lane within windows. Sample n of the epoch comes from lane n mod L, so a reader of some lanes needs only their
shards, and any position is found without walking through those before it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Purpose(IntEnum):
    """Keeps apart the random streams that grow from one seed. The values fix the batches of stored runs."""

    SHARDS = 1
    ROWS = 2
    WINDOW = 3
    NEIGHBOUR = 4
    SAMPLE = 5
    HELD_OUT = 6
    DROPOUT = 7
    GENERATION = 8
    PART = 9
    PROBE = 10


def random_stream(seed: int, purpose: Purpose, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(purpose), *place)))


def _shard_sequence(sizes: tuple[int, ...], seed: int, epoch: int) -> tuple[list[int], list[int]]:
    """The epoch's shards in order, and where each starts."""
    shards = random_stream(seed, Purpose.SHARDS, epoch).permutation(len(sizes)).tolist()
    return shards, [0, *accumulate(sizes[shard] for shard in shards)]


class Address(NamedTuple):
    shard: int
    row: int


@dataclass(frozen=True)
class SampleAddresses:
    address: Address
    neighbour: Address | None
    """Another record near it in the stream. None in a corpus of one record."""


class Order:
    """An endless sequence of samples. Positions run on from one epoch into the next."""

    def __init__(self, sizes: Sequence[int], seed: int, lanes: int, window: int) -> None:
        self._sizes = tuple(sizes)
        self._seed = seed
        self._window = window
        # Keyed by the epoch alone: hashing the sizes would make every sample cost more in a larger corpus.
        self._sequence = lru_cache(maxsize=4)(partial(_shard_sequence, self._sizes, seed))
        self.size = sum(sizes)
        self.lanes = min(lanes, self.size)
        self._windows = lru_cache(maxsize=4 * lanes)(self._shuffled_window)
        self._rows = lru_cache(maxsize=max(1024, 4 * lanes))(self._shuffled_rows)

    def lane(self, position: int) -> int:
        return position % self.size % self.lanes

    def __getitem__(self, position: int) -> SampleAddresses:
        return SampleAddresses(self.address(position), self.neighbour(position))

    def address(self, position: int) -> Address:
        epoch, n = divmod(position, self.size)
        return self._address(epoch, self._index(epoch, n))

    def neighbour(self, position: int) -> Address | None:
        epoch, n = divmod(position, self.size)
        index = self._index(epoch, n)
        others = [other for other in (index - 1, index + 1) if 0 <= other < self.size]
        if not others:
            return None
        # Rows are shuffled in every epoch, so the adjacent record is a random one of a shard already at hand.
        random = random_stream(self._seed, Purpose.NEIGHBOUR, epoch, n)
        return self._address(epoch, others[random.integers(len(others))])

    def shards_reached(self, samples: int) -> set[int]:
        """Every shard that the first `samples` positions, or their neighbours, can lie in."""
        if samples >= self.size:
            return set(range(len(self._sizes)))
        shards, starts = self._sequence(0)
        reached: set[int] = set()
        for lane in range(min(self.lanes, samples)):
            windows = (samples - 1 - lane) // self.lanes // self._window + 1
            span = self._span(lane)[: windows * self._window]
            first = max(span[0] - 1, 0)
            last = min(span[-1] + 1, self.size - 1)
            reached.update(shards[bisect_right(starts, first) - 1 : bisect_right(starts, last)])
        return reached

    def _index(self, epoch: int, n: int) -> int:
        """Where the epoch's sample n lies in its sequence of shuffled shards."""
        depth, lane = divmod(n, self.lanes)
        number, offset = divmod(depth, self._window)
        return self._windows(epoch, lane, number).item(offset)

    def _shuffled_window(self, epoch: int, lane: int, number: int) -> NDArray[np.int64]:
        window = self._span(lane)[number * self._window : (number + 1) * self._window]
        random = random_stream(self._seed, Purpose.WINDOW, epoch, lane, number)
        return window.start + random.permutation(len(window))

    def _shuffled_rows(self, epoch: int, shard: int) -> NDArray[np.int64]:
        return random_stream(self._seed, Purpose.ROWS, epoch, shard).permutation(self._sizes[shard])

    def _span(self, lane: int) -> range:
        length, longer = divmod(self.size, self.lanes)
        start = lane * length + min(lane, longer)
        return range(start, start + length + (lane < longer))

    def _address(self, epoch: int, index: int) -> Address:
        shards, starts = self._sequence(epoch)
        place = bisect_right(starts, index) - 1
        shard = shards[place]
        return Address(shard, self._rows(epoch, shard).item(index - starts[place]))
