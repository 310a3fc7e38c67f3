"""What a stage's result depends on, in a form that can be compared."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_keys import known_keys

_MODELS = ("init", "teacher", "backbone")
_SHAPING = ("steps", "epochs", "patience", "weights", "checkpoint_every")
"""Keys that a resumed run may change, and that yet decide which weights are exported."""


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def deciding_keys(recipe: Recipe) -> dict[str, Any]:
    """The keys that decide a run's weights, apart from its corpus and the models that it uses."""
    fixed = [name for name, key in known_keys(recipe).items() if not key.free and name not in _MODELS]
    shaping = [key for key in _SHAPING if key != "epochs" or not recipe.steps]
    return _changed(recipe, [*fixed, *shaping]) | recipe.code_digests()


def tuning_mark(recipe: Recipe) -> str:
    """Of the keys that change an exported model and need no training: a task's own that may change."""
    own = [name for name, key in known_keys(recipe).items() if key.free and name in recipe.plugin_keys]
    return fingerprint_of(_changed(recipe, own))


def _changed(recipe: Recipe, names: Sequence[str]) -> dict[str, Any]:
    """Defaults are left out, so that a release's new keys change no fingerprint."""
    keys = known_keys(recipe)
    return {
        name: value
        for name, value in recipe.values().items()
        if name in names and value != keys[name].default
    }
