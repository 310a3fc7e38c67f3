"""What the API's results share: their JSON, and a table that a terminal and a notebook both show."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any


def format_cell(value: object) -> str:
    if value is None:
        return "n/a"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


class Result(ABC):
    """A subclass is a dataclass, with `repr=False`, whose attributes are the keys of its command's JSON."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What the command prints with --json."""

    @abstractmethod
    def table(self) -> list[Sequence[object]]:
        """The header, and then the rows."""

    def remarks(self) -> list[str]:
        """Sentences that stand below the table."""
        return []

    def _cells(self) -> list[list[str]]:
        return [[format_cell(value) for value in row] for row in self.table()]

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *self.remarks()])

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        lines = [_html_row("th", header), *(_html_row("td", row) for row in rows)]
        remarks = [f"<p>{escape(remark)}</p>" for remark in self.remarks()]
        return "\n".join(["<table>", *lines, "</table>", *remarks])


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(c)}</{tag}>' for c in cells) + "</tr>"
