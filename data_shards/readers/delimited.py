"""Lines cut into cells, as a spreadsheet writes them."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.text import MAX_LINE_CHARACTERS


def cut_rows(
    lines: Iterable[str], delimiter: str, quoted: bool = True, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. A `csv.Error` names that line too."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(
        (line.replace("\r", " ") + "\n" for line in lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from None


def badly_quoted(path: Path, error: csv.Error) -> InputError:
    return InputError(
        f"{path}, {error}. A cell that opens with a double quote must close with one, and quotes inside it "
        "are doubled."
    )
