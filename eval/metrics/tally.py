"""A corpus metric as counts for each document, which can be summed in any mix and then scored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Sentences = Sequence[str]


@dataclass(frozen=True)
class Tally:
    """`rows[d]` holds document d's counts, and `formula` turns a sum of rows into the score."""

    rows: Sequence[Sequence[float]]
    formula: Callable[[list], float]
    settings: str

    @property
    def value(self) -> float:
        return self.formula(add_rows(self.rows))


def add_rows(rows: Sequence[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*rows, strict=True)]


def ratio(counts: Sequence[float]) -> float:
    """The first count over the second, or 0 for a resample that holds nothing to measure."""
    return counts[0] / counts[1] if counts[1] else 0.0
