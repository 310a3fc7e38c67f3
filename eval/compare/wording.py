"""A comparison's figures and headings as plain text, which each format then escapes in its own way."""

from collections.abc import Iterable
from dataclasses import dataclass

from longloom.eval.compare.score_table import Cell, Column, Comparison
from longloom.eval.metrics.definition import Definition
from longloom.eval.sections import ABSENT, MISSING, NOT_COMPARABLE, p_value, stars, verdict

OTHER_SCALE = "†"

_DIRECTIONS = {True: "Lower is better.", False: "Higher is better.", None: "It is not ranked."}


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def title(comparison: Comparison) -> str:
    return comparison.title or "Comparison"


def heading(column: Column) -> str:
    return column.definition.label + {True: " ↓", False: " ↑", None: ""}[column.lower_is_better]


def meaning(column: Column) -> str:
    return f"{column.definition.meaning}. {_DIRECTIONS[column.lower_is_better]}"


def glossary(comparison: Comparison) -> list[tuple[str, str]]:
    """Each column's heading and meaning, for a reader who has only the report."""
    return [(heading(column), meaning(column)) for column in comparison.columns]


def number(metric: Definition, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{metric.decimals}f}"


@dataclass(frozen=True)
class Shown:
    """A cell's parts. Those that it lacks are empty, except the value."""

    value: str
    stars: str
    verdict: str
    """How it differs from the baseline, if it does so significantly."""
    interval: str
    spread: str
    difference: str
    difference_interval: str
    p: str
    p_holm: str
    paper: str

    @property
    def marked(self) -> str:
        return f"{self.value}{self.stars} {self.verdict}".rstrip()

    @property
    def in_full(self) -> str:
        parts = self.marked, self.interval, self.spread, self.paper and f"paper {self.paper}"
        return " ".join(filter(None, parts))


def show(column: Column, cell: Cell) -> Shown:
    metric, score, gap = column.definition, cell.score, cell.gap
    return Shown(
        value=number(metric, score.value) if score else placeholder(cell),
        stars=stars(cell.p_holm),
        verdict=verdict(cell.p_holm, gap.difference, column.lower_is_better) if gap else "",
        interval=_interval(metric, score.low, score.high) if score else "",
        spread=f"±{number(metric, score.seed_sd)}" if score and score.seed_sd is not None else "",
        difference=number(metric, gap.difference, "+") if gap else "",
        difference_interval=_interval(metric, gap.low, gap.high) if gap else "",
        p=p_value(gap.p if gap else None),
        p_holm=p_value(cell.p_holm),
        paper=f"({cell.paper}){OTHER_SCALE}" if cell.paper and column.objection else cell.paper,
    )


def placeholder(cell: Cell) -> str:
    """What stands in the place of a score that a cell lacks."""
    if cell.missing:
        return MISSING
    return NOT_COMPARABLE if cell.estimate else ABSENT


def _interval(metric: Definition, low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"[{number(metric, low)}, {number(metric, high)}]"


def overview(comparison: Comparison) -> dict[str, list[Shown]]:
    """Each system's cells, in the order of the columns."""
    return {
        system.name: [show(column, column.cells[system.name]) for column in comparison.columns]
        for system in comparison.systems
    }


def details(column: Column) -> tuple[list[str], list[list[str]]]:
    """The header and rows of one metric's own table, without the parts that no system has."""
    cells = [show(column, cell) for cell in column.cells.values()]
    parts = [
        ("System", list(column.cells)),
        (heading(column), [cell.value for cell in cells]),
        ("95% interval", [cell.interval for cell in cells]),
        ("Seed SD", [cell.spread for cell in cells]),
        ("Difference", [f"{cell.difference} {cell.difference_interval}".strip() for cell in cells]),
        ("p", [cell.p for cell in cells]),
        ("Holm p", [cell.p_holm for cell in cells]),
        ("Verdict", [cell.verdict for cell in cells]),
        ("Paper", [cell.paper for cell in cells]),
    ]
    header, filled = zip(*(part for part in parts if any(part[1])), strict=True)
    return list(header), [list(row) for row in zip(*filled, strict=True)]


def why_missing(column: Column) -> list[str]:
    """A sentence for each reason that the metric could not be measured."""
    systems: dict[str, list[str]] = {}
    for name, cell in column.cells.items():
        if cell.missing:
            systems.setdefault(cell.missing, []).append(name)
    return [
        f"{column.definition.label} is {MISSING} for {listed(names)}: {reason}"
        for reason, names in systems.items()
    ]


def signatures(comparison: Comparison) -> list[str]:
    """Each column's, followed by those of its perplexities over other vocabularies."""
    lines = []
    for column in comparison.columns:
        others = [(name, cell) for name, cell in column.cells.items() if not cell.is_comparable]
        lines += [column.signature, *(f"{cell.signature} ({name})" for name, cell in others)]
    return lines
