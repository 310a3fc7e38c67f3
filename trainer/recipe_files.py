"""Recipes in YAML: bundled or the user's own, extended, overridden and stored."""

import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cache, reduce
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from longloom import configs
from longloom.data_shards.sources.formats.yaml_nodes import file_named, read_yaml
from longloom.errors import InputError, first_line, suggest
from longloom.storage.credentials import public_values
from longloom.storage.formats import write_text
from longloom.storage.locations import Location, absolute, copy_file, is_writable, locate
from longloom.trainer.recipe import RECIPE_FORMAT, Recipe, check_bounds, keys
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder

_BUNDLED = Path(configs.__file__).parent
_SCHEMA_LOCK = threading.Lock()
_NULLS = ("null", "~")
_Setting = tuple[str, str, Any]


def bundled_recipes() -> dict[str, Path]:
    paths = (path for path in _BUNDLED.glob("*/*.yaml") if path.parent.name != "cluster")
    return {path.relative_to(_BUNDLED).with_suffix("").as_posix(): path for path in paths}


def load_recipe(name: str | Location, overrides: Sequence[str] = ()) -> Recipe:
    """A recipe by path or bundled name, with `key=value` overrides applied and every value checked."""
    place = locate(name)
    if isinstance(place, Path):
        place = _locate(str(name), Path())
        settings = list(_file_settings(place, ()))
    else:
        settings = _in_its_run(place, _remote_settings(place))
    typed = [("Command line", *split_override(text)) for text in overrides]
    run = _run_of(place)
    return _applied(Recipe(stored_in=str(run.path) if run else ""), [*settings, *_with_nulls(typed)])


def recorded_recipe(run: RunFolder) -> Recipe:
    """The recipe that the run last trained with, whatever has been done to its `recipe.yaml` since."""
    record = RUN_FORMAT.read(run.identity)
    if "recipe" not in record:  # Version 1.
        return load_recipe(run.recipe)
    return _applied(Recipe(), [(str(run.identity), key, value) for key, value in record["recipe"].items()])


def _remote_settings(place: Location) -> list[_Setting]:
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        try:
            copy_file(place, copy := Path(scratch, place.name))
            settings = list(_file_settings(copy, ()))
        except FileNotFoundError:
            raise InputError(f"There is no recipe at {place}. Check the address.") from None
        except InputError as error:
            raise InputError(str(error).replace(scratch, str(place.parent))) from None
    return [(origin.replace(scratch, str(place.parent)), key, value) for origin, key, value in settings]


def _run_of(recipe: Location) -> RunFolder | None:
    """The run whose own recipe this file is."""
    run = RunFolder(absolute(recipe).parent)
    return run if run.recipe == absolute(recipe) and is_writable(recipe) and run.identity.exists() else None


def _in_its_run(recipe: Location, settings: list[_Setting]) -> list[_Setting]:
    """A run's own recipe is about the folder that it lies in now, which may be a copy, or have moved."""
    run = _run_of(recipe)
    if not run:
        return settings
    values = {key: value for _, key, value in settings}
    former = RUN_FORMAT.read(run.identity).get("recipe", values).get("out")
    moved = {
        key: str(run.path) + value.removeprefix(former)
        for key in ("out", "cache")
        if former and isinstance(value := values.get(key), str) and f"{value}/".startswith(f"{former}/")
    }
    if values.get("deepspeed") and not _is_at_hand(str(values["deepspeed"])) and run.deepspeed.exists():
        moved["deepspeed"] = str(run.deepspeed)
    return [(origin, key, moved.get(key, value)) for origin, key, value in settings]


def _is_at_hand(name: str) -> bool:
    try:
        return locate(name).exists()
    except (InputError, PermissionError):
        return False


def with_settings(recipe: Recipe, settings: Sequence[_Setting]) -> Recipe:
    """A copy with (origin, dotted key, value) applied and checked, as if they were overrides."""
    return _applied(deepcopy(recipe), _with_nulls(settings))


def _applied(recipe: Recipe, settings: Sequence[_Setting]) -> Recipe:
    defaults = {key: value for key, value, _ in keys(Recipe())}
    for origin, key, value in settings:
        if value is None and any(known.startswith(f"{key}.") for known in defaults):
            continue  # A section with nothing under it.
        if key not in defaults:
            inside = [known for known in defaults if known.startswith(f"{key}.") or known.endswith(f".{key}")]
            hint = f"Did you mean {' or '.join(map(repr, inside))}?" if inside else suggest(key, defaults)
            raise InputError(f"{origin}: '{key}' is not a recipe key. {hint}")
        if isinstance(defaults[key], list) and isinstance(value, str):
            value = [item.strip(" '\"") for item in value.strip("[]").split(",") if item.strip()]
        *sections, name = key.split(".")
        try:
            setattr(reduce(getattr, sections, recipe), name, _in_its_type(key, value))
        except OmegaConfBaseException as error:
            reason = first_line(error)
            raise InputError(f"{origin}: '{key}' cannot be {value!r}. {reason}.") from None
        if key == "format_version":
            RECIPE_FORMAT.check_version(Path(origin), recipe.format_version)
    check_bounds(recipe)
    return recipe


def _in_its_type(key: str, value: Any) -> Any:
    with _SCHEMA_LOCK:
        OmegaConf.update(_schema(), key, _literal(value), merge=False)
        found = OmegaConf.select(_schema(), key)
        return list(found) if OmegaConf.is_list(found) else found


@cache
def _schema() -> Any:
    """Made once, as it takes a tenth of a second and a study loads dozens of recipes."""
    return OmegaConf.structured(Recipe)


def storable_keys(recipe: Recipe) -> dict[str, Any]:
    """By dotted key, and without any credentials that its addresses hold."""
    return public_values({key: value for key, value, _ in keys(recipe)})


def save_recipe(recipe: Recipe, path: Location) -> None:
    values: dict[str, Any] = {}
    for key, value in storable_keys(recipe).items():
        section, _, name = key.rpartition(".")
        (values.setdefault(section, {}) if section else values)[name] = value
    write_text(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def _literal(value: Any) -> Any:
    """Escape what OmegaConf would expand, so that a path with `${x}` in it stays as written."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    if value == "???":
        raise OmegaConfBaseException("Give it a value")
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def split_override(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"'{text}' is not of the form key=value. Write, for example, steps=100.")
    return key.strip(), value


def _with_nulls(settings: Sequence[_Setting]) -> list[_Setting]:
    return [(origin, key, None if value in _NULLS else value) for origin, key, value in settings]


def _locate(name: str, beside: Path) -> Path:
    bundled = bundled_recipes()
    if path := file_named(name, beside):
        return path
    if name in bundled:
        return bundled[name]
    raise InputError(f"'{name}' is neither a recipe file nor a bundled recipe. {suggest(name, bundled)}")


def _file_settings(path: Path, extending: tuple[Path, ...]) -> Iterator[tuple[str, str, Any]]:
    """(file and line, dotted key, value), those of an extended recipe first."""
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself. Remove one 'extends' line from the chain.")
    root = read_yaml(path)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is no recipe. Write one 'key: value' a line.")
    # Before any other key, which a later version may have added or reshaped.
    for name, node in root.value:
        if name.value == "format_version" and re.fullmatch("[0-9]{1,9}", str(node.value)):
            RECIPE_FORMAT.check_version(path, int(node.value))
    settings: dict[str, tuple[str, Any]] = {}
    for origin, key, value in _flatten(path, root, ""):
        if key in settings:
            raise InputError(f"{origin}: '{key}' is given twice. Keep one.")
        settings[key] = origin, value
    if "extends" in settings:
        base = _locate(str(settings.pop("extends")[1]), path.parent)
        yield from _file_settings(base, (*extending, path.resolve()))
    yield from _in_its_run(path, [(origin, key, value) for key, (origin, value) in settings.items()])


def _flatten(path: Path, mapping: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, str, Any]]:
    """Scalars stay text until their key's type is known: YAML alone takes 3e-5 for a word, 010 for 8."""
    for name, node in mapping.value:
        origin = f"{path}, line {name.start_mark.line + 1}"
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"{origin}: a key must be a plain word.")
        key = prefix + name.value
        if isinstance(node, yaml.ScalarNode):
            yield origin, key, None if node.tag.endswith(":null") else node.value
        elif isinstance(node, yaml.MappingNode) and not prefix:
            yield from _flatten(path, node, f"{key}.")
        elif all(isinstance(item, yaml.ScalarNode) for item in node.value):
            yield origin, key, [item.value for item in node.value]
        else:
            raise InputError(f"{origin}: '{key}' is nested too deeply. Give it a value or a list of values.")
