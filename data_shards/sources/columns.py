"""From rows to records: each part of a record is found in the columns by their names."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

import regex

from longloom.data_shards.sources.files import MAX_LINE_CHARACTERS, File
from longloom.data_shards.sources.formats.delimited import Cells
from longloom.data_shards.sources.formats.detection import CELLS, OBJECTS, detect_format, mostly
from longloom.data_shards.sources.formats.rows import Row, read_rows, usual_width, width
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.text.sentences import ends_sentence
from longloom.data_shards.text.size import text_size
from longloom.errors import InputError, suggest

Columns = dict[str, tuple[int, ...]]
"""For each part of a record, the places of its columns."""

_SAMPLE_ROWS = 200

_ID = ("id", "idx", "segid", "segmentid", "sentid", "sentenceid", "storyid")


class Fields(NamedTuple):
    """A row, with the columns in which a record's parts were found."""

    schema: "Schema"
    line: int
    has_lines: bool
    names: tuple[str, ...]
    values: Sequence[Any]
    columns: Columns

    @property
    def place(self) -> str:
        return self.schema.file.at(self.line, self.has_lines)

    def of(self, part: str) -> list[Any]:
        """The value in each of the part's columns."""
        return [self.values[index] for index in self.columns.get(part, ())]

    def text(self, value: Any, part: str) -> str | list[str]:
        """A value, checked to be a text or a list of sentences. A missing one is empty."""
        texts = value if isinstance(value, list) else ["" if value is None else value]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"{self.place}, has a {part} that is neither text nor a list of sentences. Mend it."
            )
        whole = "".join(texts)
        if len(whole) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.place}, has a {part} of over {MAX_LINE_CHARACTERS:,} characters. Split it."
            )
        found = None if whole.isprintable() else self.schema.forbidden.search(whole)
        if found:
            raise InputError(
                f"{self.place}, holds \\u{ord(found[0]):04x}, which is not a character. Remove it."
            )
        return texts if isinstance(value, list) else whole

    def joined(self, value: Any, part: str) -> str:
        text = self.text(value, part)
        return text if isinstance(text, str) else " ".join(text)

    def label(self, part: str) -> str:
        """An id or the like, as text. A lone surrogate could not be stored."""
        values = [str(value).strip() for value in self.of(part) if isinstance(value, str | int | float)]
        return "/".join(filter(None, values)).encode(errors="backslashreplace").decode()


class Schema(ABC):
    """Where one kind of record has its parts."""

    labels: tuple[str, ...] = ()
    """The parts that are not the record's text."""
    remedy: str
    tells_columns = True
    # JSON can escape half of a character, as when an emoji is cut off. No tokenizer takes that.
    forbidden = re.compile("[\0\ud800-\udfff]")

    def __init__(self, file: File, parts: Collection[str]) -> None:
        self.file = file
        self.chosen = {part: own for part, own in file.reading.columns.items() if part in parts}
        self.is_by_number = bool(self.chosen) and all(map(str.isdecimal, chain(*self.chosen.values())))

    @abstractmethod
    def find(self, keys: Sequence[str], names: Sequence[str], chosen: Columns) -> Columns | None:
        """The chosen columns and those with the usual names, or None if a part that is needed is lacking."""

    def guess(self, rows: Sequence[Sequence[str]]) -> Columns | None:
        """For the first rows of a table without a header."""
        return None

    def is_title(self, cells: Sequence[str], table_width: int) -> bool:
        """Whether a row at the top of a table without a header is no part of it."""
        return width(cells) < min(3, table_width) and not ends_sentence(cells[0])

    def is_header(self, cells: Sequence[str], above: Sequence[Cells]) -> bool:
        if self.is_by_number:  # Numbers fit any row, so only the usual names can show a header.
            return self.find([field_key(cell) for cell in cells], cells, {}) is not None
        return self.columns_of(cells) is not None

    def fit(self, row: Row, table_width: int, widest: int) -> Row:
        """A row of a table without a header, with a value for each column."""
        if width(row.values) > table_width == 2:
            raise InputError(
                f"{self.file}, line {row.line}, has {width(row.values)} columns where 2 are expected. Put "
                "one delimiter between the two, and none inside them."
            )
        return row._replace(values=[*row.values, *[""] * (widest - len(row.values))])

    def columns_of(self, names: Sequence[str]) -> Columns | None:
        keys = [field_key(name) for name in names]
        if self._lacking(names):
            return None

        def place(name: str) -> int:
            if name in names:
                return names.index(name)
            key = field_key(name)
            return keys.index(key) if key in keys else int(key) - 1

        return self.find(keys, names, {part: tuple(map(place, own)) for part, own in self.chosen.items()})

    def _lacking(self, names: Sequence[str]) -> list[str]:
        """The chosen columns that are not there."""
        known = {*map(field_key, names), *(str(number + 1) for number in range(len(names)))}
        return [name for name in chain(*self.chosen.values()) if field_key(name) not in known]

    def refusal(self, place: object, names: Sequence[str]) -> InputError:
        shown = [name.strip()[:30] for name in names[:12]]
        for name in self._lacking(names):
            offer = f"They are numbered 1 to {len(names)}." if name.isdecimal() else suggest(name, shown)
            return InputError(f"{place}: there is no column '{name}'. {offer}")
        return InputError(
            f"{place}: it is not clear which columns to read (found: {', '.join(shown)}). {self.remedy}"
        )


class NamedSchema(Schema):
    """For records whose parts are known by the names of their columns alone."""

    def __init__(
        self, file: File, names: Mapping[str, Collection[str]], needed: Collection[str], remedy: str
    ) -> None:
        """`names` has, for each part, what a header may call it, the likeliest first."""
        super().__init__(file, names)
        self._names = names
        self._needed = needed
        self.remedy = remedy

    def find(self, keys: Sequence[str], names: Sequence[str], chosen: Columns) -> Columns | None:
        found = {part: first_of(map(field_key, own), keys, chosen) for part, own in self._names.items()}
        found |= chosen
        if not all(map(found.get, self._needed)):
            return None
        return {part: own for part, own in found.items() if own}


def field_key(name: str) -> str:
    """Case and punctuation in a name do not count."""
    return regex.sub(r"[\W_]", "", name.casefold())  # To `re`, a vowel sign is no part of a word.


def first_of(
    wanted: Iterable[str], keys: Sequence[str], taken: Mapping[str, tuple[int, ...]]
) -> tuple[int, ...]:
    """The place of the first of the wanted keys that no other part has taken, or nothing."""
    used = set(chain(*taken.values()))
    for key in wanted:
        if key in keys and keys.index(key) not in used:
            return (keys.index(key),)
    return ()


def could_be_name(cell: str) -> bool:
    return len(cell) <= 30 and len(cell.split()) <= 3 and not ends_sentence(cell)


def read_fields(format: str, schema: Schema, ledger: Ledger) -> Iterator[Fields]:
    """Each row of the schema's file. The text of its parts is the caller's to account for."""
    file = schema.file
    has_lines = format in ("table", "jsonl", "tmx")
    rows = read_rows(file, format, schema.is_header, ledger)
    names = None
    columns = Columns()
    unread: list[int] = []
    if format in CELLS:
        rows, columns = _without_header(rows, schema, ledger)
    for row in rows:
        if row.names and row.names != names:
            columns = _named_columns(schema, row.names, file.at(row.line, has_lines), is_first=names is None)
        if row.names != names or not row.names:
            texts = {index for part, own in columns.items() if part not in schema.labels for index in own}
            names = row.names
            unread = [index for index in range(len(row.values)) if index not in texts]
        ledger.read += nested_size(row.values)
        if unread:
            ledger.left_out["other_columns"] += nested_size([row.values[index] for index in unread])
        yield Fields(schema, row.line, has_lines, row.names, row.values, columns)


def _named_columns(schema: Schema, names: tuple[str, ...], place: str, is_first: bool) -> Columns:
    columns = schema.columns_of(names)
    if columns is None:
        raise schema.refusal(place, names)
    keys = [name.casefold() for name in names]
    used = set(chain(*columns.values()))
    for index in used:
        if keys.count(keys[index]) > 1 and not schema.is_by_number:
            raise InputError(f"{place}: two columns are named '{names[index]}'. Keep one.")
    others = [name for index, name in enumerate(names) if index not in used and name]
    if is_first and others and schema.tells_columns:
        _tell_columns(schema.file, columns, names, f". Not read: {', '.join(others[:12])}")
    return columns


def _tell_columns(file: File, columns: Columns, names: Sequence[str], ending: str) -> None:
    read = {part: ", ".join(names[index] for index in own) for part, own in columns.items() if own}
    found = "; ".join(own if own == part else f"{own} as the {part}" for part, own in read.items()) + ending
    file.tell(f"In {file}, reading {found}.", once_for=found)


def _without_header(rows: Iterator[Row], schema: Schema, ledger: Ledger) -> tuple[Iterator[Row], Columns]:
    """If the table has no header, its columns by number or by their content, and the rows below any title."""
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample or sample[0].names:
        return chain(sample, rows), {}
    if not any(width(row.values) for row in sample):
        return _without_header(dropwhile(lambda row: not width(row.values), rows), schema, ledger)
    filled = [row for row in sample if width(row.values)]
    table_width = usual_width(row.values for row in filled)
    start = 0
    while schema.is_title(filled[0].values, table_width) or _stands_apart(filled, table_width):
        ledger.drop("title_lines", ledger.take("".join(filled.pop(0).values)))
        start = filled[0].line
    cells = [row.values for row in filled]
    numbers = [str(number + 1) for number in range(max(map(len, cells)))]
    columns = schema.columns_of(numbers) if schema.chosen else schema.guess(cells)
    if columns is None:
        raise schema.refusal(schema.file, numbers if schema.is_by_number else cells[0])
    if schema.chosen and _is_unknown_header(cells[0], cells[1:]):
        start = filled[1].line
        schema.file.tell(
            f"In {schema.file}, the row {list(cells[0])} is taken for a header.", is_warning=True
        )
        ledger.drop("title_lines", ledger.take("".join(cells[0])))
    if len(set(chain(*columns.values()))) < table_width:
        _tell_columns(schema.file, columns, [f"column {number}" for number in numbers], "")
    below = (row for row in chain(sample, rows) if row.line >= start)
    return (schema.fit(row, table_width, len(numbers)) for row in below), columns


def _stands_apart(filled: Sequence[Row], table_width: int) -> bool:
    """Whether the first row has one cell with no stop, and a blank row below it."""
    first = filled[0]
    return (
        width(first.values) == 1 < table_width
        and not ends_sentence(first.values[0])
        and filled[1].line > first.line + 1
    )


def _is_unknown_header(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    return all(map(could_be_name, first)) and mostly([not all(map(could_be_name, row)) for row in below])


def flattened(values: Sequence[Any]) -> Iterator[Any]:
    """With the items of a list in its place, and without the missing values."""
    for value in values:
        if isinstance(value, list):
            yield from value
        elif value is not None:
            yield value


def nested_size(value: Any) -> int:
    """Of all the text in a value, which may be nested."""
    try:
        return text_size("".join(value))
    except TypeError:
        size = 0
        waiting = list(value)
        while waiting:
            value = waiting.pop()
            if isinstance(value, str):
                size += text_size(value)
            elif isinstance(value, list | dict):
                waiting += value.values() if isinstance(value, dict) else value
        return size


def check_row_ids(files: Sequence[File]) -> None:
    """Rows of several files are paired by position, so refuse the same ids in another order.

    Files with other ids number their rows each in its own way, and pass.
    """
    formats = {file.identity: (file, detect_format(file)) for file in files}.values()
    tables = [(file, format) for file, format in formats if format in (*CELLS, *OBJECTS)]
    if len(tables) < 2:
        return
    found = [(file, _row_ids(file, format)) for file, format in tables]
    found = [(file, ids) for file, ids in found if ids]
    for file, ids in found[1:]:
        first, expected = found[0]
        if ids != expected and sorted(ids) == sorted(expected):
            index = next(index for index in range(len(ids)) if ids[index] != expected[index])
            file.reading.stop_unless_allowed(
                "misalignment",
                f"Record {index + 1} has the id {expected[index]!r} in {first}, and {ids[index]!r} in "
                f"{file}. Records are paired by position, so sort the files alike.",
            )


def _row_ids(file: File, format: str) -> list[str]:
    ids = []
    names = None
    place = 0
    try:
        rows = read_rows(file, format, lambda cells, _: _place_of_id(cells) >= 0, Ledger())
    except InputError:  # Of a workbook's several sheets, none has ids.
        return []
    for row in rows:
        if row.names != names:
            names = row.names
            place = _place_of_id(row.names)
        if place < 0:
            return []
        ids.append(str(row.values[place]).strip())
    return list(filter(None, ids))


def _place_of_id(names: Sequence[str]) -> int:
    return next((index for index, name in enumerate(names) if field_key(name) in _ID), -1)
