"""The n-grams of a text's tokens."""

from collections import Counter
from collections.abc import Sequence

NgramCounts = Counter[tuple[str, ...]]


def count_ngrams(tokens: Sequence[str], order: int) -> NgramCounts:
    return Counter(tuple(tokens[start : start + order]) for start in range(len(tokens) - order + 1))
