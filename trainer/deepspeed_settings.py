"""Reading a user's own DeepSpeed JSON, and checking each of its keys against `deepspeed_rules`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.errors import InputError, suggest
from longloom.trainer.deepspeed_rules import AUTO, Fault, rules_for
from longloom.trainer.recipe import Recipe


class _Object(dict[str, Any]):
    """A JSON object that remembers a repeated key, of which `json` would silently keep the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__()
        self.repeated = None
        for key, value in pairs:
            if key in self:
                self.repeated = key
            self[key] = value


def read_settings(recipe: Recipe) -> dict[str, Any]:
    """What the recipe's `deepspeed` file adds to the engine's own configuration."""
    if recipe.deepspeed is None:
        return {}
    if not recipe.deepspeed:
        raise InputError("deepspeed is empty. Name a JSON file, or leave the key out.")
    path = Path(recipe.deepspeed).expanduser()
    try:
        document = json.loads(File(path).whole(), object_pairs_hook=_Object)
    except (ValueError, RecursionError) as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise InputError(
            f"{place}: this is not JSON ({getattr(error, 'msg', error)}). Mend it; JSON has no comments, "
            "single quotes or trailing commas."
        ) from None
    if not isinstance(document, _Object):
        raise InputError(f'{path} holds no JSON object. Write {{"zero_optimization": {{...}}}}.')
    _require_unique(path, document, "")
    return _checked(path, document, rules_for(recipe), "")


def _require_unique(path: Path, section: _Object, prefix: str) -> None:
    if section.repeated is not None:
        raise InputError(f"{path}: '{prefix}{section.repeated}' is given twice. Keep one.")
    for key, value in section.items():
        if isinstance(value, _Object):
            _require_unique(path, value, f"{prefix}{key}.")


def _checked(path: Path, section: _Object, rules: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    kept = {}
    for key, value in section.items():
        if key not in rules:
            raise InputError(
                f"{path}: '{prefix}{key}' is not a DeepSpeed setting that Longloom takes. "
                + _hint(key, rules, prefix)
            )
        if value is None or value == AUTO:
            continue
        try:
            if not isinstance(rules[key], Mapping):
                result = rules[key](value)
            elif isinstance(value, _Object):
                result = _checked(path, value, rules[key], f"{prefix}{key}.")
            else:
                raise Fault("and must be an object in braces")
        except Fault as fault:
            keys = ".".join(fault.inside(key, value).keys)
            raise InputError(f"{path}: '{prefix}{keys}' is {fault.shown}, {fault}.") from None
        if result is not None and result != {}:
            kept[key] = result
    return kept


def _hint(key: str, rules: Mapping[str, Any], prefix: str) -> str:
    """Knows two slips that are no misspellings: a key outside its section, and a dotted one."""
    for name, inner in rules.items():
        if isinstance(inner, Mapping) and (key in inner or key.startswith(f"{name}.")):
            return f"Put it inside the braces of '{prefix}{name}'."
    return suggest(key, rules)
