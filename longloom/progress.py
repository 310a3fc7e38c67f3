"""Progress bars, spinners and notices, on standard error."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from itertools import cycle
from typing import Any, TextIO, cast

from rich import progress as bars
from rich.console import Console
from rich.file_proxy import FileProxy

from longloom.background import repeating

# Users' text holds things like [MALE] and :smile:, which must stay as they are.
PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
notices = Console(stderr=True, soft_wrap=True, **PLAIN)

_SECONDS_BETWEEN_LOG_LINES = 20
_SECONDS_OF_SILENCE = 1.0
_SECONDS_A_FRAME = 0.2
_ERASE_LINE = "\r\x1b[2K"
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@contextmanager
def showing(enabled: bool = True) -> Iterator[None]:
    """Draw the progress of the library's work in this block, and print its notices."""
    yield


@contextmanager
def progress(title: str, total: float | None = None, start: float = 0) -> Iterator[Callable[..., None]]:
    """Show a bar with the time left, or a line now and then where standard error is no terminal.

    Yields `update(done, total=None, note="")`.
    """
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    display = bars.Progress(
        *columns,
        console=notices,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        refresh_per_second=2,
        disable=not notices.is_terminal,
    )
    with display:
        task_id = display.add_task(title, total=total, completed=int(start), note="")
        task = display.tasks[0]
        last_line = 0.0

        def update(done: float, total: float | None = None, note: str = "") -> None:
            nonlocal last_line
            display.update(task_id, completed=done, total=total, note=note)
            elapsed = task.elapsed or 0.0
            if not notices.is_terminal and elapsed - last_line >= _SECONDS_BETWEEN_LOG_LINES:
                last_line = elapsed
                of = f"/{task.total:.0f}" if task.total else ""
                left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
                notices.print(f"{title}: {done:.0f}{of}{left} {note}".rstrip())

        yield update


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """On a terminal, spin whenever standard error has been silent for a second. Print no result inside.

    Notices, bars and inner spinners all come first. rich's `status` would instead turn each frame of
    another library's bar, such as that of a download from the hub, into a line of its own.
    """
    is_under_bar = isinstance(sys.stderr, FileProxy)
    if is_under_bar or not notices.is_terminal or notices.is_dumb_terminal:
        yield
        return
    line = _SpinningLine(sys.stderr, title)
    try:
        with redirect_stderr(cast(TextIO, line)), repeating(line.spin, _SECONDS_A_FRAME):
            yield
    finally:
        line.erase()


class _SpinningLine:
    """Stands in for standard error, so that it can erase the spinner before anything else is written."""

    def __init__(self, stream: TextIO, title: str) -> None:
        self._stream, self._title, self._frames = stream, title, cycle("|/-\\")
        self._start = self._last_write = time.monotonic()
        self._is_free, self._is_drawn = True, False
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._lock:
            self.erase()
            if visible := _ESCAPE.sub("", text):
                self._is_free, self._last_write = visible.endswith(("\n", "\r")), time.monotonic()
            return self._stream.write(text)

    def spin(self) -> None:
        with self._lock:
            now = time.monotonic()
            if self._is_free and now - self._last_write >= _SECONDS_OF_SILENCE:
                text = f"{next(self._frames)} {self._title} ({now - self._start:.0f} s)"
                self._is_drawn = True
                self._show(text[: notices.width - 1])

    def erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._show("")

    def _show(self, text: str) -> None:
        self._stream.write(_ERASE_LINE + text)
        self._stream.flush()
