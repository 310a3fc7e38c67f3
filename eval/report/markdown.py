"""A comparison as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from longloom.eval.report import wording
from longloom.eval.score_table import Comparison

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}  # Some renderers take no backslash before these.


def escape(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", wording.one_line(text))
    return escaped.translate(str.maketrans(_ENTITIES))


def render(comparison: Comparison) -> str:
    header = ["System", *(escape(wording.heading(column)) for column in comparison.columns)]
    rows = [[escape(name), *map(_cell, cells)] for name, cells in wording.overview(comparison).items()]
    blocks = [f"# {escape(wording.title(comparison))}", _table(header, rows), _list(comparison.notes)]
    for column in comparison.columns:
        header, rows = wording.details(column)
        escaped = [[escape(text) for text in row] for row in (header, *rows)]
        blocks += [f"## {escape(wording.label(column.metric))}", _table(escaped[0], escaped[1:])]
    for section in comparison.sections:
        blocks += [f"## {escape(section.title)}", _list(section.notes)]
        for table in section.tables:
            escaped = [[escape(text) for text in row] for row in (table.header, *table.rows)]
            blocks += [f"### {escape(table.title)}", _table(escaped[0], escaped[1:])]
    blocks += ["## Signatures", _list(wording.signatures(comparison))]
    return "\n\n".join(blocks) + "\n"


def _cell(cell: wording.Shown) -> str:
    value = f"**{cell.value}**" if cell.is_best else cell.value
    rest = (cell.stars, cell.interval, cell.spread, cell.paper and f"paper {cell.paper}")
    return " ".join([value, *(escape(part) for part in rest if part)])


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---", *["---:"] * (len(header) - 1)], *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)
