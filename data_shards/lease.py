"""Being the only process in a role, for as long as that process lives.

On a file system that is a lock, which the operating system takes from a process that dies. An object store
has no locks. There, each holder creates the next of a row of numbered files, which only one can, and rewrites
it as a heartbeat. A lease whose file stands still for long enough is free. No two clocks are compared.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from longloom.data_shards.errors import InputError, RunError
from longloom.data_shards.locations import Location, read_from
from longloom.data_shards.remote import RemotePath
from longloom.data_shards.retries import without_waiting

log = logging.getLogger(__name__)

_BEAT_SECONDS = 3.0
_SILENT_BEATS = 10
_LOOKS_IN_A_BEAT = 3
_RELEASED = "released"
_SECONDS_OF_A_GLANCE = 0.5  # `is_held` takes a lock for a moment, which must not turn a job away.

_held: dict[RemotePath, int] = {}
"""This process's leases in object storage, each with its number."""


class Busy(InputError):
    def __init__(self, folder: object) -> None:
        super().__init__(f"Another job is writing to {folder}. Wait for it, or choose another out.")


def lease(lock: Location, wait: float = 0) -> AbstractContextManager[None]:
    """Waits so many seconds for a living holder, and for a dead one as long as it takes to be sure."""
    return _file_lock(lock, wait) if isinstance(lock, Path) else _heartbeat(lock, wait)


def is_held(lock: Location) -> bool:
    try:
        if isinstance(lock, RemotePath):
            _await_free(lock, 0)
        elif lock.exists():
            with _file_lock(lock, 0):
                pass
    except Busy:
        return True
    return False


def check_leases(folder: Location) -> None:
    """Before a write: a process that was frozen or cut off may have been taken for dead."""
    for lock, number in list(_held.items()):
        if lock.parent == folder and _newest(lock) != number:
            raise RunError(
                f"Another job has taken over {folder} while this one was silent, so this one stops."
            )


@contextmanager
def _file_lock(path: Path, wait: float) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=max(wait, _SECONDS_OF_A_GLANCE))
    except Timeout:
        raise Busy(path.parent) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _heartbeat(lock: RemotePath, wait: float) -> Iterator[None]:
    token, stop = uuid.uuid4().hex, threading.Event()
    while not _claim(lock, number := _await_free(lock, wait) + 1, token):
        pass
    file = lock / str(number)

    def write(text: str) -> None:
        with without_waiting(), suppress(InputError, RunError, OSError):
            file.write_text(text)

    def beat() -> None:
        beats = count(1)
        while not stop.wait(_BEAT_SECONDS):
            write(f"{token} {next(beats)}")

    heart = threading.Thread(target=beat, daemon=True, name="lease")
    heart.start()
    _held[lock] = number
    try:
        yield
    finally:
        if _held.get(lock) == number:
            del _held[lock]
        stop.set()
        heart.join()
        write(_RELEASED)


def _claim(lock: RemotePath, number: int, token: str) -> bool:
    file = lock / str(number)
    with suppress(FileExistsError):  # It may be our own, from a request whose answer was lost.
        file.write_text(token, only_if_new=True)
    if read_from(file).decode() != token or _newest(lock) != number:
        return False
    for older in lock.iterdir():
        if older != file:
            older.unlink()
    return True


def _await_free(lock: RemotePath, wait: float) -> int:
    """The newest file's number, once its holder is gone. Looks are counted, as an outage is no silence."""
    deadline, before, looks = time.monotonic() + wait, None, 0
    while True:
        number = _newest(lock)
        now = number, read_from(lock / str(number)).decode() if number else _RELEASED
        looks = looks + 1 if now == before else 0
        if now[1] == _RELEASED or looks >= _SILENT_BEATS * _LOOKS_IN_A_BEAT:
            return number
        if before not in (None, now) and time.monotonic() >= deadline:
            raise Busy(lock.parent)
        if looks == 2 * _LOOKS_IN_A_BEAT:
            log.info("The last job in %s has gone silent. Waiting for its lease to run out.", lock.parent)
        before = now
        time.sleep(_BEAT_SECONDS / _LOOKS_IN_A_BEAT)


def _newest(lock: RemotePath) -> int:
    return max((int(name) for name in lock.versions() if name.isdecimal()), default=0)
