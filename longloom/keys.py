"""Keys are the fields of dataclasses, by dotted name. pydantic checks each value against its field."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from longloom.errors import InputError, suggest

Section = TypeVar("Section")

_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def key(
    default: Any, description: str = "", *, free: bool = False, choices: Sequence[str] = (), **bounds: float
) -> Any:
    """Declare a recipe key in the `Keys` of a task or an objective.

    `free` lets a resumed run change it, which suits a key that does not shape the weights. `choices` are
    the words that it may be, and `bounds` are pydantic's: `ge`, `gt`, `le` and `lt`.
    A `default` that is a dataclass makes a section of keys.
    """
    metadata = {"description": description, "free": free, "choices": tuple(choices), "bounds": bounds}
    if isinstance(default, list):
        return field(default_factory=default.copy, metadata=metadata)
    if isinstance(default, type):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Key:
    name: str
    annotation: Any
    default: Any
    description: str
    free: bool
    """Whether a resumed run may change it."""
    bounds: Mapping[str, float]

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        bounded = Annotated[self.annotation, Field(**self.bounds)]  # type: ignore[name-defined]
        try:
            return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))
        except PydanticUserError:
            raise InputError(
                f"The key {self.name} is a {self.annotation}, which a recipe cannot hold. "
                "Make it a number, a string, a boolean or a list of those."
            ) from None

    @property
    def is_list(self) -> bool:
        return any(
            get_origin(kind) in (list, tuple) for kind in (self.annotation, *get_args(self.annotation))
        )

    def parse(self, value: Any, origin: str = "") -> Any:
        """The value in the key's type. `origin` is where it was given, for the error."""
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.is_list and isinstance(value, str):
            value = split_list(value)
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            place = f"{origin}: " if origin else ""
            raise InputError(place + self._explain(value, error.errors()[0])) from None

    def plain(self, value: Any) -> Any:
        """A parsed value as JSON and YAML can hold it."""
        return self._adapter.dump_python(value, mode="json")

    def _explain(self, value: Any, error: Mapping[str, Any]) -> str:
        for rule, bound in error.get("ctx", {}).items():
            if rule in _BOUNDS:
                return f"{self.name} is {value}, and must be {_BOUNDS[rule]} {self.bounds.get(rule, bound)}."
        if error["type"] == "finite_number":
            return f"{self.name} is {value}, and must be a finite number."
        if get_origin(self.annotation) is Literal:
            choices = [str(choice) for choice in get_args(self.annotation)]
            nearest = suggest(str(value), choices)
            offer = f" {nearest}" if nearest.endswith("?") else ""
            return f"{self.name} is {value!r}, and must be one of {', '.join(choices)}.{offer}"
        return f"'{self.name}' cannot be {value!r}. {error['msg']}."


def split_list(text: str) -> list[str]:
    """`a,b` or `[a, b]`."""
    return [item.strip(" '\"") for item in text.strip("[]").split(",") if item.strip()]


def keys_of(section: type, prefix: str = "") -> Mapping[str, Key]:
    """Every key of a dataclass and of those within it, by dotted name."""
    return _keys_of(section, prefix, False)


@cache
def _keys_of(section: type, prefix: str, free: bool) -> dict[str, Key]:
    found: dict[str, Key] = {}
    annotations = get_type_hints(section, include_extras=True)
    for entry in fields(section):
        if not entry.metadata.get("is_key", True):
            continue
        name = prefix + entry.name
        choices = entry.metadata.get("choices")
        annotation: Any = Literal[choices] if choices else annotations[entry.name]
        is_free = free or entry.metadata.get("free", False)
        if isinstance(annotation, type) and is_dataclass(annotation):
            found |= _keys_of(annotation, f"{name}.", is_free)
            continue
        default = entry.default_factory() if callable(entry.default_factory) else entry.default
        if isinstance(default, type(MISSING)):  # A class that Ray has sent holds a copy of MISSING.
            raise InputError(f"The key {name} of {section.__qualname__} has no default. Give it one.")
        description = entry.metadata.get("description", "")
        found[name] = Key(name, annotation, default, description, is_free, entry.metadata.get("bounds", {}))
    return found


def unknown_key(name: str, known: Iterable[str], origin: str) -> InputError:
    known = list(known)
    related = [other for other in known if other.startswith(f"{name}.") or other.endswith(f".{name}")]
    offer = f"Did you mean {' or '.join(map(repr, related))}?" if related else suggest(name, known)
    return InputError(f"{origin}: '{name}' is not a recipe key. {offer}")


def get_value(section: object, name: str) -> Any:
    for part in name.split("."):
        section = getattr(section, part)
    return section


def set_value(section: object, name: str, value: Any) -> None:
    owner, _, last = name.rpartition(".")
    setattr(get_value(section, owner) if owner else section, last, value)


def filled(section: type[Section], values: Mapping[str, Any], prefix: str = "") -> Section:
    """A dataclass with those of the dotted `values` that are its keys, and defaults for the rest."""
    made = section()
    for name, own in keys_of(section, prefix).items():
        if name in values:
            set_value(made, name.removeprefix(prefix), own.parse(values[name]))
    return made


def declared_keys(owner: Any) -> type[Any]:
    """The `Keys` class of a task or an objective as a dataclass, whether or not its author made it one."""
    keys = owner.Keys
    if type(keys) is not type:
        raise InputError(f"{owner.__name__}.Keys must be a plain class, with a line such as `size: int = 8`.")
    for name, value in vars(keys).items():
        is_key = not name.startswith("_") and not callable(value) and not hasattr(value, "__get__")
        if is_key and not any(name in getattr(base, "__annotations__", {}) for base in keys.__mro__):
            raise InputError(f"{owner.__name__}.Keys: give `{name}` a type, as in `{name}: int = 8`.")
    return keys if "__dataclass_fields__" in vars(keys) else dataclass(keys, kw_only=True)
