"""Two files whose lines belong together."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.text import read_lines


class UnequalLengthsError(InputError):
    """One of two aligned files ends before the other."""


def read_aligned(source: Path, target: Path, encoding: str | None = None) -> Iterator[tuple[str, str]]:
    """Each pair of lines. Blank lines at the ends of the files are no part of them."""
    blank_pairs, parted = 0, 0
    pairs = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    for number, (left, right) in enumerate(pairs, 1):
        if left is None or right is None:
            parted = parted or number
        if not (left or "").strip() and not (right or "").strip():
            blank_pairs += 1
        elif left is None or right is None:
            short, long = (source, target) if left is None else (target, source)
            raise UnequalLengthsError(
                f"{short} and {long} part at line {parted}: the first has ended and the second goes on. "
                "Aligned files need the same number of lines."
            )
        else:
            yield from [("", "")] * blank_pairs
            blank_pairs = 0
            yield left, right
