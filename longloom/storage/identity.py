"""A model is known by what it holds: one in a folder by a digest of its files, one on the hub by its commit.

An identity is NAME@MARK. The name is for people, and the mark alone says whether two models are the same.
"""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

from longloom.errors import InputError
from longloom.storage.formats import file_sha256
from longloom.storage.hub import is_commit, pinned, split_revision

UNKNOWN_FOLDER = "sha256-unknown"
"""The mark of a folder that is not there. Its bare name might be taken for one on the hub."""
_MARK_LENGTH = 12
_MODEL_FILE = re.compile(
    r".*\.(safetensors|model|spm)|.*config.*\.json|(vocab|merges)\.txt"
    r"|(tokenizer|vocab|special_tokens_map|added_tokens|modules|frame)\.json"
)
_NO_PART_OF_A_MODEL = re.compile(r"optimizer(-.*)?\.safetensors")
_MODULE_FOLDER = re.compile(r"\d+_\w+")  # sentence-transformers keeps its pooling in such as `1_Pooling`.


def is_folder(name: str) -> bool:
    """False too for one that we may not look at, as in a run that was copied from a colleague."""
    try:
        return bool(name) and Path(name).expanduser().is_dir()
    except PermissionError:
        return False


def refuse_address(name: str, option: str) -> None:
    """Models are loaded from the hub or from a folder. The name is not repeated: it may hold a password."""
    if ":/" in name:
        raise InputError(f"{option} cannot be an address. Name a model on the hub, or a folder.")


def model_identity(name: str) -> str:
    """No request is made, so a model of the hub that is not on this machine has its bare name."""
    folder = Path(name).expanduser()
    if name in ("", "random") or is_folder_identity(name):
        return name
    if is_folder(name):
        return folder_identity(folder)
    if folder.is_absolute():
        return f"{folder.name}@{UNKNOWN_FOLDER}"
    repository, revision = split_revision(pinned(name))
    return f"{repository}@{str(revision)[:_MARK_LENGTH]}" if is_commit(revision) else name


def folder_identity(folder: Path, title: str = "") -> str:
    """Of the weights, the configuration and the tokenizer. A card or a licence beside them plays no part."""
    modules = [path for path in folder.iterdir() if path.is_dir() and _MODULE_FOLDER.fullmatch(path.name)]
    checksums = {
        file.relative_to(folder).as_posix(): _checksum(file)
        for place in (folder, *modules)
        for file in place.iterdir()
        if file.is_file()
        and _MODEL_FILE.fullmatch(file.name)
        and not _NO_PART_OF_A_MODEL.fullmatch(file.name)
    }
    digest = hashlib.sha256(json.dumps(checksums, sort_keys=True).encode()).hexdigest()
    return f"{title or folder.resolve().name}@sha256-{digest[:_MARK_LENGTH]}"


def is_folder_identity(name: str) -> bool:
    return re.search(r"@sha256-\w+$", name) is not None


def mark_of(identity: str) -> str:
    """Equal for two identities of one model, wherever it lies and whatever it is called."""
    return identity.rpartition("@")[2]


def shareable_name(name: str) -> str:
    """For a file that may be published: all that the hub needs to find a model, but no folder's path."""
    return model_identity(name) if is_folder(name) or Path(name).is_absolute() else name


def _checksum(file: Path) -> str:
    status = file.stat()
    return _cached_checksum(file.resolve(), (status.st_ino, status.st_size, status.st_ctime_ns))


@cache
def _cached_checksum(file: Path, version: object) -> str:
    return file_sha256(file)
