"""Copies of remote files on this machine's disk, shared by its processes and bounded in size.

An entry is a file or a folder, named by its content. Whoever uses one holds a shared lock on it, and those
that nobody holds are removed, the least recently used first.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from longloom.errors import InputError, RunError, reason_of
from longloom.storage.formats import finish_file
from longloom.storage.lease import has_flock
from longloom.storage.locations import Location, copy_file
from longloom.storage.retries import number_from_environment, without_waiting

if TYPE_CHECKING:
    from longloom.storage.remote import StoragePath

FOLDER = "LONGLOOM_NODE_CACHE"
SIZE = "LONGLOOM_NODE_CACHE_GB"
_DOWNLOADS_AT_ONCE = 4
_TRIES = 3
_FOLDERS_IN_USE = 2

Check = Callable[[Path], None]
"""Raises an InputError for a damaged copy."""


def _none(name: str) -> bool:
    return False


def goes_through_cache(source: Location) -> bool:
    """A path is read in place, unless the node names a cache, as it may to spare a slow shared disk."""
    return not isinstance(source, Path) or bool(os.environ.get(FOLDER))


def node_cache() -> "NodeCache":
    return _opened(os.environ.get(FOLDER), number_from_environment(SIZE, 20))


@cache
def _opened(named: str | None, gigabytes: float) -> "NodeCache":
    default = Path(tempfile.gettempdir(), f"longloom-cache-{os.getuid()}")
    root = Path(named).expanduser() if named else default
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        if not named and root.lstat().st_uid != os.getuid():
            raise PermissionError("It belongs to another user")
        return NodeCache(root, int(gigabytes * 1e9))
    except OSError as error:
        raise InputError(f"Cannot cache in {root}: {reason_of(error)}. Name a folder in {FOLDER}.") from None


class NodeCache:
    def __init__(self, root: Path, most_bytes: int) -> None:
        # Folders of its own, so that nothing else in the user's is ever removed.
        self._entries = root / "longloom-entries-v1"
        self._work = root / "longloom-downloads"
        self._most_bytes = most_bytes
        for folder in (self._entries, self._work):
            folder.mkdir(parents=True, exist_ok=True)
        if not has_flock(self._work / "probe.lock"):
            raise InputError(
                f"Cannot cache in {root}: its file system has no locks (flock). "
                f"Name a folder on the node's own disk in {FOLDER}."
            )
        self._downloads = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, thread_name_prefix="prefetch")
        self._queued: set[str] = set()
        self._held_folders: deque[int] = deque()
        self._held_derived: deque[int] = deque()

    @contextmanager
    def file(self, source: Location, key: str, check: Check) -> Iterator[Path]:
        """A copy that stays while the block runs. It is fetched and checked unless it is here already."""
        entry = self._entries / key
        is_new = False
        while (handle := _hold(entry)) is None:
            with self._fetching(key) as scratch:
                is_new = not entry.exists()
                if is_new:
                    self._download(source, scratch, check)
                    scratch.replace(entry)
        try:
            if is_new:
                self._evict()
            yield entry
        finally:
            os.close(handle)

    def forget(self, key: str) -> None:
        (self._entries / key).unlink(missing_ok=True)

    def prefetch(self, source: Location, key: str, check: Check) -> None:
        """Fetch in the background. Whatever goes wrong is met again, and reported, by `file`."""

        def fetch() -> None:
            try:
                with without_waiting(), self.file(source, key, check):
                    pass
            finally:
                self._queued.discard(key)

        if key not in self._queued and not (self._entries / key).exists():
            self._queued.add(key)
            self._downloads.submit(fetch)

    def folder(self, source: "StoragePath", sparing: Callable[[str], bool] = _none) -> Path:
        """A copy of a folder's files, all of one moment. It stays until this process has asked for others."""
        for _ in range(_TRIES):
            listed = source.versions()
            key = hashlib.sha256(repr((str(source), sorted(listed.items()))).encode()).hexdigest()
            entry = self._entries / key
            _hold_folder(entry, self._held_folders)
            names = [name for name, version in listed.items() if version and not sparing(name)]
            if all(self._add(source / name, listed[name], entry / name) for name in names):
                self._evict()
                return entry
        raise RunError(f"{source} keeps changing while it is read. Name a checkpoint, or wait for its run.")

    def derived(self, key: str, make: Callable[[Path], None]) -> Path:
        """A folder that one process of the node fills. Those that nobody uses any more make way for it."""
        entry = self._entries / f"derived-{key}"
        _hold_folder(entry, self._held_derived)
        with FileLock(self._work / "derived.lock"):
            if not (entry / ".whole").exists():
                for other in self._entries.glob("derived-*"):
                    _remove_if_idle(other)
                try:
                    make(entry)
                except OSError as error:
                    raise RunError(
                        f"Cannot write to {entry}: {reason_of(error)}. "
                        f"Free some space, or name another folder in {FOLDER}."
                    ) from None
                (entry / ".whole").touch()
        return entry

    def _add(self, source: "StoragePath", version: str, target: Path) -> bool:
        with self._fetching(target.parent.name) as scratch:
            if not target.exists():
                with suppress(FileNotFoundError):
                    self._download(source, scratch, lambda copy: None)
                if source.parent.versions().get(source.name) == version:
                    finish_file(scratch)
                    scratch.replace(target)
        return target.exists()

    @contextmanager
    def _fetching(self, key: str) -> Iterator[Path]:
        """One process of the node fetches an entry, and the others wait for it."""
        group = key[:2]  # A lock file can never be removed safely, so entries share a few.
        with FileLock(self._work / f"{group}.lock"):
            for abandoned in self._work.glob(f"{group}.*.partial"):
                abandoned.unlink()
            scratch = self._work / f"{group}.{uuid.uuid4().hex}.partial"
            try:
                yield scratch
            finally:
                scratch.unlink(missing_ok=True)

    def _download(self, source: Location, scratch: Path, check: Check) -> None:
        for left in reversed(range(_TRIES)):
            try:
                copy_file(source, scratch)
            except (FileNotFoundError, PermissionError):
                raise
            except OSError as error:
                raise RunError(
                    f"Cannot copy {source} to {self._work.parent}: {reason_of(error)}. "
                    f"Free some space, lower {SIZE}, or name another folder in {FOLDER}."
                ) from None
            try:
                return check(scratch)
            except InputError:
                if not left:  # Until then, the fault may have come on the way.
                    raise

    def _evict(self) -> None:
        entries = []
        for entry in self._entries.iterdir():
            with suppress(FileNotFoundError):
                files = entry.iterdir() if entry.is_dir() else [entry]
                entries.append((entry.stat().st_mtime_ns, entry, sum(file.stat().st_size for file in files)))
        # A model in use comes on top of the bound. A large one would else leave no room for shards.
        entries = [(used, entry, size) for used, entry, size in entries if entry.is_file() or _is_idle(entry)]
        excess = sum(size for _, _, size in entries) - self._most_bytes
        for _, entry, size in sorted(entries):
            if excess <= 0:
                break
            if _remove_if_idle(entry):
                excess -= size


def _hold_folder(entry: Path, held: deque[int]) -> None:
    while (handle := _hold(entry)) is None:
        entry.mkdir(exist_ok=True)
    held.append(handle)
    if len(held) > _FOLDERS_IN_USE:
        os.close(held.popleft())


def _remove_if_idle(entry: Path) -> bool:
    handle = _hold(entry, alone=True)
    if handle is None:
        return False
    if entry.is_dir():
        shutil.rmtree(entry)
    else:
        entry.unlink(missing_ok=True)
    os.close(handle)
    return True


def _is_idle(entry: Path) -> bool:
    handle = _hold(entry, alone=True)
    if handle is not None:
        os.close(handle)
    return handle is not None


def _hold(entry: Path, alone: bool = False) -> int | None:
    """A descriptor that locks the entry until it is closed. None if it is gone, or cannot be locked now."""
    try:
        handle = os.open(entry, os.O_RDONLY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        if os.path.samestat(os.fstat(handle), entry.stat()):
            if not alone:
                os.utime(handle)
            return handle
    os.close(handle)
    return None


def local_folder(folder: Location, sparing: Callable[[str], bool] = _none) -> Path:
    return folder if isinstance(folder, Path) else node_cache().folder(folder, sparing)
