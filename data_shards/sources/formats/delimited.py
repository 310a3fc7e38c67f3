"""The cells of CSV and TSV files."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from longloom.data_shards.sources.files import MAX_LINE_CHARACTERS, File
from longloom.data_shards.sources.formats.detection import mostly
from longloom.errors import InputError

DELIMITERS = "\t,;|"

Cells = tuple[int, list[str]]
"""A row, with the number of its first line."""

_QUOTED_CELL = re.compile(r'(?<![^\t]) *"((?:[^"]|"")*+)"(?![^\t])')
_COLUMN_NAMES = re.compile(r",?[\w.]+(?:,[\w.]+)*", re.ASCII)
_SHORT_ROW_AND_CR = re.compile(r"[^\r.?!]*[\t,;|][^\r.?!]*\r")


def read_cells(file: File, delimiter: str) -> Iterator[Cells]:
    is_quoted = delimiter != "\t" or _has_quoted_cells(_lines(file.lines()))
    try:
        yield from _cut(_lines(file.lines()), delimiter, is_quoted, strict=True)
    except csv.Error as error:
        raise InputError(
            f"{file}, {error}. A cell that opens with a double quote must close with one, and quotes inside "
            "it are doubled."
        ) from None


def first_cells(file: File, delimiter: str) -> list[Cells]:
    """Those of the file's head that are not blank. They are only for finding its delimiter and header."""
    lines = list(_lines(file.head))[:500]
    with suppress(csv.Error):
        return [row for row in _cut(lines, delimiter, True, strict=delimiter == "\t") if _is_filled(row)]
    return [row for row in _cut(lines, delimiter, False, strict=False) if _is_filled(row)]


def is_written_as_csv(file: File) -> bool:
    """Whether text with no suffix to show it, as from a pipe, has a line of names and CSV's rows below."""
    names, *below = file.head or [""]
    if not _COLUMN_NAMES.fullmatch(names) or mostly([bool(_COLUMN_NAMES.fullmatch(line)) for line in below]):
        return False
    try:
        widths = [len(cells) for _, cells in islice(read_cells(file, ","), 50) if cells]
    except InputError:
        return False
    is_even = len(widths) > 2 and len(set(widths)) == 1
    return is_even and (widths[0] > 1 or any(line.startswith('"') for line in below))


def _is_filled(row: Cells) -> bool:
    return any(map(str.strip, row[1]))


def _lines(lines: Iterable[str]) -> Iterator[str]:
    rest = iter(lines)
    first = next(rest, "")
    # Excel for the Mac ends the header and the other rows with CR, and the lines inside a cell with LF.
    if _SHORT_ROW_AND_CR.match(first[:1000]):
        return (part for line in chain([first], rest) for part in line.split("\r"))
    return chain([first], rest)


def _cut(lines: Iterable[str], delimiter: str, is_quoted: bool, strict: bool) -> Iterator[Cells]:
    if not is_quoted:
        yield from ((number, line.split(delimiter)) for number, line in enumerate(lines, 1))
        return
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def _has_quoted_cells(lines: Iterable[str]) -> bool:
    """Of a TSV file. Programs that quote do so by a rule. Otherwise a quotation mark is text, anywhere."""
    needs_quotes = False
    is_inside = False
    all_text_quoted = True
    quoted_cells = 0
    spans_rows = has_doubled = False
    reasons = {",", ";"}  # A spreadsheet quotes just the cells that hold its locale's delimiter.
    for line in lines:
        if not is_inside and '"' not in line:
            all_text_quoted = all_text_quoted and not any(map(str.isalpha, line))
            reasons = reasons and {each for each in reasons if each not in line}
            continue
        # A cell with a line break in it goes on in the next line.
        was_inside = is_inside
        is_inside = (is_inside + line.count('"')) % 2 == 1
        line = '"' * was_inside + line + '"' * is_inside
        rest = _QUOTED_CELL.sub("", line)
        cells = _QUOTED_CELL.findall(line)
        quoted = "".join(cells)
        if '"' in rest:
            return False
        # A quotation that runs over a row, or over several, only looks like a cell. An indent is no row.
        spans_rows |= "\t" in quoted.lstrip("\t") and (was_inside or is_inside or "\t" not in rest)
        has_doubled |= '"' in quoted
        needs_quotes |= is_inside or has_doubled or "\t" in quoted
        all_text_quoted = all_text_quoted and not any(map(str.isalpha, rest))
        reasons = {each for each in reasons if each not in rest and all(each in cell for cell in cells)}
        quoted_cells += len(cells)
    if is_inside or (spans_rows and not has_doubled):
        return False
    return quoted_cells > 0 and (needs_quotes or all_text_quoted or bool(reasons))
