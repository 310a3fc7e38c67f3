"""The models that help to build a probe set may be Longloom's own, or those of `transformers`."""

from pathlib import Path

from longloom.storage.formats import file_sha256
from longloom.storage.hub import weight_files
from longloom.storage.identity import folder_identity, model_identity
from longloom.trainer.record.card import CARD, find_model


def is_ours(name: str) -> bool:
    folder = Path(name).expanduser()
    return "://" in name or any((folder / file).exists() for file in (CARD, "model", "recipe.yaml"))


def identity(name: str) -> str:
    """By its content or its commit on the hub, and with any ::PREFIX."""
    model, mark, prefix = name.partition("::")
    if is_ours(model):
        folder = find_model(model)
        return folder_identity(folder, _title(model, folder)) + mark + prefix.strip()
    return model_identity(model) + mark + prefix.strip()


def earlier_identity(name: str) -> str:
    """As it stands in a set that Longloom 0.1.0 saved."""
    model, mark, prefix = name.partition("::")
    folder = find_model(model) if is_ours(model) else Path(model)
    if files := [file for file in weight_files(folder) if file.is_file()]:
        digest = "".join(file_sha256(file)[: 12 // len(files) + 1] for file in files)
        model = f"{_title(model, folder)}@{digest}"
    return model + mark + prefix.strip()


def _title(name: str, folder: Path) -> str:
    place = folder.resolve()
    return "remote" if "://" in name else (place.parent if place.name == "model" else place).name
