"""How a model appears on the hub: its kind, the model that it comes from, and that one's licence."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import yaml

from longloom.errors import InputError, RunError
from longloom.storage.hub import MODEL_CARD, cached_folder, split_revision
from longloom.storage.locations import Location, read_from
from longloom.storage.retries import without_waiting
from longloom.trainer.record.card import CARD, locate_model
from longloom.trainer.record.front_matter import read_metadata

SPARE_CARD = "README.longloom.md"
"""Ours, where README.md is the user's."""
FOLDER_LINE = 'folder = "."  # The folder of this file.'
_LICENCE = ("license", "license_name", "license_link")
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*")
_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class Listing:
    """What a card says that depends on the kind of model."""

    pipeline_tag: str = ""
    library_name: str = "longloom"
    languages: Sequence[str] = ()
    tags: Sequence[str] = ()
    usage: Sequence[tuple[str, str]] = ()
    """Each a sentence and the Python that it introduces."""
    has_backbone: bool = False
    """Whether its task reads the recipe's `backbone`."""


@runtime_checkable
class Listed(Protocol):
    def listing(self, folder: Location) -> Listing: ...


def starts_from_a_model(recipe: Mapping[str, Any]) -> bool:
    is_pretrained = recipe.get("pretrained", True) and recipe.get("backbone", "random") != "random"
    return bool(recipe.get("init") or is_pretrained)


def lineage(recipe: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The metadata `base_model` and those of its licence, as far as they are known. The hub is not asked."""
    if depth < _LONGEST_CHAIN and starts_from_a_model(recipe):
        with without_waiting(), suppress(InputError, RunError, OSError, yaml.YAMLError):
            if recipe.get("init"):
                return _of_our_model(locate_model(recipe["init"]), depth)
            return _of_backbone(str(recipe["backbone"]), depth)
    return {}


def _of_backbone(name: str, depth: int) -> dict[str, Any]:
    if Path(name).is_absolute():
        folder = Path(name)
        return _of_our_model(folder, depth) if (folder / CARD).exists() else _licence(_metadata(folder))
    repository = split_revision(name)[0]
    if not _HUB_NAME.fullmatch(repository):
        return {}
    cached = cached_folder(name, [MODEL_CARD])
    files = f"https://huggingface.co/{repository}/blob/{cached.name}/" if cached else ""
    return {"base_model": repository} | (_licence(_metadata(cached), files) if cached else {})


def _of_our_model(folder: Location, depth: int) -> dict[str, Any]:
    """By its card, where its author may have given it a licence, or else by the recipe of its run."""
    run = folder.parent.parent if folder.parent.name == "checkpoints" else folder.parent
    is_in_run = folder.parent.name == "checkpoints" or folder.name == "model"
    described = run / "model" if is_in_run else folder
    metadata = _metadata(described, SPARE_CARD) | _metadata(described)
    found = _licence(metadata)
    if isinstance(metadata.get("base_model"), str) and _HUB_NAME.fullmatch(metadata["base_model"]):
        found["base_model"] = metadata["base_model"]
    if is_in_run and "license" not in found:
        recipe = yaml.safe_load(read_from(run / "recipe.yaml"))
        return (lineage(recipe, depth + 1) if isinstance(recipe, dict) else {}) | found
    return found


def _metadata(folder: Location, name: str = MODEL_CARD) -> dict[str, Any]:
    return read_metadata(read_from(folder / name).decode(errors="replace").replace("\r\n", "\n"))


def _licence(metadata: Mapping[str, Any], files: str = "") -> dict[str, Any]:
    """`files` is where the files of the card's own repository are, to one of which its link may lead."""
    found = {key: metadata[key] for key in _LICENCE if metadata.get(key)}
    names = found.get("license")
    if not all(isinstance(name, str) for name in (names if isinstance(names, list) else [names])):
        return {}
    found = {key: value for key, value in found.items() if key == "license" or isinstance(value, str)}
    link = found.pop("license_link", "")
    if link.startswith(("https://", "http://")):
        found["license_link"] = link
    elif link and files:
        found["license_link"] = files + link.removeprefix("./")
    return found
