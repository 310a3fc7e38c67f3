"""SIGTERM, by which schedulers and clouds announce that a job is about to end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from longloom.data_shards.errors import Preempted

_noted = threading.Event()


class Preemption(AbstractContextManager["Preemption"]):
    """In a command. SIGTERM ends the block as Ctrl-C would, with `Preempted`."""

    def __init__(self) -> None:
        self.received = False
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
        """Here SIGTERM calls `save` first. If that returns True, the block will come to an end by itself."""
        self._save = save
        try:
            yield
        except Exception:
            self.received = True  # A launcher ends the other ranks once one has failed. Let them say why.
            raise
        finally:
            self._save = lambda: False

    def _handle(self, *_: object) -> None:
        is_first, self.received = not self.received, True
        if is_first and not self._save():
            raise KeyboardInterrupt  # The only exception that Ray's waits pass on unchanged.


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
