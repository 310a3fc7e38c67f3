"""What Project Gutenberg adds to a book: a header, a licence, and notes in square brackets."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from longloom.data_shards.sources.ledger import Ledger

_HEADER_LINES = 1000
_NOTE_LINES = 60

_START = re.compile(r"\W*\*\*\* ?START OF .{0,12}PROJECT GUTENBERG|\*END\*? ?THE SMALL PRINT", re.IGNORECASE)
_END = re.compile(r"\W*END OF (?:THE |THIS )?PROJECT GUTENBERG", re.IGNORECASE)
_NOTE = re.compile(
    r"\[_?(?:Illustration|Picture|Image|Frontispiece|Footnote|Sidenote|Transcriber|Copyright)", re.IGNORECASE
)


def number_books(lines: Iterator[str], ledger: Ledger) -> Iterator[tuple[int, str]]:
    """The books' own lines, each with the number of Gutenberg headers before it: 0 in a plain file."""
    head = list(islice(lines, _HEADER_LINES))
    book, inside, marker_lines = 0, not any(map(_START.match, head)), 0
    for line in chain(head, lines):
        if _START.match(line):
            # A long title pushes the marker's closing stars onto the next lines.
            book, inside, marker_lines = book + 1, True, 0 if line.rstrip().endswith("*") else 2
        elif marker_lines and line.strip():
            marker_lines = 0 if line.rstrip().endswith("*") else marker_lines - 1
        elif _END.match(line):
            inside = False
        elif inside:
            marker_lines = 0
            yield book, line
            continue
        if line.strip():
            ledger.drop("gutenberg_lines", line)


def without_notes(source: Iterable[str], ledger: Ledger) -> Iterator[str]:
    """The lines without `[Illustration: ...]` and its kin, which can nest and span paragraphs."""
    lines, ahead = iter(source), list[str]()
    while (line := ahead.pop(0) if ahead else next(lines, None)) is not None:
        parts, position = [], 0
        while note := _NOTE.search(line, position):
            parts.append(line[position : note.start()])
            position, depth = _close(line, note.start(), 0)
            ledger.drop("bracketed_notes", line[note.start() : position])
            if depth:
                ahead += islice(lines, _NOTE_LINES - len(ahead))
                # A note that never closes costs only the rest of its line.
                for index, later in enumerate(ahead):
                    end, depth = _close(later, 0, depth)
                    if not depth:
                        ledger.leave_out("bracketed_notes", "".join([*ahead[:index], later[:end]]))
                        line, position, ahead = later, end, ahead[index + 1 :]
                        break
        yield "".join(parts) + line[position:]


def _close(line: str, start: int, depth: int) -> tuple[int, int]:
    """The position after the bracket that closes the note, or the line's end, and the depth there."""
    for bracket in re.compile(r"[\[\]]").finditer(line, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end(), 0
    return len(line), depth
