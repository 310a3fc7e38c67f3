"""The teacher's embeddings of the records that a run reads, each computed once.

A shard's embeddings lie in parts, one for each request that found some missing. A part is never changed, so
jobs can share a cache, and a resumed run reads the very same numbers.
"""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.corpus.stream import Entry, Rows
from longloom.data_shards.parallel_map import ParallelMap
from longloom.data_shards.teacher import load_teacher, teacher_identity
from longloom.errors import InputError
from longloom.storage.formats import CACHE_REMEDY, make_cache_folder, replacing
from longloom.storage.identity import mark_of
from longloom.storage.locations import Location
from longloom.storage.node_cache import node_cache

log = logging.getLogger(__name__)

# The version is part of the folder's name, so another version starts a cache of its own.
_VERSION = 2
_SENTENCES_BETWEEN_REPORTS = 512
_SHARDS_INDEXED = 512
_PART = re.compile(r"\w+\.\d+\.\w+\.safetensors")

Texts = Mapping[int, Sequence[str]]
"""Records' sentences, by their row in a shard."""


class TeacherCache:
    """A part is named by its shard's checksum, its number among that shard's, and the rows asked for."""

    def __init__(
        self, corpus: Corpus, teacher: str, root: Location | None = None, device: str = "auto"
    ) -> None:
        self._device = "cpu" if device == "cpu" else None  # A job on CPUs must not take another's GPU.
        self._corpus = corpus
        self._teacher = teacher
        self._root = root or corpus.path / "cache"
        self._parts: dict[str, dict[str, str]] = {}  # By shard, each part's name and, if remote, its version.
        self._index = lru_cache(maxsize=_SHARDS_INDEXED)(self._read_index)

    @cached_property
    def folder(self) -> Location:
        key = hashlib.sha256(mark_of(teacher_identity(self._teacher)).encode()).hexdigest()
        return self._root / f"teacher-v{_VERSION}-{key[:16]}"

    def fill(
        self,
        shards: Sequence[Shard],
        report: Callable[[float, float], None],
        parallel_map: ParallelMap | None = None,
        only: Rows | None = None,
    ) -> None:
        """Embed the shards' records, or `only` some, unless they are cached. Reports (done, in all)."""
        wanted = {shard: range(shard.count) if only is None else only.get(shard, ()) for shard in shards}
        self._list_parts()
        missing = {shard: self._missing(shard, rows) for shard, rows in wanted.items()}
        missing = {shard: rows for shard, rows in missing.items() if rows}
        if not missing:
            return
        make_cache_folder(self.folder, "the teacher's embeddings")
        total = sum(map(len, missing.values()))
        done = 0
        texts = (self._texts(shard, rows) for shard, rows in missing.items())
        if parallel_map:
            files = parallel_map(partial(_embedded, self._teacher, self._device), texts)
        else:
            files = (
                _embedded(self._teacher, self._device, own, lambda n: report(done + n, total))
                for own in texts
            )
        for (shard, rows), content in zip(missing.items(), files, strict=True):
            number = max(_numbers(self._parts_of(shard)), default=-1) + 1
            name = f"{shard.sha256}.{number:04d}.{_request(wanted[shard])}.safetensors"
            with replacing(self.folder / name) as scratch:
                scratch.write_bytes(content)
            done += len(rows)
            report(done, total)
        self._list_parts()

    def prefetch(self, shards: Iterable[Shard]) -> None:
        if isinstance(self.folder, Path):
            return
        if not self._parts:
            self._list_parts()
        for shard in shards:
            for name, version in self._parts_of(shard).items():
                node_cache().prefetch(self.folder / name, self._key(name, version), self._check)

    def vectors(self, entry: Entry) -> NDArray[np.float32]:
        """Unit vectors of a record's sentences, [sentences, width]."""
        try:
            if entry.row not in self._index(entry.shard):
                self._list_parts()
            name, start, end = self._index(entry.shard)[entry.row]
            with self._local(entry.shard, name) as path, safe_open(path, framework="np") as file:
                return np.asarray(file.get_slice("vectors")[start:end], dtype=np.float32)
        except (KeyError, OSError, SafetensorError):
            raise InputError(
                f"A worker cannot reach the teacher's embeddings of {entry.shard.name} in {self.folder}. "
                + CACHE_REMEDY
            ) from None

    def _list_parts(self) -> None:
        parts = defaultdict[str, dict[str, str]](dict)
        folder = self.folder
        listed = (
            {file.name: "" for file in folder.glob("*")} if isinstance(folder, Path) else folder.versions()
        )
        for name, version in sorted(listed.items()):
            if _PART.fullmatch(name):
                parts[name.partition(".")[0]][name] = version
        self._parts = dict(parts)
        self._index.cache_clear()

    def _parts_of(self, shard: Shard) -> dict[str, str]:
        return self._parts.get(shard.sha256, {})

    def _read_index(self, shard: Shard) -> dict[int, tuple[str, int, int]]:
        """Each row's part, and its span there. Should two jobs both have embedded it, the older counts."""
        index: dict[int, tuple[str, int, int]] = {}
        for name in reversed(self._parts_of(shard)):
            with self._local(shard, name) as path, safe_open(path, framework="np") as file:
                rows, starts = file.get_tensor("rows").tolist(), file.get_tensor("starts").tolist()
            index |= {row: (name, starts[place], starts[place + 1]) for place, row in enumerate(rows)}
        return index

    def _missing(self, shard: Shard, rows: Collection[int]) -> list[int]:
        parts = self._parts_of(shard)
        if isinstance(self.folder, Path):
            for name in [name for name in parts if not _is_whole(self.folder / name)]:
                log.warning("%s is damaged, and is computed again.", self.folder / name)
                (self.folder / name).unlink(missing_ok=True)
                del parts[name]
        elif _were_asked_for(parts, {_request(rows), _request(range(shard.count))}):
            return []
        return sorted(set(rows) - self._index(shard).keys())

    def _texts(self, shard: Shard, rows: Iterable[int]) -> Texts:
        reader = self._corpus.open(shard)
        return {row: reader[row]["sentences"] for row in rows}

    def _key(self, name: str, version: str) -> str:
        """Of the node's copy. Two machines may round differently, so another cache's file is no stand-in."""
        return hashlib.sha256(f"{self.folder / name} {version}".encode()).hexdigest()

    @contextmanager
    def _local(self, shard: Shard, name: str) -> Iterator[Path]:
        file = self.folder / name
        if isinstance(file, Path):
            yield file
        else:
            with node_cache().file(file, self._key(name, self._parts_of(shard)[name]), self._check) as copy:
                yield copy

    def _check(self, copy: Path) -> None:
        if not _is_whole(copy):
            raise InputError(f"A file in {self.folder} is damaged. Delete that folder, and train again.")


def _were_asked_for(parts: Collection[str], requests: set[str]) -> bool:
    """By the names alone, so that a resumed run fetches nothing. A gap in the numbers is a lost part."""
    numbers = _numbers(parts)
    return numbers == set(range(len(numbers))) and any(name.split(".")[2] in requests for name in parts)


def _numbers(parts: Iterable[str]) -> set[int]:
    return {int(name.split(".")[1]) for name in parts}


def _request(rows: Collection[int]) -> str:
    return hashlib.sha256(np.array(sorted(rows), dtype="<i8").tobytes()).hexdigest()[:12]


def _is_whole(path: Path) -> bool:
    try:
        with safe_open(path, framework="np"):
            return True
    except SafetensorError:
        return False


def _embedded(
    name: str, device: str | None, texts: Texts, report: Callable[[float], None] | None = None
) -> bytes:
    """A part of the cache. Reports how many texts' worth is done."""
    # Sentences of like length are embedded together, to spare padding.
    distinct = sorted({sentence for text in texts.values() for sentence in text}, key=lambda s: (len(s), s))
    teacher = load_teacher(name, device)
    vectors: dict[str, NDArray[np.float32]] = {}
    for start in range(0, len(distinct), _SENTENCES_BETWEEN_REPORTS):
        group = distinct[start : start + _SENTENCES_BETWEEN_REPORTS]
        vectors.update(zip(group, teacher.embed(group), strict=True))
        if report:
            report(len(texts) * len(vectors) / len(distinct))
    tensors = {
        "vectors": np.stack([vectors[s] for text in texts.values() for s in text]).astype(np.float16),
        "rows": np.array(list(texts)),
        "starts": np.cumsum([0, *map(len, texts.values())]),
    }
    return save(tensors)
