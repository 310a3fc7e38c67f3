"""The models that help to build a probe set may be Longloom's own, or those of `transformers`."""

from pathlib import Path

from longloom.data_shards.hub import weight_files
from longloom.data_shards.stored import file_sha256
from longloom.trainer.models.card import CARD, find_model


def is_ours(name: str) -> bool:
    folder = Path(name).expanduser()
    return "://" in name or any((folder / file).exists() for file in (CARD, "model", "recipe.yaml"))


def identity(name: str) -> str:
    """A folder is known by its weights too, since it may be trained further."""
    model, mark, prefix = name.partition("::")
    folder = find_model(model) if is_ours(model) else Path(model)
    if files := [file for file in weight_files(folder) if file.is_file()]:
        place = folder.resolve()
        title = (place.parent if place.name == "model" else place).name if "://" not in model else "remote"
        model = f"{title}@{''.join(file_sha256(file)[: 12 // len(files) + 1] for file in files)}"
    return model + mark + prefix.strip()
