"""What `translate` and `evaluate` write in JSON, beyond what any parallel text holds."""

import re
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.documents import Document, Role, Side
from longloom.data_shards.readers.json_lines import json_text, json_values
from longloom.data_shards.readers.pair_fields import SYSTEM, TARGET, find_field
from longloom.data_shards.readers.pair_json import read_entries
from longloom.data_shards.readers.text import read_lines

_KEY = re.compile(rf'"(documents|text|sentences|{"|".join(SYSTEM)})"\s*:', re.IGNORECASE)


def holds_translations(path: Path, encoding: str | None) -> bool:
    """Whether a JSON file's first record is a translation's rather than a story's."""
    for line in read_lines(path, encoding):
        if keys := {key.lower() for key in _KEY.findall(line)}:
            return not keys & {"text", "sentences"}
    return False


def holds_references(path: Path, encoding: str | None) -> bool:
    """Whether there is a target beside the translation. Without one, it would be its own reference."""
    return _has_everywhere(path, encoding, TARGET) and _has_everywhere(path, encoding, SYSTEM)


def read_json_sides(path: Path, role: Role, encoding: str | None) -> list[Side]:
    """As `read_sides`, but it takes `{"documents": ...}`, and documents with unequally many references."""
    place, first = next(json_values(path, encoding), ("", None))
    if isinstance(first, dict) and "documents" in first:
        return [Side(path, "jsonl", _listed_documents(path, encoding), True, "ids")]
    if role == "system" and _has_everywhere(path, encoding, TARGET) and not holds_references(path, encoding):
        raise InputError(f"{path}, {place}, has a target but no 'translation'. Give such a file as --ref.")
    _has_everywhere(path, encoding, SYSTEM if role == "system" else TARGET)
    entries = list(read_entries(path, [role], encoding))
    marked = any(entry.is_document for entry in entries)
    sides = []
    for index in range(max((len(entry.texts) for entry in entries), default=1)):
        # A document that lacks this reference has no sentences in its side.
        documents = [Document(e.texts[index] if index < len(e.texts) else [], e.id) for e in entries]
        language = entries[0].languages[1] if entries else ""
        sides.append(Side(path, "jsonl", documents, marked, "ids" if marked else "", language=language))
    return sides


def _listed_documents(path: Path, encoding: str | None) -> list[Document]:
    documents = []
    for place, value in json_values(path, encoding):
        listed = value.get("documents") if isinstance(value, dict) else None
        if not isinstance(listed, list) or not all(isinstance(each, list) for each in listed):
            raise InputError(f"{path}, {place}, needs 'documents': a list with a list of sentences for each.")
        for number, each in enumerate(listed, 1):
            sentences = json_text(each, f"{path}, {place}, document {number}")
            documents.append(Document([sentence.strip() for sentence in sentences]))
    return documents


def _has_everywhere(path: Path, encoding: str | None, names: tuple[str, ...]) -> bool:
    """Whether the objects have such a key. Some with and some without are refused."""
    places: dict[bool, str] = {}
    for place, value in json_values(path, encoding):
        places.setdefault(isinstance(value, dict) and find_field(list(value), names) is not None, place)
    if len(places) > 1:
        raise InputError(
            f"{path}, {places[False]}, has no '{names[0]}', though {places[True]} has. Give it in all."
        )
    return True in places
