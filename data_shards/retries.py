"""Requests to remote storage: which failures pass, and how long they are waited out."""

import errno
import logging
import math
import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from longloom.data_shards.credentials import public
from longloom.data_shards.errors import InputError, RunError, first_line

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PATIENCE = "LONGLOOM_STORAGE_PATIENCE"
_FIRST_CONTACT_SECONDS = 10  # A store that has never answered is more likely misspelt than down.
_LONGEST_PAUSE_SECONDS = 5
_PASSING_STATUSES = (408, 409, 429)
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)

_once = ContextVar("once", default=False)
_answered: set[str] = set()
_silent: set[str] = set()


class Unreachable(RunError):
    """Remote storage does not answer."""


def number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    try:
        if 0 <= (number := float(text or default)) < math.inf:
            return number
    except ValueError:
        pass
    raise InputError(f"{name} is '{text}'. Set it to a number, such as {default:g}, or unset it.")


def expect_answers() -> None:
    """For a process that was handed addresses which have worked already: it waits out an outage at once."""
    _answered.add("any")


@contextmanager
def without_waiting() -> Iterator[None]:
    """For polls, which come round again anyway. This thread tries each request once."""
    token = _once.set(True)
    try:
        yield
    finally:
        _once.reset(token)


def patiently(request: Callable[[], Result], store: str, address: str) -> Result:
    """Raises FileNotFoundError and FileExistsError as a local file would."""
    started, pause, patience = time.monotonic(), 0.2, number_from_environment(PATIENCE, 600)
    while True:
        try:
            result = request()
        except Exception as error:  # fsspec passes on the errors of aiohttp and botocore.
            if lasting := _lasting(error, address):
                _heard_from(store)
                raise lasting from None
            reason = public(first_line(error))[:200] or type(error).__name__
        else:
            _heard_from(store)
            return result
        is_known, waited = bool(_answered & {store, "any"}), time.monotonic() - started
        if is_known and store not in _silent:
            _silent.add(store)
            log.warning("%s does not answer. It is tried again for up to %g s.", store, patience)
        if not is_known and waited >= min(patience, _FIRST_CONTACT_SECONDS):
            raise InputError(
                f"Cannot reach {address}: {reason}. Check the address, and that its server is up."
            )
        if _once.get() or waited >= patience:
            raise Unreachable(
                f"{address} has not answered for {waited:.0f} s: {reason}. "
                f"Try again when it is back, or raise {PATIENCE}."
            )
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _heard_from(store: str) -> None:
    _answered.add(store)
    _silent.discard(store)


def _lasting(error: Exception, address: str) -> Exception | None:
    """The error to raise, unless another try may succeed."""
    status = _status(error)
    if isinstance(error, FileNotFoundError) or status == 404:
        return _os_error(errno.ENOENT, address)
    if isinstance(error, FileExistsError) or status == 412:
        return _os_error(errno.EEXIST, address)
    if status == 507:
        return _os_error(errno.ENOSPC, address)
    if status in (401, 403) or "Credentials" in type(error).__name__:
        # The server's own words are left out, as they may repeat the key.
        where = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" if address.startswith("s3") else "~/.netrc"
        return InputError(f"Access to {address} is denied. Put valid credentials in {where}, on every node.")
    if status is None and isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
        return error
    is_malformed = isinstance(error, ValueError | ssl.SSLError) or "Validation" in type(error).__name__
    if is_malformed or (status and status < 500 and status not in _PASSING_STATUSES):
        return InputError(f"Cannot use {address}: {public(first_line(error))[:200]} Check the address.")
    return None


def _status(error: Exception) -> int | None:
    answer = getattr(error.__cause__, "response", None)
    if isinstance(answer, dict):
        return answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)


def _os_error(number: int, address: str) -> OSError:
    return OSError(number, os.strerror(number), address)
