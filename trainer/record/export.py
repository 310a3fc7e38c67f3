"""A checkpoint's model in a folder of its own. The user's other files there are left alone."""

import re
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from longloom.storage.formats import file_sha256, filling
from longloom.storage.hub import WEIGHTS
from longloom.storage.locations import Location, copy_file, remove_folder
from longloom.trainer.record.adapter import adapter_file
from longloom.trainer.record.card import CARD
from longloom.trainer.record.checkpoint import Checkpoints, is_optimizer
from longloom.trainer.record.merge import merge, write_for_peft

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
        is_ours = re.fullmatch(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?", name)
        if is_ours and name not in names:
            (model / name).unlink()
    for name in sorted(names, key=lambda name: name == CARD):
        put(name)


def has_weights_of(checkpoints: Checkpoints, step: int, model: Location) -> bool:
    """A copy that was taken while the run exported may have one step's card and another's weights."""
    if not isinstance(model, Path):
        return True
    checksums, folder = checkpoints.checksums(step), model
    names = [name for name in checksums if name.endswith(".safetensors") and not is_optimizer(name)]
    if checkpoints.has_adapters(step):  # Never equal where `peft` needs whole tables.
        names, folder = [adapter_file(WEIGHTS)], model / _ADAPTER_FOLDER
    return all((folder / name).exists() and file_sha256(folder / name) == checksums[name] for name in names)
