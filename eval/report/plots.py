"""The report's pictures, as SVG: each metric's intervals, and the learning curves."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from longloom.eval.report import wording
from longloom.eval.score_table import Column, Comparison, Entry, System

_COLOURS = (
    *("#2f6fbf", "#e07b1a", "#2a9663", "#cf3f48", "#8458bd", "#8a5a44"),
    *("#d667b0", "#9a9a1c", "#1aa7b8", "#1d3768", "#e3b400", "#7fb0e6"),
)
_INK, _GREY, _FAINT = "#1f2733", "#6b7482", "#e4e7ec"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",  # The browser has fonts for scripts that matplotlib lacks.
    "svg.hashsalt": "longloom",
    "font.size": 9,
    "text.color": _INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": _FAINT,
    "xtick.color": _GREY,
    "ytick.left": False,
}
_INCHES, _PANELS_ACROSS, _POINTS, _LONGEST_NAME = 12, 4, 200, 32


def colours(comparison: Comparison) -> dict[str, str]:
    return {
        system.name: _GREY if system.is_reference else _COLOURS[index % len(_COLOURS)]
        for index, system in enumerate(comparison.systems)
    }


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's own settings might send the names through TeX.
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return file.getvalue()


def intervals(comparison: Comparison) -> str:
    columns, names = comparison.columns, [wording.one_line(system.name) for system in comparison.systems]
    names = [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in names]
    down = ceil(len(columns) / _PANELS_ACROSS)
    across = ceil(len(columns) / down)
    with _styled():
        figure = Figure(figsize=(_INCHES, down * (0.8 + 0.22 * len(names))), layout="constrained")
        for index, column in enumerate(columns):
            panel = figure.add_subplot(down, across, index + 1)
            _draw_intervals(panel, column, comparison)
            if index % across == 0:
                panel.set_yticks(range(len(names)), names)
        return _svg(figure)


def _draw_intervals(panel: Axes, column: Column, comparison: Comparison) -> None:
    panel.set(title=wording.heading(column), ylim=(len(column.cells) - 0.4, -0.6), yticks=[])
    panel.xaxis.set_major_locator(MaxNLocator(4))
    panel.hlines(
        range(len(column.cells)), 0, 1, _FAINT, transform=panel.get_yaxis_transform(), lw=0.6, zorder=0
    )
    for row, (system, colour) in enumerate(
        zip(comparison.systems, colours(comparison).values(), strict=True)
    ):
        if not (score := column.cells[system.name].score):
            continue
        if system.name == comparison.baseline:
            panel.axvline(score.value, color=_GREY, lw=0.8, ls="--", zorder=1)
        if score.low is not None and score.high is not None:
            panel.plot([score.low, score.high], [row, row], color=colour, lw=2, solid_capstyle="butt")
        if len(system.runs) > 1:
            seeds = [run.metrics[column.metric] for run in system.runs]
            panel.plot(seeds, [row] * len(seeds), "|", color=colour, ms=9, mew=0.8)
        panel.plot(score.value, row, "o", color=colour, ms=6, mec="white", mew=0.8)


def _term(entry: Entry) -> str | None:
    """The task's own loss. The total may add auxiliary terms, which other systems lack."""
    logged = {key.removeprefix("val_") for line in entry.curve for key in line}
    return next((term for term in ("loss_lm", "loss_insertion", "loss") if term in logged), None)


def curves(comparison: Comparison) -> str:
    """A row of panels for each kind of loss and each vocabulary. Nothing if no system has a curve."""
    apart = {
        name: cell.signature
        for column in comparison.columns
        for name, cell in column.cells.items()
        if not cell.is_comparable
    }
    groups: dict[tuple[str, str], list[System]] = {}
    for system in comparison.systems:
        if term := _term(system.entries[0]):
            groups.setdefault((term, apart.get(system.name, "")), []).append(system)
    if not groups:
        return ""
    with _styled():
        figure = Figure(figsize=(_INCHES, 3.2 * len(groups)), layout="constrained")
        rows = figure.subplots(len(groups), 2, squeeze=False)
        for panels, (term, other) in zip(rows, sorted(groups), strict=True):
            for panel, stage, key in zip(
                panels, ("Training", "Validation"), (term, f"val_{term}"), strict=True
            ):
                panel.set_title(f"{stage} {term}" + (", over another vocabulary" if other else ""))
                _draw_curves(panel, key, groups[term, other], colours(comparison))
        return _svg(figure)


def _draw_curves(panel: Axes, key: str, systems: Sequence[System], colour: Mapping[str, str]) -> None:
    panel.set_xlabel("Step")
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.grid(axis="y")
    for system in systems:
        for entry in system.entries:
            if points := [(line["step"], line[key]) for line in entry.curve if key in line]:
                bins = np.array_split(np.array(points), min(len(points), _POINTS))
                steps, losses = np.array([part.mean(0) for part in bins]).T
                marker = "o" if len(steps) <= 20 else ""
                panel.plot(steps, losses, color=colour[system.name], lw=1.1, marker=marker, ms=3, alpha=0.85)
    if not panel.lines:
        panel.text(0.5, 0.5, "Not logged", color=_GREY, ha="center", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
