"""Settings as people give them: in a YAML file that may extend another, as key=value, or as Python values."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from longloom.data_shards.sources.formats.yaml_nodes import read_yaml
from longloom.errors import InputError
from longloom.storage.formats import Format

_NULLS = ("null", "~")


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


def read_settings(
    path: Path, find: Callable[[str, Path], Path], stored: Format, extending: tuple[Path, ...] = ()
) -> list[tuple[Path, list[Setting]]]:
    """Each file of a chain of `extends` with its settings, the base first.

    `find(name, folder)` gives the file that a file in that folder means by a name.
    """
    if path.resolve() in extending:
        raise InputError(f"{path} extends itself. Remove one 'extends' line from the chain.")
    root = read_yaml(path)
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is no {stored.name.removeprefix('longloom-')}. Write one 'key: value' a line.")
    # Before any other key, which a later version may have added or reshaped.
    for name, node in root.value:
        if name.value == "format_version" and re.fullmatch("[0-9]{1,9}", str(node.value)):
            stored.check_version(path, int(node.value))
    settings: dict[str, Setting] = {}
    for setting in _settings_in(path, root):
        if setting.key in settings:
            raise InputError(f"{setting.origin}: '{setting.key}' is given twice. Keep one.")
        settings[setting.key] = setting
    chain = []
    if "extends" in settings:
        base = find(str(settings.pop("extends").value), path.parent)
        chain = read_settings(base, find, stored, (*extending, path.resolve()))
    return [*chain, (path, list(settings.values()))]


def _settings_in(path: Path, mapping: yaml.MappingNode, prefix: str = "") -> Iterator[Setting]:
    for name, node in mapping.value:
        origin = f"{path}, line {name.start_mark.line + 1}"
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
