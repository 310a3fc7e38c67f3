"""Files that Longloom stores: written whole or not at all, and marked with their format and its version."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.errors import InputError, NewerFormatError, reason_of
from longloom.storage.locations import Location, copy_file, read_from

CACHE_REMEDY = "Give cache=FOLDER, a folder that every worker can read."


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds.

    A new file gets the mode that the umask gives, and a replaced one keeps its own. A stream is written to.
    """
    if not isinstance(path, Path):
        with filling(path.parent) as folder:
            yield folder / path.name
        return
    if is_stream(path):
        with tempfile.TemporaryDirectory(prefix="longloom-") as private:
            yield Path(private, path.name)
            _pour(Path(private, path.name), path)
        return
    scratch = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if path.exists():
            scratch.touch(0o600)  # The file may be private, and so is its successor from the start.
            mode = path.stat().st_mode
        else:
            scratch.touch()
            mode = scratch.stat().st_mode
        yield scratch
        finish_file(scratch)
        set_mode(scratch, mode)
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
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        # safetensors writes for its owner alone, whatever the umask. The new folder shows what that is.
        mode = folder.stat().st_mode & 0o666
        for file in filter(Path.is_file, folder.rglob("*")):
            finish_file(file)
            set_mode(file, mode)


def finish_file(path: Path) -> None:
    """Flush a file to disk."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # Some shared file systems have no modes.
        path.chmod(mode & 0o777)


def is_stream(path: Location) -> bool:
    """Whether it is a pipe, a device or an open file such as /dev/stdout, which must not be replaced."""
    if not isinstance(path, Path):
        return False
    return path.exists() and (_descriptor(path) is not None or not (path.is_file() or path.is_dir()))


def _descriptor(path: Path) -> int | None:
    """Of this process's open file that an existing path stands for."""
    descriptors = Path("/dev/fd").resolve()
    while path.parent.resolve() != descriptors:
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name) if path.name.isdecimal() else None


def _pour(file: Path, stream: Path) -> None:
    # Opened anew by its name, a file behind /dev/stdout would be emptied, though the shell's >> appends.
    descriptor = _descriptor(stream)
    opened = stream.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
    with opened as target, file.open("rb") as source:
        shutil.copyfileobj(source, target)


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
