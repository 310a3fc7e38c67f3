"""Records for a training step or for held-out scoring, each with the randomness that belongs to it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import TypeVar

import numpy as np

from longloom.data_shards.corpus import Corpus, Record, Shard
from longloom.data_shards.order import Address, Order, Purpose, random_stream

Item = TypeVar("Item")


@dataclass(frozen=True)
class Entry:
    """A record and its place, by which caches know it."""

    record: Record
    shard: Shard
    row: int


@dataclass(frozen=True)
class Draw:
    entry: Entry
    neighbour: Entry | None
    random: np.random.Generator
    """For everything that a task draws about this sample. It depends on (seed, epoch, sample) alone."""


class _Split:
    def __init__(self, corpus: Corpus, split: str, open_shards: int) -> None:
        self.shards = corpus.shards(split)
        self._open = lru_cache(maxsize=open_shards)(corpus.open)

    def __getitem__(self, address: Address) -> Entry:
        shard = self.shards[address.shard]
        return Entry(self._open(shard)[address.row], shard, address.row)


class TrainingStream:
    def __init__(self, corpus: Corpus, *, seed: int, batch: int, lanes: int, window: int) -> None:
        self._split = _Split(corpus, "train", open_shards=4 * lanes)
        self._order = Order([shard.count for shard in self._split.shards], seed, lanes, window)
        self._seed, self._batch = seed, batch

    def draws(self, step: int, rank: int = 0, ranks: int = 1) -> list[Draw]:
        """One rank's share of a step's batch: the samples of its own lanes. Steps count from 1."""
        positions = range((step - 1) * self._batch, step * self._batch)
        return [self._draw(p) for p in positions if self._order.lane(p) % ranks == rank]

    def shards_reached(self, steps: int) -> list[Shard]:
        return [self._split.shards[i] for i in sorted(self._order.shards_reached(steps * self._batch))]

    def _draw(self, position: int) -> Draw:
        sample = self._order[position]
        neighbour = None if sample.neighbour is None else self._split[sample.neighbour]
        random = random_stream(self._seed, Purpose.SAMPLE, *divmod(position, self._order.size))
        return Draw(self._split[sample.address], neighbour, random)


class HeldOut:
    """The first records of a split, in stored order and with the same draws every time."""

    def __init__(self, corpus: Corpus, split: str, limit: int | None, seed: int = 0) -> None:
        self._split, self._seed = _Split(corpus, split, open_shards=4), seed
        addresses = (Address(i, row) for i, s in enumerate(self._split.shards) for row in range(s.count))
        self._addresses = list(islice(addresses, limit))

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, index: int) -> Draw:
        neighbour = self._split[self._addresses[index - 1]] if len(self) > 1 else None
        random = random_stream(self._seed, Purpose.HELD_OUT, index)
        return Draw(self._split[self._addresses[index]], neighbour, random)

    def shards_reached(self) -> list[Shard]:
        return self._split.shards[: self._addresses[-1].shard + 1] if self._addresses else []


def prefetched(make: Callable[[int], Item], steps: Iterable[int], ahead: int = 2) -> Generator[Item]:
    """`make(step)` for each step, computed in a background thread while the caller works."""
    with ThreadPoolExecutor(1, thread_name_prefix="batches") as pool:
        waiting: deque[Future[Item]] = deque()
        for step in steps:
            waiting.append(pool.submit(make, step))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
