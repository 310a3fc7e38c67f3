"""Stories in JSON Lines, or in one JSON array."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.story import Reading, Story, explain_missing, find_columns
from longloom.data_shards.readers.text import MAX_LINE_CHARACTERS, read_lines

logger = logging.getLogger(__name__)

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*\}\s*')


def are_mostly_objects(lines: Sequence[str]) -> bool:
    """Whether these are JSON Lines, whatever stands above them, and must not pass for plain text."""
    filled = [line for line in lines if line.strip()]
    return 2 * sum(bool(_OBJECT.fullmatch(line)) for line in filled) > len(filled)


def read_json_lines(path: Path, reading: Reading) -> Iterator[Story]:
    without_prompt = Counter[bool]()
    for place, value in json_values(path, reading.encoding):
        story = _story(value, reading, f"{path}, {place}")
        without_prompt[story.prompt is None] += 1
        yield story
    if len(without_prompt) > 1:
        logger.warning(
            f"{without_prompt[True]} record(s) in {path} lack the prompt that the others have. Their first "
            "sentences serve instead."
        )


def json_values(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    lines = read_lines(path, encoding)
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    number, first = next(filled, (0, "[]"))
    if first.strip() in ("[", "{", "[{") or first.rstrip().endswith(","):
        first = _rest_of_document(path, first, lines)
    value, second = _parse(path, number, first), list(islice(filled, 1))
    if isinstance(value, list) and not second:
        yield from ((f"item {index}", item) for index, item in enumerate(value, 1))
        return
    yield f"line {number}", value
    for number, line in chain(second, filled):
        yield f"line {number}", _parse(path, number, line)


def _rest_of_document(path: Path, first: str, lines: Iterator[str]) -> str:
    parts, size = [first], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path} is too large for one JSON document. Save it as JSON Lines.")
    return "\n".join(parts)


def _parse(path: Path, number: int, text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        fault = f"line {number + error.lineno - 1}, column {error.colno}, is not JSON ({error.msg})"
    except (RecursionError, ValueError):
        fault = f"line {number}, is nested too deeply or holds a number that is too long"
    raise InputError(f"{path}, {fault}. Write one JSON object a line, or give another --format.")


def _story(value: Any, reading: Reading, place: str) -> Story:
    if not isinstance(value, dict):
        return Story(None, json_text(value, place))
    keys = list(value)
    columns = find_columns(keys, reading)
    if columns is None:
        raise InputError(f"{place}: {explain_missing(keys, reading, 'key')}")

    def field(index: int) -> str | list[str]:
        return json_text(value[keys[index]], f"{place}, key '{keys[index]}'")

    def joined(index: int) -> str:
        text = field(index)
        return text if isinstance(text, str) else " ".join(text)

    prompt = None if columns.prompt is None else joined(columns.prompt)
    return Story(
        prompt, field(columns.story[0]) if len(columns.story) == 1 else [*map(joined, columns.story)]
    )


def json_text(value: Any, place: str) -> str | list[str]:
    if value is None:
        return ""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str) for part in parts):
        raise InputError(f"{place}, is neither a text nor a list of sentences. Correct it.")
    if found := _NOT_TEXT.search("".join(parts)):
        raise InputError(
            f"{place}, holds \\u{ord(found[0]):04x}, which is not a character of text. Remove it."
        )
    text: str | list[str] = value
    return text
