"""Texts that translate each other have lengths that go together. Files that are out of step do not."""

from collections.abc import Sequence
from math import log
from statistics import StatisticsError, correlation, pstdev

from longloom.data_shards.sources.files import File

_BLOCK = 100
_FEWEST_PAIRS = 30
_MAX_SHIFT = 5
# The logarithms of lengths correlate by about 0.9 in news, 0.8 in captions, and 0.2 between neighbours.
_ALIGNED = 0.6
_UNRELATED = 0.3
_SHARE_SHIFTED, _SHARE_UNRELATED = 0.1, 0.25  # Of the blocks.
_LEAST_SPREAD = 0.15  # Lengths that hardly vary show nothing.


class LengthCheck:
    """Takes the pairs of one input in order. It judges them block by block."""

    def __init__(self) -> None:
        self._block: list[tuple[int, float, float]] = []
        self._blocks = self._shifted = 0
        self._unrelated = self._first_unrelated = 0
        self._first_shift = (0, 0)

    def add(self, line: int, first: str, second: str) -> None:
        if first and second:
            self._block.append((line, log(len(first)), log(len(second))))
            if len(self._block) == _BLOCK:
                self._close_block()

    def check(self, file: File, what: str, are_translations: bool = True) -> None:
        """A system's output need not follow its references, so for that only a shift counts."""
        self._close_block()
        if self._shifted:
            line, shift = self._first_shift
            finding = (
                f"The pairs of {what} seem to be out of step by {abs(shift)} {file.unit}(s), first between "
                f"{file.unit}s {max(1, line - _BLOCK)} and {line + _BLOCK}: in {self._shifted} of "
                f"{self._blocks} stretches, the lengths agree only with those of other {file.unit}s. Mend "
                "the files there."
            )
            if self._shifted > _SHARE_SHIFTED * self._blocks:
                file.reading.stop_unless_allowed("misalignment", finding)
            file.tell(finding, is_warning=True)
        if are_translations and self._unrelated > _SHARE_UNRELATED * self._blocks:
            file.reading.stop_unless_allowed(
                "misalignment",
                f"The two sides of {what} do not look like translations of each other: in {self._unrelated} "
                f"of {self._blocks} stretches, first from {file.unit} {self._first_unrelated}, their "
                f"lengths do not correlate. Check that the {file.unit}s are aligned, and that the right "
                "files or --columns are given.",
            )

    def _close_block(self) -> None:
        block = self._block
        self._block = []
        pairs = [(first, second) for _, first, second in block]
        if len(pairs) < _FEWEST_PAIRS:
            return
        self._blocks += 1
        if _correlation(pairs) >= _UNRELATED:
            return
        self._unrelated = self._unrelated + 1
        self._first_unrelated = self._first_unrelated or block[0][0]
        firsts, seconds = zip(*pairs, strict=True)
        for shift in range(-_MAX_SHIFT, _MAX_SHIFT + 1):
            moved = list(zip(firsts[max(0, shift) :], seconds[max(0, -shift) :], strict=False))
            if _correlation(moved, if_unknown=0.0) > _ALIGNED:
                self._first_shift = self._first_shift if self._shifted else (block[0][0], shift)
                self._shifted += 1
                break


def _correlation(pairs: Sequence[tuple[float, float]], if_unknown: float = 1.0) -> float:
    if len(pairs) < _FEWEST_PAIRS - _MAX_SHIFT:
        return if_unknown
    firsts, seconds = zip(*pairs, strict=True)
    try:
        found = correlation(firsts, seconds)
    except StatisticsError:
        return if_unknown
    if found < _UNRELATED and min(pstdev(firsts), pstdev(seconds)) < _LEAST_SPREAD:
        return if_unknown
    return found
