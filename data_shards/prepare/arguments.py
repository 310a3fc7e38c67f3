"""From the values that a caller or a command gives to those that the steps of `prepare` take."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import SPLITS
from longloom.data_shards.sources.folders import Name
from longloom.data_shards.sources.in_memory import RecordsFile, items_of
from longloom.data_shards.sources.reading import Chosen, Reading, check_choice, parse_columns
from longloom.data_shards.text.languages import UNKNOWN, Languages, parse_language, parse_languages
from longloom.data_shards.text.sentences import ends_sentence
from longloom.errors import InputError
from longloom.progress import progress

# For each kind of corpus, the parts of a record, and those to which a bare list of columns goes.
_PARTS = {
    "stories": (("story", "prompt"), ("prompt", "story")),
    "books": (("text",), ("text",)),
    "parallel": (("source", "target", "document"), ("source", "target")),
    "acceptability": (("sentence", "label"), ("sentence", "label")),
}
_TEXTS_AS_DICTS = {
    "stories": '[{"story": text} for text in texts]',
    "books": '[{"text": text} for text in texts]',
    "parallel": '[{"source": s, "target": t} for s, t in pairs]',
    "acceptability": '[{"sentence": s, "label": label} for s, label in pairs]',
}
_LONGEST_FILE_NAME = 255
_RECORDS_BETWEEN_REPORTS = 1000


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "protocol")  # As a remote UPath has.


def as_path(value: Any, argument: str) -> str:
    """A path or an address, with `~` expanded as a shell would."""
    if not is_path(value):
        raise InputError(f"{argument} must be a path, and {value!r:.60} is none. Give a string or a Path.")
    name = str(value) if hasattr(value, "protocol") else os.fspath(value)
    return os.path.expanduser(name)  # noqa: PTH111  (`Path` would fold the two slashes of an address.)


def as_sources(given: Any, argument: str, kind: str, reading: Reading, scratch: Path) -> list[Name]:
    """Paths, or else records, which are streamed into a file in `scratch`."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        raise InputError(
            f"`{argument}` is one dict. Give a list of dicts, one for each record. If it holds splits, as a "
            'DatasetDict does, give data["train"], val=data["validation"] and test=data["test"].'
        )
    if is_path(given):
        given = [given]
    if isinstance(given, bytes) or not (hasattr(given, "__iter__") or hasattr(given, "__getitem__")):
        raise InputError(f"`{argument}` is of the type {type(given).__name__}. Give paths, or dicts.")
    if argument != "sources" and isinstance(given, list | tuple) and not given:
        return []
    items = items_of(given, argument)
    first = list(islice(items, 1))
    if first and is_path(first[0]):
        return [_source_path(item, argument, kind) for item in chain(first, items)]
    with progress(f"Reading {argument}") as update:
        return [RecordsFile(_counted(chain(first, items), update), argument, scratch, reading)]


def _counted(records: Iterable[Any], update: Any) -> Iterator[Any]:
    for number, record in enumerate(records):
        if number % _RECORDS_BETWEEN_REPORTS == 0:
            update(number, note="records")
        yield record


def _source_path(item: Any, argument: str, kind: str) -> str:
    if not is_path(item):
        raise InputError(f"`{argument}` starts with a path and goes on with {item!r:.60}. Give only paths.")
    if isinstance(item, str) and _looks_like_text(item):
        raise InputError(
            f"{item[:60]!r} is no file, and looks like a text. A string is always taken for a path. Save the "
            f"texts in a file or, in Python, give them as dicts: {_TEXTS_AS_DICTS[kind]}."
        )
    return as_path(item, f"`{argument}`")


def _looks_like_text(name: str) -> bool:
    if re.fullmatch(r"[A-Za-z][\w+]*://.*", name) or os.path.exists(name):  # noqa: PTH110  (It never raises.)
        return False
    if "\n" in name or any(
        len(part.encode(errors="replace")) > _LONGEST_FILE_NAME for part in name.split("/")
    ):
        return True
    has_suffix_or_folder = re.search(r"\S\.\w+$|^\S*/", name)
    return not has_suffix_or_folder and (len(name.split()) > 3 or ends_sentence(name))


def as_amounts(value: Any, option: str) -> str:
    """`split` or `draw` as the commands write them, such as 90/5/5."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        for split in value:
            check_choice(f"key in {option}", str(split), SPLITS)
        value = [value.get(split, 0) for split in SPLITS]
    numbers = list(value) if isinstance(value, Iterable) else []
    if len(numbers) != len(SPLITS) or not all(isinstance(number, Real) for number in numbers):
        raise InputError(f"{option} is {value!r:.60}. Give three numbers, for train, val and test.")
    return "/".join(f"{float(number):.9f}".rstrip("0").rstrip(".") for number in numbers)


def as_count(value: Any, option: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option} is {value!r:.60}. Give a whole number of {least} or more.")
    return int(value)


def as_columns(value: Any, kind: str) -> Chosen:
    """From the commands' text, from a mapping of parts to columns, or from columns in the parts' order."""
    parts, in_order = _PARTS[kind]
    if value is None:
        return {}
    if isinstance(value, Mapping):
        for part in value:
            check_choice("part in --columns", str(part), parts)
        return {part: as_column_names(names, "columns") for part, names in value.items()}
    if isinstance(value, str) and {",", "="} & set(value):
        return parse_columns(value, parts, in_order)
    if isinstance(value, str) and not value:
        return {}
    names = as_column_names(value.strip() if isinstance(value, str) else value, "columns")
    if len(names) == 1 and kind == "parallel":  # Each language has a file of its own.
        return {"source": names, "target": names}
    if len(names) == 1 or len(in_order) == 1:
        return {parts[0]: names}
    return {in_order[0]: names[:1], in_order[1]: names[1:]}


def as_column_names(value: Any, option: str) -> tuple[str, ...]:
    """One column or several, each by its name or its number."""
    columns = _listed(value)
    if not columns or not all(isinstance(column, str | Integral) for column in columns):
        raise InputError(f"{option} has {value!r:.60} for a column. Give its name, or its number from 1.")
    return tuple(map(str, columns))


def as_languages(value: Any) -> Languages:
    if not value:
        return UNKNOWN
    if isinstance(value, str):
        return parse_languages(value)
    codes = _listed(value)
    if len(codes) != 2:
        raise InputError(f'languages is {value!r:.60}. Give the source and the target, as in ("en", "de").')
    return parse_language(str(codes[0]), "--languages"), parse_language(str(codes[1]), "--languages")


def as_checks(value: Any) -> Sequence[str]:
    return [str(check) for check in _listed(value or ())]


def as_document_ids(value: Any) -> Sequence[str]:
    """Each file of ids, or TEXT=IDS."""
    if isinstance(value, Mapping):
        return [
            f"{as_path(text, 'document_ids')}={as_path(ids, 'document_ids')}" for text, ids in value.items()
        ]
    return [as_path(ids, "document_ids") for ids in _listed(value or ())]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not is_path(value) else [value]
