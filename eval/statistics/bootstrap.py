"""Intervals and paired tests (Koehn, 2004) that resample whole documents, whose sentences vary together."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from longloom.eval.metrics.tally import Tally

RESAMPLES = 1000
ROUNDING = 1e-12
_SEED = 12345


@dataclass(frozen=True)
class Gap:
    """A system's score minus the baseline's, its 95% interval, and the two-sided p of no difference."""

    difference: float
    low: float
    high: float
    p: float


def interval(tally: Tally) -> list[float]:
    return interval_of_mean([tally])


def interval_of_mean(tallies: Sequence[Tally]) -> list[float]:
    """Of several runs on the same documents."""
    return _middle([fmean(scores) for scores in zip(*map(_resampled, tallies), strict=True)])


def paired_gap(system: Tally, baseline: Tally) -> Gap:
    gaps = [ours - theirs for ours, theirs in zip(_resampled(system), _resampled(baseline), strict=True)]
    low, high = _middle(gaps)
    beyond_zero = min(sum(gap <= 0 for gap in gaps), sum(gap >= 0 for gap in gaps))
    # The sample itself counts as one draw, since so few resamples cannot show a p of 0.
    p = min(1.0, 2 * (beyond_zero + 1) / (RESAMPLES + 1))
    least = least_p([system.rows], [baseline.rows])
    if least > 0.05:  # Where too few documents differ, the interval must not claim more than p does.
        low, high = min(low, 0.0), max(high, 0.0)
    return Gap(system.value - baseline.value, low, high, max(p, least))


def least_p(ours: Sequence[Sequence[Sequence[float]]], theirs: Sequence[Sequence[Sequence[float]]]) -> float:
    """The chance that all the texts on which two equal systems differ favour the same one.

    A side holds each of its runs' rows.
    """
    import numpy as np

    first, second = np.array(ours).mean(0), np.array(theirs).mean(0)
    differing = np.count_nonzero((abs(first - second) > ROUNDING * abs(second)).any(axis=1))
    return min(1.0, 2 * 0.5 ** int(differing))


def _resampled(tally: Tally) -> list[float]:
    """The score of each resample. The draws depend only on the number of documents, which pairs systems."""
    import numpy as np

    rows = np.array(tally.rows, dtype=np.int64)
    random, size = np.random.default_rng(_SEED), len(rows)
    weights = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return [tally.formula((times @ rows).tolist()) for times in weights]


def _middle(values: list[float]) -> list[float]:
    import numpy as np

    return [float(bound) for bound in np.percentile(values, (2.5, 97.5))]
