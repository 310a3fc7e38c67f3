"""A sort on disk for pairs of 32-bit numbers, a key and a value, which are packed into one row of 64 bits.

The rows are dealt into buckets by ranges of their keys, and only one bucket is in memory at a time. SQLite
stores them in blocks: to sort them one by one, it would take far longer.
"""

import sqlite3
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

_BUCKETS = 1024
_ROWS_IN_MEMORY = 2**18


def packed(keys: NDArray[np.integer[Any]], values: Numbers) -> NDArray[np.uint64]:
    return keys.astype(np.uint64) << 32 | values.astype(np.uint64)


def keys_of(rows: NDArray[np.uint64]) -> Numbers:
    return (rows >> 32).astype(np.int64)


def values_of(rows: NDArray[np.uint64]) -> Numbers:
    return (rows & 0xFFFFFFFF).astype(np.int64)


class Buckets:
    """Keys are below `keys`. Of a key with over `most_per_key` rows, no more than so many need be kept."""

    def __init__(self, db: sqlite3.Connection, table: str, keys: int = 2**32, most_per_key: int = 0) -> None:
        self._db = db
        self._table = table
        self._most_per_key = most_per_key
        self._first_keys = np.arange(_BUCKETS) * keys // _BUCKETS
        self._waiting: list[NDArray[np.uint64]] = []
        self._waiting_rows = 0
        db.execute(f"CREATE TABLE {table} (bucket INTEGER, block BLOB)")
        db.execute(f"CREATE INDEX {table}_by_bucket ON {table} (bucket)")

    def add(self, rows: NDArray[np.uint64]) -> None:
        self._waiting.append(rows)
        self._waiting_rows += len(rows)
        if self._waiting_rows >= _ROWS_IN_MEMORY:
            self._store()

    def filled(self) -> list[int]:
        """The buckets that have any rows."""
        self._store()
        return [bucket for (bucket,) in self._db.execute(f"SELECT DISTINCT bucket FROM {self._table}")]

    def read(self, bucket: int) -> NDArray[np.uint64]:
        """The bucket's rows, sorted by key and then by value."""
        self._store()
        blocks = self._db.execute(f"SELECT block FROM {self._table} WHERE bucket = ?", (bucket,))
        return np.sort(np.frombuffer(b"".join(block for (block,) in blocks), np.uint64))

    def _store(self) -> None:
        if not self._waiting:
            return
        rows = np.sort(np.concatenate(self._waiting))
        self._waiting = []
        self._waiting_rows = 0
        if self._most_per_key:
            keys = keys_of(rows)
            is_kept = np.ones(len(rows), bool)
            is_kept[self._most_per_key :] = keys[self._most_per_key :] != keys[: -self._most_per_key]
            rows = rows[is_kept]
        blocks = enumerate(np.split(rows, keys_of(rows).searchsorted(self._first_keys[1:])))
        self._db.executemany(
            f"INSERT INTO {self._table} VALUES (?, ?)",
            ((bucket, block.tobytes()) for bucket, block in blocks if len(block)),
        )
