"""The one rule by which a training text is a near-copy of a held-out text, for `prepare` and for `evaluate`.

Two texts are near-copies if they share over 40% of the 6-grams of the shorter one, and at least ten
after the held-out text's prompt. A 6-gram that is in over 50 texts on either side is a stock phrase, and
does not count as shared. That bounds the work for each 6-gram, so the search is linear in the corpus.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.leaks.disk_sort import Buckets, Numbers, keys_of, packed, values_of
from longloom.data_shards.leaks.gram_arrays import Digest, distinct_grams, quick_digests
from longloom.data_shards.leaks.grams import Text

SHARE = 0.4
FEWEST_SHARED = 10
STOCK_PHRASE_TEXTS = 50

# Of a sample of a text's 6-grams. One or two may match by chance, as a digest has only 32 bits.
_FEWEST_MATCHES = 3
_FILTER_BYTES = 2**25
_BYTES_TOGETHER = 100_000


class NearCopySearch:
    """Takes all held-out texts, and then the training texts, each under a number of the caller's choice.

    The 6-grams wait in a scratch SQLite file, so memory does not grow with either side. There, a text is
    known by its index among the texts of its side.
    """

    def __init__(self, scratch: Path | None = None, digest: Digest = quick_digests) -> None:
        self._db = sqlite3.connect(scratch or "")
        self._digest = digest
        self._db.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE held_out (id INTEGER PRIMARY KEY, number INTEGER, size INTEGER);
            CREATE TABLE training (id INTEGER PRIMARY KEY, number INTEGER, size INTEGER, stride INTEGER);
            CREATE TABLE shared (training INTEGER, held_out INTEGER, grams INTEGER, after_prompt INTEGER);"""
        )
        # Under each 6-gram, the texts that have it. One more than the limit shows a stock phrase.
        self._held_out = Buckets(self._db, "held_out_grams", most_per_key=STOCK_PHRASE_TEXTS + 1)
        self._training = Buckets(self._db, "training_grams", most_per_key=STOCK_PHRASE_TEXTS + 1)
        self._held_out_texts = 0
        self._training_texts = 0
        self._longest_stride = 1
        # A bit for each held-out 6-gram, which keeps nearly all of the training text out of the file.
        self._filter = np.zeros(_FILTER_BYTES, np.uint8)

    def close(self) -> None:
        self._db.close()

    def add_held_out(self, texts: Iterable[tuple[int, Text]]) -> None:
        """Give equal texts once, or their 6-grams may pass for stock phrases."""
        for numbers, batch in _batches(texts):
            owners, digests, after_prompt = distinct_grams(batch, self._digest)
            indices = self._held_out_texts + np.arange(len(batch))
            self._held_out_texts += len(batch)
            sizes = np.bincount(owners, minlength=len(batch))
            _insert(self._db, "held_out", indices, numbers, sizes)
            kept = np.bincount(owners, weights=after_prompt)[owners] >= FEWEST_SHARED
            np.bitwise_or.at(self._filter, *_bits(digests[kept]))
            # The lowest bit tells whether the 6-gram comes after the prompt.
            self._held_out.add(packed(digests, 2 * indices[owners] + after_prompt)[kept])

    def add_training(self, texts: Iterable[tuple[int, Text]]) -> None:
        for numbers, batch in _batches(texts):
            owners, digests, _ = distinct_grams(batch, self._digest)
            sizes = np.bincount(owners, minlength=len(batch))
            self.add_samples(numbers, sizes, np.ones_like(sizes), digests)

    def add_samples(
        self, numbers: Numbers, sizes: Numbers, strides: Numbers, digests: NDArray[np.uint32]
    ) -> None:
        """Training texts of `sizes` 6-grams, of which `digests` has every `strides`-th, text after text."""
        indices = self._training_texts + np.arange(len(numbers))
        self._training_texts += len(numbers)
        self._longest_stride = int(strides.max(initial=self._longest_stride))
        places, masks = _bits(digests)
        passed = np.flatnonzero(self._filter[places] & masks)
        owners = np.repeat(np.arange(len(numbers)), sample_sizes(sizes, strides))[passed]
        self._training.add(packed(digests[passed], indices[owners]))
        may_be_copy = np.bincount(owners, minlength=len(numbers)) * strides >= FEWEST_SHARED
        _insert(self._db, "training", *(column[may_be_copy] for column in (indices, numbers, sizes, strides)))

    def pairs(self) -> Iterator[tuple[int, int]]:
        """The numbers of each training text and held-out text that are near-copies, in ascending order."""
        matches = Buckets(self._db, "matches", keys=self._training_texts)
        for bucket in self._training.filled():
            matches.add(_matches(self._training.read(bucket), self._held_out.read(bucket)))
        for bucket in matches.filled():
            self._count_shared(matches.read(bucket))
        return self._db.execute(
            """SELECT training.number, held_out.number FROM shared
            JOIN training ON training.id = shared.training JOIN held_out ON held_out.id = shared.held_out
            WHERE grams >= ? AND stride * after_prompt >= ?
                AND stride * grams > ? * min(training.size, held_out.size)
            ORDER BY training.number, held_out.number""",
            (_FEWEST_MATCHES, FEWEST_SHARED, SHARE),
        )

    def _count_shared(self, matches: NDArray[np.uint64]) -> None:
        """Note how many 6-grams two texts share, unless they are too few whatever the texts' sizes."""
        _, firsts, grams = np.unique(matches >> 1, return_index=True, return_counts=True)
        after_prompt = np.add.reduceat(values_of(matches) % 2, firsts)
        enough = after_prompt * self._longest_stride >= FEWEST_SHARED
        pairs = matches[firsts[enough]]
        _insert(
            self._db, "shared", keys_of(pairs), values_of(pairs) // 2, grams[enough], after_prompt[enough]
        )


def sample_sizes(sizes: Numbers, strides: Numbers) -> Numbers:
    """How many 6-grams each text has when only every `strides`-th is kept, starting with the first."""
    return (sizes + strides - 1) // strides


def _batches(texts: Iterable[tuple[int, Text]]) -> Iterator[tuple[Numbers, list[Text]]]:
    numbers = []
    batch = []
    size = 0
    for number, text in texts:
        numbers.append(number)
        batch.append(text)
        size += len(text.prompt) + len(text.rest) + 1
        if size >= _BYTES_TOGETHER:
            yield np.array(numbers), batch
            numbers = []
            batch = []
            size = 0
    if batch:
        yield np.array(numbers), batch


def _matches(training: NDArray[np.uint64], held_out: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """From each side's texts under their 6-grams to, under each training text, the held-out texts.

    A held-out text comes once for each 6-gram that the two share.
    """
    training, held_out = _without_stock_phrases(training), _without_stock_phrases(held_out)
    firsts = keys_of(held_out).searchsorted(keys_of(training), side="left")
    counts = keys_of(held_out).searchsorted(keys_of(training), side="right") - firsts
    partners = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return packed(np.repeat(values_of(training), counts), values_of(held_out)[partners])


def _without_stock_phrases(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    _, texts = np.unique(keys_of(rows), return_counts=True)
    return rows[np.repeat(texts <= STOCK_PHRASE_TEXTS, texts)]


def _insert(db: sqlite3.Connection, table: str, *columns: Numbers) -> None:
    rows = zip(*(column.tolist() for column in columns), strict=True)
    db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)


def _bits(digests: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Each digest's byte in the filter, and its bit in that byte."""
    return (digests >> 3) % _FILTER_BYTES, (1 << (digests & 7)).astype(np.uint8)
