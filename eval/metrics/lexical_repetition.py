"""LR-n: the share of texts in which some 4-gram occurs at least n times."""

from collections.abc import Sequence

from longloom.eval.metrics.tokens import Tokens, count_ngrams

ORDER = 4


def most_occurrences(text: Tokens) -> int:
    """How often the text's commonest 4-gram occurs, overlaps included; 0 if it has none."""
    return max(count_ngrams(text, ORDER).values(), default=0)


def lexical_repetition(occurrences: Sequence[int], n: int) -> float:
    return sum(count >= n for count in occurrences) / len(occurrences) if occurrences else 0.0
