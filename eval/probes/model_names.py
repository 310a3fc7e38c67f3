"""The models that help to build a probe set may be Longloom's own, or those of `transformers`."""

from pathlib import Path

from longloom.storage.formats import file_sha256
from longloom.storage.hub import weight_files
from longloom.storage.identity import model_identity
from longloom.trainer.record.card import CARD, find_model, locate_model, stored_identity


def is_ours(name: str) -> bool:
    folder = Path(name).expanduser()
    return "://" in name or any((folder / file).exists() for file in (CARD, "model", "recipe.yaml"))


def identity(name: str) -> str:
    """By its content or its commit on the hub, and with any ::PREFIX."""
    model, mark, prefix = name.partition("::")
    if not is_ours(model):
        return model_identity(model) + mark + prefix.strip()
    locate_model(model)  # Which says why, if there is none.
    place = model if "://" in model else str(Path(model).expanduser().resolve())
    return f"{stored_identity(place)}{mark}{prefix.strip()}"


def earlier_identity(name: str) -> str:
    """As it stands in a set that Longloom 0.1.0 saved, but for a folder's title."""
    model, mark, prefix = name.partition("::")
    folder = find_model(model) if is_ours(model) else Path(model)
    files = [file for file in weight_files(folder) if file.is_file()]
    if files:
        model = "@" + "".join(file_sha256(file)[: 12 // len(files) + 1] for file in files)
    return model + mark + prefix.strip()


def without_titles(setting: object) -> object:
    """A set's setting, with each model known by its content alone, wherever its folder lay."""
    if isinstance(setting, list):
        return list(map(without_titles, setting))
    if not isinstance(setting, str):
        return setting
    model, mark, prefix = setting.partition("::")
    return model.rpartition("@")[2] + mark + prefix
