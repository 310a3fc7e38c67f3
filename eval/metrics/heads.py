"""How well HINT's two heads do their own jobs on held-out texts."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy  # Its `stats` takes a second to import, and is loaded on first use.
from numpy.typing import NDArray

Scored = NDArray[np.floating]
"""[2, pairs]: a head's outputs, then their targets."""

_RESAMPLES = 500


def correlation(scored: Scored) -> float:
    """Pearson's r, or 0 when either side is constant, as an untrained head is."""
    if scored.shape[1] < 2 or not np.ptp(scored, axis=1).all():
        return 0.0
    return float(scipy.stats.pearsonr(*scored).statistic)


def auc(scored: Scored) -> float:
    """The chance that a pair in the right order outscores one in the wrong order. Ties count half."""
    right = scored[1] == 1
    positives, negatives = int(right.sum()), int((~right).sum())
    if not positives or not negatives:
        return 0.5
    return float((scipy.stats.rankdata(scored[0])[right].mean() - (positives + 1) / 2) / negatives)


def correlation_rows(texts: Sequence[Scored]) -> list[list[float]]:
    scored = np.concatenate(texts, axis=1, dtype=np.float64)
    if not (r := correlation(scored)):
        return [[0.0, 1] for _ in texts]
    x, y = scipy.stats.zscore(scored, axis=1)
    return _pseudo_values(r, (x * y - r * (x**2 + y**2) / 2) / len(x), texts)


def auc_rows(texts: Sequence[Scored]) -> list[list[float]]:
    """From the share of the other class that each pair beats, as DeLong's variance is."""
    scored = np.concatenate(texts, axis=1, dtype=np.float64)
    value, ranks, right = auc(scored), scipy.stats.rankdata(scored[0]), scored[1] == 1
    influences = np.zeros(len(ranks))
    if right.any() and not right.all():
        for own, sign in ((right, 1), (~right, -1)):
            beaten = (ranks[own] - scipy.stats.rankdata(scored[0][own])) / (~own).sum()
            influences[own] = sign * (beaten - beaten.mean()) / own.sum()
    return _pseudo_values(value, influences, texts)


def _pseudo_values(value: float, influences: Scored, texts: Sequence[Scored]) -> list[list[float]]:
    """A number for each text, from its pairs' influences. Their mean is the value, and varies as it does."""
    owners = np.repeat(np.arange(len(texts)), [text.shape[1] for text in texts])
    return [[value + len(texts) * own, 1] for own in np.bincount(owners, influences, len(texts)).tolist()]


def with_interval(statistic: Callable[[Scored], float], texts: Sequence[Scored]) -> tuple[float, list[float]]:
    """The statistic over all texts' pairs, and its 95% bootstrap interval. Texts are resampled whole."""
    picks = np.random.default_rng(0).integers(len(texts), size=(_RESAMPLES, len(texts)))
    resampled = [statistic(np.concatenate([texts[i] for i in pick], axis=1)) for pick in picks]
    return statistic(np.concatenate(texts, axis=1)), np.quantile(resampled, [0.025, 0.975]).tolist()
