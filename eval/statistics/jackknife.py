"""How far a score would move on other texts, from leaving out each text in turn (Tukey, 1958)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from longloom.eval.metrics import distinct
from longloom.eval.metrics.families import Rows, Scale, distinct_order, family_of, measured_texts
from longloom.eval.metrics.tally import Tally
from longloom.eval.statistics import bootstrap


@dataclass(frozen=True)
class Jackknife:
    """Of one system's runs on the same two or more texts."""

    effects: NDArray[np.float64]
    """[runs, texts]: each text's pull on each score, scaled so that the squares sum to its variance."""
    excess: float
    """By how much that overstates the variance of the runs' mean."""

    @classmethod
    def of(cls, metric: str, runs: Sequence[Rows]) -> "Jackknife":
        tables, formula = [np.array(rows) for rows in runs], family_of(metric).formula
        if is_distinct := distinct_order(metric):
            without = np.array([distinct.without_each(table) for table in tables])
        else:
            without = np.array([[*map(formula, (table.sum(0) - table).tolist())] for table in tables])
        texts = without.shape[1]
        effects = (without.mean(1, keepdims=True) - without) * math.sqrt((texts - 1) / texts)
        if not is_distinct:
            return cls(effects, 0.0)
        # An n-gram that two texts share is counted for both, so the jackknife is at worst twice too high.
        excess = np.clip([distinct.jackknife_excess(table) for table in tables], 0, (effects**2).sum(1) / 2)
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


def critical_t(freedom: float) -> float:
    """The standard errors on each side of a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def interval_between_texts(metric: str, values: Sequence[float], runs: Sequence[Rows]) -> list[float] | None:
    """The 95% interval of the mean of the runs' values. One measured text alone has none."""
    family, value = family_of(metric), fmean(values)
    texts = min(measured_texts(metric, rows) for rows in runs)
    if texts < 2:
        return None
    if family.scale is Scale.RESAMPLED:
        return bootstrap.interval_of_mean([Tally(rows, family.formula, "") for rows in runs])
    t, variance = critical_t(texts - 1), Jackknife.of(metric, runs).variance
    reach = t * math.sqrt(variance)
    if family.scale is Scale.SHARE:
        # Wilson's interval, for as many coin flips as would vary this much. It stays open at 0 and at 1.
        # B-n without a match is a float next to 0, as in NLTK.
        pull = reach**2 / (value * (1 - value)) if 1e-12 < value < 1 else t**2 / texts
        middle, half = value + pull / 2, math.sqrt(pull * value * (1 - value) + pull**2 / 4)
        low, high = (middle - half) / (1 + pull), (middle + half) / (1 + pull)
        return [max(0.0, min(low, value)), min(1.0, max(high, value))]
    if family.scale is Scale.POSITIVE:
        factor = math.exp(min(reach / value, 50)) if value else 1.0  # Two texts could overflow it.
        return [value / factor, value * factor]
    if family.scale is Scale.UNBOUNDED:
        return [value - reach, value + reach]
    return [max(-1.0, value - reach), min(1.0, value + reach)]
