"""A teacher's translations of the records that a run reads, each made once.

They lie in parts of so many rows of a shard. A part is never changed, so jobs can share a cache, one that is
cut short goes on where it was, and a resumed run reads the very same text.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from longloom.data_shards.corpus import DOCUMENTS, Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Entry, Rows
from longloom.errors import InputError
from longloom.storage.formats import CACHE_REMEDY, Format, make_cache_folder
from longloom.storage.locations import Location

_FORMAT = Format("longloom-translations", 1)
_DOCUMENTS_IN_A_PART, _SENTENCES_IN_A_PART = 64, 1024
_PARTS_IN_MEMORY = 1024

Documents = list[list[str]]


class TranslationCache:
    def __init__(self, corpus: Corpus, teacher: str, root: Location | None = None) -> None:
        """`teacher` stands for its weights, and for any decoding settings that are stored with them."""
        self._corpus = corpus
        key = hashlib.sha256(teacher.encode()).hexdigest()[:16]
        self.folder = (root or corpus.path / "cache") / f"translations-v{_FORMAT.version}-{key}"
        self._part = lru_cache(maxsize=_PARTS_IN_MEMORY)(self._read)

    def fill(
        self,
        rows: Rows,
        translate: Callable[[Iterable[Documents]], Iterable[Documents]],
        report: Callable[[float, float], None],
    ) -> None:
        """Make the missing parts that hold these rows. Reports how many are done, and of how many."""
        present = {file.name for file in self.folder.glob("*.json")}
        missing = [
            (shard, first)
            for shard, own in rows.items()
            for first in sorted({_first_of_part(shard, row) for row in own})
            if _name(shard, first) not in present
        ]
        if not missing:
            return
        make_cache_folder(self.folder, "the teacher's translations")
        report(0, len(missing))
        found = translate(self._sources(shard, first) for shard, first in missing)
        for done, ((shard, first), documents) in enumerate(zip(missing, found, strict=True), 1):
            file = self.folder / _name(shard, first)
            if not file.exists():  # Another job may have made it meanwhile, and be training on it.
                _FORMAT.write(file, {"documents": documents})
            report(done, len(missing))

    def sentences(self, entry: Entry) -> Sequence[str]:
        """One for each sentence of the record's source."""
        first = _first_of_part(entry.shard, entry.row)
        return self._part(_name(entry.shard, first))[entry.row - first]

    def _sources(self, shard: Shard, first: int) -> Documents:
        reader = self._corpus.open(shard)
        rows = range(first, min(first + _rows_in_a_part(shard), shard.count))
        return [reader[row]["source"] for row in rows]

    def _read(self, name: str) -> Documents:
        file = self.folder / name
        try:
            return _FORMAT.read(file)["documents"]
        except InputError:
            if file.exists():
                raise InputError(f"{file} is damaged. Delete it, and train again.") from None
            raise InputError(
                f"A worker cannot reach the teacher's translations in {self.folder}. " + CACHE_REMEDY
            ) from None


def _rows_in_a_part(shard: Shard) -> int:
    return _DOCUMENTS_IN_A_PART if shard.part == DOCUMENTS else _SENTENCES_IN_A_PART


def _first_of_part(shard: Shard, row: int) -> int:
    return row - row % _rows_in_a_part(shard)


def _name(shard: Shard, first: int) -> str:
    return f"{shard.sha256}.{first}.json"
