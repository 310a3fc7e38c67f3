"""The one rule by which a training text is a near-copy of a held-out text, for `prepare` and for `evaluate`.

Two texts are near-copies if they share over 40% of the 6-grams of the shorter one, and at least ten
after the held-out text's prompt. A 6-gram that is in over 50 texts on either side is a stock phrase, and
does not count as shared. That bounds the work for each 6-gram, so the search is linear in the corpus.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.grams import Text

SHARE = 0.4
FEWEST_SHARED = 10
STOCK_PHRASE_TEXTS = 50

# Of a sample of a text's 6-grams. One or two may match by chance, as a digest has only 32 bits.
_FEWEST_MATCHES = 3
_FILTER_BYTES = 2**25
_TEXTS_TOGETHER = 500


class NearCopySearch:
    """Takes all held-out texts, and then the training texts, each under a number of the caller's choice.

    The 6-grams wait in a scratch SQLite file, so memory does not grow with either side.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self._db = sqlite3.connect(scratch or "")
        self._db.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE;
            CREATE TABLE held_out (gram INTEGER, text INTEGER, size INTEGER, is_prompt INTEGER);
            CREATE TABLE training (gram INTEGER, text INTEGER, size INTEGER, stride INTEGER);
            CREATE TABLE stock (gram INTEGER PRIMARY KEY);"""
        )
        # A bit for each held-out 6-gram, which keeps nearly all of the training text out of the file.
        self._filter = np.zeros(_FILTER_BYTES, np.uint8)

    def close(self) -> None:
        self._db.close()

    def add_held_out(self, texts: Iterable[tuple[int, Text]]) -> None:
        """Give equal texts once, or their 6-grams may pass for stock phrases."""
        for number, text in texts:
            size = len(text.grams)
            if size - text.in_prompt < FEWEST_SHARED:
                continue
            np.bitwise_or.at(self._filter, *_bits(np.array(text.grams, np.uint32)))
            rows = ((gram, number, size, place < text.in_prompt) for place, gram in enumerate(text.grams))
            self._db.executemany("INSERT INTO held_out VALUES (?, ?, ?, ?)", rows)

    def add_training(self, texts: Iterable[tuple[int, Text]]) -> None:
        rest = iter(texts)
        while batch := list(islice(rest, _TEXTS_TOGETHER)):
            numbers = np.array([number for number, _ in batch])
            sizes = np.array([len(text.grams) for _, text in batch])
            digests = np.fromiter(chain.from_iterable(text.grams for _, text in batch), np.uint32)
            self.add_samples(numbers, sizes, np.ones_like(sizes), digests)

    def add_samples(
        self,
        numbers: NDArray[np.int64],
        sizes: NDArray[np.int64],
        strides: NDArray[np.int64],
        digests: NDArray[np.uint32],
    ) -> None:
        """Training texts of `sizes` 6-grams, of which `digests` has every `strides`-th, text after text."""
        places, masks = _bits(digests)
        passed = np.flatnonzero(self._filter[places] & masks)
        owners = np.searchsorted(np.cumsum(sample_sizes(sizes, strides)), passed, side="right")
        rows = np.stack([digests[passed], numbers[owners], sizes[owners], strides[owners]], axis=1)
        self._db.executemany("INSERT INTO training VALUES (?, ?, ?, ?)", rows.tolist())

    def pairs(self) -> Iterator[tuple[int, int]]:
        """The numbers of each training text and held-out text that are near-copies, in ascending order."""
        self._db.execute("CREATE INDEX by_gram ON held_out (gram, text, size, is_prompt)")
        for side in ("held_out", "training"):
            query = f"INSERT OR IGNORE INTO stock SELECT gram FROM {side} GROUP BY gram HAVING count(*) > ?"
            self._db.execute(query, (STOCK_PHRASE_TEXTS,))
        return self._db.execute(
            """SELECT training.text, held_out.text FROM training CROSS JOIN held_out USING (gram)
            WHERE training.gram NOT IN stock
            GROUP BY training.text, held_out.text
            HAVING count(*) >= ? AND sum(stride * (NOT is_prompt)) >= ?
                AND sum(stride) > ? * min(training.size, held_out.size)
            ORDER BY training.text, held_out.text""",
            (_FEWEST_MATCHES, FEWEST_SHARED, SHARE),
        )


def sample_sizes(sizes: NDArray[np.int64], strides: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many 6-grams each text has when only every `strides`-th is kept, starting with the first."""
    return (sizes + strides - 1) // strides


def _bits(digests: NDArray[np.uint32]) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Each digest's byte in the filter, and its bit in that byte."""
    return (digests >> 3) % _FILTER_BYTES, (1 << (digests & 7)).astype(np.uint8)
