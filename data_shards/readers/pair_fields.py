"""The names of the columns and keys of parallel text, in order of preference."""

from collections.abc import Sequence

from longloom.data_shards.readers.story import field_key

SOURCE = ("source", "src", "sourcetext", "sourcesentence")
TARGET = ("target", "tgt", "trg", "reference", "ref", "targettext", "targetsentence")
SYSTEM = ("translation", "hypothesis", "hyp", "mt")
DOCUMENT = ("docid", "documentid", "document", "doc")


def find_field(fields: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of `names` among the fields, whatever their case and punctuation."""
    plain = [field_key(field) for field in fields]
    return next((plain.index(name) for name in names if name in plain), None)
