"""One shard: a WebDataset tar file of JSON records, and an index of where each record's bytes lie."""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError
from longloom.data_shards.stored import file_sha256, finish_file
from longloom.data_shards.ustar import pack

Record = dict[str, Any]

_INDEX_ENTRY = struct.Struct("<QQ")  # The offset and the size of a record.


@dataclass(frozen=True)
class Shard:
    name: str
    count: int
    sha256: str
    size: int
    index_sha256: str
    part: str = ""
    """The kind of record that it holds, in a corpus that keeps several kinds apart."""
    extra_draws: int = 0
    """By how much an epoch's samples from it outnumber its records, because long documents give several."""

    @property
    def draws(self) -> int:
        return self.count + self.extra_draws

    @property
    def index_name(self) -> str:
        return _index_name(self.name)


def _index_name(name: str) -> str:
    return name.removesuffix(".tar") + ".idx"


@dataclass(frozen=True)
class EncodedShard:
    """A shard's two files, which one machine can make and another store."""

    shard: Shard
    tar: bytes
    index: bytes

    @classmethod
    def of(cls, name: str, records: Iterable[Record]) -> "EncodedShard":
        """The same name and records always give the same bytes."""
        encode, stem = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode, name.removesuffix(".tar")
        tar, places = pack(
            (f"{stem}-{row:06d}.json", encode(record).encode()) for row, record in enumerate(records)
        )
        index = b"".join(_INDEX_ENTRY.pack(*place) for place in places)
        tar_sum, index_sum = (hashlib.sha256(content).hexdigest() for content in (tar, index))
        return cls(Shard(name, len(places), tar_sum, len(tar), index_sum), tar, index)

    def write(self, folder: Path) -> Shard:
        for name, content in ((self.shard.name, self.tar), (self.shard.index_name, self.index)):
            (folder / name).write_bytes(content)
            finish_file(folder / name)
        return self.shard


def write_shard(path: Path, records: Iterable[Record]) -> Shard:
    """Write a shard and its index."""
    return EncodedShard.of(path.name, records).write(path.parent)


class ShardReader:
    """Random access to a verified shard. It keeps only the index, so hundreds can be alive at once."""

    def __init__(self, folder: Path, shard: Shard) -> None:
        self._path = folder / shard.name
        _verify(self._path, shard.size, shard.sha256)
        _verify(folder / shard.index_name, shard.count * _INDEX_ENTRY.size, shard.index_sha256)
        self._index = (folder / shard.index_name).read_bytes()

    def __len__(self) -> int:
        return len(self._index) // _INDEX_ENTRY.size

    def __getitem__(self, row: int) -> Record:
        offset, size = _INDEX_ENTRY.unpack_from(self._index, range(len(self))[row] * _INDEX_ENTRY.size)
        try:
            with self._path.open("rb", buffering=0) as file:
                file.seek(offset)
                record: Record = json.loads(file.read(size))
        except (OSError, ValueError):
            raise _damaged(self._path, "changed while it was in use") from None
        return record

    def __iter__(self) -> Iterator[Record]:
        return (self[row] for row in range(len(self)))


def _verify(path: Path, size: int, sha256: str) -> None:
    try:
        if (found := path.stat().st_size) != size:
            raise _damaged(path, f"has {found:,} bytes where {size:,} were written")
        if file_sha256(path) != sha256:
            raise _damaged(path, "was altered: its checksum differs from the manifest's")
    except OSError as error:
        raise _damaged(path, f"cannot be read ({error.strerror})") from None


def _damaged(path: Path, fault: str) -> InputError:
    return InputError(
        f"The shard file {path} {fault}. Copy the corpus again, or prepare it with --overwrite."
    )
