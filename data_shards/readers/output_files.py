"""One file of generations, references or prompts: plain lines, `prompt|||story` lines or JSON Lines."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from longloom.data_shards.accents import join_accents
from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.folders import suffix
from longloom.data_shards.readers.json_lines import are_mostly_objects
from longloom.data_shards.readers.story_lines import SEPARATOR, has_title
from longloom.data_shards.readers.text import read_lines

log = logging.getLogger(__name__)

_CONTROL = re.compile(r"[\x00\x1b]")
_OPENS_JSON = re.compile(r'\s*(\[\s*)?\{\s*("[^"]*"\s*:|$)|\s*\[\s*("[^"]*"\s*(,|\]\s*$)|$)')


class Layout(StrEnum):
    AUTO = "auto"
    LINES = "lines"
    PROMPTED = "prompted"
    JSONL = "jsonl"


@dataclass(frozen=True)
class Source:
    """A file, its layout, and the command-line option that sets the layout, for messages."""

    path: Path
    layout: Layout = Layout.AUTO
    option: str = "--format"
    encoding: str | None = None


@dataclass(frozen=True)
class Entry:
    line: int
    text: str
    prompt: str | None = None
    references: tuple[str, ...] = ()


def read_entries(source: Source, *, as_prompts: bool = False) -> list[Entry]:
    """A file's entries. With `as_prompts`, a plain line is a prompt, and a record needs no text."""
    path = source.path
    lines = list(read_lines(path, source.encoding))
    layout = _detect_layout(source, lines) if source.layout == Layout.AUTO else source.layout
    numbered = enumerate(lines, 1)
    if layout == Layout.JSONL:
        entries = [_from_json(source, number, line, as_prompts) for number, line in numbered if line.strip()]
        _check_all_or_none(path, entries, "prompt", [entry.prompt is not None for entry in entries])
        _check_all_or_none(path, entries, "reference", [bool(entry.references) for entry in entries])
    elif layout == Layout.PROMPTED:
        entries = [_from_prompted(source, number, line) for number, line in numbered]
    elif as_prompts:
        entries = [Entry(number, "", _clean(line)) for number, line in numbered]
    else:
        entries = [Entry(number, _clean(line)) for number, line in numbered]
    if not entries:
        raise InputError(f"{path} is empty. Give a file with one entry on each line.")
    _warn_of_leftovers(path, entries)
    return entries


def _warn_of_leftovers(path: Path, entries: Sequence[Entry]) -> None:
    """Point to what is scored as text but was probably not generated."""
    if has_title(texts := [entry.text for entry in entries]):
        log.warning(f"{path}, line 1: {texts[0]!r} counts as a text. Remove it if it is a title.")
    if line := next((entry.line for entry in entries if _CONTROL.search(entry.text)), None):
        log.warning(f"{path}, line {line}: a colour code or a NUL counts as text. Remove it if it is not.")


def _clean(text: str) -> str:
    return join_accents(text).strip()


def _detect_layout(source: Source, lines: Sequence[str]) -> Layout:
    path, option = source.path, source.option
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    opens_json = filled and _OPENS_JSON.match(filled[0][1])
    if suffix(path) in (".jsonl", ".ndjson", ".json") or opens_json or are_mostly_objects(lines):
        return Layout.JSONL
    if suffix(path) in (".csv", ".tsv"):
        raise InputError(
            f"{path} is named like a table, whose header and other columns would be scored as text. Save "
            f"the texts one a line or as JSON Lines, or pass `{option} lines` if each line is a text."
        )
    marked = [number for number, line in filled if SEPARATOR in line]
    if not marked and 2 * sum("\t" in line.strip() for _, line in filled) > len(filled):
        raise InputError(
            f"Most lines of {path} hold a tab, so a prompt or another column would be scored as text. Write "
            f"prompt{SEPARATOR}story or the story alone, or pass `{option} lines` if each line is a text."
        )
    if not marked:
        return Layout.LINES
    if len(marked) == len(filled):
        if 2 * sum(line.count(SEPARATOR) > 1 for _, line in filled) > len(filled):
            raise InputError(
                f"Most lines of {path} have '{SEPARATOR}' more than once, so a further column would be "
                f"scored as text. Keep only prompt{SEPARATOR}story, or pass `{option} prompted` if all "
                f"after the first '{SEPARATOR}' is the story."
            )
        log.info(f"Reading {path} as prompt{SEPARATOR}story lines (`{option} lines` reads it as plain text).")
        return Layout.PROMPTED
    if 2 * len(marked) <= len(filled):
        log.warning(
            f"{path} has '{SEPARATOR}' on {len(marked)} of {len(filled)} lines, first on line {marked[0]}. "
            "It is read as part of the text."
        )
        return Layout.LINES
    bare = next(number for number, line in filled if SEPARATOR not in line)
    raise InputError(
        f"{path}, line {bare}: no '{SEPARATOR}', though {len(marked)} of {len(filled)} lines have one. Make "
        f"every line prompt{SEPARATOR}story, or pass `{option} lines` if '{SEPARATOR}' is part of the text."
    )


def _from_prompted(source: Source, number: int, line: str) -> Entry:
    if not line.strip():
        return Entry(number, "")
    prompt, separator, text = line.partition(SEPARATOR)
    if not separator:
        raise InputError(
            f"{source.path}, line {number}: no '{SEPARATOR}' between prompt and story. Add it, or pass "
            f"`{source.option} lines` if the file has no prompts."
        )
    return Entry(number, _clean(text), _clean(prompt))


def _from_json(source: Source, number: int, line: str, as_prompts: bool) -> Entry:
    place = f"{source.path}, line {number}"
    remedy = f"Write one whole JSON object on each line, or pass `{source.option} lines` for plain text."
    try:
        parsed = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}, column {error.colno}: not JSON ({error.msg}). {remedy}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{place}: nested too deeply, or with a number that is too long. {remedy}") from None
    if not isinstance(parsed, dict):
        raise InputError(f"{place}: not a JSON object. {remedy}")
    record = {key.strip().lower(): value for key, value in parsed.items()}

    text = _string(place, record, "text")
    if text is None and (sentences := _strings(place, record, "sentences")) is not None:
        text = " ".join(sentences)
    prompt = _string(place, record, "prompt")
    if (prompt if as_prompts else text) is None:
        wanted = "'prompt'" if as_prompts else "'text' or 'sentences'"
        raise InputError(
            f"{place}: no value for {wanted}; the keys are {list(parsed)}. Rename the key, or write "
            '"" for an empty one.'
        )
    reference = _string(place, record, "reference")
    references = ([] if reference is None else [reference]) + (_strings(place, record, "references") or [])
    return Entry(number, text or "", prompt, tuple(references))


def _string(place: str, record: dict[str, Any], key: str) -> str | None:
    value = record.get(key)
    if value is None:
        return None
    if not isinstance(value, str):
        lists = {"text": "sentences", "reference": "references"}
        hint = f", or put a list under '{lists[key]}'" if key in lists else ""
        raise InputError(f"{place}: '{key}' is {json.dumps(value)[:40]}. Make it a string{hint}.")
    return _decoded(place, key, value)


def _strings(place: str, record: dict[str, Any], key: str) -> list[str] | None:
    values = record.get(key)
    if values is None:
        return None
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InputError(f"{place}: '{key}' is {json.dumps(values)[:40]}. Make it a list of strings.")
    return [_decoded(place, key, value) for value in values]


def _decoded(place: str, key: str, value: str) -> str:
    # JSON can escape half of a character, as when an emoji is cut off; no tokenizer takes that.
    if half := re.search("[\ud800-\udfff]", value):
        raise InputError(f"{place}: '{key}' holds half of a character, {json.dumps(half[0])}. Remove it.")
    return _clean(value)


def _check_all_or_none(path: Path, entries: Sequence[Entry], key: str, present: list[bool]) -> None:
    if any(present) and not all(present):
        raise InputError(
            f"{path}, line {entries[present.index(False)].line}: no '{key}', though line "
            f"{entries[present.index(True)].line} has one. Give it in every record or in none."
        )
