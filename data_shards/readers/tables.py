"""Stories in CSV and TSV files, with or without a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.delimited import badly_quoted, cut_rows
from longloom.data_shards.readers.story import (
    Columns,
    Reading,
    Story,
    ends_sentence,
    explain_missing,
    field_key,
    find_columns,
)
from longloom.data_shards.readers.text import read_lines

DELIMITERS = ",\t;|"

_SAMPLE_LINES = 500
_ROWS_ABOVE_HEADER = 20
_CELL_EDGE = re.compile(r'\t|[,;|]"?[^\W\d]')  # In prose, a space comes before the next word.

Rows = Sequence[list[str]]


def read_table(path: Path, reading: Reading, dropped: Counter[str]) -> Iterator[Story]:
    sample = list(islice(_lines(path, reading), _SAMPLE_LINES))
    tables = {delimiter: _sample_rows(sample, delimiter) for delimiter in DELIMITERS}
    if not tables[","]:
        return
    delimiter, first, columns, has_header = _layout(path, tables, reading)
    if has_header and _has_bare_commas(tables[delimiter][first:], sample):
        delimiter, first, columns, has_header = _layout(path, {"\t": tables["\t"]}, reading)
    rows = read_rows(path, reading, delimiter)
    if above := sum(not cells[0].lower().startswith("sep=") for _, cells in islice(rows, first)):
        dropped["title_lines"] += above
    header = next(rows)[1] if has_header else None
    for line, cells in rows:
        if _is_total(cells):
            dropped["total_rows"] += 1
        elif header is None:
            yield (columns or Columns(None, tuple(range(len(cells))))).pick(cells)
        elif cells == header:
            dropped["repeated_headers"] += 1
        elif any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells, but the header has {len(header)}. "
                f"Put double quotes around a cell that contains {delimiter!r}."
            )
        elif columns:
            yield columns.pick(cells)


def has_story_header(lines: Sequence[str], reading: Reading) -> bool:
    """Whether these first lines of a file hold a header of two or more columns."""
    tables = [_sample_rows(lines[:_ROWS_ABOVE_HEADER], delimiter) for delimiter in DELIMITERS]
    return any(len(row) > 1 and _header_columns(row, reading) for rows in tables for row in rows)


def first_rows(path: Path, reading: Reading) -> dict[str, list[list[str]]]:
    """Those that could be a header, as each delimiter cuts them."""
    sample = list(islice(_lines(path, reading), _SAMPLE_LINES))
    return {delimiter: _sample_rows(sample, delimiter)[:_ROWS_ABOVE_HEADER] for delimiter in DELIMITERS}


def _lines(path: Path, reading: Reading) -> Iterator[str]:
    lines = read_lines(path, reading.encoding)
    first = next(lines, "")
    # Excel for the Mac ends rows with CR and breaks the lines inside a cell with LF.
    if "\r" in first and has_story_header(first.split("\r"), reading):
        return (part for line in chain([first], lines) for part in line.split("\r"))
    return chain([first], lines)


def _layout(
    path: Path, tables: dict[str, list[list[str]]], reading: Reading
) -> tuple[str, int, Columns | None, bool]:
    """The delimiter, the first row, the columns (None: a sentence in each), and whether it has a header."""
    headers = [
        (len(row), -index, delimiter, columns)
        for delimiter, rows in tables.items()
        for index, row in enumerate(rows[:_ROWS_ABOVE_HEADER])
        if (columns := _header_columns(row, reading))
    ]
    if headers:
        # The widest wins, so that a title such as "Story" is not taken for the header.
        _, index, delimiter, columns = max(headers, key=lambda header: header[:2])
        return delimiter, -index, columns, True

    delimiter = max(tables, key=lambda delimiter: _evenness(tables[delimiter], delimiter))
    rows = tables[delimiter]
    width = _usual_width(rows)
    first = next((index for index, row in enumerate(rows) if not _is_title(row, width)), 0)
    rows = rows[first:]
    named = [*reading.story_columns, *filter(None, [reading.prompt_column])]
    if reading.story_columns and all(re.fullmatch(r"[1-9]\d{0,3}", name) for name in named):
        if (last := max(map(int, named))) > max(map(len, rows)):
            raise InputError(f"{path} has no column {last}. Its columns are numbered 1 to {width}.")
        prompt = int(reading.prompt_column) - 1 if reading.prompt_column else None
        columns = Columns(prompt, tuple(int(name) - 1 for name in reading.story_columns))
        story_cells = [rows[0][index] for index in columns.story if index < len(rows[0])]
        return delimiter, first, columns, all(map(_could_be_name, story_cells))
    if named or not _is_prose(rows):
        raise InputError(
            f"{path}: {explain_missing(rows[0], reading, 'column')} Without a header, give the columns' "
            "numbers. If the file has one story a line, give --format lines."
        )
    is_pair = max(map(_width, rows)) == 2
    return delimiter, first, Columns(0, (1,)) if is_pair else None, False


def _header_columns(row: list[str], reading: Reading) -> Columns | None:
    # Under the wrong delimiter a whole header is one cell, and prose has clauses that are one word.
    is_header = not any(ends_sentence(cell) and " " in cell.strip() for cell in row)
    by_number = any(field_key(name).isdecimal() for name in reading.story_columns)
    return find_columns(row, reading) if is_header and not by_number else None


def _has_bare_commas(rows: Rows, lines: Sequence[str]) -> bool:
    """A table of one column shows no delimiter. Where that is not the comma, commas are saved unquoted."""
    header, *below = rows
    return (
        len(header) == 1 and any(_width(row) > 1 for row in below) and not any(map(_CELL_EDGE.search, lines))
    )


def _could_be_name(cell: str) -> bool:
    return len(cell.split()) <= 3 and not ends_sentence(cell)


def _is_title(row: list[str], table_width: int) -> bool:
    return _width(row) < min(3, table_width) and not ends_sentence(row[0])


def _is_total(row: list[str]) -> bool:
    """A spreadsheet's row of sums: its label, and otherwise numbers."""
    labels = (cell for cell in row if any(map(str.isalpha, cell)))
    return field_key(next(labels, "")) in ("total", "totals", "grandtotal", "sum") and not any(labels)


def _is_prose(rows: Rows) -> bool:
    """Whether the first row is no header, and each column holds sentences rather than ids or titles."""
    columns = [[row[i] for row in rows if i < len(row) and row[i].strip()] for i in range(_usual_width(rows))]
    return not all(map(_could_be_name, rows[0])) and all(
        sum(map(ends_sentence, cells)) >= len(cells) / 2 for cells in columns
    )


def _width(row: list[str]) -> int:
    return max(index for index, cell in enumerate(row, 1) if cell.strip())


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(_width, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _evenness(rows: Rows, delimiter: str) -> float:
    """The share of rows that a delimiter cuts alike. Prose has no tabs, so they outrank the others."""
    width = _usual_width(rows)
    fitting = sum(_width(row) > 1 if delimiter == "\t" else _width(row) == width > 1 for row in rows)
    share = fitting / max(len(rows), 1)
    return share + (delimiter == "\t") if share > 0.5 else 0


def _filled_rows(
    lines: Iterable[str], delimiter: str, quoted: bool, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    return (row for row in cut_rows(lines, delimiter, quoted, strict) if any(map(str.strip, row[1])))


def _sample_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):
        return [cells for _, cells in _filled_rows(lines, delimiter, quoted=True, strict=delimiter == "\t")]
    return [cells for _, cells in _filled_rows(lines, delimiter, quoted=False, strict=False)]


def read_rows(path: Path, reading: Reading, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the number of its first line."""
    quoted = True
    if delimiter == "\t":
        # Spreadsheets quote the cells of a TSV file and scripts do not. Only the whole file tells which.
        try:
            for _ in _filled_rows(_lines(path, reading), delimiter, quoted, strict=True):
                pass
        except csv.Error:
            quoted = False
    try:
        yield from _filled_rows(_lines(path, reading), delimiter, quoted, strict=True)
    except csv.Error as error:
        raise badly_quoted(path, error) from None
