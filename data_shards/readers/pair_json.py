"""Parallel text in JSON Lines: a document or a sentence pair in each object."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.json_lines import json_text, json_values
from longloom.data_shards.readers.languages import UNKNOWN, Languages, language_code
from longloom.data_shards.readers.pair_fields import DOCUMENT, SOURCE, SYSTEM, TARGET, find_field
from longloom.data_shards.readers.side import Role

_KEYS: dict[Role, Sequence[str]] = {
    "source": SOURCE,
    "reference": (*TARGET, *SYSTEM),
    "system": (*SYSTEM, *TARGET),
}


@dataclass
class Entry:
    place: str
    texts: list[list[str]]
    """The sentences of each role that was asked for, followed by those of any further references."""
    id: str
    is_document: bool
    languages: Languages
    document: str
    """The id that it shares with the other sentences of its document."""


def read_entries(
    path: Path, roles: Sequence[Role], encoding: str | None, wanted: Languages = UNKNOWN
) -> Iterator[Entry]:
    """The file's objects. Neighbours with the same `doc_id` are joined into one."""

    def entries() -> Iterator[Entry]:
        languages = wanted
        for place, value in json_values(path, encoding):
            entry = _entry(value, roles, languages, f"{path}, {place}")
            # The first object settles the direction, in whatever order the others have their keys.
            languages = languages if any(languages) else entry.languages
            yield entry

    for name, run in groupby(entries(), lambda entry: entry.document):
        if not name:
            yield from run
            continue
        first, *others = run
        for entry in others:
            if len(entry.texts) != len(first.texts):
                raise InputError(f"{entry.place}, has more or fewer references than its document. Even them.")
            for sentences, more in zip(first.texts, entry.texts, strict=True):
                sentences += more
        first.id, first.is_document = name, True
        yield first


def _entry(value: Any, roles: Sequence[Role], wanted: Languages, place: str) -> Entry:
    if len(roles) == 1 and isinstance(value, str | list):
        return Entry(place, [_sentences(value, place)], "", isinstance(value, list), UNKNOWN, "")
    if not isinstance(value, dict):
        raise InputError(f'{place}, is not an object. Write it like {{"source": "...", "target": "..."}}.')

    def get(names: Sequence[str], default: Any = None) -> Any:
        index = find_field(list(value), names)
        return default if index is None else list(value.values())[index]

    languages, by_language = UNKNOWN, get(["translation"])
    if not isinstance(by_language, dict) and all(wanted) and find_field(list(value), SOURCE) is None:
        by_language = value if set(wanted) <= {key.lower() for key in value} else None
    if isinstance(by_language, dict):
        by_language = {key.lower().replace("-", "_"): text for key, text in by_language.items()}
        languages = _direction(list(by_language), wanted, place)
        fields = [by_language[languages[role != "source"]] for role in roles]
    else:
        for role in roles:
            if find_field(list(value), _KEYS[role]) is None:
                raise InputError(
                    f"{place}, has no key '{_KEYS[role][0]}', only {', '.join(list(value)[:10]) or 'none'}. "
                    "Rename the keys or, if they are languages, give --languages."
                )
        fields = [get(_KEYS[role]) for role in roles]
    if "reference" in roles and (further := get(["references"])):
        if not isinstance(further, list):
            raise InputError(f"{place}, has 'references' that are no list. Give a list of further ones.")
        fields += further
    texts = [_sentences(field, place) for field in fields]
    if len(set(map(len, texts))) > 1 and not any(isinstance(field, list) for field in fields):
        # Line breaks that do not match are no ends of sentences.
        texts = [[" ".join(filter(None, text))] for text in texts]
    if len(set(map(len, texts))) > 1:
        raise InputError(
            f"{place}, has sides of {' and '.join(str(len(text)) for text in texts)} sentences. Give each "
            "source sentence one translation."
        )
    is_document = isinstance(fields[0], list) or len(texts[0]) > 1
    return Entry(place, texts, _name(get(["id"])), is_document, languages, _name(get(DOCUMENT)))


def _direction(found: list[str], wanted: Languages, place: str) -> Languages:
    if set(wanted) <= set(found):
        return wanted
    codes = found if len(found) == 2 else [key for key in found if language_code(key)]
    if len(codes) == 2 and not any(wanted):
        return codes[0], codes[1]
    lacks = f", not {' and '.join(wanted)}" if any(wanted) else ""
    raise InputError(f"{place}, has the languages {', '.join(found)}{lacks}. Pick two with --languages.")


def _sentences(value: Any, place: str) -> list[str]:
    text = json_text(value, place)
    if isinstance(text, str):
        return [line.strip() for line in text.strip().split("\n")]
    return [" ".join(map(str.strip, sentence.strip().split("\n"))) for sentence in text]


def _name(value: Any) -> str:
    # A lone surrogate could not be stored.
    return (
        str(value).encode(errors="backslashreplace").decode() if isinstance(value, str | int | float) else ""
    )
