"""Tables with a sentence pair in each row, as News Commentary and Europarl are published."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.folders import suffix
from longloom.data_shards.readers.languages import UNKNOWN, Languages, language_in_header, pair_in
from longloom.data_shards.readers.marks import CLOSING, OPENING, Row
from longloom.data_shards.readers.pair_fields import DOCUMENT, SOURCE, SYSTEM, TARGET, find_field
from longloom.data_shards.readers.text import MAX_LINE_CHARACTERS, read_lines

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
        self._delimiter, self._header_line, self._header = _find_header(sample) or _no_header(path, sample)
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
        for line, cells in self._cells():
            if line <= self._header_line or cells == self._header:
                continue
            is_short = len(cells) == 1 and cells[0].lower() not in ("", OPENING, CLOSING)
            if is_short or (any(cells[self._width :]) and (self._header or self._width == 2)):
                raise InputError(
                    f"{self.path}, line {line}, has {len(cells)} column(s) where {self._width} are expected. "
                    f"Put one {self._delimiter!r} between the source and the target, and none inside them."
                )
            if len(cells) == 1:
                cells *= self._width
            cells += [""] * (max(self._width, 4) - len(cells))
            name = "" if self._document is None else cells[self._document]
            if not self._header and not has_breaks and _EUROPARL_SITTING.fullmatch(cells[2]):
                name = f"{cells[2]}/{cells[3]}"  # The sitting and its chapter.
            yield Row(line, tuple(cells[index] for index in self._columns), name)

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
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        ended = (line.replace("\r", " ") + "\n" for line in lines)
        reader, number = csv.reader(ended, delimiter=self._delimiter, strict=True, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield number, [cell.replace("\n", " ").strip() for cell in cells]
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {number}: {error}. A cell that opens with a double quote must close with "
                "one, and quotes inside it are doubled."
            ) from None


def looks_like_table(sample: list[str]) -> bool:
    filled = [line for line in sample if line.strip()]
    with_columns = sum("\t" in line.strip() for line in filled)
    return with_columns > len(filled) / 2 or _find_header(sample) is not None


def _find_header(sample: list[str]) -> tuple[str, int, list[str]] | None:
    """The delimiter, and the header's line and cells."""
    for number, line in enumerate(sample[:_ROWS_ABOVE_HEADER], 1):
        for delimiter in "\t,;|":
            cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
            by_name = None not in (find_field(cells, SOURCE), find_field(cells, (*TARGET, *SYSTEM)))
            # Codes such as "no" and "it" are words too, so they make a header only before any other pair.
            is_first = not any(delimiter in above.strip(delimiter) for above in sample[: number - 1])
            by_code = is_first and len(_language_columns(cells)) > 1 and " " not in "".join(cells)
            if by_name or by_code:
                return delimiter, number, cells
    return None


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
