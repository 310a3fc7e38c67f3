"""The names of the columns and keys of parallel text, in order of preference."""

import re
from collections.abc import Sequence

SOURCE = ("source", "src", "sourcetext", "sourcesentence")
TARGET = ("target", "tgt", "trg", "reference", "ref", "targettext", "targetsentence")
SYSTEM = ("translation", "hypothesis", "hyp", "mt")
DOCUMENT = ("docid", "documentid", "document", "doc")


def find_field(fields: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of `names` among the fields, whatever their case and punctuation."""
    plain = [re.sub(r"[\W_]", "", field.lower()) for field in fields]
    return next((plain.index(name) for name in names if name in plain), None)
