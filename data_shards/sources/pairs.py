"""Parallel text in rows: a sentence pair or a whole document in each."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from longloom.data_shards.sources.columns import Fields, read_fields
from longloom.data_shards.sources.documents import one_line
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import CELLS, NAMED, detect_format
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.marks import Segment
from longloom.data_shards.sources.pair_columns import PairSchema, refuse_labels
from longloom.data_shards.sources.reading import check_choice
from longloom.data_shards.sources.rows import has_header, has_tabs, width
from longloom.errors import InputError

FORMATS = ("lines", *NAMED)

_SAMPLED_ROWS = 200


def pair_format(file: File, tabs: bool = True) -> str:
    """With `tabs`, text that has them in most lines is a table, unless its name gives it one language."""
    check_choice("format", file.reading.format, FORMATS)
    format = detect_format(file)
    if format != "text" or file.reading.format:
        return format
    if file.reading.columns:
        return "table"
    is_table = not file.language and (
        (tabs and has_tabs(file)) or has_header(file, PairSchema(file).is_header)
    )
    return "table" if is_table else "text"


def read_segments(format: str, schema: PairSchema, ledger: Ledger) -> Iterator[Segment]:
    """With a cell for each of the schema's roles, followed by one for each further reference."""
    rows = read_fields(format, schema, ledger)
    sample = list(islice(rows, _SAMPLED_ROWS))
    refuse_labels(schema, [fields for fields in sample if fields.names == sample[0].names])
    for number, fields in enumerate(chain(sample, rows), 1):
        values = [fields.values[index] for part in schema.parts for index in fields.columns[part][:1]]
        name = fields.label("document") if fields.columns.get("document") else ""
        for further in fields.of("references"):
            values += further if isinstance(further, list) else [further] if further else []
        values += [None] * (len(schema.parts) - len(values))  # Its list of references may be empty.
        if format in CELLS:
            cells = tuple(one_line("".join(fields.text(each, "text"))) for each in values)
            has_other_side = len(schema.parts) == 1 and not cells[0] and width(fields.values) > 0
            yield Segment(fields.line, cells, name, 0, has_other_side)
            continue
        texts = _sentences(fields, values, schema)
        row = 0
        if not name and (isinstance(values[0], list) or len(texts[0]) > 1):
            name, row = fields.label("id"), number
        yield from (Segment(fields.line, each, name, row) for each in zip(*texts, strict=True))


def _sentences(fields: Fields, values: Sequence[object], schema: PairSchema) -> list[list[str]]:
    """Line breaks end sentences if all the row's texts have equally many."""
    texts = [fields.text(value, "text") for value in values]
    sides = [[*map(one_line, text if isinstance(text, list) else text.strip().split("\n"))] for text in texts]
    lengths = set(map(len, sides))
    if len(sides[0]) > 1 and isinstance(reference := schema.reference_beside(fields), str):
        lengths.add(reference.strip().count("\n") + 1)
    if len(lengths) > 1 and not any(isinstance(text, list) for text in texts):
        return [[" ".join(filter(None, side))] for side in sides]
    if len(set(map(len, sides))) == 1:
        return sides
    raise InputError(
        f"{fields.place}, has sides of {' and '.join(str(len(side)) for side in sides)} sentences. Give each "
        "source sentence one translation."
    )
