"""The report's pictures, as SVG: each metric's intervals, and the learning curves."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from longloom.eval.compare import wording
from longloom.eval.compare.score_table import Column, ComparedRun, Comparison, System
from longloom.eval.metrics.definition import settings_of
from longloom.eval.plotting import FAINT, GREY, as_svg, styled
from longloom.eval.sections import one_line

_COLOURS = (
    *("#2f6fbf", "#e07b1a", "#2a9663", "#cf3f48", "#8458bd", "#8a5a44"),
    *("#d667b0", "#9a9a1c", "#1aa7b8", "#1d3768", "#e3b400", "#7fb0e6"),
)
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
        system.name: GREY if system.is_reference else _COLOURS[index % len(_COLOURS)]
        for index, system in enumerate(comparison.systems)
    }


def _wrapped(text: str, length: int) -> str:
    """Never cut short, because two long names often differ only in their ends."""
    return textwrap.fill(one_line(text), length)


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
            figure.supxlabel(footnote, x=0.01, ha="left", size="medium", color=GREY)
        return as_svg(figure)


def _draw_intervals(panel: Axes, column: Column, comparison: Comparison) -> None:
    panel.set(title=wording.heading(column), ylim=(len(column.cells) - 0.4, -0.6), yticks=[])
    panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    panel.hlines(
        range(len(column.cells)), 0, 1, FAINT, transform=panel.get_yaxis_transform(), lw=0.6, zorder=0
    )
    coloured = zip(comparison.systems, colours(comparison).values(), strict=True)
    for row, (system, colour) in enumerate(coloured):
        cell = column.cells[system.name]
        score = cell.score
        if not cell.estimate and not cell.missing:
            continue
        if not score:
            place = panel.get_yaxis_transform()
            panel.text(0.02, row, wording.placeholder(cell), color=GREY, va="center", transform=place)
            continue
        if system.name == comparison.baseline:
            panel.axvline(score.value, color=GREY, lw=0.8, ls="--", zorder=1)
        if score.low is not None and score.high is not None:
            panel.plot([score.low, score.high], [row, row], color=colour, lw=2, solid_capstyle="butt")
        if len(system.runs) > 1:
            seeds = np.array([run.metrics[column.metric] for run in system.runs])
            panel.plot(seeds, [row] * len(seeds), "|", color=colour, ms=9, mew=0.8)
        panel.plot(score.value, row, "o", color=colour, ms=6, mec="white", mew=0.8)
    if not panel.lines:
        panel.set_xticks([])


def _term(entry: ComparedRun) -> str | None:
    """The task's own loss. The total may add auxiliary terms, which other systems lack."""
    logged = {key.removeprefix("val_") for line in entry.curve for key in line}
    return next((term for term in ("loss_lm", "loss_insertion", "loss") if term in logged), None)


def curves(comparison: Comparison, size: Size = WIDE) -> str:
    """Two panels for each group of losses that compare. Nothing if no system has a curve."""
    groups: dict[tuple[str, str | None], list[System]] = {}
    for system in comparison.systems:
        term = _term(system.entries[0])
        if term:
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
            points = [(line["step"], line[key]) for line in entry.curve if key in line]
            if points:
                bins = np.array_split(np.array(points), min(len(points), _POINTS))
                steps, losses = np.array([part.mean(0) for part in bins]).T
                marker = "o" if len(steps) <= 20 else ""
                panel.plot(steps, losses, color=colour[system.name], lw=1.1, marker=marker, ms=3, alpha=0.85)
    if not panel.lines:
        panel.text(0.5, 0.5, "Not logged", color=GREY, ha="center", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
