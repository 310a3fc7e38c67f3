"""A part of a report as plain text, which each format then escapes in its own way."""

from dataclasses import dataclass, field
from typing import Any

ABSENT, NOT_COMPARABLE = "–", "n/c"
LEVELS = (0.05, 0.01)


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


def stars(p: float | None) -> str:
    return "*" * sum(p is not None and p < level for level in LEVELS)


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def figure(value: float | None, style: str = ".2f") -> str:
    return ABSENT if value is None else format(value, style)
