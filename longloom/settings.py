"""Settings as people give them: in a YAML file that may extend another, as key=value, or as Python values."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from longloom.data_shards.sources.formats.yaml_nodes import read_yaml
from longloom.errors import InputError, suggest
from longloom.storage.formats import Format

_NULLS = ("null", "~")
_DEEPEST = 5

Model = TypeVar("Model", bound=BaseModel)


class Setting(NamedTuple):
    origin: str
    """Where it was given, such as a file and a line."""
    key: str
    """Dotted."""
    value: Any
    """Scalars stay text until their key's type is known: YAML alone takes 3e-5 for a word, and 010 for 8."""


def typed_setting(origin: str, key: str, value: Any) -> Setting:
    return Setting(origin, key, None if isinstance(value, str) and value in _NULLS else value)


def split_override(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"'{text}' is not of the form key=value. Write, for example, steps=100.")
    return key.strip(), value


def flattened(values: Mapping[str, Any], origin: str, prefix: str = "") -> Iterator[Setting]:
    """Of nested mappings, whose keys may be dotted too."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, origin, f"{prefix}{name}.")
        else:
            yield Setting(origin, f"{prefix}{name}", value)


def read_chain(
    path: Path, find: Callable[[str, Path], Path], stored: Format, extending: tuple[Path, ...] = ()
) -> list[tuple[Path, yaml.MappingNode]]:
    """Each file of a chain of `extends` with its other keys, the base first.

    `find(name, folder)` gives the file that a file in that folder means by a name.
    """
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself. Remove one 'extends' line from the chain.")
    root = read_yaml(path)
    if not isinstance(root, yaml.MappingNode):
        kind = stored.name.removeprefix("longloom-")
        raise InputError(f"{path} is no {kind}. Write one 'key: value' a line.")
    # Before any other key, which a later version may have added or reshaped.
    for name, node in root.value:
        if name.value == "format_version" and re.fullmatch("[0-9]{1,9}", str(node.value)):
            stored.check_version(path, int(node.value))
    bases = [(name, node) for name, node in root.value if name.value == "extends"]
    if not bases:
        return [(path, root)]
    name, base = bases[-1]
    if len(bases) > 1:
        raise InputError(f"{_origin(path, name)}: 'extends' is given twice. Keep one.")
    if not isinstance(base, yaml.ScalarNode):
        raise InputError(f"{_origin(path, name)}: 'extends' takes one name.")
    root.value.remove((name, base))
    chain = read_chain(find(base.value, path.parent), find, stored, (*extending, path.resolve()))
    return [*chain, (path, root)]


def read_settings(
    path: Path, find: Callable[[str, Path], Path], stored: Format
) -> list[tuple[Path, list[Setting]]]:
    """As `read_chain`, for a file whose keys may be dotted in place of nested."""
    chain = []
    for file, root in read_chain(path, find, stored):
        settings: dict[str, Setting] = {}
        for setting in _settings_in(file, root):
            if setting.key in settings:
                raise InputError(f"{setting.origin}: '{setting.key}' is given twice. Keep one.")
            settings[setting.key] = setting
        chain.append((file, list(settings.values())))
    return chain


def _origin(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _settings_in(path: Path, mapping: yaml.MappingNode, prefix: str = "") -> Iterator[Setting]:
    for name, node in mapping.value:
        origin = _origin(path, name)
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"{origin}: a key must be a plain word.")
        key = prefix + name.value
        if isinstance(node, yaml.ScalarNode):
            yield Setting(origin, key, None if node.tag.endswith(":null") else node.value)
        elif isinstance(node, yaml.MappingNode) and not prefix:
            yield from _settings_in(path, node, f"{key}.")
        elif all(isinstance(item, yaml.ScalarNode) for item in node.value):
            yield Setting(origin, key, [item.value for item in node.value])
        else:
            raise InputError(f"{origin}: '{key}' is nested too deeply. Give it a value or a list of values.")


def validated_file(model: type[Model], path: Path, root: yaml.MappingNode) -> Model:
    """A file of `read_chain` whose keys are nested, and may themselves hold dots."""
    origins: dict[tuple[str, ...], str] = {(): str(path)}

    def plain(node: yaml.Node, keys: tuple[str, ...], depth: int) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if depth == _DEEPEST:
            raise InputError(f"{origins[keys]}: '{'.'.join(keys)}' is nested too deeply. Give it a value.")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, keys, depth + 1) for item in node.value]
        mapping = {}
        for name, inner in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise InputError(f"{_origin(path, name)}: a key must be a plain word.")
            if name.value in mapping:
                raise InputError(f"{_origin(path, name)}: '{name.value}' is given twice. Keep one.")
            origins[(*keys, name.value)] = _origin(path, name)
            mapping[name.value] = plain(inner, (*keys, name.value), depth + 1)
        return mapping

    return validated(model, plain(root, (), 0), origins)


def validated(model: type[Model], values: Mapping[str, Any], origins: Mapping[tuple[str, ...], str]) -> Model:
    """`origins` says where each of the nested keys was given."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        # A misspelt key is missing too, and its spelling is the news.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    keys = tuple(key for key in error["loc"] if isinstance(key, str))
    name = ".".join(keys)
    origin = origins.get(keys) or origins[keys[:-1]]
    if error["type"] == "extra_forbidden":
        known = _type_at(model, keys[:-1]).model_fields
        raise InputError(f"{origin}: '{name}' is not a key. {suggest(keys[-1], known)}")
    if error["type"] == "missing":
        raise InputError(f"{origin}: '{name}' is missing. Add it.")
    if error["type"] == "literal_error":
        remedy = suggest(str(error["input"]), get_args(_type_at(model, keys)))
    elif error["type"] in ("dict_type", "model_type"):
        remedy = "Give it lines of the form 'key: value'."
    else:
        remedy = error["msg"].removeprefix("Value error, ").rstrip(".") + "."
    raise InputError(f"{origin}: '{name}' cannot be {error['input']!r:.60}. {remedy}")


def _type_at(kind: Any, keys: tuple[str, ...]) -> Any:
    """Within models, and dicts of them."""
    for key in keys:
        kind = kind.model_fields[key].annotation if hasattr(kind, "model_fields") else get_args(kind)[1]
        if get_origin(kind) is Annotated:
            kind = get_args(kind)[0]
    return kind
