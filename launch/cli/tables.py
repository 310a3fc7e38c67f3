"""Printing a comparison, and the tables of `probe`, `analyse` and `human`."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from longloom.eval.compare import wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.sections import Section, one_line
from longloom.launch.cli.output import results


def print_comparison(comparison: Comparison) -> None:
    """Each metric's own table, and last the overview, which is what stays on the screen."""
    for section in comparison.sections:
        print_section(section)
    for column in comparison.columns:
        _print_aligned(*wording.details(column))
    _print_lines(wording.signatures(comparison))
    _print_lines([wording.title(comparison)])
    _print_aligned(
        ["System", *map(wording.heading, comparison.columns)],
        [[name, *(cell.marked for cell in cells)] for name, cells in wording.overview(comparison).items()],
    )
    _print_lines(comparison.notes)


def print_section(section: Section) -> None:
    for table in section.tables:
        _print_lines([table.title])
        _print_aligned(table.header, table.rows)
    _print_lines(section.notes)


def _print_aligned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """At its natural width. Folded to fit a narrow terminal or a pipe, a number would read as two."""
    lines = [[one_line(text) for text in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    _print_lines(
        "  ".join(text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        for line in lines
    )


def _print_lines(lines: Iterable[str]) -> None:
    results.print("".join(one_line(line).rstrip() + "\n" for line in lines), soft_wrap=True)
