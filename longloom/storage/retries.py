"""Requests to remote storage: which failures are transient, and how long they are waited out."""

import errno
import logging
import math
import os
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from longloom.errors import InputError, RunError, first_line
from longloom.redaction import public

log = logging.getLogger(__name__)

PATIENCE = "LONGLOOM_STORAGE_PATIENCE"
_FIRST_CONTACT_SECONDS = 10  # A store that has never answered is more likely misspelt than down.
_TRANSIENT = (408, 409, 429, "RequestTimeout", "IncompleteBody")  # Statuses of HTTP, and codes of S3.
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_ERRNO_OF_STATUS = {404: errno.ENOENT, 412: errno.EEXIST, 507: errno.ENOSPC}
_CREDENTIALS = {"s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", "hf": "HF_TOKEN"}

_once = ContextVar("once", default=False)
_answered: set[str] = set()
_silent: set[str] = set()


class Unreachable(RunError):
    """Remote storage does not answer."""


def number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name, "").strip()
    try:
        number = float(text or default)
        if 0 <= number < math.inf:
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


def with_retries(request: Callable[..., Any], store: str, address: str) -> Callable[..., Any]:
    """For one call of a function or coroutine. It raises FileNotFoundError as a local file would."""
    import tenacity

    patience = number_from_environment(PATIENCE, 600)
    failure_times: list[float] = []

    def should_retry(attempt: Any) -> bool:
        error = attempt.outcome.exception()
        if error and (not isinstance(error, Exception) or isinstance(error, InputError | RunError)):
            return False  # Ctrl-C, or the verdict on a request within this one.
        permanent = error and _permanent_error(error, address)
        if error and not permanent:
            return True
        _answered.add(store)
        _silent.discard(store)
        if permanent:
            raise permanent from None
        return False

    def check_timeout(attempt: Any) -> None:
        failure_times.append(attempt.outcome_timestamp)
        waited = failure_times[-1] - failure_times[0]
        reason = _reason(attempt.outcome.exception())
        if _answered.isdisjoint({store, "any"}):
            if waited >= min(patience, _FIRST_CONTACT_SECONDS):
                raise InputError(
                    f"Cannot reach {address}: {reason}. Check the address, and that its server is up."
                )
        elif store not in _silent:
            _silent.add(store)
            log.warning("%s does not answer. It is tried again for up to %g s.", store, patience)
        if _once.get() or waited >= patience:
            raise Unreachable(
                f"{address} has not answered for {waited:.0f} s: {reason}. "
                f"Try again when it is back, or raise {PATIENCE}."
            )

    pauses = tenacity.wait_exponential(0.2, max=5)
    return tenacity.retry(retry=should_retry, before_sleep=check_timeout, wait=pauses)(request)


def _permanent_error(error: Exception, address: str) -> Exception | None:
    """The error to raise, unless another try may succeed. Refusals are not quoted: they may repeat a key."""
    status, code = status_and_code(error)
    if isinstance(error, FileNotFoundError):
        status = 404
    if status in _ERRNO_OF_STATUS:
        return OSError(_ERRNO_OF_STATUS[status], os.strerror(_ERRNO_OF_STATUS[status]), address)
    if code == "RequestTimeTooSkewed":
        return InputError(f"{address} is refused, as this machine's clock is wrong. Set it, on every node.")
    if "Token" in code:
        return InputError(
            f"The session token for {address} has expired or is not valid. Log in again, and renew or unset "
            "AWS_SESSION_TOKEN. A long run needs a profile or a role, whose tokens renew themselves."
        )
    if status in (401, 403) or "Credentials" in code:
        where = _CREDENTIALS.get(address[:2], "~/.netrc" if address[:4] == "http" else "the environment")
        return InputError(f"Access to {address} is denied. Put valid credentials in {where}, on every node.")
    if not status and isinstance(error, OSError) and error.errno in (*_LOCAL_FAULTS, errno.EEXIST):
        return error
    is_malformed = isinstance(error, ValueError | ssl.SSLError) or "Validation" in code
    if is_malformed or (0 < status < 500 and status not in _TRANSIENT and code not in _TRANSIENT):
        return InputError(f"Cannot use {address}: {_reason(error)}. Check the address.")
    return None


def status_and_code(error: Exception) -> tuple[int, str]:
    """HTTP's status, or 0 if no answer came; and S3's name for the fault, or else Python's."""
    answer: Any = getattr(error.__cause__, "response", None) or getattr(error, "response", error)
    if isinstance(answer, dict):
        return answer["ResponseMetadata"].get("HTTPStatusCode", 0), answer["Error"].get("Code") or ""
    return getattr(answer, "status", None) or getattr(answer, "status_code", 0), type(error).__name__


def _reason(error: Exception) -> str:
    return public(first_line(error))[:200].rstrip(".") or type(error).__name__
