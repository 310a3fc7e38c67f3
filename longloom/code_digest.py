"""A digest of a user's code, by which two plug-ins of the same name are told apart.

It covers the compiled code, that of the helpers in the same module, and the numbers and strings that the code
reads. Comments and the file's name play no part, and it needs no source, which a notebook's function lacks on
a Ray actor. Global lists and dictionaries play none either, since they may be caches, and nor do
attributes whose names begin with an underscore.
"""

import dis
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

_INSTRUCTION = "instruction "
_LIBRARIES = ("longloom", "torch", "abc", "builtins")


def code_digest(code: object) -> str:
    """Its attribute `signature`, if it has one, stands in for that."""
    return getattr(code, "signature", "") or _digest(_parts(code, set()))


def instruction_digest(code: object) -> str:
    """Of the compiled code alone, which is the same on every machine. A value that it reads may not be."""
    return _digest(part for part in _parts(code, set()) if part.startswith(_INSTRUCTION))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _parts(thing: Any, seen: set[int]) -> Iterator[str]:
    if id(thing) in seen:
        return
    seen.add(id(thing))
    thing = inspect.unwrap(thing)
    if isinstance(thing, FunctionType):
        yield from _of_function(thing, seen)
    elif isinstance(thing, partial):
        yield from _parts(thing.func, seen)
        yield _setting(thing.args) + _setting(thing.keywords)
    elif inspect.ismethod(thing):
        yield from _parts(thing.__func__, seen)
        yield from _parts(thing.__self__, seen)
    elif isinstance(thing, type):
        yield from _of_class(thing, seen)
    else:
        yield from _of_class(type(thing), seen)
        yield from _of_attributes(getattr(thing, "__dict__", {}), seen, _setting)


def _of_class(kind: type, seen: set[int]) -> Iterator[str]:
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] not in _LIBRARIES:
            yield from _of_attributes(dict(vars(base)), seen, _class_constant)


def _of_attributes(attributes: dict[str, Any], seen: set[int], text: Callable[[Any], str]) -> Iterator[str]:
    for name, value in sorted(attributes.items()):
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, classmethod):
            value = value.__func__
        if isinstance(value, FunctionType | staticmethod | partial):
            yield from _parts(value, seen)
        elif name == "terms":  # A task's weights.
            yield _setting(value)
        elif not name.startswith("_"):
            yield text(value)


def _of_function(function: FunctionType, seen: set[int]) -> Iterator[str]:
    steps = list(_instructions(function.__code__))
    yield from (f"{_INSTRUCTION}{step.opname} {_constant(step.argval)}" for step in steps)
    yield _constant(function.__defaults__) + _constant(tuple((function.__kwdefaults__ or {}).values()))

    outer = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name in sorted(read - assigned):
        value = outer.get(name)
        if inspect.isroutine(value) or isinstance(value, type) or hasattr(value, "__wrapped__"):
            if getattr(value, "__module__", None) == function.__module__:
                yield from _parts(value, seen)
        else:
            yield _constant(value)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the comprehensions and functions inside it."""
    for step in dis.get_instructions(code):
        yield step
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)


def _setting(value: object) -> str:
    """Of what an object was made with."""
    if isinstance(value, Mapping):
        return (
            "{" + ",".join(sorted(f"{_setting(key)}:{_setting(item)}" for key, item in value.items())) + "}"
        )
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_setting, value)) + "]"
    if isinstance(value, set):
        return _constant(frozenset(value))
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "tolist") and not isinstance(value, type):  # An array, or a number of numpy's.
        return _setting(value.tolist())
    return _constant(value)


def _class_constant(value: object) -> str:
    """A dictionary that a class holds may be a cache."""
    return "" if isinstance(value, Mapping | type) else _setting(value)


def _constant(value: object) -> str:
    """The same in every process. Empty for anything that may change as the code runs."""
    if isinstance(value, tuple):
        return ",".join(filter(None, map(_constant, value)))
    if isinstance(value, frozenset):
        return _constant(tuple(sorted(map(_constant, value))))
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    return repr(value) if isinstance(value, str | bytes | int | float) else ""
