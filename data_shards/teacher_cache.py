"""The teacher's embedding of every sentence, computed once for each shard that training reaches."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import Location, is_writable, versions
from longloom.data_shards.node_cache import node_cache
from longloom.data_shards.spread import Spread
from longloom.data_shards.stored import CACHE_REMEDY, file_sha256, make_cache_folder, replacing
from longloom.data_shards.stream import Entry
from longloom.data_shards.teacher import load_teacher

log = logging.getLogger(__name__)

# The version is part of the folder's name, so another version starts a cache of its own.
_VERSION = 1
_SENTENCES_BETWEEN_REPORTS = 512


class TeacherCache:
    """One file a shard, keyed by the shard's checksum and the teacher."""

    def __init__(self, corpus: Corpus, teacher: str, root: Location | None = None) -> None:
        self._corpus, self._teacher = corpus, teacher
        # A folder's name says nothing of the weights that are in it today.
        weights = sorted(Path(teacher).rglob("*.safetensors")) if Path(teacher).is_dir() else []
        key = hashlib.sha256(" ".join([teacher, *map(file_sha256, weights)]).encode()).hexdigest()
        self.folder = (root or corpus.path / "cache") / f"teacher-v{_VERSION}-{key[:16]}"
        self._versions: dict[str, str] = {}

    def fill(
        self, shards: Sequence[Shard], report: Callable[[float, float], None], spread: Spread | None = None
    ) -> None:
        """Embed the shards that are not cached yet, reporting (records done, records in all)."""
        if not (missing := self._missing(shards)):
            return
        make_cache_folder(self.folder, "the teacher's embeddings")
        total, done = sum(shard.count for shard in missing), 0
        texts = ([record["sentences"] for record in self._corpus.open(shard)] for shard in missing)
        if spread:
            files = spread(partial(_embedded, self._teacher), texts)
        else:
            files = (_embedded(self._teacher, own, lambda n: report(done + n, total)) for own in texts)
        for shard, content in zip(missing, files, strict=True):
            with replacing(self._file(shard)) as scratch:
                scratch.write_bytes(content)
            report(done := done + shard.count, total)

    def prefetch(self, shards: Iterable[Shard]) -> None:
        if not isinstance(self.folder, Path):
            for shard in shards:
                node_cache().prefetch(self._file(shard), self._key(shard), self._check)

    def vectors(self, entry: Entry) -> NDArray[np.float32]:
        """Unit vectors of a record's sentences, [sentences, width]."""
        try:
            with self._local(entry.shard) as path, safe_open(path, framework="np") as file:
                start, end = file.get_slice("starts")[entry.row : entry.row + 2].tolist()
                return np.asarray(file.get_slice("vectors")[start:end], dtype=np.float32)
        except (OSError, SafetensorError):
            raise InputError(
                f"A worker cannot reach the teacher's embeddings in {self._file(entry.shard)}. "
                + CACHE_REMEDY
            ) from None

    def _file(self, shard: Shard) -> Location:
        return self.folder / f"{shard.sha256}.safetensors"

    def _key(self, shard: Shard) -> str:
        """Of the node's copy. Two machines may round differently, so another cache's file is no stand-in."""
        file = self._file(shard)
        if file.name not in self._versions and is_writable(self.folder):
            self._versions = versions(self.folder)
        return hashlib.sha256(f"{file} {self._versions.get(file.name)}".encode()).hexdigest()

    @contextmanager
    def _local(self, shard: Shard) -> Iterator[Path]:
        if isinstance(file := self._file(shard), Path):
            yield file
        else:
            with node_cache().file(file, self._key(shard), self._check) as copy:
                yield copy

    def _check(self, copy: Path) -> None:
        if not _is_whole(copy):
            raise InputError(f"A file in {self.folder} is damaged. Delete that folder, and train again.")

    def _missing(self, shards: Sequence[Shard]) -> list[Shard]:
        if not isinstance(self.folder, Path) and is_writable(self.folder):
            present = versions(self.folder)  # One request, where asking for each would take minutes.
            return [shard for shard in shards if self._file(shard).name not in present]
        return [shard for shard in shards if not self._holds(self._file(shard))]

    def _holds(self, file: Location) -> bool:
        if not file.exists():
            return False
        if isinstance(file, Path) and not _is_whole(file):
            log.warning("%s is damaged, and is computed again.", file)
            return False
        return True


def _is_whole(path: Path) -> bool:
    try:
        with safe_open(path, framework="np"):
            return True
    except SafetensorError:
        return False


def _embedded(
    name: str, texts: Sequence[Sequence[str]], report: Callable[[float], None] | None = None
) -> bytes:
    """A shard's file in the cache. Reports how many texts' worth is done."""
    # Sentences of like length are embedded together, to spare padding.
    distinct = sorted({sentence for text in texts for sentence in text}, key=lambda s: (len(s), s))
    teacher = load_teacher(name)
    vectors: dict[str, NDArray[np.float32]] = {}
    for start in range(0, len(distinct), _SENTENCES_BETWEEN_REPORTS):
        group = distinct[start : start + _SENTENCES_BETWEEN_REPORTS]
        vectors.update(zip(group, teacher.embed(group), strict=True))
        if report:
            report(len(texts) * len(vectors) / len(distinct))
    tensors = {
        "vectors": np.stack([vectors[s] for text in texts for s in text]).astype(np.float16),
        "starts": np.cumsum([0, *map(len, texts)]),
    }
    return save(tensors, metadata={"teacher": name})
