"""Being the only process in a role, for as long as that process lives.

On a file system that is a lock, which the operating system takes from a process that dies. An object store
has no locks, and some shared file systems have none that other nodes see. There, each holder creates the next
of a row of numbered files, which only one can, and rewrites it as a heartbeat. A lease whose file stands
still for long enough is free. No two clocks are compared.
"""

import fcntl
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from longloom.errors import InputError, RunError
from longloom.storage.locations import Location, create_file, read_from, remove_folder
from longloom.storage.retries import without_waiting

log = logging.getLogger(__name__)

_BEAT_SECONDS = 3.0
_SILENT_BEATS = 10
_LOOKS_IN_A_BEAT = 3
_RELEASED = "released"
_SHORTEST_WAIT_SECONDS = 0.5  # `is_held` takes a lock for a moment, which must not turn a job away.
# Lustre's and NFS's options with which a lock succeeds, but holds on one node only.
_NODE_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=all", "local_lock=flock"}

_held: dict[Location, int] = {}
"""This process's leases that have a heartbeat, each with its number."""


class Busy(InputError):
    def __init__(self, folder: object) -> None:
        super().__init__(f"Another job is writing to {folder}. Wait for it, or choose another out.")


def lease(lock: Location, wait: float = 0) -> AbstractContextManager[None]:
    """Waits so many seconds for a living holder, and for a dead one as long as it takes to be sure."""
    if not isinstance(lock, Path):
        return _heartbeat(lock, wait)
    lock.parent.mkdir(parents=True, exist_ok=True)
    return _file_lock(lock, wait) if _locks_across_nodes(lock) else _heartbeat_beside(lock, wait)


def is_held(lock: Location) -> bool:
    if isinstance(lock, Path) and not lock.exists():
        return False
    try:
        if not isinstance(lock, Path):
            _await_free(lock, 0)
        elif _locks_across_nodes(lock):
            with _file_lock(lock, 0):
                pass
        else:
            _await_free(_beats_folder(lock), 0)
    except Busy:
        return True
    return False


def has_flock(lock: Path) -> bool:
    """Without it, filelock would use a marker, and one that a dead job has left blocks for ever."""
    with lock.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True


def mount_shares_locks(path: Path) -> bool:
    options = {Path(mount.mountpoint): mount.opts for mount in psutil.disk_partitions(all=True)}
    nearest = next((options[folder] for folder in path.resolve().parents if folder in options), "")
    return _NODE_LOCAL_LOCKS.isdisjoint(nearest.split(","))


def _locks_across_nodes(lock: Path) -> bool:
    return has_flock(lock) and mount_shares_locks(lock)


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
        lock.acquire(timeout=max(wait, _SHORTEST_WAIT_SECONDS))
    except Timeout:
        raise Busy(path.parent) from None
    try:
        yield
    finally:
        lock.release()


def _beats_folder(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}.beats")


@contextmanager
def _heartbeat_beside(lock: Path, wait: float) -> Iterator[None]:
    beats = _beats_folder(lock)
    beats.mkdir(exist_ok=True)
    try:
        with _heartbeat(beats, wait):
            yield
    finally:
        if not lock.exists():  # Its holder has removed it, to leave nothing behind.
            remove_folder(beats)


@contextmanager
def _heartbeat(lock: Location, wait: float) -> Iterator[None]:
    token = uuid.uuid4().hex
    while True:
        number = _await_free(lock, wait) + 1
        if _claim(lock, number, token):
            break
    stop = threading.Event()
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


def _claim(lock: Location, number: int, token: str) -> bool:
    file = lock / str(number)
    with suppress(FileExistsError):  # It may be our own, from a request whose answer was lost.
        create_file(file, token)
    if read_from(file).decode() != token or _newest(lock) != number:
        return False
    for older in lock.iterdir():
        if older != file:
            older.unlink(missing_ok=True)
    return True


def _await_free(lock: Location, wait: float) -> int:
    """The newest file's number, once its holder is gone. Looks are counted, as an outage is no silence."""
    deadline = time.monotonic() + wait
    before = None
    looks = 0
    while True:
        number = _newest(lock)
        content = read_from(lock / str(number)).decode() if number else _RELEASED
        now = number, content
        looks = looks + 1 if now == before else 0
        if content == _RELEASED or looks >= _SILENT_BEATS * _LOOKS_IN_A_BEAT:
            return number
        if before not in (None, now) and time.monotonic() >= deadline:
            raise Busy(lock.parent)
        if looks == 2 * _LOOKS_IN_A_BEAT:
            log.info("The last job in %s has gone silent. Waiting for its lease to run out.", lock.parent)
        before = now
        time.sleep(_BEAT_SECONDS / _LOOKS_IN_A_BEAT)


def _newest(lock: Location) -> int:
    return max((int(file.name) for file in lock.glob("*") if file.name.isdecimal()), default=0)
