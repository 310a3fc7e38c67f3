"""How well HINT's two heads do their own jobs on held-out texts."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import pearsonr, rankdata

Scored = NDArray[np.floating]
"""[2, pairs]: a head's outputs, then their targets."""

_RESAMPLES = 500


def correlation(scored: Scored) -> float:
    """Pearson's r, or 0 when either side is constant, as an untrained head is."""
    if scored.shape[1] < 2 or not np.ptp(scored, axis=1).all():
        return 0.0
    return float(pearsonr(*scored).statistic)


def auc(scored: Scored) -> float:
    """The chance that a pair in the right order outscores one in the wrong order. Ties count half."""
    right = scored[1] == 1
    positives, negatives = int(right.sum()), int((~right).sum())
    if not positives or not negatives:
        return 0.5
    return float((rankdata(scored[0])[right].mean() - (positives + 1) / 2) / negatives)


def with_interval(statistic: Callable[[Scored], float], texts: Sequence[Scored]) -> tuple[float, list[float]]:
    """The statistic over all texts' pairs, and its 95% bootstrap interval. Texts are resampled whole."""
    picks = np.random.default_rng(0).integers(len(texts), size=(_RESAMPLES, len(texts)))
    resampled = [statistic(np.concatenate([texts[i] for i in pick], axis=1)) for pick in picks]
    return statistic(np.concatenate(texts, axis=1)), np.quantile(resampled, [0.025, 0.975]).tolist()
