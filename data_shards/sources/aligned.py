"""Two files whose lines belong together."""

from collections.abc import Iterator
from itertools import zip_longest

from longloom.data_shards.sources.files import File
from longloom.errors import InputError


def read_aligned(source: File, target: File) -> Iterator[tuple[int, str, str]]:
    """Each pair of lines, stripped and numbered. Blank lines at the ends of the files are no part of them."""
    last_filled = first_end = first_gap = 0
    for number, (left, right) in enumerate(zip_longest(source.lines(), target.lines()), 1):
        if left is None or right is None:
            first_end = first_end or number
        pair = (left or "").strip(), (right or "").strip()
        if not any(pair):
            continue
        if first_end:
            short, long = (source, target) if left is None else (target, source)
            # Files of different lengths more often part at a break that one of them lacks than at the end.
            hint = (
                f" Look first at line {first_gap}, which is empty in only one of them." if first_gap else ""
            )
            raise InputError(
                f"{short} and {long} part at line {first_end}: the first has ended and the second goes on. "
                f"Aligned files need the same number of lines.{hint}"
            )
        if not first_gap and not all(pair):
            first_gap = number
        for blank in range(last_filled + 1, number):
            yield blank, "", ""
        last_filled = number
        yield number, *pair
