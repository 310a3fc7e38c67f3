"""Files that Longloom stores: written whole or not at all, and marked with their format and its version."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError, NewerFormatError, reason_of
from longloom.data_shards.locations import Location, copy_file, read_from

CACHE_REMEDY = "Give cache=FOLDER, a folder that every worker can read."


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    if not isinstance(path, Path):
        with filling(path.parent) as folder:
            yield folder / path.name
        return
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        finish_file(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def filling(folder: Location) -> Iterator[Path]:
    """Yield a local folder. Once the block has succeeded, its files are safely in `folder`."""
    if not isinstance(folder, Path):
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            yield Path(scratch)
            for file in Path(scratch).iterdir():
                copy_file(file, folder / file.name)
    else:
        folder.mkdir(parents=True)
        yield folder
        for file in folder.iterdir():
            finish_file(file)


def finish_file(path: Path) -> None:
    """Flush a file to disk, and let those read it who may read its folder: safetensors lets no one else."""
    with suppress(OSError):  # Some shared file systems have no modes.
        path.chmod(path.stat().st_mode | path.parent.stat().st_mode & 0o044)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def write_text(path: Location, text: str) -> None:
    if not isinstance(path, Path):
        path.write_text(text)
        return
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def append_text(path: Location, text: str) -> None:
    if not isinstance(path, Path):  # An object store cannot append.
        path.write_text(read_from(path).decode() + text)
        return
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


def check_writable(folder: Location) -> None:
    probe = folder / f".{uuid.uuid4().hex[:8]}.partial"
    probe.touch()
    probe.unlink()


def make_cache_folder(folder: Location, content: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder)
    except (OSError, InputError) as error:
        raise InputError(
            f"Cannot write {content} to {folder}: {reason_of(error).rstrip('.')}. " + CACHE_REMEDY
        ) from None


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Format:
    """A kind of JSON document, with the newest version that this release writes and reads."""

    name: str
    version: int

    def write(self, path: Location, content: dict[str, Any]) -> None:
        document = {"format": self.name, "format_version": self.version, **content}
        write_text(path, json.dumps(document, indent=1, ensure_ascii=False) + "\n")

    def read(self, path: Location) -> dict[str, Any]:
        """The document's content, without the two keys that name its format."""
        try:
            document = json.loads(path.read_bytes())  # Which allows for a byte-order mark and UTF-16.
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
        if not isinstance(document, dict) or document.pop("format", None) != self.name:
            raise InputError(f"{path} is not a {self.name} file. Check the path.")
        self.check_version(path, document.pop("format_version", None))
        return document

    def check_version(self, path: Location, version: object) -> None:
        if not isinstance(version, int) or not 1 <= version <= self.version:
            raise NewerFormatError(
                f"{path} has version {version} of the {self.name} format, and this Longloom reads up to "
                f"version {self.version}. Upgrade Longloom."
            )
