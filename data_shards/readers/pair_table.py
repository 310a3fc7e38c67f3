"""Tables with a sentence pair in each row, as News Commentary and Europarl are published."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.delimited import badly_quoted, cut_rows
from longloom.data_shards.readers.folders import suffix
from longloom.data_shards.readers.languages import (
    UNKNOWN,
    Languages,
    language_code,
    language_in_header,
    pair_in,
)
from longloom.data_shards.readers.marks import CLOSING, OPENING, Row
from longloom.data_shards.readers.pair_fields import DOCUMENT, SOURCE, SYSTEM, TARGET, find_field
from longloom.data_shards.readers.text import read_lines

logger = logging.getLogger(__name__)

_SAMPLE_LINES = 200
_ROWS_ABOVE_HEADER = 10
_QUOTED_CELL = re.compile(r'(?<![^\t])"(?:[^"]|"")*+"(?![^\t])')
_EUROPARL_SITTING = re.compile(r"(?:.*/)?ep-\d\d-\d\d-\d\d.*")


class PairTable:
    """A table's layout. Where its header or its name gives languages, `wanted` picks the columns."""

    def __init__(
        self, path: Path, encoding: str | None, wanted: Languages = UNKNOWN, of_system: bool = False
    ) -> None:
        self.path, self._encoding = path, encoding
        sample = list(islice(read_lines(path, encoding), _SAMPLE_LINES))
        layout = _find_header(sample, is_table=True) or _no_header(path, sample)
        self._delimiter, self._header_line, self._header = layout
        self._is_quoted = self._delimiter != "\t" or self._has_quoted_cells()
        self._document: int | None = None
        self.languages = pair_in(path.name)
        if self._header:
            self._width = len(self._header)
            self._read_header(wanted, of_system)
        else:
            rows = [cells for _, cells in islice(self._cells(), _SAMPLE_LINES) if any(cells)]
            widths = Counter(max(2, len(cells)) for cells in rows)
            self._width = max(sorted(widths), key=widths.__getitem__, default=2)
            self._columns = (0, 1)
            if rows and self._width > 2 and all(re.fullmatch(r"\S*\d\S*", cells[0]) for cells in rows):
                raise InputError(
                    f"{path} has ids such as '{rows[0][0]}' in its first column, where the source belongs. "
                    "Add a header that names the columns source and target."
                )
            if any(wanted) and self.languages == wanted[::-1]:
                self._columns, self.languages = (1, 0), wanted

    def rows(self) -> Iterator[Row]:
        has_breaks = False
        if self._width > 3 and not self._header:
            has_breaks = any(not any(cells) for _, cells in islice(self._cells(), 100 * _SAMPLE_LINES))
        for line, cells in self._below_header():
            is_short = len(cells) == 1 and cells[0].lower() not in ("", OPENING, CLOSING)
            if is_short or (any(cells[self._width :]) and (self._header or self._width == 2)):
                raise InputError(
                    f"{self.path}, line {line}, has {len(cells)} column(s) where {self._width} are expected. "
                    f"Put one {self._delimiter!r} between the source and the target, and none inside them."
                    + (" If the line is a title, remove it." if is_short else "")
                )
            if len(cells) == 1:
                cells *= self._width
            cells += [""] * (max(self._width, 4) - len(cells))
            name = "" if self._document is None else cells[self._document]
            if not self._header and not has_breaks and _EUROPARL_SITTING.fullmatch(cells[2]):
                name = f"{cells[2]}/{cells[3]}"  # The sitting and its chapter.
            yield Row(line, tuple(cells[index] for index in self._columns), name)

    def _below_header(self) -> Iterator[tuple[int, list[str]]]:
        if not self._header:
            return self._cells()
        rows = dropwhile(lambda row: row[0] <= self._header_line or not any(row[1]), self._cells())
        return (row for row in rows if row[1] != self._header)  # Files joined with `cat` repeat it.

    def _read_header(self, wanted: Languages, of_system: bool) -> None:
        self._document = find_field(self._header, DOCUMENT)
        source = find_field(self._header, SOURCE)
        target = find_field(self._header, (*SYSTEM, *TARGET) if of_system else (*TARGET, *SYSTEM))
        if source is not None and target is not None:
            self._columns, self.languages = (source, target), UNKNOWN
        else:
            codes = _language_columns(self._header)
            if any(wanted) and set(wanted) <= codes.keys():
                self.languages = wanted
            elif len(codes) == 2:
                first, second = codes
                self.languages = (first, second)
            else:
                raise InputError(
                    f"{self.path} has the languages {', '.join(codes)}. Pick two with --languages."
                )
            self._columns = (codes[self.languages[0]], codes[self.languages[1]])
        if self._header_line > 1:
            logger.warning(f"Passed over {self._header_line - 1} line(s) above the header of {self.path}.")

    def _has_quoted_cells(self) -> bool:
        """Spreadsheets quote cells. In published corpora a quotation mark is text, even around a cell."""
        needs_quotes, all_quoted, is_inside = False, True, False
        for line in read_lines(self.path, self._encoding):
            # A cell with a line break in it goes on in the next line.
            was_inside, is_inside = is_inside, (is_inside + line.count('"')) % 2 == 1
            line = '"' * was_inside + line + '"' * is_inside
            rest, quoted = _QUOTED_CELL.sub("", line), "".join(c[1:-1] for c in _QUOTED_CELL.findall(line))
            # A quotation that runs over a whole row, or over several, only looks like a cell.
            if '"' in rest or ("\t" in quoted and (was_inside or is_inside or "\t" not in rest)):
                return False
            all_quoted &= not rest.strip()
            needs_quotes |= is_inside or '"' in quoted or "\t" in quoted
        return (needs_quotes or all_quoted) and not is_inside

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        lines = read_lines(self.path, self._encoding)
        if not self._is_quoted:
            for number, line in enumerate(lines, 1):
                yield number, [cell.strip() for cell in line.split("\t")]
            return
        try:
            for number, cells in cut_rows(lines, self._delimiter):
                yield number, [cell.replace("\n", " ").strip() for cell in cells]
        except csv.Error as error:
            raise badly_quoted(self.path, error) from None


def looks_like_table(sample: list[str]) -> bool:
    filled = [line for line in sample if line.strip()]
    with_columns = sum("\t" in line.strip() for line in filled)
    return with_columns > len(filled) / 2 or _find_header(sample) is not None


def _find_header(sample: list[str], is_table: bool = False) -> tuple[str, int, list[str]] | None:
    """The delimiter, and the header's line and cells. Unless `is_table`, the lines may be plain text."""
    filled = [(number, line) for number, line in enumerate(sample, 1) if line.strip("\t,;| ")]
    for number, line in filled[:_ROWS_ABOVE_HEADER]:
        for delimiter in "\t" if "\t" in line.strip() else "\t,;|":
            cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
            if None not in (find_field(cells, SOURCE), find_field(cells, (*TARGET, *SYSTEM))):
                return delimiter, number, cells
            if len(_language_columns(cells)) > 1 and " " not in "".join(cells):
                above = [line for line in sample[: number - 1] if delimiter in line.strip(delimiter)]
                if not above or (is_table and not _could_be_pair(cells, above, delimiter)):
                    return delimiter, number, cells
    return None


def _could_be_pair(cells: list[str], above: list[str], delimiter: str) -> bool:
    """Codes such as "no" and "it" are words too, so below another pair they make no header."""
    has_pair = any(sum(any(map(str.isalpha, cell)) for cell in line.split("\t")) > 1 for line in above)
    return delimiter == "\t" and has_pair and any(map(language_code, cells))


def _no_header(path: Path, sample: list[str]) -> tuple[str, int, list[str]]:
    first = next((line.split("\t") for line in sample if line.strip()), [])
    is_half_header = find_field(first, (*SOURCE, *TARGET, *SYSTEM, "docid")) is not None and not any(
        cell.strip().endswith((".", "!", "?")) for cell in first
    )
    if is_half_header or (suffix(path) == ".csv" and not looks_like_table(sample)):
        raise InputError(f"{path} has no header that names the columns source and target. Add one.")
    return "\t", 0, []


def _language_columns(header: list[str]) -> dict[str, int]:
    codes = {code: index for index, cell in enumerate(header) if (code := language_in_header(cell))}
    if len(codes) > 2:
        codes.pop("id", None)  # Far more often a row's number than Indonesian.
    return codes
