"""Setting aside the secrets in a command line's addresses, until they are opened."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from longloom.errors import InputError
from longloom.redaction import LOGIN

# An address by itself, or as the value in --option=, key= or NAME=.
_ARGUMENT = re.compile(r"(\S*?|[^=]*=)([A-Za-z][\w+]*://.*)", re.DOTALL)

_given: dict[str, str] = {}
"""The addresses on this command's line, by their public form."""


@contextmanager
def credentials_set_aside(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Yield a command line with no secrets: what a command never sees, it can neither print nor store."""
    try:
        yield [_set_aside(argument) for argument in arguments]
    finally:
        _given.clear()


def _set_aside(argument: str) -> str:
    match = _ARGUMENT.fullmatch(argument)
    if not match:
        return argument
    key, address = match.groups()
    shown = LOGIN.sub("", address, count=1)
    place, _, query = shown.partition("?")
    if not re.search(r"\s", query):  # Otherwise it is prose that starts with an address, such as a prompt.
        shown = place
    if _given.setdefault(shown, address) != address:
        raise InputError(f"{shown} is given twice, with different logins or queries. Give it in one form.")
    return key + shown


def as_given(address: str) -> str:
    """With the credentials that the command line gave it, for opening it."""
    return _given.get(address, address)
