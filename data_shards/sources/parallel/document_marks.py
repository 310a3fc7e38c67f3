"""Where documents start in text that has a segment a line: at empty lines, lines of tags or a new id."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from typing import NamedTuple

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError

OPENING = "<d>"
CLOSING = "</d>"

# A line that is a tag, or one element, as IWSLT's <title>...</title> and Europarl's <CHAPTER ID=1>.
_TAG_LINE = re.compile(r"<(/?)([a-zA-Z][\w:-]*+)(?:\s[^<>]*+)?/?>(?:.*</\2>)?", re.IGNORECASE)
_AROUND_TEXT = frozenset("a b code div em font g h1 h2 h3 h4 i li s seg span strong td u".split())  # noqa: SIM905
# A tag with neither attributes nor content is one of these, or else a word such as <unk> or <empty>.
_BARE = frozenset("article chapter d doc document eod p section speaker story talk text".split())  # noqa: SIM905
_METADATA = ("chapter", "doc", "talkid", "title", "url")
_LINES_TO_A_TAG = 500
_INSIDE_DOCUMENTS = ("p", "speaker")


class MarkedLine(NamedTuple):
    """A line of one file or of aligned files, or a sentence of a row, with a cell for each side."""

    line: int
    cells: tuple[str, ...]
    id: str = ""
    row: int = 0
    """Set where one row holds a whole document."""
    has_other_side: bool = False
    """Whether its row has text in a column that is not read, and so is no empty line."""

    @property
    def is_empty(self) -> bool:
        return not (any(self.cells) or self.has_other_side)

    def tag(self) -> str:
        """The tag that its cells hold in place of text, as "d" or "/d", or else ""."""
        tags = {tag_of(cell) for cell in self.cells if cell}
        return tags.pop() if len(tags) == 1 else ""


def tag_of(line: str) -> str:
    found = _TAG_LINE.fullmatch(line) if line.startswith("<") else None
    if not found or found[2].lower() in _AROUND_TEXT or (found[2].lower() == "p" and line.count("<") > 1):
        return ""
    is_word = line.lower().rstrip("/> ") == f"<{found[2].lower()}" and found[2].lower() not in _BARE
    return "" if is_word else (found[1] + found[2]).lower()


def is_d(line: str) -> bool:
    return line.strip().lower() in (OPENING, CLOSING)


@dataclass
class Survey:
    """What one pass over the segments shows of their marks."""

    segments: int = 0
    breaks: int = 0
    """Runs of empty lines that have text before and after them."""
    first_break: int = 0
    first_gap: int = 0
    """The first line with text on one side only."""
    has_openings: bool = False
    opens_with_tag: bool = False
    metadata_lines: int = 0
    has_ids: bool = False
    _after_empty: int = 0

    def add(self, segment: MarkedLine) -> None:
        self.has_ids = self.has_ids or bool(segment.id or segment.row)
        if segment.is_empty:
            self._after_empty = self._after_empty or segment.line
            return
        if self._after_empty and self.segments:
            self.breaks = self.breaks + 1
            self.first_break = self.first_break or self._after_empty
        if not self.segments:
            self.opens_with_tag = bool(segment.tag())
        if not all(segment.cells):
            self.first_gap = self.first_gap or segment.line
        if "<" in segment.cells[0]:
            self.has_openings = self.has_openings or segment.cells[0].lower() == OPENING
            self.metadata_lines += segment.tag() in _METADATA
        self.segments = self.segments + 1
        self._after_empty = 0

    def mark(self, file: File, has_lines: bool, ids_are_guessed: bool) -> str:
        """What parts the documents: "d", "tags", "ids", "empty" or "". Only lines can be marks."""
        marks = file.reading.marks
        has_ids = self.has_ids and not (ids_are_guessed and self.breaks)  # Empty lines outrank a guess.
        if marks == "none" or not has_lines:
            return "ids" if has_ids and marks != "none" else ""
        if marks == "d" and not self.has_openings:
            raise InputError(f"{file} has no {OPENING} line. Leave out --marks d.")
        if marks != "auto":
            return marks
        found = {
            "d": self.has_openings,
            "ids": has_ids,
            "tags": self.opens_with_tag or self.metadata_lines > max(1, self.segments // _LINES_TO_A_TAG),
            "empty": self.breaks,
        }
        return next((mark for mark in found if found[mark]), "")


def group(segments: Iterable[MarkedLine], mark: str, ledger: Ledger) -> Iterator[list[MarkedLine]]:
    """The segments of each document, without the marks. With no mark, each stands alone."""
    if mark == "ids":
        kept = (each for each in segments if each.id or each.row or not each.is_empty)
        for key, run in groupby(kept, lambda each: (each.id, each.row)):
            if any(key):
                yield list(run)
            else:
                yield from ([each] for each in run)
    elif mark == "empty":
        yield from (
            list(run) for is_empty, run in groupby(segments, lambda each: each.is_empty) if not is_empty
        )
    elif mark:
        yield from _between_tags(segments, mark, ledger)
    else:
        yield from ([each] for each in segments)


def _between_tags(segments: Iterable[MarkedLine], mark: str, ledger: Ledger) -> Iterator[list[MarkedLine]]:
    document: list[MarkedLine] = []
    is_open = False
    for segment in segments:
        tag = segment.tag()
        if not tag or (mark == "d" and tag not in ("d", "/d")):
            if is_open or document or not segment.is_empty:
                document.append(segment)
            continue
        if mark == "tags":
            ledger.drop("tag_lines", "".join(segment.cells))
        else:
            ledger.leave_out("markup", "".join(segment.cells))
        if tag.lstrip("/") not in _INSIDE_DOCUMENTS:
            if document:
                yield document
            document = []
            is_open = tag == "d"
    if document:
        yield document


def without_empty_end(segments: Iterable[MarkedLine]) -> Iterator[MarkedLine]:
    """Up to the last that has text or an id."""
    first_empty = MarkedLine(0, ())
    count = 0
    for segment in segments:
        if segment.is_empty and not (segment.id or segment.row):
            if not count:
                first_empty = segment
            count += 1
            continue
        if count:
            yield from (first_empty._replace(line=first_empty.line + n) for n in range(count))
            count = 0
        yield segment


def _id_in(line: str) -> str:
    """The last column, as in WMT's `domain<TAB>id`. OPUS has the document's file first."""
    columns = line.strip().split("\t")
    return columns[0 if columns[0].endswith((".xml", ".xml.gz")) else -1].strip()


def with_ids(segments: Iterable[MarkedLine], text: File, ids: File) -> Iterator[MarkedLine]:
    """Give each the id on the same line of `ids`."""
    names = map(_id_in, ids.lines())
    number = 0
    for number, (segment, name) in enumerate(zip(segments, chain(names, repeat("")), strict=False), 1):
        if not name and not segment.is_empty:
            raise InputError(
                f"{ids} and {text} part at line {number}: the text there has no id. Give an id for each line."
            )
        yield segment._replace(id=name)
    if any(names):
        raise InputError(
            f"{ids} and {text} part at line {number + 1}: the text has ended and the ids go on. Give an id "
            "for each line."
        )
