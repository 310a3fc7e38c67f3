"""The values of a JSON file, one at a time: those of JSON Lines, or the items of an array."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from longloom.data_shards.sources.files import MAX_LINE_CHARACTERS, File
from longloom.errors import InputError

_SPACE = re.compile(r"[\s\ufeff\x1a]*")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return found


_decode = json.JSONDecoder(strict=False, object_pairs_hook=_object).raw_decode


def read_json(file: File) -> Iterator[tuple[int, Any]]:
    """Each value with the number of its first line."""
    stream = _Stream(file)
    has_arrays = _is_array("\n".join(file.head).strip())
    while stream.peek():
        if not has_arrays:
            yield stream.line, stream.value()
            continue
        mark = stream.take("[")
        while mark != "]" and stream.peek() != "]":
            yield stream.line, stream.value()
            mark = stream.take(",]")
        if mark != "]":
            stream.take("]")


def _is_array(head: str) -> bool:
    """Whether a bracket opens the list of all records, and not the first record, a list of sentences."""
    try:
        first, end = _decode(head)
    except (ValueError, KeyError, RecursionError):
        return head.startswith("[")
    is_chat = isinstance(first, list) and all(isinstance(item, dict) and "role" in item for item in first)
    has_objects = isinstance(first, list) and any(isinstance(item, dict) for item in first) and not is_chat
    return isinstance(first, list) and (end == len(head) or has_objects)


class _Stream:
    """Holds no more of the text than the value at hand needs."""

    def __init__(self, file: File) -> None:
        self.line = 1
        self._file = file
        self._blocks = file.blocks()
        self._text = ""
        self._position = 0

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            self._advance(space.end() if space else self._position)
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self._fault(self.line, f"is not JSON (expecting {' or '.join(marks)})")
        self._position += 1
        return mark

    def value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # A fault well before the end of what was read is one that more text cannot mend.
                is_cut = len(self._text) - error.pos < 20 or error.msg.startswith("Unterminated")
                place = min(error.pos, len(self._text.rstrip()))
                line = self.line + self._text.count("\n", self._position, place)
                if not (is_cut and self._read_more()):
                    raise self._fault(line, f"is not JSON ({error.msg})") from None
            except KeyError as error:
                raise InputError(
                    f"{self._file}, line {self.line}, has the key {error} twice. Keep one."
                ) from None
            except (RecursionError, ValueError):
                raise self._fault(
                    self.line, "is nested too deeply or holds a number that is too long"
                ) from None
            else:
                self._advance(end)
                return value

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is unread, so that a long value is parsed only a few times."""
        parts = [self._text[self._position :]]
        unread = size = len(parts[0])
        if unread > MAX_LINE_CHARACTERS:
            raise self._fault(self.line, f"opens a value of over {MAX_LINE_CHARACTERS:,} characters")
        for block in self._blocks:
            parts.append(block)
            size += len(block)
            if size > min(2 * unread, MAX_LINE_CHARACTERS):
                break
        self._text = "".join(parts)
        self._position = 0
        return size > unread

    def _fault(self, line: int, fault: str) -> InputError:
        option = self._file.reading.format_option
        return InputError(
            f"{self._file.at(line)}, {fault}. Write one JSON object a line, or give `{option} lines` for "
            "plain text."
        )
