"""Records for a training step or for held-out scoring, each with the randomness that belongs to it."""

import math
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, islice
from typing import TypeVar

import numpy as np

from longloom.data_shards.corpus import Corpus, Record, draws_of
from longloom.data_shards.corpus.order import Address, Order, Purpose, random_stream
from longloom.data_shards.corpus.shards import Shard, ShardReader

Item = TypeVar("Item")
Rows = dict[Shard, Collection[int]]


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

    @property
    def record(self) -> Record:
        return self.entry.record


class TrainingStream:
    """Batches with a fixed number of samples from each part of the training split."""

    def __init__(
        self, corpus: Corpus, *, seed: int, batch: int | Mapping[str, int], lanes: int, window: int
    ) -> None:
        sizes = batch if isinstance(batch, Mapping) else {"": batch}
        self._parts = [
            _PartStream(corpus, part, _seed_of(part, seed), size, lanes, window)
            for part, size in sizes.items()
            if size
        ]

    def draws(self, step: int, rank: int = 0, ranks: int = 1) -> list[Draw]:
        """One rank's share of a step's batch: the samples of its own lanes. Steps count from 1."""
        return [draw for part in self._parts for draw in part.draws(step, rank, ranks)]

    def shards_of(self, step: int, rank: int = 0, ranks: int = 1) -> set[Shard]:
        """Those that `draws` will read."""
        return {shard for part in self._parts for shard in part.shards_of(step, rank, ranks)}

    def shards_reached(self, steps: int) -> list[Shard]:
        return [shard for part in self._parts for shard in part.shards_reached(steps)]

    def rows_reached(self, steps: int) -> Rows:
        """The records that so many steps read, neighbours included."""
        return {shard: rows for part in self._parts for shard, rows in part.rows_reached(steps).items()}

    def steps_in(self, epochs: float) -> int:
        """The steps after which every part has been seen so many times."""
        return max(math.ceil(epochs * part.order.size / part.batch) for part in self._parts)


def _seed_of(part: str, seed: int) -> int:
    """Parts must not share their random numbers."""
    return int(random_stream(seed, Purpose.PART, *part.encode()).integers(2**63)) if part else seed


class _PartStream:
    def __init__(self, corpus: Corpus, part: str, seed: int, batch: int, lanes: int, window: int) -> None:
        self._corpus = corpus
        self._seed = seed
        self.batch = batch
        self._shards = [shard for shard in corpus.shards("train") if shard.part == part]
        self._open = lru_cache(maxsize=4 * lanes)(self._opened)
        self.order = Order([shard.draws for shard in self._shards], seed, lanes, window)

    def draws(self, step: int, rank: int, ranks: int) -> list[Draw]:
        return [_TrainingDraw.at(self, position) for position in self._positions(step, rank, ranks)]

    def shards_of(self, step: int, rank: int, ranks: int) -> set[Shard]:
        samples = [self.order[position] for position in self._positions(step, rank, ranks)]
        addresses = (address for sample in samples for address in (sample.address, sample.neighbour))
        return {self._shards[address.shard] for address in addresses if address}

    def shards_reached(self, steps: int) -> list[Shard]:
        return [self._shards[i] for i in sorted(self.order.shards_reached(steps * self.batch))]

    def rows_reached(self, steps: int) -> Rows:
        if steps * self.batch >= self.order.size:
            return {shard: range(shard.count) for shard in self._shards}
        rows = defaultdict[Shard, set[int]](set)
        for position in range(steps * self.batch):
            sample = self.order[position]
            for address in filter(None, (sample.address, sample.neighbour)):
                rows[self._shards[address.shard]].add(self._row(address))
        return dict(rows)

    def _positions(self, step: int, rank: int, ranks: int) -> Sequence[int]:
        positions = range((step - 1) * self.batch, step * self.batch)
        if ranks == 1:
            return positions
        return [position for position in positions if self.order.lane(position) % ranks == rank]

    def random(self, position: int) -> np.random.Generator:
        return random_stream(self._seed, Purpose.SAMPLE, *divmod(position, self.order.size))

    def entry(self, address: Address) -> Entry:
        reader, _ = self._open(address.shard)
        row = self._row(address)
        return Entry(reader[row], self._shards[address.shard], row)

    def _row(self, address: Address) -> int:
        ends = self._shards[address.shard].extra_draws and self._open(address.shard)[1]
        return bisect_right(ends, address.row) if ends else address.row

    def _opened(self, number: int) -> tuple[ShardReader, list[int] | None]:
        """The order counts draws. If a record may have several: where those of each record end."""
        shard = self._shards[number]
        reader = self._corpus.open(shard)
        return reader, list(accumulate(map(draws_of, reader))) if shard.extra_draws else None


class _TrainingDraw(Draw):
    """The neighbour and the generator cost more than the record, so they wait until a task asks for them."""

    _stream: _PartStream
    _position: int

    @classmethod
    def at(cls, stream: _PartStream, position: int) -> Draw:
        entry = stream.entry(stream.order.address(position))
        draw = object.__new__(cls)
        vars(draw).update(entry=entry, _stream=stream, _position=position)
        return draw

    def __getattr__(self, name: str) -> object:
        if name == "random":
            return vars(self).setdefault(name, self._stream.random(self._position))
        if name == "neighbour":
            address = self._stream.order.neighbour(self._position)
            return vars(self).setdefault(name, address and self._stream.entry(address))
        raise AttributeError(name)

    def __reduce__(self) -> tuple[type[Draw], tuple[object, ...]]:
        return Draw, (self.entry, self.neighbour, self.random)


class HeldOut:
    """The first records of a split, in stored order and with the same draws every time."""

    def __init__(self, corpus: Corpus, split: str, limit: int | None, seed: int = 0) -> None:
        self._shards = corpus.shards(split)
        self._seed = seed
        self._open = lru_cache(maxsize=4)(corpus.open)
        addresses = (Address(i, row) for i, s in enumerate(self._shards) for row in range(s.count))
        self._addresses = list(islice(addresses, limit))

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, index: int) -> Draw:
        neighbour = self._entry(index - 1) if len(self) > 1 else None
        return Draw(self._entry(index), neighbour, random_stream(self._seed, Purpose.HELD_OUT, index))

    def shards_reached(self) -> list[Shard]:
        return self._shards[: self._addresses[-1].shard + 1] if self._addresses else []

    def rows_reached(self) -> Rows:
        return {self._shards[address.shard]: range(address.row + 1) for address in self._addresses}

    def _entry(self, index: int) -> Entry:
        number, row = self._addresses[index]
        return Entry(self._open(self._shards[number])[row], self._shards[number], row)


def prefetched(make: Callable[[int], Item], steps: Iterable[int], ahead: int = 2) -> Generator[Item]:
    """`make(step)` for each step, computed in a background thread while the caller works."""
    waiting: deque[Future[Item]] = deque()

    def unless_failed(step: int, earlier: Future[Item] | None) -> Item:
        if earlier:
            earlier.result()  # After an outage, no step may wait it out once more.
        return make(step)

    pool = ThreadPoolExecutor(1, thread_name_prefix="batches")
    try:
        for step in steps:
            waiting.append(pool.submit(unless_failed, step, waiting[-1] if waiting else None))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
