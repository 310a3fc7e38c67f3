"""Where documents start in text that has a segment a line: at empty lines, `<d>` lines or a new id."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import NamedTuple

from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers.text import read_lines

MARKS = ("auto", "empty", "d", "none")
OPENING, CLOSING = "<d>", "</d>"


class Row(NamedTuple):
    """A line of one file, or of aligned files, with a cell for each side."""

    line: int
    cells: tuple[str, ...]
    id: str = ""

    @property
    def is_empty(self) -> bool:
        return not any(self.cells)

    def is_tag(self, tag: str) -> bool:
        return not self.is_empty and all(cell.lower() in (tag, "") for cell in self.cells)


@dataclass
class Survey:
    """What one pass over the rows shows of their marks."""

    segments: int = 0
    openings: int = 0
    breaks: int = 0
    """Runs of empty rows that have text before and after them."""
    has_ids: bool = False
    has_gaps: bool = False
    """Whether any row has text on one side only."""

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Survey":
        survey, after_empty = cls(), False
        for row in rows:
            if not row.is_empty:
                survey.breaks += after_empty and survey.segments > 0
                survey.segments += 1
                survey.openings += row.is_tag(OPENING)
                survey.has_ids |= bool(row.id)
                survey.has_gaps |= not all(row.cells)
            after_empty = row.is_empty
        return survey

    def choose(self, marks: str, path: Path) -> str:
        """The mark that the option stands for in these rows, or "" for none."""
        check_marks(marks)
        if marks == "auto":
            return "d" if self.openings else "ids" if self.has_ids else "empty" if self.breaks else ""
        if marks == "d" and not self.openings:
            raise InputError(f"{path} has no {OPENING} line. Leave out --marks d.")
        return "" if marks == "none" else marks


def check_marks(marks: str) -> None:
    if marks not in MARKS:
        raise InputError(f"Unknown --marks '{marks}'. {suggest(marks, MARKS)}")


def group(rows: Iterable[Row], mark: str) -> Iterator[list[Row]]:
    """The rows of each document, without the marks. With no mark, each row stands alone."""
    if mark == "ids":
        for name, run in groupby((row for row in rows if row.id or not row.is_empty), lambda row: row.id):
            yield from [list(run)] if name else group(run, "")  # noqa: B031
    elif mark == "empty":
        yield from (list(run) for is_empty, run in groupby(rows, lambda row: row.is_empty) if not is_empty)
    elif mark == "d":
        yield from _between_tags(rows)
    else:
        yield from ([row] for row in rows)


def _between_tags(rows: Iterable[Row]) -> Iterator[list[Row]]:
    document, is_open = list[Row](), False
    for row in rows:
        if row.is_tag(OPENING) or row.is_tag(CLOSING):
            if document:
                yield document
            document, is_open = [], row.is_tag(OPENING)
        elif is_open or document or not row.is_empty:
            document.append(row)
    if document:
        yield document


def without_empty_end(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows up to the last that has text or an id."""
    first_empty, count = Row(0, ()), 0
    for row in rows:
        if row.is_empty and not row.id:
            first_empty, count = first_empty if count else row, count + 1
        else:
            yield from (first_empty._replace(line=first_empty.line + n) for n in range(count))
            yield row
            count = 0


def with_ids(rows: Iterable[Row], text: Path, ids: Path, encoding: str | None) -> Iterator[Row]:
    """Give each row the id on the same line of `ids`: the last column, as in WMT's `domain<TAB>id` files."""
    names = (line.strip().rpartition("\t")[2].strip() for line in read_lines(ids, encoding))
    number = 0
    for number, (row, name) in enumerate(zip(rows, chain(names, repeat("")), strict=False), 1):
        if not name and not row.is_empty:
            raise InputError(
                f"{ids} and {text} part at line {number}: the text there has no id. Give an id for each line."
            )
        yield row._replace(id=name)
    if any(names):
        raise InputError(
            f"{ids} and {text} part at line {number + 1}: the text has ended and the ids go on. Give an id "
            "for each line."
        )
