"""A system's score over its seeds, and whether it really differs from another's. No model is needed."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance

from scipy.special import stdtr

from longloom.errors import InputError
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import Definition, Rows, settings_of
from longloom.eval.metrics.table import USER_SETTING, definition_of
from longloom.eval.statistics.bootstrap import ROUNDING, Gap, least_p
from longloom.eval.statistics.jackknife import Jackknife, critical_t, interval_between_texts


@dataclass(frozen=True)
class Estimate:
    """The mean over seeds. The 95% interval is the variation between texts; `seed_sd` is between seeds."""

    value: float
    low: float | None
    high: float | None
    seeds: int
    seed_sd: float | None


def estimate(metric: str, runs: Sequence[Findings]) -> Estimate:
    """`runs` are one system's seeds on the same texts. Without statistics, or with one text, no interval.

    A metric that is missing in any run has no estimate, and is an error.
    """
    values = _values(metric, runs)
    definition = _definition(metric, runs)
    rows = _statistics(metric, runs)
    bounds = interval_between_texts(definition, values, rows) if rows else None
    low, high = bounds or (None, None)
    return Estimate(fmean(values), low, high, len(runs), stdev(values) if len(runs) > 1 else None)


def paired_test(metric: str, system: Sequence[Findings], baseline: Sequence[Findings]) -> Gap | None:
    """`system` minus `baseline`, each a list of seeds. None where it is missing, or without the
    statistics of two texts.

    A difference must hold for other texts and, where there are several seeds, for other seeds too. The
    more cautious of those two t-tests gives p and the interval.
    """
    runs = [*system, *baseline]
    rows = _statistics(metric, runs)
    if not rows:
        return None
    definition = _definition(metric, runs)
    texts = min(map(definition.measured_texts, rows))
    if texts < 2:
        return None
    values = _values(metric, system), _values(metric, baseline)
    sides = rows[: len(system)], rows[len(system) :]
    ours, theirs = (Jackknife.of(definition, side) for side in sides)
    difference = fmean(values[0]) - fmean(values[1])
    paired = float(((ours.effects.mean(0) - theirs.effects.mean(0)) ** 2).sum())

    between_texts = paired
    gap_variance = definition.of_set.gap_variance if definition.of_set else None
    if gap_variance and all(len(run.samples) == len(rows[0]) for run in runs):
        between_texts = gap_variance(_texts(system), _texts(baseline), definition.n, difference)
    tests = [(between_texts, texts - 1.0)]
    if len(rows) > 2:
        tests += _between_seeds(values, (ours, theirs), paired, texts)

    reach = max(critical_t(freedom) * math.sqrt(spread) for spread, freedom in tests)
    if abs(difference) < ROUNDING:
        return Gap(difference, difference - reach, difference + reach, 1.0)
    ps = [2 * stdtr(freedom, -abs(difference) / math.sqrt(spread)) for spread, freedom in tests if spread]
    p = float(max(*ps, least_p(definition, *sides), sys.float_info.min))
    if p > 0.05:  # Also where too few texts differ, the interval must not claim more than p does.
        reach = max(reach, abs(difference))
    return Gap(difference, difference - reach, difference + reach, p)


def holm(ps: Sequence[float]) -> list[float]:
    """The p-values in their own order, corrected for being so many (Holm, 1979)."""
    corrected = [0.0] * len(ps)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        highest = min(1.0, max(highest, (len(ps) - rank) * ps[index]))
        corrected[index] = highest
    return corrected


def _between_seeds(
    values: Sequence[Sequence[float]], sides: Sequence[Jackknife], paired: float, texts: int
) -> list[tuple[float, float]]:
    """The gap's variance over seeds and texts together, with its degrees of freedom, unless it has none.

    The seeds' scores already vary with the luck of each text. So only that part of the texts' variance is
    added which all seeds share, as Obuchowski and Rockette do for readers and cases.
    """
    several = [(own, side) for own, side in zip(values, sides, strict=True) if len(own) > 1]
    # A system of one seed is taken to vary as much as the other one does.
    weights = [1 / len(own) + (len(several) == 1) for own, _ in several]
    parts = [
        (weight * variance(own), len(own) - 1) for weight, (own, _) in zip(weights, several, strict=True)
    ]
    noise = sum(weight * side.noise for weight, (_, side) in zip(weights, several, strict=True))
    parts.append((max(0.0, paired - noise), texts - 1))
    total = sum(part for part, _ in parts)
    if total < ROUNDING**2:
        return []
    return [(total, total**2 / sum(part**2 / freedom for part, freedom in parts))]  # Satterthwaite's.


def _definition(metric: str, runs: Sequence[Findings]) -> Definition:
    signatures = [run.signatures.get(metric, "") for run in runs]
    if len({settings_of(signature).get(USER_SETTING) for signature in signatures}) > 1:
        raise InputError(
            f"These scores of {metric} come from different code: {' and '.join(dict.fromkeys(signatures))}. "
            "Evaluate all the runs with the same metric."
        )
    return definition_of(metric, signatures[0])


def _texts(runs: Sequence[Findings]) -> list[list[str]]:
    return [[story["text"] for story in run.samples] for run in runs]


def _values(metric: str, runs: Sequence[Findings]) -> list[float]:
    if not runs or any(metric not in run.metrics for run in runs):
        raise InputError(f"Not every run has been scored on {metric}. Evaluate each with --metrics {metric}.")
    values = []
    for run in runs:
        value = run.metrics[metric]
        if value is None:
            raise InputError(f"{metric} could not be measured. {run.missing[metric]} Leave it out.")
        values.append(value)
    return values


def _statistics(metric: str, runs: Sequence[Findings]) -> list[Rows] | None:
    if any(metric not in run.statistics for run in runs):
        return None
    rows = [run.statistics[metric] for run in runs]
    if len(set(map(len, rows))) > 1 or len({run.test_set for run in runs} - {""}) > 1:
        raise InputError(
            f"These scores of {metric} come from different texts. Evaluate all on the same split and --limit."
        )
    return rows
