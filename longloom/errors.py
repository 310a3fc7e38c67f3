"""The errors that reach a user as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from longloom.redaction import public


class _Message(Exception):
    def __str__(self) -> str:
        return public(super().__str__())  # It may quote an address that holds a password.


class InputError(_Message):
    """Something that the user gave is wrong. The message names the place and the remedy. Exit code 2."""


class NewerFormatError(InputError):
    """A file is sound, but was stored by a later release."""


class RunError(_Message):
    """The input was sound but the work could not be finished. Exit code 1."""


class Preempted(RunError):
    """The work was stopped by SIGTERM, and the same command goes on with it. Exit code 143."""


def exit_code(error: Exception) -> int:
    if isinstance(error, InputError):
        return 2
    return 143 if isinstance(error, Preempted) else 1


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or first_line(error)


def first_line(error: object) -> str:
    """Of another library's error, which may run to pages."""
    return str(error).strip().partition("\n")[0]


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all when none is near."""
    choices = sorted(known)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
