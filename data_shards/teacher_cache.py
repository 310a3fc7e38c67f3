"""The teacher's embedding of every sentence, computed once for each shard that training reaches."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.stored import file_sha256, make_cache_folder, replacing
from longloom.data_shards.stream import Entry
from longloom.data_shards.teacher import load_teacher

log = logging.getLogger(__name__)

# The version is part of the folder's name, so another version starts a cache of its own.
_VERSION = 1
_SENTENCES_BETWEEN_REPORTS = 512


class TeacherCache:
    """One file a shard, keyed by the shard's checksum and the teacher."""

    def __init__(self, corpus: Corpus, teacher: str, root: Path | None = None) -> None:
        self._corpus, self._teacher = corpus, teacher
        # A folder's name says nothing of the weights that are in it today.
        weights = sorted(Path(teacher).rglob("*.safetensors")) if Path(teacher).is_dir() else []
        key = hashlib.sha256(" ".join([teacher, *map(file_sha256, weights)]).encode()).hexdigest()
        self.folder = (root or corpus.path / "cache") / f"teacher-v{_VERSION}-{key[:16]}"

    def fill(self, shards: Sequence[Shard], report: Callable[[float, float], None]) -> None:
        """Embed the shards that are not cached yet, reporting (records done, records in all)."""
        missing = [shard for shard in shards if not self._holds(shard)]
        total, done = sum(shard.count for shard in missing), 0
        for shard in missing:
            reader = self._corpus.open(shard)
            texts = [reader[row]["sentences"] for row in range(shard.count)]
            # Sentences of like length are embedded together, to spare padding.
            distinct = sorted({sentence for text in texts for sentence in text}, key=lambda s: (len(s), s))
            teacher = load_teacher(self._teacher)
            make_cache_folder(self.folder, "the teacher's embeddings")
            vectors: dict[str, NDArray[np.float32]] = {}
            for start in range(0, len(distinct), _SENTENCES_BETWEEN_REPORTS):
                group = distinct[start : start + _SENTENCES_BETWEEN_REPORTS]
                vectors.update(zip(group, teacher.embed(group), strict=True))
                report(done + shard.count * len(vectors) / len(distinct), total)
            tensors = {
                "vectors": np.stack([vectors[s] for text in texts for s in text]).astype(np.float16),
                "starts": np.cumsum([0, *map(len, texts)]),
            }
            with replacing(self._file(shard)) as scratch:
                save_file(tensors, scratch, metadata={"teacher": self._teacher})
            done += shard.count

    def vectors(self, entry: Entry) -> NDArray[np.float32]:
        """Unit vectors of a record's sentences, [sentences, width]."""
        with safe_open(self._file(entry.shard), framework="np") as file:
            start, end = file.get_slice("starts")[entry.row : entry.row + 2].tolist()
            return np.asarray(file.get_slice("vectors")[start:end], dtype=np.float32)

    def _file(self, shard: Shard) -> Path:
        return self.folder / f"{shard.sha256}.safetensors"

    def _holds(self, shard: Shard) -> bool:
        try:
            with safe_open(self._file(shard), framework="np"):
                return True
        except FileNotFoundError:
            return False
        except SafetensorError:
            log.warning("%s is damaged, and is computed again.", self._file(shard))
            return False
