"""Rows of several files are paired by position. Their ids show whether that is right."""

from collections.abc import Sequence

from longloom.data_shards.sources.columns import field_key
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import CELLS, OBJECTS, detect_format
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.rows import read_rows
from longloom.errors import InputError

_ID = ("id", "idx", "segid", "segmentid", "sentid", "sentenceid", "storyid")


def check_row_ids(files: Sequence[File]) -> None:
    """Files with other ids number their rows each in its own way, and pass."""
    formats = {file.identity: (file, detect_format(file)) for file in files}.values()
    tables = [(file, format) for file, format in formats if format in (*CELLS, *OBJECTS)]
    if len(tables) < 2:
        return
    found = [(file, ids) for file, format in tables if (ids := _row_ids(file, format))]
    for file, ids in found[1:]:
        first, expected = found[0]
        if ids != expected and sorted(ids) == sorted(expected):
            rows = enumerate(zip(expected, ids, strict=True), 1)
            number, (ours, theirs) = next(row for row in rows if row[1][0] != row[1][1])
            file.reading.stop_unless_allowed(
                "misalignment",
                f"Record {number} has the id {ours!r} in {first}, and {theirs!r} in {file}. Records are "
                "paired by position, so sort the files alike.",
            )


def _row_ids(file: File, format: str) -> list[str]:
    ids, names, place = [], None, 0
    try:
        rows = read_rows(file, format, lambda cells, _: _place_of_id(cells) >= 0, Ledger())
    except InputError:  # Of a workbook's several sheets, none has ids.
        return []
    for row in rows:
        if row.names != names:
            names, place = row.names, _place_of_id(row.names)
        if place < 0:
            return []
        ids.append(str(row.values[place]).strip())
    return list(filter(None, ids))


def _place_of_id(names: Sequence[str]) -> int:
    return next((index for index, name in enumerate(names) if field_key(name) in _ID), -1)
