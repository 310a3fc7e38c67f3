"""D-n: distinct n-grams over all n-grams of a set of texts (Li et al., 2016)."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from longloom.eval.metrics.tokens import NgramCounts


def rows(ngrams_by_text: Sequence[NgramCounts]) -> list[list[float]]:
    """For each text: the n-grams that it is first to have, all its n-grams, those that no other text has,
    and its part in `jackknife_excess`."""
    holders = defaultdict(list)
    for text, ngrams in enumerate(ngrams_by_text):
        for ngram in ngrams:
            holders[ngram].append(text)
    table: list[list[float]] = [[0, ngrams.total(), 0, 0] for ngrams in ngrams_by_text]
    for texts, count in Counter(map(tuple, holders.values())).items():
        first = table[texts[0]]
        first[0] += count
        if len(texts) == 1:
            first[2] = count
        else:
            first[3] += (-1) ** len(texts) * count**2
    return table


def without_each(table: NDArray[np.int64]) -> NDArray[np.float64]:
    """The score without each text in turn, from `rows`."""
    first, total, alone, _ = table.T
    return (first.sum() - alone) / np.maximum(1, total.sum() - total)


def jackknife_excess(table: NDArray[np.int64]) -> float:
    """By how much the jackknife overstates the variance, from `rows`.

    If m(S) n-grams are held by exactly the texts S, the variance of the number of distinct n-grams is
    estimated by Σ m(S)² over the S of one text, minus over those of two, plus over those of three, and so
    on. The jackknife has the first term alone.
    """
    return int(table[:, 3].sum()) / max(1, int(table[:, 1].sum())) ** 2
