"""The models that help to build a probe set may be Longloom's own, or those of `transformers`."""

from pathlib import Path

from longloom.data_shards.stored import file_sha256
from longloom.trainer.models.bart_files import WEIGHTS
from longloom.trainer.models.card import CARD, find_model


def is_ours(name: str) -> bool:
    folder = Path(name).expanduser()
    return "://" in name or any((folder / file).exists() for file in (CARD, "model", "recipe.yaml"))


def identity(name: str) -> str:
    """A folder is known by its weights too, since it may be trained further."""
    model, mark, prefix = name.partition("::")
    folder = find_model(model) if is_ours(model) else Path(model)
    if (folder / WEIGHTS).is_file():
        model = f"{Path(model).resolve().name}@{file_sha256(folder / WEIGHTS)[:12]}"
    return model + mark + prefix.strip()
