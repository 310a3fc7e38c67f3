"""The kinds of file in a checkpoint, and finding those that are damaged."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from longloom.errors import InputError
from longloom.storage.formats import file_sha256
from longloom.storage.locations import Location
from longloom.storage.node_cache import local_folder
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.tensor_file import unsharded_name

OPTIMIZER = "optimizer.safetensors"


def is_optimizer(name: str) -> bool:
    return unsharded_name(name).startswith(OPTIMIZER)


def is_shard(name: str) -> bool:
    return unsharded_name(name) != name


def dealt(names: Iterable[str], rank: int, ranks: int) -> list[str]:
    """Those that a rank looks after when the run resumes."""
    return sorted(name for name in names if is_shard(name) or name == OPTIMIZER)[rank::ranks]


def damage(folder: Location, checksums: Mapping[str, str]) -> str | None:
    """What is wrong with the first of these files that is not whole. No others are fetched or read."""
    if not checksums:
        return None
    local = local_folder(folder, sparing=lambda name: name not in checksums)
    damaged = _damaged_files(local, checksums)
    if damaged and local != folder:  # The fault may be in this node's copy alone.
        for file in (file for file in local.iterdir() if file.name in damaged):
            file.unlink(missing_ok=True)
        damaged = _damaged_files(local_folder(folder, sparing=lambda name: name not in checksums), checksums)
    return f"{folder / damaged[0]} is missing or damaged" if damaged else None


def plain_damage(folder: Location, checksums: Mapping[str, str], opens_model: bool) -> str | None:
    """As `damage`, but no shard is read. One must be there and, if it is opened, have its header and end."""
    present = {file.name for file in folder.iterdir()}

    def looks_whole(name: str) -> bool:
        try:
            if name in present and opens_model and not is_optimizer(name):
                StoredTensors([local_folder(folder, sparing=is_optimizer) / name])
        except InputError:
            return False
        return name in present

    return damage(
        folder, {name: own for name, own in checksums.items() if not (is_shard(name) and looks_whole(name))}
    )


def _damaged_files(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    present = {file.name for file in folder.iterdir()}
    return [
        name for name, own in checksums.items() if name not in present or file_sha256(folder / name) != own
    ]
