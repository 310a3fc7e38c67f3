"""The paired permutation test of D-n. A bootstrap would repeat texts, which is what D-n measures."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longloom.eval.metrics.tokens import tokenize

PERMUTATIONS = 1024
_SEED = 12345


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
    hashes, totals = list[int](), []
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
