"""The input files in a folder."""

import logging
import os
from collections.abc import Collection
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.text import plain_name

logger = logging.getLogger(__name__)

_ABOUT_THE_DATA = ("readme", "license", "licence", "copying")


def suffix(path: Path) -> str:
    return Path(plain_name(path)).suffix.lower()


def require_file(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the files in it.")
    if not path.is_file():
        # A format is detected in one pass and read in another.
        raise InputError(f"{path} is a pipe or a device, which can be read only once. Save it to a file.")
    return path


def list_files(path: Path, suffixes: Collection[str]) -> list[Path]:
    """A file by itself, or the files of the wanted kinds in a folder and below it, by name."""
    if not path.is_dir():
        return [require_file(path)]

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    wanted, others = list[Path](), list[Path]()
    for folder, below, names in os.walk(path, onerror=refuse):
        is_corpus = "manifest.json" in names and any(name.endswith(".idx") for name in names)
        below[:] = [] if is_corpus else [name for name in below if not name.startswith((".", "__MACOSX"))]
        for file in [] if is_corpus else [Path(folder, name) for name in names if not name.startswith(".")]:
            is_data = suffix(file) in suffixes and file.name.lower().split(".")[0] not in _ABOUT_THE_DATA
            (wanted if is_data and file.is_file() else others).append(file)
    if not wanted:
        raise InputError(f"{path} holds no {', '.join(sorted(suffixes))} files. Name the files themselves.")
    if others:
        shown = ", ".join(sorted(file.name for file in others)[:5]) + (", ..." if len(others) > 5 else "")
        logger.warning(f"Passed over {len(others)} file(s) in {path}: {shown}. Name a file to have it read.")
    return sorted(wanted)
