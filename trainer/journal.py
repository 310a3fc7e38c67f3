"""What rank 0 tells the run folder as it trains, and the request to stop that it may find there."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from longloom.errors import InputError, RunError
from longloom.storage.formats import append_text, finish_file
from longloom.storage.lease import check_leases
from longloom.storage.locations import Location, read_from
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.record.metrics_log import as_line
from longloom.trainer.run_folder import RunFolder

_UPLOADED_BYTES_A_SECOND = 100_000


class Journal:
    """For a folder on a file system. Noting never raises, as the other ranks would not hear of it."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._fault: Exception | None = None

    def log(self, values: Mapping[str, float]) -> None:
        self._append(self._run.metrics.path, as_line(values))

    def warn(self, text: str) -> None:
        self._append(self._run.worker_warnings, text + "\n")

    def announce(self, step: int, note: str) -> None:
        with suppress(OSError):
            self._run.set_status(step, note)

    def is_asked_to_stop(self) -> bool:
        return self._run.is_asked_to_stop()

    def check(self) -> None:
        """Raise what went wrong in noting."""
        if self._fault:
            raise self._fault

    def flush(self) -> None:
        """Before a checkpoint is committed, which must not outlive the figures that led to it."""
        self.check()
        path = self._run.metrics.path
        if isinstance(path, Path) and path.exists():
            finish_file(path)

    @contextmanager
    def running(self, with_warnings: bool = False) -> Iterator[None]:
        """A worker with no terminal puts its warnings here, where the command can show them."""
        logger, handler = logging.getLogger("longloom"), _Warnings(self)
        if with_warnings:
            logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)

    def _append(self, place: Location, text: str) -> None:
        if self._fault:  # What followed a torn line would be joined to it.
            return
        try:
            append_text(place, text)
        except OSError as error:
            self._fault = self._run.checkpoints.out_of_room(f"write to {place}", error)


class _Warnings(logging.Handler):
    def __init__(self, journal: Journal) -> None:
        super().__init__(logging.WARNING)
        self._journal = journal

    def emit(self, record: logging.LogRecord) -> None:
        self._journal.warn(record.getMessage())


class _RemoteJournal(Journal):
    """An object store cannot append, so a thread writes the files anew. An outage delays only that."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run)
        self._files = {place: _Growing(place) for place in (run.metrics.path, run.worker_warnings)}
        self._status: tuple[int, str] | None = None
        self._stop = False
        self._sending = threading.Lock()

    def announce(self, step: int, note: str) -> None:
        self._status = step, note

    def is_asked_to_stop(self) -> bool:
        return self._stop

    def flush(self) -> None:
        self.check()
        self._send(all_of_it=True)

    @contextmanager
    def running(self, with_warnings: bool = False) -> Iterator[None]:
        done = threading.Event()

        def keep_sending() -> None:
            while not done.wait(self._run.poll_seconds):
                try:
                    with without_waiting(), suppress(Unreachable):
                        self._send(all_of_it=False)
                        self._stop = self._run.is_asked_to_stop()
                except (InputError, RunError, OSError) as error:
                    self._fault = error

        thread = threading.Thread(target=keep_sending, daemon=True, name="journal")
        thread.start()
        try:
            with super().running(with_warnings):
                yield
        finally:
            done.set()
            thread.join()

    def _append(self, place: Location, text: str) -> None:
        self._files[place].pieces.append(text)

    def _send(self, all_of_it: bool) -> None:
        with self._sending:
            check_leases(self._run.path)
            if self._status:
                self._run.set_status(*self._status)
            for file in self._files.values():
                if all_of_it or file.is_due():
                    file.send()


class _Growing:
    def __init__(self, place: Location) -> None:
        self._place = place
        self.pieces: list[str] = []
        self._sent, self._next_time = 0, 0.0

    @cached_property
    def _earlier(self) -> str:
        return read_from(self._place).decode()

    def is_due(self) -> bool:
        """The longer it grows, the less often it is sent."""
        return time.monotonic() >= self._next_time

    def send(self) -> None:
        pieces = self.pieces.copy()
        if len(pieces) > self._sent:
            text = self._earlier + "".join(pieces)
            self._place.write_text(text, encoding="utf-8")
            self._sent = len(pieces)
            self._next_time = time.monotonic() + len(text) / _UPLOADED_BYTES_A_SECOND


def open_journal(run: RunFolder) -> Journal:
    return Journal(run) if isinstance(run.path, Path) else _RemoteJournal(run)
