"""How far a score would move on other texts, from leaving out each text in turn (Tukey, 1958)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from longloom.eval.metrics.definition import Definition, Rows, Scale
from longloom.eval.statistics import bootstrap


@dataclass(frozen=True)
class Jackknife:
    """Of one system's runs on the same two or more texts."""

    effects: NDArray[np.float64]
    """[runs, texts]: each text's pull on each score, scaled so that the squares sum to its variance."""
    excess: float
    """By how much that overstates the variance of the runs' mean."""

    @classmethod
    def of(cls, metric: Definition, runs: Sequence[Rows]) -> "Jackknife":
        tables = [np.array(rows) for rows in runs]
        without = np.array([_without_each(metric, table) for table in tables])
        texts = without.shape[1]
        effects = (without.mean(1, keepdims=True) - without) * math.sqrt((texts - 1) / texts)
        if not metric.of_set:
            return cls(effects, 0.0)
        # An n-gram that two texts share is counted for both, so the jackknife is at worst twice too high.
        excesses = [metric.of_set.jackknife_excess(table) for table in tables]
        excess = np.clip(excesses, 0, (effects**2).sum(1) / 2)
        return cls(effects, float(excess.sum()) / len(runs) ** 2)

    @property
    def variance(self) -> float:
        """Of the runs' mean."""
        plain = float((self.effects.mean(0) ** 2).sum())
        return max(plain - self.excess, plain / 2)

    @property
    def noise(self) -> float:
        """Of two or more runs: the part of one run's variance that the others do not share."""
        return float(self.effects.var(0, ddof=1).sum())


def _without_each(metric: Definition, table: NDArray[np.float64]) -> Sequence[float]:
    if metric.of_set:
        return metric.of_set.without_each(table)
    return [metric.formula(others) for others in (table.sum(0) - table).tolist()]


def critical_t(freedom: float) -> float:
    """The standard errors on each side of a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def interval_between_texts(
    metric: Definition, values: Sequence[float], runs: Sequence[Rows]
) -> list[float] | None:
    """The 95% interval of the mean of the runs' values. One measured text alone has none."""
    value = fmean(values)
    texts = min(metric.measured_texts(rows) for rows in runs)
    if texts < 2:
        return None
    if metric.scale is Scale.RESAMPLED:
        return bootstrap.interval(*(bootstrap.Tally(rows, metric.formula) for rows in runs))
    t = critical_t(texts - 1)
    reach = t * math.sqrt(Jackknife.of(metric, runs).variance)
    if metric.scale is Scale.SHARE:
        # Wilson's interval, for as many coin flips as would vary this much. It stays open at 0 and at 1.
        # B-n without a match is a float next to 0, as in NLTK.
        pull = reach**2 / (value * (1 - value)) if 1e-12 < value < 1 else t**2 / texts
        middle = value + pull / 2
        half = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        low, high = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
        return [max(0.0, min(low, value)), min(1.0, max(high, value))]
    if metric.scale is Scale.POSITIVE:
        factor = math.exp(min(reach / value, 50)) if value else 1.0  # Two texts could overflow it.
        return [value / factor, value * factor]
    if metric.scale is Scale.UNBOUNDED:
        return [value - reach, value + reach]
    return [max(-1.0, value - reach), min(1.0, value + reach)]
