"""Progress bars, spinners and notices. Library code reports through them, and only `showing` draws."""

import logging
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import FrameType
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table

from longloom.background import repeating
from longloom.redaction import public

# Users' text holds things like [MALE] and :smile:, which must stay as they are.
PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
notices = Console(stderr=True, soft_wrap=True, force_jupyter=False, **PLAIN)

_SECONDS_BETWEEN_LOG_LINES = 20
_SECONDS_A_FRAME = 0.5

_screen: "_Screen | None" = None
"""Set within `showing`."""


@contextmanager
def showing(enabled: bool = True) -> Iterator[None]:
    """Draw the progress of the library's work in this block. Inside another such block, nothing changes.

    Notices are printed too, unless the caller has set up logging, which then gets them.
    """
    global _screen
    if not enabled or _screen:
        yield
        return
    has_logging = logging.getLogger("longloom").hasHandlers()
    _screen = _choose_screen()
    try:
        with nullcontext() if has_logging else printing_notices():
            yield
    finally:
        _screen = None


@contextmanager
def printing_notices() -> Iterator[None]:
    """Print the library's log on standard error, without credentials, and pass it to no other handler."""
    logger = logging.getLogger("longloom")
    handler = _Notices()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        notices.print(public(prefix + record.getMessage()))


@contextmanager
def progress(title: str, total: float | None = None, start: float = 0) -> Iterator[Callable[..., None]]:
    """A bar with the time left or, in a log file, a line now and then.

    Yields `update(done, total=None, note="")`.
    """
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        speed_estimate_period=600,
        console=notices,
        disable=True,  # The screen draws it.
    )
    task_id = bar.add_task(title, total=total, completed=int(start), note="")
    task = bar.tasks[0]
    screen = _screen
    last_line = 0.0

    def update(done: float, total: float | None = None, note: str = "") -> None:
        nonlocal last_line
        bar.update(task_id, completed=done, total=total, note=note)
        elapsed = task.elapsed or 0.0
        if isinstance(screen, _LogFile) and elapsed - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = elapsed
            of = f"/{task.total:.0f}" if task.total else ""
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
            notices.print(f"{title}: {done:.0f}{of}{left} {note}".rstrip())

    with screen.holding(screen.bars, bar) if screen else nullcontext():
        yield update


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """A spinner, which gives way to bars and to inner spinners. Print no result inside."""
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    spinner = Progress(*columns, console=notices, disable=True)
    spinner.add_task(title, total=None)
    with _screen.holding(_screen.spinners, spinner) if _screen else nullcontext():
        yield


@contextmanager
def paused() -> Iterator[None]:
    """Leave the terminal to another library's bar, each frame of which would else become a line."""
    with _screen.pausing() if _screen else nullcontext():
        yield


class _Screen(ABC):
    """Draws all the bars that are open, or else the innermost spinner. Work that is quick is never drawn."""

    def __init__(self) -> None:
        self.bars: list[Progress] = []
        self.spinners: list[Progress] = []
        self._pauses = 0
        self._lock = threading.RLock()

    @abstractmethod
    def draw(self, picture: Table) -> None: ...

    @abstractmethod
    def erase(self) -> None: ...

    def give_way_to_debugger(self) -> None:
        self.erase()

    @contextmanager
    def holding(self, stack: list[Progress], item: Progress) -> Iterator[None]:
        with ExitStack() as ending:
            if not self.bars and not self.spinners:
                thread = threading.get_ident()
                # Not the outermost, which a debugger never lets go of.
                callers = [frame for frame, _ in traceback.walk_stack(sys._getframe())][:-1]
                ending.callback(self.erase)
                ending.enter_context(repeating(lambda: self._refresh(thread, callers), _SECONDS_A_FRAME))
            stack.append(item)
            ending.callback(stack.remove, item)
            yield

    @contextmanager
    def pausing(self) -> Iterator[None]:
        with self._lock:
            self._pauses += 1
            self.erase()
        try:
            yield
        finally:
            self._pauses -= 1

    def _refresh(self, thread: int, callers: list[FrameType]) -> None:
        picture = Table.grid()
        for item in self.bars.copy() or self.spinners[-1:]:
            picture.add_row(item)
        with self._lock:
            if _has_debugger(callers) and _is_at_breakpoint(thread):
                self.give_way_to_debugger()
            elif not self._pauses:
                self.draw(picture)


def _has_debugger(frames: list[FrameType]) -> bool:
    """Only then is another thread's stack read, which can crash Python while it runs compiled code."""
    return any(getattr(frame.f_trace, "__module__", None) == "bdb" for frame in frames)


def _is_at_breakpoint(thread: int) -> bool:
    """A bar would overwrite the debugger's prompt."""
    innermost = sys._current_frames().get(thread)
    return any(frame.f_globals.get("__name__") == "bdb" for frame, _ in traceback.walk_stack(innermost))


class _Terminal(_Screen):
    _live: Live | None = None

    def draw(self, picture: Table) -> None:
        if self._live is None:
            self._live = Live(console=notices, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(picture, refresh=True)

    def erase(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def give_way_to_debugger(self) -> None:
        if self._live:
            self.erase()  # Its first prompt is on the same line, and goes too.
            notices.print("The debugger is waiting for a command.")


class _Notebook(_Screen):
    """One output of the cell, updated in place. rich's `Live` would need ipywidgets."""

    _output: Any = None

    def draw(self, picture: Table) -> None:
        if self._output:
            self._output.update(picture)
        else:
            self._output = import_module("IPython.display").display(picture, display_id=True)

    def erase(self) -> None:
        if self._output:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)
            self._output = None


class _LogFile(_Screen):
    """Nothing moves here. A bar's `update` prints the lines."""

    def draw(self, picture: Table) -> None:
        pass

    def erase(self) -> None:
        pass


def _choose_screen() -> _Screen:
    if Console().is_jupyter and "IPython" in sys.modules:
        return _Notebook()
    return _Terminal() if notices.is_terminal and not notices.is_dumb_terminal else _LogFile()
