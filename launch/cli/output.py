"""What commands print: results on standard output, everything else on standard error."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from longloom.launch.api.result import Result, format_cell
from longloom.progress import PLAIN

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

results = Console(**PLAIN)


def reserving_stdout(as_json: bool) -> AbstractContextManager[object]:
    """With --json, what a library or a user's code prints in the block goes to standard error."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


def print_json(result: Mapping[str, Any]) -> None:
    sys.stdout.write(json.dumps(result, allow_nan=False) + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    results.print(table)


def print_result(result: Result) -> None:
    header, *rows = result.table()
    print_table([str(title) for title in header], rows)
    for remark in result.remarks():
        results.print(remark, soft_wrap=True)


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
