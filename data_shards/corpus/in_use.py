"""The jobs that read a corpus, under which it must not be replaced.

On a file system each holds a shared lock on the manifest. That needs no right to write, and the operating
system takes it from a job that dies. Where there are no locks, as in an object store, each holds a lease.
"""

import fcntl
import os
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from longloom.data_shards.corpus import MANIFEST
from longloom.errors import InputError, RunError
from longloom.storage.formats import check_writable
from longloom.storage.lease import is_held, lease, mount_shares_locks
from longloom.storage.locations import Location, is_writable, remove_folder
from longloom.storage.retries import without_waiting

READERS = ".readers"
_TOKEN = re.compile("[0-9a-f]{32}")


class CorpusInUse(InputError):
    def __init__(self, corpus: Location) -> None:
        super().__init__(
            f"A job is reading the corpus in {corpus}, so it is left alone, even with --overwrite. "
            "Wait for that job, or choose another --out."
        )


@contextmanager
def reading(corpus: Location) -> Iterator[None]:
    """Keep the corpus from being replaced during the block. A place that holds none is no error here."""
    with ExitStack() as held:
        with suppress(OSError, InputError):  # A job that may not leave a lease reads all the same.
            if is_writable(corpus) and (corpus / MANIFEST).is_file() and not _lock(corpus, held, False):
                check_writable(corpus)
                folder = corpus / READERS / uuid.uuid4().hex
                folder.mkdir(parents=True)
                held.callback(_forget, folder)
                held.enter_context(lease(folder / "lease"))
        yield


@contextmanager
def without_readers(corpus: Location) -> Iterator[None]:
    """Refuse if a living job reads the corpus. Where there are locks, new jobs wait for the block's end."""
    with ExitStack() as held:
        try:
            if (corpus / MANIFEST).is_file():
                _lock(corpus, held, True)
        except BlockingIOError:
            raise CorpusInUse(corpus) from None
        check_leases_ended(corpus)
        yield


def check_leases_ended(corpus: Location) -> None:
    folders = [folder for folder in (corpus / READERS).glob("*") if _TOKEN.fullmatch(folder.name)]
    # Side by side, because it takes a while to be sure that a job is dead.
    with ThreadPoolExecutor(max(1, len(folders))) as threads:
        if any(threads.map(is_held, [folder / "lease" for folder in folders])):
            raise CorpusInUse(corpus)
    for folder in folders:
        _forget(folder)


def _lock(corpus: Location, held: ExitStack, exclusive: bool) -> bool:
    """Returns whether this storage has locks that other nodes see."""
    if not isinstance(corpus, Path):
        return False
    try:
        file = (corpus / MANIFEST).open("r+b" if exclusive else "rb")  # NFS wants a writer's file writable.
    except PermissionError:
        file = (corpus / MANIFEST).open("rb")
    held.enter_context(file)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
    except BlockingIOError:
        raise
    except OSError:
        return False
    if not Path(file.name).exists() or os.fstat(file.fileno()).st_ino != Path(file.name).stat().st_ino:
        return _lock(corpus, held, exclusive)  # It was replaced while this job waited.
    return mount_shares_locks(corpus / MANIFEST)


def _forget(folder: Location) -> None:
    with without_waiting(), suppress(OSError, InputError, RunError):
        remove_folder(folder)
        if isinstance(folder, Path):
            folder.parent.rmdir()
