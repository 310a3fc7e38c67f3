"""What commands print: results on standard output, everything else on standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

# Users' text holds things like [MALE] and :smile:, which must stay as they are.
_PLAIN: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
results = Console(**_PLAIN)
notices = Console(stderr=True, soft_wrap=True, **_PLAIN)

_SECONDS_BETWEEN_LOG_LINES = 20


def print_json(result: Mapping[str, Any]) -> None:
    sys.stdout.write(json.dumps(result, allow_nan=False) + "\n")


def _cell(value: object) -> str:
    if value is None:
        return "n/a"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    results.print(table)


def print_scores(
    metrics: Mapping[str, float | None],
    signatures: Mapping[str, str],
    counts: Mapping[str, int],
    intervals: Mapping[str, Sequence[float]] | None = None,
    missing: Mapping[str, str] | None = None,
) -> None:
    print_table(
        ("metric", "value", "signature"), [(name, metrics[name], signatures[name]) for name in metrics]
    )
    for name, (low, high) in (intervals or {}).items():
        results.print(f"95% interval of {name}: {low:.4f} to {high:.4f}")
    for name, reason in (missing or {}).items():
        results.print(f"{name} is n/a. {reason}")
    results.print(", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in counts.items()))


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
