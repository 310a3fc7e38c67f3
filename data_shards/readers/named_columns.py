"""A CSV or TSV file whose header names the columns that are wanted."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.story import Reading, field_key
from longloom.data_shards.readers.tables import first_rows, read_rows

Names = Mapping[str, Collection[str]]
"""For each column, the names that a header may give it, the likeliest first."""
Row = tuple[int, dict[str, str]]
"""Its line, and its cells by column."""


def read_named(path: Path, names: Names, required: Collection[str], encoding: str | None) -> list[Row] | None:
    """None if no header has the required columns. Case and punctuation in a name do not count."""
    reading = Reading(encoding=encoding)
    for delimiter, rows in first_rows(path, reading).items():
        for index, header in enumerate(rows):
            keys = [field_key(cell) for cell in header]
            found = {column: [k for k in map(field_key, own) if k in keys] for column, own in names.items()}
            if all(found[column] for column in required):
                if twice := [own[0] for own in found.values() if own and keys.count(own[0]) > 1]:
                    name = header[keys.index(twice[0])]
                    raise InputError(f"{path} has two columns named '{name}'. Keep one.")
                places = {column: keys.index(own[0]) for column, own in found.items() if own}
                below = islice(read_rows(path, reading, delimiter), index + 1, None)
                return list(_picked(path, below, header, places))
    return None


def _picked(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], places: Mapping[str, int]
) -> Iterator[Row]:
    for line, cells in rows:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells, but the header has {len(header)}. "
                "Put double quotes around a cell that contains the delimiter."
            )
        if cells != header:  # Files joined with `cat` repeat it.
            padded = [*cells, *[""] * len(header)]
            yield line, {column: padded[place].strip() for column, place in places.items()}
