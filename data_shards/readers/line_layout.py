"""Which lines of a file are segments and which are marks.

An empty line may be an empty translation or a break between documents. Only another file can tell.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise

from longloom.data_shards.readers.documents import Side
from longloom.data_shards.readers.marks import CLOSING, OPENING


def is_tag(line: str) -> bool:
    return line.strip().lower() in (OPENING, CLOSING)


def segment_lines(lines: Sequence[str], side: Side) -> list[int]:
    """The line, from 0, of each sentence of a side that was read from these lines."""
    numbered = enumerate(lines)
    sentences = chain.from_iterable(document.sentences for document in side.documents)
    return [next(number for number, line in numbered if line.strip() == each) for each in sentences]


def usual_places(sizes: Sequence[int]) -> Iterator[list[int]]:
    """The segments' lines with no marks, with one between or before documents, and with tags around them."""
    owners = [document for document, size in enumerate(sizes) for _ in range(size)]
    for first, between in ((0, 0), (0, 1), (1, 1), (1, 2)):
        yield [number + first + between * document for number, document in enumerate(owners)]


def pick(lines: Sequence[str], places: Sequence[int]) -> list[str] | None:
    """The lines at these places, if all the others are marks."""
    if places and places[-1] >= len(lines):
        return None
    wanted = set(places)
    if any(line and not is_tag(line) for number, line in enumerate(lines) if number not in wanted):
        return None
    return [lines[number] for number in places]


def cut(sentences: Sequence[str], sizes: Sequence[int]) -> list[list[str]]:
    return [list(sentences[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]
