"""The rows of any file that is not plain text: tables, workbooks, JSON, Parquet, Arrow and markup."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from longloom.data_shards.sources.files import MAX_DEPTH, File
from longloom.data_shards.sources.formats.binary_tables import read_columnar, read_sheet, sheet_names
from longloom.data_shards.sources.formats.delimited import DELIMITERS, Cells, first_cells, read_cells
from longloom.data_shards.sources.formats.detection import DOCUMENT_MARKUP, mostly
from longloom.data_shards.sources.formats.json_values import read_json
from longloom.data_shards.sources.formats.sgml import read_sgml
from longloom.data_shards.sources.formats.xml import read_tmx, read_xml
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.text.sentences import ends_sentence
from longloom.errors import InputError

IsHeader = Callable[[Sequence[str], Sequence[Cells]], bool]
"""Whether some cells are a header, given the rows above them."""

BARE = ("\0",)
"""The names of a JSON value that is no object."""

_ROWS_ABOVE_HEADER = 20
_WIDE_TITLES = 5
_CELL_EDGE = re.compile(r'\t|[,;|]"?[^\W\d]')  # In prose, a space comes before the next word.
_FENCE = re.compile(r"```\w*\s*")
_SUM = re.compile(r"[\W\d]*(?:totals?|grand total|sum)[\W\d]*\d[\W\d]*", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    """In a format that has no lines, the row's number."""
    names: tuple[str, ...]
    """None at all in a table without a header."""
    values: Sequence[Any]


def read_rows(file: File, format: str, is_header: IsHeader, ledger: Ledger) -> Iterator[Row]:
    """What is not yielded is entered in the ledger. A table's blank rows are yielded too."""
    if format == "table":
        delimiter, header = _delimiter_and_header(file, is_header)
        return _below_header(file, read_cells(file, delimiter), header, ledger)
    if format == "xlsx":
        name, header = _sheet_and_header(file, is_header)
        return _below_header(file, read_sheet(file, name), header, ledger)
    if format in DOCUMENT_MARKUP:
        sides = read_xml(file, ledger) if format == "xml" else read_sgml(file, ledger)
        if len(sides) > 1:
            raise InputError(f"{file} holds {len(sides)} versions of its documents. Give a file with one.")
        return (Row(n, ("sentences",), [each.sentences]) for n, each in enumerate(sides[0].documents, 1))
    objects: Iterable[tuple[int, Any]]
    if format == "jsonl":
        objects = _unwrapped(read_json(file), is_header)
    else:
        objects = read_tmx(file, ledger) if format == "tmx" else enumerate(read_columnar(file, format), 1)
    return (_flat_row(file, line, value) for line, value in objects)


def has_header(file: File, is_header: IsHeader) -> bool:
    """Whether what may be plain text is a table with a header of several columns."""
    for delimiter in DELIMITERS:
        rows = first_cells(file, delimiter)
        header = _find_header(rows, is_header)
        if header and width(header[1]) > 1:
            below = [cells for line, cells in rows if line > header[0]]
            is_first = all(width(cells) < width(header[1]) for line, cells in rows if line < header[0])
            if is_first and mostly([len(cells) >= width(header[1]) for cells in below]):
                return True
    return False


def has_tabs(file: File) -> bool:
    return mostly(["\t" in line.strip() for line in file.head if line.strip()])


def width(cells: Sequence[str]) -> int:
    """Without the empty cells at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    counts = Counter(map(width, rows))
    return max(counts, key=lambda each: (counts[each], each), default=0)


def _find_header(rows: Sequence[Cells], is_header: IsHeader) -> Cells | None:
    """The widest wins, so that a title such as "Story" is not taken for it."""
    headers = []
    for index, (line, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        # Under the wrong delimiter, prose has clauses that are one word.
        if any(" " in cell.strip() and ends_sentence(cell) for cell in cells):
            continue
        above = rows[:index]
        if sum(width(other) >= width(cells) > 1 for _, other in above) > _WIDE_TITLES:
            continue
        if index + 1 < len(rows) and _share_values(cells, rows[index + 1][1]):
            continue
        if is_header([cell.strip() for cell in cells], above):
            headers.append((line, cells))
    return max(headers, key=lambda row: width(row[1]), default=None)


def _share_values(cells: Sequence[str], below: Sequence[str]) -> bool:
    """As rows do that each start with the codes of their languages."""
    return cells != below and sum(bool(a.strip()) and a == b for a, b in zip(cells, below, strict=False)) > 1


def _delimiter_and_header(file: File, is_header: IsHeader) -> tuple[str, Cells | None]:
    tables = {delimiter: first_cells(file, delimiter) for delimiter in DELIMITERS}
    found = {delimiter: _find_header(rows, is_header) for delimiter, rows in tables.items()}
    headers = {delimiter: header for delimiter, header in found.items() if header}
    if not headers:
        return max(tables, key=lambda key: _evenness([cells for _, cells in tables[key]], key)), None
    delimiter = max(headers, key=lambda key: (len(headers[key][1]), -headers[key][0], key == ","))
    line, names = headers[delimiter]
    # A table of one column shows no delimiter. Where that is not the comma, commas are saved unquoted.
    has_commas = any(width(cells) > 1 for number, cells in tables[delimiter] if number > line)
    if len(names) == 1 and has_commas and not any(map(_CELL_EDGE.search, file.head)):
        delimiter = "\t"
    return delimiter, (line, names)


def _evenness(rows: Sequence[Sequence[str]], delimiter: str) -> float:
    """The share of rows that a delimiter cuts alike. Prose has no tabs, so they outrank the others."""
    usual = usual_width(rows)
    alike = sum(len(row) > 1 if delimiter == "\t" else width(row) == usual > 1 for row in rows)
    share = alike / max(len(rows), 1)
    if share > 0.5:
        return share + (delimiter == "\t")
    if delimiter == "\t" and share:
        return 0.2
    return 0.1 * (delimiter == "," and usual == 1)  # One column, as CSV quotes it.


def _sheet_and_header(file: File, is_header: IsHeader) -> tuple[str, Cells | None]:
    filled = {}
    for name in sheet_names(file):
        rows = list(islice((row for row in read_sheet(file, name) if width(row[1])), _ROWS_ABOVE_HEADER))
        if rows:
            filled[name] = _find_header(rows, is_header)
    names = [name for name in filled if filled[name]] or list(filled)
    if len(names) != 1:
        fault = f"has data in the sheets {', '.join(names)}" if names else "is empty"
        raise InputError(
            f"{file} {fault}. Name the sheet to read, as in '{file.place}#{(names or ['NAME'])[0]}'."
        )
    if len(filled) > 1:
        file.tell(f"Reading only the sheet {names[0]} of {file}, as the others have no such header.", True)
    return names[0], filled[names[0]]


def _below_header(file: File, rows: Iterator[Cells], header: Cells | None, ledger: Ledger) -> Iterator[Row]:
    first_line, cells_of_header = header or (0, [])
    names = tuple(cell.strip() for cell in cells_of_header)
    has_begun = False
    for line, cells in rows:
        text = "".join(cells)
        if line == first_line or (not has_begun and text.lower().startswith("sep=")):
            continue
        if line < first_line:
            ledger.drop("title_lines", ledger.take(text), count=int(bool(text.strip())))
        elif text.startswith("```") and _FENCE.fullmatch(text):  # As copied from a chat or a README.
            ledger.leave_out("markup", ledger.take(text))
        elif header and cells == cells_of_header:  # Files joined with `cat` repeat it.
            ledger.drop("repeated_headers", ledger.take(text))
        elif len(cells) > 1 and len(text) < 1000 and _SUM.fullmatch(text) and not ends_sentence(text):
            ledger.drop("total_rows", ledger.take(text))
        elif header and len(cells) > len(names) and width(cells) > len(names):
            raise InputError(
                f"{file}, line {line}, has {len(cells)} cells, but the header has {len(names)}. Put double "
                "quotes around a cell that contains the delimiter."
            )
        elif has_begun or text.strip() or not header or cells == [""]:
            has_begun = True
            yield Row(line, names, (cells + [""] * len(names))[: len(names)] if header else cells)


def _unwrapped(values: Iterator[tuple[int, Any]], is_header: IsHeader) -> Iterator[tuple[int, Any]]:
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict):
        line, whole = first[0]
        return ((line, record) for record in _records_inside(whole, is_header))
    return chain(first, values)


def _records_inside(whole: dict[str, Any], is_header: IsHeader) -> list[Any]:
    """Of a file that is one object. It may be one record, or hold them all."""
    inner = list(whole.values())
    if inner and all(isinstance(each, dict) and each for each in inner):
        if all(key.isdecimal() for each in inner for key in each):  # pandas' to_json: columns, by row number.
            rows = dict.fromkeys(chain(*inner))
            return [{"id": row} | {name: whole[name].get(row) for name in whole} for row in rows]
        has_ids = len(whole) > 1 and not {"train", "test"} & set(whole)
        if has_ids and not is_header(list(whole), ()) and is_header(["id", *inner[0]], ()):
            return [{"id": key} | record for key, record in whole.items()]
    if is_header(list(whole), ()):
        return [whole]
    lists = []  # As `translate --json` and many APIs write.
    for key, items in whole.items():
        is_filled_list = isinstance(items, list) and items
        if is_filled_list and (key == "documents" or len(whole) == 1 or isinstance(items[0], dict)):
            lists.append(items)
    return lists[0] if len(lists) == 1 else [whole]


def _flat_row(file: File, line: int, value: Any) -> Row:
    """The fields of an inner object get names such as translation.en."""
    if not isinstance(value, dict):
        return Row(line, BARE, [value])
    if not value:
        raise InputError(f"{file.at(line)}, has an empty object. Fill or delete it.")
    for _ in range(MAX_DEPTH):
        if dict not in map(type, value.values()):
            return Row(line, tuple(value), list(value.values()))
        flat: dict[str, Any] = {}
        for name, inner in value.items():
            children: Mapping[str, Any] = (inner or {"": None}) if isinstance(inner, dict) else {"": inner}
            flat |= {f"{name}.{key}" if key else name: child for key, child in children.items()}
        value = flat
    raise InputError(f"{file.at(line)}, nests objects more than {MAX_DEPTH} deep. Flatten them.")
