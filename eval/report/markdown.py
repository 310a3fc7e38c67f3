"""A comparison as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from longloom.eval.compare import counts, wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.sections import BETTER, one_line

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}  # Some renderers take no backslash before these.


def escape(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|$~#]", r"\\\g<0>", one_line(text))
    return escaped.translate(str.maketrans(_ENTITIES))


def render(comparison: Comparison) -> str:
    header = ["System", *(escape(wording.heading(column)) for column in comparison.columns)]
    rows = [[escape(name), *map(_cell, cells)] for name, cells in wording.overview(comparison).items()]
    blocks = [f"# {escape(wording.title(comparison))}", _table(header, rows), _list(comparison.notes)]
    blocks += [
        "## Metrics",
        _list(f"{heading}: {meaning}" for heading, meaning in wording.glossary(comparison)),
    ]
    counted = counts.table(comparison)
    blocks += [f"## {counted.title}", _text_table(counted.header, counted.rows)]
    for column in comparison.columns:
        blocks += [f"## {escape(column.definition.label)}", _text_table(*wording.details(column))]
    for section in comparison.sections:
        blocks += [f"## {escape(section.title)}", _list(section.notes)]
        for table in section.tables:
            blocks += [f"### {escape(table.title)}", _text_table(table.header, table.rows)]
    blocks += ["## Signatures", _list(wording.signatures(comparison))]
    return "\n\n".join(blocks) + "\n"


def _cell(cell: wording.Shown) -> str:
    value = f"**{cell.value}**" if cell.verdict == BETTER else cell.value
    rest = (cell.stars, cell.verdict, cell.interval, cell.spread, cell.paper and f"paper {cell.paper}")
    return " ".join([value, *(escape(part) for part in rest if part)])


def _text_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return _table([escape(text) for text in header], ([escape(text) for text in row] for row in rows))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---", *["---:"] * (len(header) - 1)], *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)
