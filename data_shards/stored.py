"""Files that Longloom stores: written whole or not at all, and marked with their format and its version."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError, NewerFormatError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        finish_file(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def finish_file(path: Path) -> None:
    """Flush a file to disk, and let those read it who may read its folder: safetensors lets no one else."""
    with suppress(OSError):  # Some shared file systems have no modes.
        path.chmod(path.stat().st_mode | path.parent.stat().st_mode & 0o044)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def make_cache_folder(folder: Path, content: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {content} to {folder}: {error.strerror}. "
            "Give cache=FOLDER, a folder that every worker can read."
        ) from None


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Format:
    """A kind of JSON document, with the newest version that this release writes and reads."""

    name: str
    version: int

    def write(self, path: Path, content: dict[str, Any]) -> None:
        document = {"format": self.name, "format_version": self.version, **content}
        write_text(path, json.dumps(document, indent=1, ensure_ascii=False) + "\n")

    def read(self, path: Path) -> dict[str, Any]:
        """The document's content, without the two keys that name its format."""
        try:
            document = json.loads(path.read_text(encoding="utf-8"))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
        if not isinstance(document, dict) or document.pop("format", None) != self.name:
            raise InputError(f"{path} is not a {self.name} file. Check the path.")
        self.check_version(path, document.pop("format_version", None))
        return document

    def check_version(self, path: Path, version: object) -> None:
        if not isinstance(version, int) or not 1 <= version <= self.version:
            raise NewerFormatError(
                f"{path} has version {version} of the {self.name} format, and this Longloom reads up to "
                f"version {self.version}. Upgrade Longloom."
            )
