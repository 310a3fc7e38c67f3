"""Keeping the secrets that an address may hold out of all that is shown or stored."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from longloom.errors import InputError

# `Path` folds the two slashes of an address into one.
_AFTER_SCHEME = r"(?:(?<=://)|(?<=\w\w:/)(?!/))"
# A password should be percent-encoded, but one with a bare /, ? or space in it must not leak either.
_LOGIN = re.compile(_AFTER_SCHEME + r"(?:[^/\s:\[]*:(?!\d+(?:[/?\s]|[.,:;)'](?:\s|$)|$)|\s).*@|[^/\s]*@)")
_QUERY = re.compile(
    r"""(\b(?:https?|s?ftps?|s3a?|gc?s|az|abfss?|wasbs?|hf):/[^\s?]*)\?[^\s'"]*[^\s'".,:;)]""", re.IGNORECASE
)
_SECRET_OPTION = re.compile(
    r"(?<=[?&])(\w*(?:password|passwd|pwd|token|secret)|odbc_connect)=[^&\s]*", re.IGNORECASE
)
# An address by itself, or as the value in --option=, key= or NAME=.
_ARGUMENT = re.compile(r"(\S*?|[^=]*=)([A-Za-z][\w+]*://.*)", re.DOTALL)

_given: dict[str, str] = {}
"""The addresses on this command's line, by their public form."""


def public(text: str) -> str:
    """Without the user name, the password and the signed query of any address in it."""
    return _SECRET_OPTION.sub(r"\1=", _QUERY.sub(r"\1", _LOGIN.sub("", text)))


def public_values(value: Any) -> Any:
    """`public` for every string in nested dicts and lists."""
    if isinstance(value, dict):
        return {key: public_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [public_values(item) for item in value]
    return public(value) if isinstance(value, str) else value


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
    shown = _LOGIN.sub("", address, count=1)
    place, _, query = shown.partition("?")
    if not re.search(r"\s", query):  # Otherwise it is prose that starts with an address, such as a prompt.
        shown = place
    if _given.setdefault(shown, address) != address:
        raise InputError(f"{shown} is given twice, with different logins or queries. Give it in one form.")
    return key + shown


def as_given(address: str) -> str:
    """With the credentials that the command line gave it, for opening it."""
    return _given.get(address, address)
