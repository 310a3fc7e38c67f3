"""The pool of a parallel corpus, in which a single sentence pair can leak as well as a whole record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from pathlib import Path

from longloom.data_shards.corpus import DOCUMENTS, SENTENCES, Record
from longloom.data_shards.leaks.grams import Text
from longloom.data_shards.prepare.pool import Pool, Shares, allot, text_key
from longloom.data_shards.text.size import text_size

# "Thank you." recurs by itself. A longer sentence, or two in a row, was copied.
STOCK_PHRASE_CHARACTERS = 40
_PAIRS_IN_A_ROW = 2**28  # More than any document has, so that one number can name a record and its pair.


class PairPool(Pool):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._db.execute("CREATE TABLE held_out (key BLOB PRIMARY KEY) WITHOUT ROWID")

    @staticmethod
    def key(record: Record) -> bytes:
        return _pair_key("".join(record["source"]), "".join(record["target"]))

    @staticmethod
    def text(record: Record) -> str:
        return "".join(chain(record["source"], record["target"], *record.get("references", ())))

    def size(self, split: str) -> int:
        """The split's number of sentence pairs."""
        query = """SELECT coalesce(sum(json_array_length(record, '$.source')), 0)
            FROM rows CROSS JOIN texts USING (id) WHERE split = ? AND part != ?"""
        in_documents = int(self._db.execute(query, (split, SENTENCES)).fetchone()[0])
        return in_documents + self.count(split, SENTENCES)

    def drop_held_out_sentences(self) -> int:
        """Drop the sentence data that is also somewhere in val or test."""
        for split in ("val", "test"):
            for record in self.records(split, in_hash_order=False):
                for target in (record["target"], *record.get("references", ())):
                    keys = ((key,) for key in map(_pair_key, record["source"], target))
                    self._db.executemany("INSERT OR IGNORE INTO held_out VALUES (?)", keys)
        return self._drop(
            "SELECT id FROM rows WHERE split = 'train' AND part = ? AND key IN held_out", SENTENCES
        )

    def cut_held_out_pairs(self, dropped: Counter[str]) -> int:
        """Cut out of training documents the pairs that `drop_held_out_sentences` found in val and test.

        Returns the number of stock phrases that stay.
        """
        stay = 0
        for row, record in self._rows("train", DOCUMENTS):
            pairs = list(zip(record["source"], record["target"], strict=True))
            held = [self._is_held_out(*pair) for pair in pairs]
            if all(held):
                dropped["leaks"] += 1
                self._remove(row)
                continue
            kept = []
            for index, pair in enumerate(pairs):
                is_alone = sum(held[max(0, index - 1) : index + 2]) == 1
                if not held[index] or (is_alone and len(pair[0]) <= STOCK_PHRASE_CHARACTERS):
                    kept.append(pair)
            stay += sum(held) - (len(pairs) - len(kept))
            if len(kept) < len(pairs):
                dropped["leaked_pairs"] += len(pairs) - len(kept)
                source, target = map(list, zip(*kept, strict=True))
                self._put(
                    "train", DOCUMENTS, [(row, self.entry(record | {"source": source, "target": target}))]
                )
        return stay

    def _numbered_texts(self, records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Text]]:
        for row, record in records:
            sides = zip(record["source"], record["target"], *record.get("references", ()), strict=True)
            for index, (source, *targets) in enumerate(sides):
                yield row * _PAIRS_IN_A_ROW + index, Text.of_pair(source, *targets)

    def _drop_found(self, numbers: Iterable[int]) -> int:
        """Cut the pairs out of their records, and return their number."""
        count = 0
        for row, own in groupby(numbers, lambda number: number // _PAIRS_IN_A_ROW):
            record = self._record(row)
            found = {number % _PAIRS_IN_A_ROW for number in own}
            count += len(found)
            for side in ("source", "target"):
                record[side] = [text for index, text in enumerate(record[side]) if index not in found]
            if record["source"]:
                self._put("train", DOCUMENTS, [(row, self.entry(record))])
            else:
                self._remove(row)
        return count

    def draw_parts(self, shares: Shares, max_pairs: int | None) -> None:
        """Move whole records of each part to the other splits, until each has its share or `max_pairs`."""
        for part in self.parts("train"):
            counts = allot(self.count("train", part), shares)
            for split in ("test", "val"):
                count = counts.get(split, 0)
                if not count:
                    continue
                if max_pairs:
                    count = _count_within(self.sample("train", min(count, max_pairs), part), max_pairs)
                self._move({split: count}, "part = ? ORDER BY key", part)

    def group_sentences(self, split: str, size: int) -> None:
        """Make documents of the split's sentence data, in the order in which it came."""
        rows = self._rows(split, SENTENCES)
        while group := list(islice(rows, size)):
            records = [record for _, record in group]
            document: Record = {
                side: [record[side][0] for record in records] for side in ("source", "target")
            }
            for index in range(max(len(record.get("references", ())) for record in records)):
                versions = [_reference(record, index) for record in records]
                document.setdefault("references", []).append(versions)
            for row, _ in group[1:]:
                self._remove(row)
            characters = sum(text_size(self.text(record)) for record in records)  # Without those repeats.
            self._put(split, DOCUMENTS, [(group[0][0], self.entry(document)._replace(characters=characters))])

    def _is_held_out(self, source: str, target: str) -> bool:
        query = "SELECT 1 FROM held_out WHERE key = ?"
        return self._db.execute(query, (_pair_key(source, target),)).fetchone() is not None

    def _rows(self, split: str, part: str) -> Iterator[tuple[int, Record]]:
        """A part's rows in order, fetched one by one so that the caller may change those it has seen."""
        query = "SELECT id FROM rows WHERE id > ? AND split = ? AND part = ? ORDER BY id LIMIT 1"
        row = -1
        while found := self._db.execute(query, (row, split, part)).fetchone():
            row = found[0]
            yield row, self._record(row)

    def _remove(self, row: int) -> None:
        self._db.execute("DELETE FROM rows WHERE id = ?", (row,))


def _pair_key(source: str, target: str) -> bytes:
    return text_key(f"{source}\0{target}")


def _reference(sentence: Record, index: int) -> str:
    """A sentence with fewer references than its neighbours repeats its first, which changes no score."""
    further = sentence.get("references", ())
    return further[index][0] if index < len(further) else sentence["target"][0]


def _count_within(records: Iterator[Record], max_pairs: int) -> int:
    """How many of the first records it takes to reach `max_pairs`."""
    count = pairs = 0
    for record in records:
        count += 1
        pairs += len(record["source"])
        if pairs >= max_pairs:
            break
    return count
