"""One shard: a WebDataset tar file of JSON records, and an index of where each record's bytes lie."""

import hashlib
import json
import os
import struct
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.errors import InputError
from longloom.storage.formats import file_sha256, finish_file
from longloom.storage.locations import Location
from longloom.storage.node_cache import goes_through_cache, node_cache

_INDEX_ENTRY = struct.Struct("<QQ")  # The offset and the size of a record.
# A USTAR header: the name, the mode and owner, the size, the date, the checksum, and the rest.
_HEADER = struct.Struct("100s 24s 12s 12s 8s 356s")
_MODE_AND_OWNER = b"0000444\0" + b"0000000\0" * 2
_DATE = b"00000000000\0"
_TYPE_AND_MAGIC = tarfile.REGTYPE + bytes(100) + tarfile.POSIX_MAGIC
_FIXED_SUM = sum(_MODE_AND_OWNER + _DATE + b" " * 8 + _TYPE_AND_MAGIC)
stored_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
_decode_json = json.JSONDecoder().raw_decode  # `decode` would spend a third of its time seeking spaces.


def parse_record(text: str) -> dict[str, Any]:
    """The reverse of `stored_json`."""
    record: dict[str, Any] = _decode_json(text)[0]
    return record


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
    def of(cls, name: str, records: Iterable[str]) -> "EncodedShard":
        """Of records as `stored_json` gives them. The same name and records always give the same bytes."""
        stem = name.removesuffix(".tar")
        members = []
        places = []
        offset = 0
        for row, record in enumerate(records):
            content = record.encode()
            members.append(_tar_member(f"{stem}-{row:06d}.json".encode(), content))
            places.append(_INDEX_ENTRY.pack(offset + _HEADER.size, len(content)))
            offset += len(members[-1])
        end = 2 * tarfile.BLOCKSIZE
        members.append(bytes(end + -(offset + end) % tarfile.RECORDSIZE))
        tar = b"".join(members)
        index = b"".join(places)
        shard = Shard(
            name, len(places), hashlib.sha256(tar).hexdigest(), len(tar), hashlib.sha256(index).hexdigest()
        )
        return cls(shard, tar, index)

    def write(self, folder: Path) -> Shard:
        for name, content in ((self.shard.name, self.tar), (self.shard.index_name, self.index)):
            (folder / name).write_bytes(content)
            finish_file(folder / name)
        return self.shard


def _tar_member(name: bytes, content: bytes) -> bytes:
    """The bytes that `webdataset.TarWriter` writes. Through it, they take a third of `prepare`'s time."""
    size = b"%011o" % len(content)
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(name + size))
    header = _HEADER.pack(name, _MODE_AND_OWNER, size, _DATE, checksum, _TYPE_AND_MAGIC)
    return header + content + bytes(-len(content) % tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class _ShardFile:
    """One of a shard's two files, as the manifest describes it."""

    place: Location
    size: int
    sha256: str

    def check(self, copy: Path, whole: bool = True) -> None:
        found = copy.stat().st_size
        if found != self.size:
            raise self.damaged(f"has {found:,} bytes where {self.size:,} were written")
        if whole and file_sha256(copy) != self.sha256:
            raise self.damaged("was altered: its checksum differs from the manifest's")

    def verify(self) -> None:
        """Copies in the node's cache are checked too, as they may have lain there for long."""
        with self.local() as copy:
            try:
                return self.check(copy)
            except InputError:
                if copy == self.place:
                    raise
                node_cache().forget(self.sha256)
        with self.local():
            pass

    @contextmanager
    def local(self) -> Iterator[Path]:
        try:
            if isinstance(self.place, Path) and not goes_through_cache(self.place):
                yield self.place
            else:
                with node_cache().file(self.place, self.sha256, self.check) as copy:
                    yield copy
        except OSError as error:
            raise self.unreadable(error) from None

    def unreadable(self, error: OSError) -> InputError:
        return self.damaged(f"cannot be read ({error.strerror})")

    def damaged(self, fault: str) -> InputError:
        return InputError(
            f"The shard file {self.place} {fault}. Copy the corpus again, or prepare it with --overwrite."
        )


def _files(folder: Location, shard: Shard) -> tuple[_ShardFile, _ShardFile]:
    index = _ShardFile(folder / shard.index_name, shard.count * _INDEX_ENTRY.size, shard.index_sha256)
    return _ShardFile(folder / shard.name, shard.size, shard.sha256), index


def prefetch_shard(folder: Location, shard: Shard) -> None:
    for file in _files(folder, shard):
        node_cache().prefetch(file.place, file.sha256, file.check)


def check_in_place(folder: Path, shard: Shard, whole: bool) -> None:
    """The sizes of its files and, if `whole`, their checksums."""
    for file in _files(folder, shard):
        try:
            file.check(folder / file.place.name, whole)
        except OSError as error:
            raise file.unreadable(error) from None


class ShardReader:
    """Random access to a verified shard. It keeps only the index, so hundreds can be alive at once."""

    def __init__(self, folder: Location, shard: Shard) -> None:
        self._tar, index = _files(folder, shard)
        self._tar.verify()
        index.verify()
        with index.local() as path:
            self._index = path.read_bytes()
        self._in_place = None if goes_through_cache(folder) else str(self._tar.place)

    def __len__(self) -> int:
        return len(self._index) // _INDEX_ENTRY.size

    def __getitem__(self, row: int) -> dict[str, Any]:
        entry = range(0, len(self._index), _INDEX_ENTRY.size)[row]
        offset, size = _INDEX_ENTRY.unpack_from(self._index, entry)
        if self._in_place:
            try:
                return self._parsed(_read_at(self._in_place, offset, size))
            except OSError as error:
                raise self._tar.unreadable(error) from None
        with self._tar.local() as path:
            return self._parsed(_read_at(path, offset, size))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with self._tar.local() as path, path.open("rb") as file:
            for offset, size in _INDEX_ENTRY.iter_unpack(self._index):
                file.seek(offset)
                yield self._parsed(file.read(size))

    def _parsed(self, content: bytes) -> dict[str, Any]:
        try:
            text = content.decode()
            record, end = _decode_json(text)
            if end == len(text):
                return record
        except ValueError:
            pass
        raise self._tar.damaged("changed while it was in use")


def _read_at(path: str | Path, offset: int, size: int) -> bytes:
    """Without a file object, which would take longer to make than the record to read."""
    file = os.open(path, os.O_RDONLY)
    try:
        return os.pread(file, size, offset)
    finally:
        os.close(file)
