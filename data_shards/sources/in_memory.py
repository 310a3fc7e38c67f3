"""Records that a program gives in place of files: dicts, a `datasets.Dataset` or a pandas DataFrame.

The readers go over their input several times, and a generator can be iterated only once. So the records are
streamed to a scratch file of JSON Lines, and from there go the way of any other file.
"""

import json
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from longloom.data_shards.sources.files import MAX_LINE_CHARACTERS, File
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError, RunError, reason_of

# Stands for an image, bytes or the like. It is refused as text, and harmless in a column that is not read.
_NOT_TEXT = [0]
_PANDAS_MISSING = ("NAType", "NaTType")


class RecordsFile(File):
    """Messages call it by the argument that gave the records, and count records in place of lines."""

    known_format = "jsonl"
    encoding = "utf-8"
    unit = "record"

    def __init__(self, records: Iterable[Any], argument: str, folder: Path, reading: Reading) -> None:
        # A system's name may be any text, and that of several arguments.
        scratch = Path(tempfile.mkdtemp(dir=folder), re.sub(r"\W", "_", argument)[:50] + ".jsonl")
        super().__init__(scratch, reading)
        self.name = f"`{argument}`"
        count = 0
        # Unbuffered, so that a full disk shows in `write`, apart from the errors of the caller's generator.
        with scratch.open("wb", buffering=0) as output:
            for count, record in enumerate(records, 1):
                line = self._json_line(record, count)
                try:
                    while line:
                        line = line[output.write(line) :]
                except OSError as error:
                    raise RunError(
                        f"Cannot keep the records of {self} on disk: {reason_of(error)}. Free some space, or "
                        "name another folder in TMPDIR."
                    ) from None
        if not count:
            raise InputError(f"{self} is empty. Give paths or records. A generator may be used up already.")

    def __str__(self) -> str:
        return self.name

    def _json_line(self, record: Any, number: int) -> bytes:
        if not isinstance(record, Mapping):
            raise InputError(
                f"{self.at(number)}, is of the type {type(record).__name__}, and not a dict. Give a dict for "
                "each record, with its columns as keys. To join several data sets, use itertools.chain."
            )
        try:
            line = json.dumps(_plain(record), ensure_ascii=False)
        except (RecursionError, ValueError):
            raise InputError(
                f"{self.at(number)}, is nested too deeply or holds a number that is too long. Simplify it."
            ) from None
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{self.at(number)}, has over {MAX_LINE_CHARACTERS:,} characters. Split it.")
        # Half a character becomes JSON's escape for it, which the readers refuse if it is in a text.
        return line.encode(errors="backslashreplace") + b"\n"


def items_of(given: Iterable[Any], argument: str) -> Iterator[Any]:
    """Of a table its rows, as dicts. To iterate a DataFrame or an Arrow table would give its columns."""
    table: Any = given
    if hasattr(table, "itertuples"):
        _check_distinct(list(table.columns), argument)
        rows = table.itertuples(index=False, name=None)
        return (dict(zip(table.columns, row, strict=True)) for row in rows)
    if hasattr(table, "to_batches"):
        _check_distinct(table.column_names, argument)
        return (row for batch in table.to_batches(max_chunksize=64) for row in batch.to_pylist())
    return iter(given)


def _check_distinct(names: list[Any], argument: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"`{argument}` has two columns named '{name}'. Keep one.")


def _plain(value: Any) -> Any:
    """The value as JSON would hold it. pandas marks a missing one with NaN, NA or NaT."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if type(value).__name__ in _PANDAS_MISSING:
        return None
    if isinstance(value, date | time | Decimal | UUID | PurePath):  # These may be the ids of documents.
        return str(value)
    if hasattr(value, "tolist"):  # Of numpy or torch.
        return _plain(value.tolist())
    return _NOT_TEXT
