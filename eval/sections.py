"""A part of a report as plain text, which each format then escapes in its own way."""

import re
from dataclasses import dataclass, field
from typing import Any

ABSENT = "–"
"""The figure was not asked for."""
MISSING = "n/a"
"""It was asked for, and could not be measured."""
NOT_COMPARABLE = "n/c"
BETTER, WORSE = "better", "worse"
LEVELS = (0.05, 0.01)

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass
class Section:
    key: str
    title: str
    figures: dict[str, Any] = field(default_factory=dict)
    """What the tables show, unrounded, for JSON."""
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pictures: list[tuple[str, str]] = field(default_factory=list)
    """Each a caption and its SVG."""


def one_line(text: str) -> str:
    """A line break would end a table's row, and a terminal would obey an escape code."""
    return _CONTROLS.sub(" ", text)


def csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. A negative number is no text."""
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value[:1].isspace()):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value


def stars(p: float | None) -> str:
    return "*" * sum(p is not None and p < level for level in LEVELS)


def verdict(p: float | None, difference: float | None, lower_is_better: bool | None) -> str:
    """A word for a significant difference, and nothing for any other."""
    if not stars(p) or not difference:
        return ""
    if lower_is_better is None:
        return "lower" if difference < 0 else "higher"
    return BETTER if (difference < 0) == lower_is_better else WORSE


def significance(p: float | None, difference: float | None, lower_is_better: bool | None) -> str:
    """What follows a figure in plain text, such as `** worse`."""
    return f"{stars(p)} {verdict(p, difference, lower_is_better)}".rstrip()


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def figure(value: float | None, style: str = ".2f") -> str:
    return MISSING if value is None else format(value, style)
