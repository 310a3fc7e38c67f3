"""D-n: distinct n-grams over all n-grams of a set of texts (Li et al., 2016).

Its paired test is by permutation. A bootstrap would repeat texts, which is what D-n measures.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.text.ngrams import NgramCounts, count_ngrams
from longloom.eval.metrics.definition import Definition, MetricRows, Scale, SetStatistics
from longloom.eval.metrics.texts import Stories
from longloom.eval.metrics.tokens import tokenize

PERMUTATIONS = 1024
_SEED = 12345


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


class _Ngrams(NamedTuple):
    """An entry of `hashes` and `holders` for each n-gram of each text, and one of `totals` for each text."""

    hashes: NDArray[np.int64]
    holders: NDArray[np.int64]
    totals: NDArray[np.int64]


def permutation_variance(
    system: Sequence[Sequence[str]], baseline: Sequence[Sequence[str]], n: int, difference: float
) -> float:
    """How the gap in D-n varies when each prompt's texts change sides at random. A side is a list of runs."""
    swaps = np.random.default_rng(_SEED).integers(2, size=(len(system[0]), PERMUTATIONS), dtype=np.bool_)
    ours, theirs = ([_ngrams(tuple(texts), n) for texts in side] for side in (system, baseline))
    # So many pairs that every run of a side is in equally many.
    pairs = range(math.lcm(len(ours), len(theirs)))
    gaps = np.mean([_gaps(ours[k % len(ours)], theirs[k % len(theirs)], swaps) for k in pairs], axis=0)
    # A real difference would pass for variation, wherever more texts stay than change sides.
    return float(np.mean((gaps - difference * (1 - 2 * swaps.mean(0))) ** 2))


@lru_cache(maxsize=16)  # A baseline is compared with every system.
def _ngrams(texts: tuple[str, ...], n: int) -> _Ngrams:
    hashes: list[int] = []
    totals = []
    for tokens in map(tokenize, texts):
        hashes += map(hash, zip(*(tokens[start:] for start in range(n)), strict=False))
        totals.append(max(0, len(tokens) - n + 1))
    return _Ngrams(np.array(hashes, np.int64), np.repeat(np.arange(len(texts)), totals), np.array(totals))


def _gaps(ours: _Ngrams, theirs: _Ngrams, swaps: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Ours minus theirs for each column of `swaps`, [texts, permutations]."""
    _, ngrams, counts = np.unique(np.r_[ours.hashes, theirs.hashes], return_inverse=True, return_counts=True)
    holders = np.r_[ours.holders, theirs.holders + len(swaps)]
    # Most n-grams occur once, and simply go where their text goes.
    is_single = counts[ngrams] == 1
    singles = np.bincount(holders[is_single], minlength=2 * len(swaps))
    recurring = holders[~is_single][np.argsort(ngrams[~is_single])]
    sizes = counts[counts > 1]
    starts = sizes.cumsum() - sizes
    # The holders of the others: for each number of occurrences, a table of [occurrences, n-grams].
    tables = [recurring[starts[sizes == size] + np.arange(size)[:, None]] for size in np.unique(sizes)]

    def distinct(chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        found, bits = np.einsum("t,tp", singles, chosen), np.packbits(chosen, axis=1)
        for table in tables:
            found += np.unpackbits(np.bitwise_or.reduce(bits[table]), axis=1).sum(0, dtype=np.int32)
        return found / np.maximum(1, np.einsum("t,tp", np.r_[ours.totals, theirs.totals], chosen))

    return distinct(np.r_[~swaps, swaps]) - distinct(np.r_[swaps, ~swaps])


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    ngrams = [count_ngrams(text, metric.n) for text in stories.tokens]
    return MetricRows(rows(ngrams), f"texts:{len(ngrams)}|{stories.token_settings}")


def _unlike_paper(settings: Mapping[str, str], records: int | None) -> str:
    if settings.get("texts") == str(records):
        return ""
    return f"it falls as a set grows, and the paper's has {records} texts"


DISTINCT = Definition(
    "d-N",
    "Diversity: the distinct {n}-grams as a share of all {n}-grams in the texts",
    lower_is_better=False,
    scale=Scale.SHARE,
    measure=_measure,
    why_missing="No text is long enough to have {n}-grams.",
    of_set=SetStatistics(without_each, jackknife_excess, permutation_variance),
    other_names=("distinct", "dist"),
    unlike_paper=_unlike_paper,
)
