"""SIGTERM, by which schedulers and clouds announce that a job is about to end."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from longloom.errors import Preempted

_SECONDS_BETWEEN_QUESTIONS = 10.0

_noted = threading.Event()


class Preemption(AbstractContextManager["Preemption"]):
    """In the process that the user started. SIGTERM ends the block as Ctrl-C would, with `Preempted`."""

    def __init__(self) -> None:
        self.received = self._is_ending = False
        self._reminder: threading.Timer | None = None
        self._save: Callable[[], bool] = lambda: False
        self._before: Any = None

    def __enter__(self) -> "Preemption":
        if threading.current_thread() is threading.main_thread():
            self._before = signal.signal(signal.SIGTERM, self._handle)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._before is not None:
            signal.signal(signal.SIGTERM, self._before)
        if self.received and kind is KeyboardInterrupt:
            raise Preempted("Stopped by SIGTERM. The same command goes on from here.") from None

    @contextmanager
    def deferring(self, save: Callable[[], bool]) -> Iterator[None]:
        """Here SIGTERM calls `save`, then and every few seconds. The block goes on while that is True."""
        self._save = save
        try:
            yield
        except Exception:
            self._is_ending = True  # A launcher ends the other ranks once one has failed. Let them say why.
            raise
        finally:
            self._is_ending |= self.received
            self._save = lambda: False
            if self._reminder:
                self._reminder.cancel()

    def _handle(self, *_: object) -> None:
        self.received = True
        if self._is_ending:
            return
        self._is_ending = True  # Also keeps a second signal out of `save`.
        if not self._save():
            raise KeyboardInterrupt  # The only exception that Ray's waits pass on unchanged.
        self._is_ending = False
        if self._reminder:
            self._reminder.cancel()
        self._reminder = threading.Timer(_SECONDS_BETWEEN_QUESTIONS, os.kill, (os.getpid(), signal.SIGTERM))
        self._reminder.start()


def stopped_at(step: int) -> Preempted:
    return Preempted(
        f"Stopped by SIGTERM, with a checkpoint of step {step}. The same command goes on from it."
    )


def note_sigterm() -> None:
    """In a Ray worker, whose loop then asks `was_terminated`."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: _noted.set())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def was_terminated() -> bool:
    return _noted.is_set()
