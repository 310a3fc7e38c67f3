"""LR-n: the share of texts in which some 4-gram occurs at least n times."""

from collections.abc import Sequence

from longloom.eval.metrics.tokens import Tokens, count_ngrams

ORDER = 4


def most_occurrences(text: Tokens) -> int:
    """How often the text's commonest 4-gram occurs, overlaps included; 0 if it has none."""
    return max(count_ngrams(text, ORDER).values(), default=0)


def rows(occurrences: Sequence[int], n: int) -> list[list[float]]:
    """A text without a 4-gram is left out: lower is better, so it would reward writing nothing."""
    return [[int(count >= n), int(count > 0)] for count in occurrences]
