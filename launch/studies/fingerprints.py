"""What a stage's result depends on, in a form that can be compared."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from longloom.data_shards.stored import file_sha256
from longloom.trainer.recipe import Recipe, keys

_SHAPING = ("steps", "epochs", "checkpoint_every")
"""Keys that a resumed run may change, and that yet decide which weights are exported."""


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def essence(recipe: Recipe, teacher: str) -> dict[str, Any]:
    """The keys that decide a run's weights, apart from its corpus and the run that it starts from."""
    fixed = [key for key, _, rules in keys(recipe) if not rules["free"] and key not in ("init", "teacher")]
    found = _changed(recipe, [*fixed, *(key for key in _SHAPING if key != "epochs" or not recipe.steps)])
    found["backbone"] = model_mark(recipe.backbone)
    return found | ({"teacher": model_mark(teacher)} if recipe.hint.similarity_weight else {})


def tuning_mark(recipe: Recipe) -> str:
    """Of the keys that change an exported model and need no training."""
    own = [key for key, _, _ in keys(recipe) if key.startswith(("tuning.", "decoding."))]
    return fingerprint_of(_changed(recipe, own))


def _changed(recipe: Recipe, names: Sequence[str]) -> dict[str, Any]:
    """Defaults are left out, so that a release's new keys change no fingerprint."""
    pairs = zip(keys(recipe), keys(Recipe()), strict=True)
    return {key: value for (key, value, _), (_, default, _) in pairs if key in names and value != default}


def model_mark(name: str) -> str | list[str]:
    """A model on the hub counts by its name, and one in a folder by its files, wherever they lie."""
    folder = Path(name).expanduser()
    if name in ("", "random") or not folder.is_dir():
        return name
    files = sorted(file for file in folder.glob("*") if file.suffix in (".safetensors", ".json"))
    return [_digest(file.resolve(), file.stat().st_mtime_ns) for file in files]


@cache
def _digest(file: Path, changed_at: int) -> str:
    return file_sha256(file)
