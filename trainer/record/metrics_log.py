"""`metrics.jsonl`: a JSON object a line, each with its `step`."""

import json
from collections.abc import Mapping
from typing import Any

from longloom.errors import InputError
from longloom.storage.formats import append_text, write_text
from longloom.storage.locations import Location, read_from


def as_line(values: Mapping[str, float]) -> str:
    return json.dumps(values, allow_nan=False) + "\n"


class MetricsLog:
    def __init__(self, path: Location) -> None:
        self.path = path

    def append(self, line: Mapping[str, float]) -> None:
        append_text(self.path, as_line(line))

    def read_from(self, offset: int) -> tuple[list[dict[str, Any]], int]:
        """The finished lines after a byte offset, and the offset after them."""
        finished = _finished(read_from(self.path, offset))
        return self._parse(finished), offset + len(finished)

    def read(self) -> list[dict[str, Any]]:
        return self.read_from(0)[0]

    def read_on(self, place: tuple[int, bytes]) -> tuple[list[dict[str, Any]], tuple[int, bytes]]:
        """The lines after a place, and the place after them. A log that was rewound is read from its start.

        A place is an offset and the line before it. The first is (0, b"").
        """
        offset, last = place
        finished = _finished(read_from(self.path, offset - len(last)))
        if not finished.startswith(last):
            return self.read_on((0, b""))
        newest = finished[finished.rfind(b"\n", 0, -1) + 1 :]
        return self._parse(finished[len(last) :]), (offset - len(last) + len(finished), newest)

    def rewind(self, step: int) -> None:
        write_text(self.path, "".join(as_line(line) for line in self.read() if line["step"] <= step))

    def _parse(self, data: bytes) -> list[dict[str, Any]]:
        lines = []
        for text in filter(bytes.strip, data.splitlines()):
            try:
                line = json.loads(text)
                lines.append(line | {"step": int(line["step"])})
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{self.path} has a damaged line, {text[:60]!r}. Delete that line."
                ) from None
        return lines


def _finished(data: bytes) -> bytes:
    return data[: data.rfind(b"\n") + 1]
