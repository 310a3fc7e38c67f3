"""Recipes in YAML: bundled or the user's own, extended, overridden and stored."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import yaml

from longloom.configs import bundled_recipes
from longloom.data_shards.sources.formats.yaml_nodes import file_named
from longloom.errors import InputError, suggest
from longloom.keys import split_list
from longloom.plugins import Allowed, Plugin, allowed_plugin
from longloom.settings import Setting, flattened, read_settings, split_override, typed_setting
from longloom.storage.formats import write_text
from longloom.storage.locations import Location, absolute, copy_file, is_writable, locate
from longloom.trainer.recipe import RECIPE_FORMAT, Recipe
from longloom.trainer.recipe_keys import Trust, apply_settings, is_loadable, own_keys, storable_keys
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)


def load_recipe(
    name: str | Location, overrides: Sequence[str] = (), keys: Mapping[str, Any] | None = None
) -> Recipe:
    """A recipe that the user means to run, so the code that it names is imported. Every value is checked.

    `name` is a path or a bundled name, `overrides` are `key=value`, and `keys` are Python values.
    """
    return _loaded(name, overrides, keys or {}, Plugin.of)


def read_recipe(name: str | Location, overrides: Sequence[str] = (), plugins: Allowed = ()) -> Recipe:
    """A recipe that is only looked at, and imports only what `plugins` and `overrides` name.

    The keys of any other code are taken unchecked.
    """
    typed = [item for text in overrides for item in split_list(split_override(text)[1])]

    def trust(path: str) -> str:
        return Plugin(path) if path in typed else allowed_plugin(path, plugins) or path

    return _loaded(name, overrides, {}, trust)


def stored_recipe(run: RunFolder, plugins: Allowed = ()) -> Recipe:
    return read_recipe(run.recipe, plugins=plugins)


def recorded_recipe(run: RunFolder) -> Recipe:
    """The recipe that the run last trained with, whatever has been done to its `recipe.yaml` since."""
    record = RUN_FORMAT.read(run.identity)
    if "recipe" not in record:  # Version 1.
        return stored_recipe(run)
    return apply_settings(Recipe(), list(flattened(record["recipe"], str(run.identity))), str)


def with_settings(recipe: Recipe, settings: Sequence[tuple[str, str, Any]]) -> Recipe:
    """A copy with (origin, dotted key, value) applied and checked, as if they were overrides."""
    return apply_settings(deepcopy(recipe), [typed_setting(*setting) for setting in settings], Plugin.of)


def _loaded(name: str | Location, overrides: Sequence[str], keys: Mapping[str, Any], trust: Trust) -> Recipe:
    place = locate(name)
    if isinstance(place, Path):
        place = _find(str(place) if place.is_file() else str(name), Path())
        settings = _file_settings(place)
    else:
        settings = _in_its_run(place, _remote_settings(place))
    given = [typed_setting("Command line", *split_override(text)) for text in overrides]
    given += flattened(keys, "The call")
    run = _run_of(place)
    recipe = apply_settings(Recipe(stored_in=str(run.path) if run else ""), settings + given, trust)
    if is_loadable(recipe):
        if not any(setting.key == "evaluation.metrics" for setting in settings + given):
            metrics = task_class(recipe.task).default_metrics
            apply_settings(recipe, [Setting(recipe.task, "evaluation.metrics", metrics)], Plugin.of)
        _warn_of_idle_keys(recipe, [setting.key for setting in given])
    for plugin in recipe.plugins:
        plugin.load()
    return recipe


def _warn_of_idle_keys(recipe: Recipe, given: Sequence[str]) -> None:
    others = recipe.plugin_keys.keys() - own_keys(recipe).keys()
    samples = issubclass(task_class(recipe.task), TextTask)
    for key in given:
        if key in others or (key == "sampling.rules" and not samples):
            log.warning("%s has no effect on the task %s.", key, recipe.task)


def recipe_text(recipe: Recipe) -> str:
    values: dict[str, Any] = {}
    for key, value in storable_keys(recipe).items():
        section, _, name = key.partition(".")
        if name:
            values.setdefault(section, {})[name] = value
        else:
            values[key] = value
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def save_recipe(recipe: Recipe, path: Location) -> None:
    write_text(path, recipe_text(recipe))


def _find(name: str, beside: Path) -> Path:
    bundled = bundled_recipes()
    path = file_named(name, beside) or bundled.get(name)
    if path is None:
        raise InputError(f"'{name}' is neither a recipe file nor a bundled recipe. {suggest(name, bundled)}")
    return path


def _file_settings(path: Path) -> list[Setting]:
    chain = read_settings(path, _find, RECIPE_FORMAT)
    return [setting for file, own in chain for setting in _in_its_run(file, own)]


def _remote_settings(place: Location) -> list[Setting]:
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        copy = Path(scratch, place.name)
        try:
            copy_file(place, copy)
            settings = _file_settings(copy)
        except FileNotFoundError:
            raise InputError(f"There is no recipe at {place}. Check the address.") from None
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(place.parent))) from None
    return [own._replace(origin=own.origin.replace(scratch, str(place.parent))) for own in settings]


def _run_of(recipe: Location) -> RunFolder | None:
    """The run whose own recipe this file is."""
    run = RunFolder(absolute(recipe).parent)
    return run if run.recipe == absolute(recipe) and is_writable(recipe) and run.identity.exists() else None


def _in_its_run(recipe: Location, settings: list[Setting]) -> list[Setting]:
    """A run's own recipe is about the folder that it lies in now, which may be a copy, or have moved."""
    run = _run_of(recipe)
    if not run:
        return settings
    values = {setting.key: setting.value for setting in settings}
    former = RUN_FORMAT.read(run.identity).get("recipe", values).get("out")
    for key in ("out", "cache"):
        place = values.get(key)
        if former and isinstance(place, str) and f"{place}/".startswith(f"{former}/"):
            values[key] = str(run.path) + place.removeprefix(former)
    if values.get("deepspeed") and not _is_at_hand(str(values["deepspeed"])) and run.deepspeed.exists():
        values["deepspeed"] = str(run.deepspeed)
    return [setting._replace(value=values[setting.key]) for setting in settings]


def _is_at_hand(name: str) -> bool:
    try:
        return locate(name).exists()
    except (InputError, PermissionError):
        return False
