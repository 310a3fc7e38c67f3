"""Records on their way into a corpus: rid of duplicates and leaks, dealt into splits, put in hash order.

They wait in a scratch SQLite file, so that memory does not grow with the input.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from longloom.data_shards.corpus import SPLITS, Record
from longloom.data_shards.corpus.shards import parse_record, stored_json
from longloom.data_shards.leaks.grams import Text
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.size import text_size
from longloom.errors import InputError

Amount = TypeVar("Amount")
Shares = Mapping[str, Fraction]

DEFAULT_SHARES = "90/5/5"
# More windows than the longest novels have: such a file is many books without boundaries.
MAX_BOOK_RECORDS = 10_000

_QUOTES = "\"'`“”‘’"
_NOT_IN_ASCII_KEYS = bytes(code for code in range(128) if chr(code).isspace() or chr(code) in _QUOTES)
_CACHE_KB = 8192  # SQLite sorts in runs of this size too, and merges them on disk.
_INSERT_BATCH_SIZE = 200
_RECORDS_BETWEEN_REPORTS = 1000
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class PoolEntry(NamedTuple):
    """All that the pool keeps of a record."""

    content: str
    """The record as `stored_json` gives it."""
    key: bytes
    """What copies of the record have in common."""
    spelling: bytes
    """A digest of its exact text."""
    characters: int


def parse_shares(split: str) -> dict[str, Fraction]:
    """Each split's share of the whole, from a text such as 90/5/5."""
    parts = [part.strip() for part in split.split("/")]
    if len(parts) == 3 and all(re.fullmatch(r"\d{1,9}(\.\d{1,9})?|\.\d{1,9}", part) for part in parts):
        weights = [Fraction(part) for part in parts]
        total = sum(weights)
        if total:
            return {name: weight / total for name, weight in zip(SPLITS, weights, strict=True)}
    raise InputError(f"--split '{split}' is not the shares of train, val and test. Write it like 90/5/5.")


def shares_to_draw(split: str, sources: Mapping[str, Sequence[object]]) -> Shares:
    """The shares of train and of the splits that have no files of their own."""
    if not sources["train"]:
        raise InputError("There are no files to read. Name at least one.")
    return _not_given(parse_shares(split), sources)


def counts_to_draw(draw: str, sources: Mapping[str, Sequence[object]]) -> dict[str, int]:
    """From a text such as 900/50/50, the records for train and for the splits with no files of their own."""
    parts = [part.strip() for part in draw.split("/")]
    if len(parts) == 3 and all(re.fullmatch(r"[0-9]{1,15}", part) for part in parts):
        counts = _not_given(dict(zip(SPLITS, map(int, parts), strict=True)), sources)
        if any(counts.values()):
            return counts
    raise InputError(
        f"--draw '{draw}' is not the numbers of stories to draw for train, val and test. "
        "Write it like 26758/2000/2000."
    )


def _not_given(amounts: Mapping[str, Amount], sources: Mapping[str, Sequence[object]]) -> dict[str, Amount]:
    return {name: amount for name, amount in amounts.items() if name == "train" or not sources[name]}


def text_key(text: str) -> bytes:
    """Case, spacing, the form of quotes or accents and the cut into sentences do not make another text."""
    if text.isascii():  # The same key, in a third of the time.
        return _digest(text.encode().translate(None, _NOT_IN_ASCII_KEYS).decode().lower())
    text = "".join(join_accents(text).split())
    for quote in _QUOTES:  # Several times as fast as a regular expression.
        text = text.replace(quote, "")
    return _digest(text.casefold())


def allot(count: int, shares: Shares) -> dict[str, int]:
    """Deal `count` things among the splits, at least one to each with a share if there are enough.

    The first split with a share takes what the others leave.
    """
    first, *others = _wanted(shares)
    counts = {}
    left = count
    for index, name in enumerate(others):
        reserved = len(others) - index
        counts[name] = max(0, min(max(1, round(count * shares[name])), left - reserved))
        left -= counts[name]
    return {first: left, **counts}


class Pool:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        self._search_file = path.with_suffix(".grams")
        self._db.executescript(
            f"""PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;
            PRAGMA cache_size = -{_CACHE_KB}; PRAGMA temp_store = FILE;
            CREATE TABLE chosen (id INTEGER PRIMARY KEY);
            CREATE TABLE texts (id INTEGER PRIMARY KEY, record TEXT);
            CREATE TABLE rows (id INTEGER PRIMARY KEY, split TEXT, key BLOB, spelling BLOB, book BLOB,
                               position INTEGER, part TEXT, characters INTEGER);"""
        )
        self._next_id = 0

    def close(self) -> None:
        self._db.close()

    @staticmethod
    def key(record: Record) -> bytes:
        """What copies of a record have in common."""
        return text_key("".join([record["prompt"], *record["sentences"]]))

    @staticmethod
    def text(record: Record) -> str:
        """All of a record's text, run together."""
        return "".join([record["prompt"], *record["sentences"]])

    @classmethod
    def entry(cls, record: Record) -> PoolEntry:
        """It needs no pool, so any machine can work it out."""
        content = stored_json(record)
        # The spelling decides which copy stays, and so the fingerprint. It has the keys in their own order.
        spelling = content if list(record) == sorted(record) else _to_json(record)
        return PoolEntry(content, cls.key(record), _digest(spelling), text_size(cls.text(record)))

    def add_entries(
        self, split: str, entries: Iterable[PoolEntry], is_book: bool = False, part: str = ""
    ) -> int:
        """Returns their number. Those of a book go to one split together."""
        first = self._next_id
        book = hashlib.sha256()
        numbered = enumerate(entries, first)
        while batch := list(islice(numbered, _INSERT_BATCH_SIZE)):
            self._put(split, part, batch, first if is_book else None)
            book.update(b"".join(entry.key for _, entry in batch))
            self._next_id += len(batch)
        if is_book:
            self._db.execute("UPDATE rows SET book = ? WHERE id >= ?", (book.digest()[:16], first))
        return self._next_id - first

    def drop_leaks(self) -> int:
        return self._drop(
            """SELECT id FROM rows
            WHERE split = 'train' AND key IN (SELECT key FROM rows WHERE split != 'train')"""
        )

    def drop_near_copies(self, report: Callable[[int], None]) -> int:
        """Drop the training records that are near-copies of one in val or test, once those are drawn."""
        from longloom.data_shards.leaks.near_copies import NearCopySearch  # It brings numpy with it.

        if not (self.count("val") or self.count("test")):
            return 0
        with closing(NearCopySearch(self._search_file)) as search:
            search.add_held_out(self._numbered_texts(self._held_out_records()))
            search.add_training(self._numbered_texts(self._training_records(report)))
            return self._drop_found(number for number, _ in groupby(number for number, _ in search.pairs()))

    def _held_out_records(self) -> Iterator[tuple[int, Record]]:
        """Equal ones come once."""
        rows = self._db.execute("SELECT min(id) FROM rows WHERE split != 'train' GROUP BY key")
        return ((row, self._record(row)) for (row,) in rows)

    def _training_records(self, report: Callable[[int], None]) -> Iterator[tuple[int, Record]]:
        query = "SELECT id, record FROM rows CROSS JOIN texts USING (id) WHERE split = 'train'"
        for done, (row, content) in enumerate(self._db.execute(query)):
            if done % _RECORDS_BETWEEN_REPORTS == 0:
                report(done)
            yield row, parse_record(content)

    def _numbered_texts(self, records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Text]]:
        """The texts that are compared, each under the number by which `_drop_found` knows it."""
        return ((row, Text.of_story(record)) for row, record in records)

    def _drop_found(self, numbers: Iterable[int]) -> int:
        return self._db.executemany("DELETE FROM rows WHERE id = ?", zip(numbers)).rowcount

    def drop_duplicates(self) -> int:
        """Of equal training records one stays, chosen by content so that the files' order plays no part."""
        return self._drop(
            """SELECT id FROM (
                SELECT id, row_number() OVER (PARTITION BY part, key ORDER BY book, spelling, position, id)
                AS copy FROM rows
                WHERE split = 'train' AND key IN (SELECT key FROM rows GROUP BY key HAVING count(*) > 1)
            ) WHERE copy > 1"""
        )

    def count_val_in_test(self) -> int:
        query = """SELECT count(*) FROM rows
            WHERE split = 'val' AND key IN (SELECT key FROM rows WHERE split = 'test')"""
        return int(self._db.execute(query).fetchone()[0])

    def count(self, split: str, part: str | None = None) -> int:
        query = "SELECT count(*) FROM rows WHERE split = ? AND part = coalesce(?, part)"
        return int(self._db.execute(query, (split, part)).fetchone()[0])

    def size(self, split: str) -> int:
        """The split's size as people give it: here, its number of records."""
        return self.count(split)

    def characters(self) -> int:
        """The `text_size` of all the records in all splits."""
        return int(self._db.execute("SELECT coalesce(sum(characters), 0) FROM rows").fetchone()[0])

    def parts(self, split: str) -> list[str]:
        """The split's parts, in the order in which they came."""
        query = "SELECT DISTINCT part FROM rows WHERE split = ? ORDER BY id"
        return [part for (part,) in self._db.execute(query, (split,))]

    def draw_records(self, shares: Shares) -> None:
        """Move training records to the other splits, in the order of their hashes."""
        self._move(allot(self.count("train"), shares), "1 ORDER BY key")

    def draw_counts(self, counts: Mapping[str, int], seed: int) -> None:
        """Move so many training records to val and test, by a seeded hash. `cut_train` follows.

        Test is dealt first and train last, so a smaller train is part of a larger one, with the same test.
        """
        _check_enough(sum(counts.values()), self.count("train"))
        self._db.create_function("seeded", 1, lambda key: _digest(f"{seed} {key.hex()}"), deterministic=True)
        self._move(counts, "1 ORDER BY seeded(key)")

    def cut_train(self, counts: Mapping[str, int]) -> int:
        """Keep the first training records in the order of `draw_counts`. Returns how many were left over."""
        wanted = sum(counts.values())
        available = self.count("train") + wanted - counts["train"]
        _check_enough(wanted, available)
        rest = "SELECT id FROM rows WHERE split = 'train' ORDER BY seeded(key) DESC LIMIT ?"
        return self._change("DELETE FROM rows", rest, available - wanted)

    def draw_books(self, shares: Shares) -> int:
        """Move whole books to the other splits. Returns how many had to be cut into blocks instead."""
        self._db.execute("CREATE INDEX by_book ON rows (book, position)")
        query = "SELECT book, count(*) FROM rows WHERE split = 'train' GROUP BY book ORDER BY book"
        sizes = dict(self._db.execute(query))
        whole = [book for book, size in sizes.items() if size <= MAX_BOOK_RECORDS]
        if len(whole) < len(_wanted(shares)):
            whole = []
        books = iter(whole)
        for split, count in allot(len(whole), shares).items():
            for book in islice(books, count):
                self._db.execute(
                    "UPDATE rows SET split = ? WHERE book = ? AND split = 'train'", (split, book)
                )
        in_blocks = sizes.keys() - set(whole)
        for book in in_blocks:
            self._move(allot(sizes[book], shares), "book = ? ORDER BY position DESC", book)
        return len(in_blocks) if len(_wanted(shares)) > 1 else 0

    def records(self, split: str, in_hash_order: bool, part: str | None = None) -> Iterator[Record]:
        return map(parse_record, self.texts(split, in_hash_order, part))

    def texts(self, split: str, in_hash_order: bool, part: str | None = None) -> Iterator[str]:
        """The records as `stored_json` gives them.

        The text goes through the sort. Looking it up afterwards would cost a seek for each record, once the
        file is larger than the machine's memory.
        """
        query = f"""SELECT record FROM rows CROSS JOIN texts USING (id)
            WHERE split = ? AND part = coalesce(?, part)
            ORDER BY {"key, spelling" if in_hash_order else "rows.id"}"""
        return (content for (content,) in self._db.execute(query, (split, part)))

    def sample(self, split: str, count: int, part: str | None = None) -> Iterator[Record]:
        """The first records in hash order."""
        query = (
            "SELECT id FROM rows WHERE split = ? AND part = coalesce(?, part) ORDER BY key, spelling LIMIT ?"
        )
        return (self._record(row) for (row,) in self._db.execute(query, (split, part, count)).fetchall())

    def _record(self, row: int) -> Record:
        (content,) = self._db.execute("SELECT record FROM texts WHERE id = ?", (row,)).fetchone()
        return parse_record(content)

    def _put(
        self, split: str, part: str, entries: Sequence[tuple[int, PoolEntry]], book_start: int | None = None
    ) -> None:
        """Store entries, each in a new row or over an old one."""
        rows = [
            (row, split, key, spelling, 0 if book_start is None else row - book_start, part, characters)
            for row, (_, key, spelling, characters) in entries
        ]
        self._db.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?, NULL, ?, ?, ?)", rows)
        self._db.executemany(
            "REPLACE INTO texts VALUES (?, ?)", [(row, entry.content) for row, entry in entries]
        )

    def _move(self, counts: Mapping[str, int], selection: str, *values: bytes | str) -> None:
        query = f"SELECT id FROM rows WHERE split = 'train' AND {selection} LIMIT ?"
        for split in ("test", "val"):
            self._change(f"UPDATE rows SET split = '{split}'", query, *values, counts.get(split, 0))

    def _drop(self, query: str, *values: str) -> int:
        return self._change("DELETE FROM rows", query, *values)

    def _change(self, statement: str, query: str, *values: bytes | str | int) -> int:
        """Change the rows that a query finds. Given one statement, SQLite may list them in memory."""
        self._db.execute("DELETE FROM chosen")
        count = self._db.execute(f"INSERT INTO chosen SELECT id FROM ({query}) ORDER BY id", values).rowcount
        self._db.executemany(f"{statement} WHERE id = ?", self._db.execute("SELECT id FROM chosen"))
        return count


def _check_enough(wanted: int, available: int) -> None:
    if wanted > available:
        raise InputError(
            f"--draw asks for {wanted} stories, and the files hold {available} once copies and empty "
            "ones are left out. Draw fewer, or give more files."
        )


def _wanted(shares: Shares) -> list[str]:
    return [name for name in SPLITS if shares.get(name)] or ["train"]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()[:16]
