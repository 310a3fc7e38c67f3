"""The report's pictures, as SVG: each metric's intervals, and the learning curves."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from longloom.eval.compare.score_table import Column, Comparison, Entry, System
from longloom.eval.metrics.definition import settings_of
from longloom.eval.report import wording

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
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.14,
    "grid.color": _FAINT,
    "xtick.color": _GREY,
    "ytick.left": False,
}
_STAGES = {"Training": "", "Validation": "val_"}
_POINTS = 200
_LINE_INCHES = 0.16


@dataclass(frozen=True)
class Size:
    """A picture's width, and what fits into it. The lengths of lines are in characters."""

    inches: float
    panels_across: int
    name_length: int
    title_length: int
    note_length: int


WIDE = Size(12, 4, 32, 56, 150)
NARROW = Size(3.7, 1, 18, 28, 46)
"""For a phone, where the names would scroll out of a wide picture."""


def colours(comparison: Comparison) -> dict[str, str]:
    return {
        system.name: _GREY if system.is_reference else _COLOURS[index % len(_COLOURS)]
        for index, system in enumerate(comparison.systems)
    }


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # A user's own settings might send the names through TeX.
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return file.getvalue()


def _wrapped(text: str, length: int) -> str:
    """Never cut short, because two long names often differ only in their ends."""
    return textwrap.fill(wording.one_line(text), length)


def _lines(text: str) -> int:
    return len(text.splitlines())


def intervals(comparison: Comparison, size: Size = WIDE) -> str:
    columns = comparison.columns
    names = [_wrapped(system.name, size.name_length) for system in comparison.systems]
    reasons = [reason for column in columns for reason in wording.why_missing(column)]
    footnote = "\n".join(_wrapped(reason, size.note_length) for reason in reasons)
    down = ceil(len(columns) / size.panels_across)
    across = ceil(len(columns) / down)
    row_inches = 0.04 + _LINE_INCHES * max(map(_lines, names))
    height = down * (0.9 + row_inches * len(names)) + _LINE_INCHES * _lines(footnote)
    with styled():
        figure = Figure(figsize=(size.inches, height), layout="constrained")
        for index, column in enumerate(columns):
            panel = figure.add_subplot(down, across, index + 1)
            _draw_intervals(panel, column, comparison)
            if index % across == 0:
                panel.set_yticks(range(len(names)), names)
        if footnote:
            figure.supxlabel(footnote, x=0.01, ha="left", size="medium", color=_GREY)
        return as_svg(figure)


def _draw_intervals(panel: Axes, column: Column, comparison: Comparison) -> None:
    panel.set(title=wording.heading(column), ylim=(len(column.cells) - 0.4, -0.6), yticks=[])
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    panel.hlines(
        range(len(column.cells)), 0, 1, _FAINT, transform=panel.get_yaxis_transform(), lw=0.6, zorder=0
    )
    coloured = zip(comparison.systems, colours(comparison).values(), strict=True)
    for row, (system, colour) in enumerate(coloured):
        cell = column.cells[system.name]
        score = cell.score
        if not cell.estimate and not cell.missing:
            continue
        if not score:
            place = panel.get_yaxis_transform()
            panel.text(0.02, row, wording.placeholder(cell), color=_GREY, va="center", transform=place)
            continue
        if system.name == comparison.baseline:
            panel.axvline(score.value, color=_GREY, lw=0.8, ls="--", zorder=1)
        if score.low is not None and score.high is not None:
            panel.plot([score.low, score.high], [row, row], color=colour, lw=2, solid_capstyle="butt")
        if len(system.runs) > 1:
            seeds = np.array([run.metrics[column.metric] for run in system.runs])
            panel.plot(seeds, [row] * len(seeds), "|", color=colour, ms=9, mew=0.8)
        panel.plot(score.value, row, "o", color=colour, ms=6, mec="white", mew=0.8)
    if not panel.lines:
        panel.set_xticks([])


def _term(entry: Entry) -> str | None:
    """The task's own loss. The total may add auxiliary terms, which other systems lack."""
    logged = {key.removeprefix("val_") for line in entry.curve for key in line}
    return next((term for term in ("loss_lm", "loss_insertion", "loss") if term in logged), None)


def curves(comparison: Comparison, size: Size = WIDE) -> str:
    """Two panels for each group of losses that compare. Nothing if no system has a curve."""
    groups: dict[tuple[str, str | None], list[System]] = {}
    for system in comparison.systems:
        if term := _term(system.entries[0]):
            # A model has no perplexity if its loss is given more than the prompt, such as a plan.
            vocabulary = settings_of(system.runs[0].signatures.get("ppl", "")).get("vocabulary")
            groups.setdefault((term, vocabulary), []).append(system)
    if not groups:
        return ""
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    panels = []
    for index, ((term, _), systems) in enumerate(largest_first):
        whose = f" of {wording.listed(system.name for system in systems)}" if index else ""
        for stage, prefix in _STAGES.items():
            panels.append((_wrapped(f"{stage} {term}{whose}", size.title_length), prefix + term, systems))
    across = min(len(_STAGES), size.panels_across)
    heights = [2.0 + _LINE_INCHES * _lines(title) for title, _, _ in panels[::across]]
    if across > 1:
        heights[0] += 1.4  # Most of the lines are in the first row.
    with styled():
        figure = Figure(figsize=(size.inches, sum(heights)), layout="constrained")
        grid = figure.subplots(len(heights), across, squeeze=False, height_ratios=heights)
        for panel, (title, key, systems) in zip(grid.flat, panels, strict=True):
            panel.set_title(title)
            _draw_curves(panel, key, systems, colours(comparison))
        return as_svg(figure)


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
