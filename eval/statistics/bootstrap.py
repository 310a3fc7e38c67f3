"""Intervals and paired tests (Koehn, 2004) that resample whole documents, whose sentences vary together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from longloom.eval.metrics.definition import Definition, Row, Rows, add_rows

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


@dataclass(frozen=True)
class Tally:
    """`rows[d]` holds document d's counts, and `formula` turns a sum of rows into the score."""

    rows: Sequence[Row]
    formula: Callable[[list], float]
    settings: str = ""

    @property
    def value(self) -> float:
        return self.formula(add_rows(self.rows))


def interval(*runs: Tally) -> list[float]:
    """Of the mean of runs on the same documents."""
    return _middle([fmean(scores) for scores in zip(*map(_resampled, runs), strict=True)])


def paired_gap(metric: Definition, system: Rows, baseline: Rows) -> Gap:
    ours, theirs = Tally(system, metric.formula), Tally(baseline, metric.formula)
    gaps = [one - other for one, other in zip(_resampled(ours), _resampled(theirs), strict=True)]
    low, high = _middle(gaps)
    beyond_zero = min(sum(gap <= 0 for gap in gaps), sum(gap >= 0 for gap in gaps))
    # The sample itself counts as one draw, since so few resamples cannot show a p of 0.
    p = min(1.0, 2 * (beyond_zero + 1) / (RESAMPLES + 1))
    least = least_p(metric, [system], [baseline])
    if least > 0.05:  # Where too few documents differ, the interval must not claim more than p does.
        low, high = min(low, 0.0), max(high, 0.0)
    return Gap(ours.value - theirs.value, low, high, max(p, least))


def least_p(metric: Definition, ours: Sequence[Rows], theirs: Sequence[Rows]) -> float:
    """The chance that all the texts on which two equal systems differ favour the same one.

    A side holds each of its runs' rows.
    """
    first = np.mean([list(map(metric.own_part, rows)) for rows in ours], axis=0)
    second = np.mean([list(map(metric.own_part, rows)) for rows in theirs], axis=0)
    differing = np.count_nonzero((abs(first - second) > ROUNDING * abs(second)).any(axis=1))
    return min(1.0, 2 * 0.5 ** int(differing))


def _resampled(tally: Tally) -> list[float]:
    """The score of each resample. The draws depend only on the number of documents, which pairs systems."""
    rows = np.array(tally.rows)
    random = np.random.default_rng(_SEED)
    size = len(rows)
    weights = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return [tally.formula((times @ rows).tolist()) for times in weights]


def _middle(values: list[float]) -> list[float]:
    return [float(bound) for bound in np.percentile(values, (2.5, 97.5))]
