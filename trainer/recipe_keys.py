"""Which keys a recipe has, given its task and objectives, and applying settings to them."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any

from longloom.errors import InputError, suggest
from longloom.keys import Key, declared_keys, keys_of, set_value, split_list, unknown_key
from longloom.plugins import Plugin, is_import_path
from longloom.redaction import public_values
from longloom.settings import Setting
from longloom.trainer.recipe import RECIPE_FORMAT, Recipe, as_list, rule_name
from longloom.trainer.registry import OBJECTIVES, TASKS
from longloom.trainer.tasks.objective import objective_keys
from longloom.trainer.tasks.task import task_class

_NAMING_CODE = ("task", "objectives", "sampling.rules", "evaluation.metrics")
_OURS = {"task": TASKS, "objectives": OBJECTIVES}

Trust = Callable[[str], str]
"""Turns an import path into a `Plugin` if it may be imported, and else leaves it a string."""


def own_keys(recipe: Recipe) -> dict[str, Key]:
    """Those of the recipe's task and objectives, as far as their code may be imported."""
    found: dict[str, Key] = {}
    if _may_import(recipe.task):
        found |= keys_of(declared_keys(task_class(recipe.task)))
    for objective in filter(_may_import, recipe.objectives):
        found |= objective_keys(objective)
    common = keys_of(Recipe)
    taken = {*common, *(name.partition(".")[0] for name in common)}
    for name in found:
        if name.partition(".")[0] in taken:
            raise InputError(f"Every recipe has the key '{name.partition('.')[0]}'. Give yours another name.")
    return found


def _applying_keys(recipe: Recipe) -> dict[str, Key]:
    """Those that have an effect, which a run stores and a resumed run is held to."""
    return {**keys_of(Recipe), **own_keys(recipe)}


def known_keys(recipe: Recipe | None = None) -> dict[str, Key]:
    """The keys of all of Longloom's tasks and objectives, and of a recipe's own code.

    Another task's keys are accepted, because a recipe may extend one of another task.
    """
    found = dict(keys_of(Recipe))
    for name in TASKS:
        found |= keys_of(declared_keys(task_class(name)))
    for name in OBJECTIVES:
        found |= objective_keys(name)
    return found | (own_keys(recipe) if recipe else {})


def _may_import(name: str) -> bool:
    return isinstance(name, Plugin) or not is_import_path(name)


def is_loadable(recipe: Recipe) -> bool:
    return all(map(_may_import, (recipe.task, *recipe.objectives)))


def apply_settings(recipe: Recipe, settings: Sequence[Setting], trust: Trust) -> Recipe:
    # These come first, since they decide which other keys there are. One that is overridden imports nothing.
    naming = {setting.key: setting for setting in settings if setting.key in _NAMING_CODE}
    for setting in naming.values():
        set_value(recipe, setting.key, _code_named(setting, trust))
    own = own_keys(recipe)
    common = keys_of(Recipe)
    for origin, name, value in settings:
        if name in naming:
            continue
        if name in common:
            set_value(recipe, name, common[name].parse(value, origin))
            if name == "format_version":
                RECIPE_FORMAT.check_version(Path(origin), recipe.format_version)
                recipe.format_version = RECIPE_FORMAT.version
        elif name in own:
            recipe.plugin_keys[name] = own[name].plain(own[name].parse(value, origin))
        else:
            _apply_other(recipe, Setting(origin, name, value))
    defaults = {name: key.plain(key.default) for name, key in own.items()}
    recipe.plugin_keys = defaults | recipe.plugin_keys
    return recipe


def _apply_other(recipe: Recipe, setting: Setting) -> None:
    """A key that is neither every recipe's, nor one of this recipe's own code."""
    origin, name, value = setting
    if not is_loadable(recipe):
        recipe.plugin_keys[name] = value
        return
    known = known_keys(recipe)
    if value is None and any(other.startswith(f"{name}.") for other in known):
        return  # A section with nothing under it.
    if name not in known:
        raise unknown_key(name, known, origin)
    recipe.plugin_keys[name] = known[name].plain(known[name].parse(value, origin))
    if recipe.plugin_keys[name] == known[name].default:
        del recipe.plugin_keys[name]  # Version 1 stored the keys of all tasks.


def _code_named(setting: Setting, trust: Trust) -> Any:
    """The value of a key that may name the user's code, or be that code."""
    origin, key, value = setting

    def named(item: Any) -> str:
        if isinstance(item, Plugin) or callable(item) or not isinstance(item, str | int | float | None):
            return Plugin.of(item)
        if isinstance(item, str) and is_import_path(item):
            return trust(item.strip())
        if key == "sampling.rules":
            return rule_name(str(item))
        if key == "evaluation.metrics" or item in _OURS.get(key, ()):
            return str(item)
        ours = f"{suggest(str(item), _OURS[key])} " if key in _OURS else ""
        raise InputError(f"{key} cannot be {item!r}. {ours}Name your own code as my.module:name.")

    try:
        if key == "task":
            return named(value if not isinstance(value, list) else ",".join(map(str, value)))
        if isinstance(value, str) and not isinstance(value, Plugin):
            value = split_list(value)
        return [named(item) for item in as_list([] if value is None else value)]
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def fixed_differences(before: Recipe, now: Recipe, apart_from: Container[str] = ()) -> list[str]:
    """The changes that would make a resumed run another experiment."""
    old_values, new_values = before.values(), now.values()
    differences = []
    for name, key in _applying_keys(now).items():
        default = key.plain(key.default)
        old, new = old_values.get(name, default), new_values.get(name, default)
        if old != new and not key.free and name not in apart_from:
            differences.append(f"{name} was {old!r} and is now {new!r}")
    return differences


def storable_keys(recipe: Recipe) -> dict[str, Any]:
    """By dotted key, as plain values, and without any credentials that its addresses hold."""
    values = recipe.values()
    if is_loadable(recipe):  # Another task's keys have no effect, and should not seem to have had one.
        applying = _applying_keys(recipe)
        values = {name: values.get(name, key.plain(key.default)) for name, key in applying.items()}
    for key in _NAMING_CODE:
        values[key] = str(values[key]) if key == "task" else [str(name) for name in values[key]]
    return public_values(values)
