"""A checkpoint's model in a folder of its own. The user's other files there are left alone."""

import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from longloom.errors import InputError
from longloom.storage.formats import file_sha256, filling
from longloom.storage.hub import WEIGHTS, WEIGHTS_INDEX
from longloom.storage.locations import Location, copy_file, remove_folder
from longloom.storage.node_cache import local_folder
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.record.adapter import LORA_B, adapter_file
from longloom.trainer.record.card import CARD
from longloom.trainer.record.checkpoint import Checkpoints
from longloom.trainer.record.checkpoint_files import is_optimizer
from longloom.trainer.record.merge import merge, write_for_peft
from longloom.trainer.tensor_file import unsharded_name

_ADAPTER_FOLDER = "adapter"


def export(checkpoints: Checkpoints, step: int, model: Location) -> None:
    """Adapters are merged, and also stand alone in a folder within."""
    checkpoint, has_adapters = checkpoints.folder(step), checkpoints.has_adapters(step)
    names = [name for name in checkpoints.checksums(step) if not is_optimizer(name)]

    def fill(folder: Path) -> None:
        if has_adapters:
            merge(checkpoint, folder)
            write_for_peft(checkpoint, folder, folder / _ADAPTER_FOLDER)
        else:
            for name in names:
                copy_file(checkpoint / name, folder / name)

    try:
        if isinstance(model, Path):
            _export_by_renaming(fill, model)
        elif has_adapters:
            with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
                fill(Path(scratch))
                _upload(Path(scratch), _files_below(Path(scratch)), model)
        else:
            _upload(checkpoint, names, model)
    except OSError as error:
        raise checkpoints.out_of_room(f"export the model to {model}", error) from None


def _files_below(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]


def _upload(source: Location, names: Collection[str], model: Location) -> None:
    _replace_files(model, names, lambda name: copy_file(source / name, model / name))


def _export_by_renaming(fill: Callable[[Path], None], model: Path) -> None:
    """The old model stays whole until all of the new one is on the disk."""
    new = model / ".new"
    remove_folder(new)

    def move(name: str) -> None:
        (model / name).parent.mkdir(exist_ok=True)
        (new / name).replace(model / name)

    try:
        with filling(new):
            fill(new)
        _replace_files(model, _files_below(new), move)
    finally:
        remove_folder(new)


def _replace_files(model: Location, names: Collection[str], put: Callable[[str], None]) -> None:
    """A folder without its card is no model, so the card goes first and comes last."""
    (model / CARD).unlink(missing_ok=True)
    for name in [file.name for file in model.iterdir()]:  # A whole file would be read in place of shards.
        if unsharded_name(name) in (WEIGHTS, WEIGHTS_INDEX) and name not in names:
            (model / name).unlink()
    for name in sorted(names, key=lambda name: name == CARD):
        put(name)


def has_weights_of(checkpoints: Checkpoints, step: int, model: Location) -> bool:
    """A copy that was taken while the run exported may have one step's card and another's weights."""
    if not isinstance(model, Path):
        return True
    if checkpoints.has_adapters(step):
        return _same_adapters(local_folder(checkpoints.folder(step)), model / _ADAPTER_FOLDER)
    return all(
        (model / name).exists() and file_sha256(model / name) == checksum
        for name, checksum in checkpoints.checksums(step).items()
        if name.endswith(".safetensors") and not is_optimizer(name)
    )


def _same_adapters(checkpoint: Path, exported: Path) -> bool:
    """Not by checksum, since `peft` may have been given whole tables."""
    try:
        ours, theirs = (StoredTensors([folder / adapter_file(WEIGHTS)]) for folder in (checkpoint, exported))
    except InputError:
        return False
    names = [name for name in ours.shapes if name.endswith(LORA_B)]
    return all(name in theirs.shapes and ours.read(name).equal(theirs.read(name)) for name in names)
