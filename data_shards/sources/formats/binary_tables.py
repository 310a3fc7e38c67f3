"""The rows of Parquet files, Arrow files and Excel workbooks, within the limits that hold for text."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from longloom.data_shards.sources.files import MAX_DEPTH, File
from longloom.data_shards.sources.formats.delimited import Cells
from longloom.errors import InputError, first_line, suggest

_BATCH_ROWS = 64
# In an Arrow file, each compressed buffer opens with its size and then the mark of Zstandard or LZ4.
_COMPRESSED_BUFFER = re.compile(rb"\0\0\0(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")


@contextmanager
def _parsing(file: File, format: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # These parsers pass on whatever their own parts raise.
        raise InputError(f"{file} cannot be read as {format} ({first_line(error)}). Save it again.") from None


def read_columnar(file: File, format: str) -> Iterator[dict[str, Any]]:
    """The rows of a Parquet or Arrow file."""
    size = file.path.stat().st_size
    unpacked = 0
    with _parsing(file, format.capitalize()):
        for batch in _parquet_batches(file, size) if format == "parquet" else _arrow_batches(file, size):
            batch.validate(full=True)
            unpacked += sum(_decoded_size(file, column, 1) for column in batch.columns)
            file.check_expansion(unpacked, size)
            if len(set(batch.schema.names)) < batch.num_columns:
                raise InputError(f"{file} has two columns of one name. Keep one.")
            yield from batch.to_pylist()


def _parquet_batches(file: File, size: int) -> Iterator[Any]:
    from pyarrow import parquet

    metadata = parquet.read_metadata(file.path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    file.check_expansion(sum(chunk.total_uncompressed_size + chunk.num_values for chunk in chunks), size)
    # One row of a list can repeat a text without bound. Read as a dictionary, it is measured unexpanded.
    repeating = {
        chunk.path_in_schema for chunk in chunks if chunk.num_values > _BATCH_ROWS * max(1, metadata.num_rows)
    }
    options = {"read_dictionary": list(repeating), "buffer_size": 1 << 20, "pre_buffer": False}
    with parquet.ParquetFile(file.path, **options) as opened:
        yield from opened.iter_batches(_BATCH_ROWS, use_threads=False)


def _arrow_batches(file: File, size: int) -> Iterator[Any]:
    import pyarrow

    unpacked = 0
    tail = b""
    for chunk in file.chunks():
        window = tail + chunk
        starts = (found.start() - 5 for found in _COMPRESSED_BUFFER.finditer(window, 5))
        unpacked += sum(int.from_bytes(window[start : start + 8], "little") for start in starts)
        tail = window[-11:]
    file.check_expansion(unpacked, size)
    with pyarrow.OSFile(str(file.path)) as source:
        if file.magic.startswith(b"ARROW1"):
            reader = pyarrow.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pyarrow.ipc.open_stream(source)
        for batch in batches:
            file.check_expansion(batch.num_rows, size)
            yield from (batch.slice(start, _BATCH_ROWS) for start in range(0, batch.num_rows, _BATCH_ROWS))


def _decoded_size(file: File, array: Any, depth: int) -> int:
    """About what an array takes as Python's values, in which each repeat of a text is a copy."""
    import pyarrow
    from pyarrow import compute

    if depth > MAX_DEPTH:
        raise InputError(f"{file} nests its columns more than {MAX_DEPTH} deep. Flatten them.")
    if isinstance(array, pyarrow.StructArray):
        return sum(_decoded_size(file, child, depth + 1) for child in array.flatten())
    if hasattr(array, "flatten") and not isinstance(array, pyarrow.MapArray):
        return len(array) + _decoded_size(file, array.flatten(), depth + 1)
    is_dictionary = isinstance(array, pyarrow.DictionaryArray)
    values = array.dictionary if is_dictionary else array
    if not re.fullmatch("(large_)?(string|binary)", str(values.type)):
        is_whole_view = str(values.type).endswith("_view") and not array.offset
        return int(len(array) + (array.nbytes if is_whole_view else 0))
    lengths = compute.binary_length(values)
    if is_dictionary:
        lengths = lengths.take(array.indices)
    return int(len(array) + (compute.sum(lengths).as_py() or 0))


def sheet_names(file: File) -> list[str]:
    """The workbook's visible sheets, or the one that the file's name picks."""
    with _workbook(file) as book:
        if file.sheet and file.sheet not in book.sheetnames:
            raise InputError(
                f"{file.place} has no sheet '{file.sheet}'. {suggest(file.sheet, book.sheetnames)}"
            )
        if file.sheet:
            return [file.sheet]
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def read_sheet(file: File, name: str) -> Iterator[Cells]:
    from openpyxl.utils.escape import unescape

    size = file.path.stat().st_size
    unpacked = 0
    with _workbook(file) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # Some programs state them wrongly, which would cut rows off.
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = ["" if value is None else unescape(str(value)) for value in values]
            unpacked += 1 + len(cells) + sum(map(len, cells))
            file.check_expansion(unpacked, size)
            yield number, cells


@contextmanager
def _workbook(file: File) -> Iterator[Any]:
    import openpyxl

    with _parsing(file, "a workbook"), file.path.open("rb") as raw:
        parts = zipfile.ZipFile(raw).infolist()
        file.check_expansion(sum(part.file_size for part in parts), file.path.stat().st_size)
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            yield book
