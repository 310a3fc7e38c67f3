"""What must be known of a metric to work from its statistics alone, which are a row for each text."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from longloom.eval.metrics import bleu, sacre
from longloom.eval.metrics.tally import ratio

Rows = list[list[float]]


class Scale(Enum):
    """How a metric's interval is made."""

    SHARE = auto()  # From 0 to 1.
    COSINE = auto()  # From -1 to 1.
    POSITIVE = auto()
    UNBOUNDED = auto()
    RESAMPLED = auto()


@dataclass(frozen=True)
class Family:
    formula: Callable[[list], float]
    """Turns a sum of rows into the score."""
    scale: Scale
    lower_is_better: bool | None


_FAMILIES = {
    "ppl": Family(lambda sums: math.exp(ratio(sums)), Scale.POSITIVE, True),
    "bpb": Family(ratio, Scale.POSITIVE, True),
    "b-N": Family(bleu.from_counts, Scale.SHARE, False),
    "lr-N": Family(ratio, Scale.SHARE, True),
    "sr-N": Family(ratio, Scale.COSINE, True),
    "d-N": Family(ratio, Scale.SHARE, False),
    "relatedness": Family(ratio, Scale.SHARE, False),
    "order": Family(ratio, Scale.SHARE, False),
    "similarity-r": Family(ratio, Scale.COSINE, False),
    "order-auc": Family(ratio, Scale.SHARE, False),
    "preference": Family(ratio, Scale.SHARE, False),
    "z": Family(ratio, Scale.UNBOUNDED, None),
    "bleu": Family(sacre.bleu_from_counts, Scale.RESAMPLED, False),
    "doc-bleu": Family(sacre.bleu_from_counts, Scale.RESAMPLED, False),
    "chrf": Family(sacre.chrf_from_counts, Scale.RESAMPLED, False),
    "length-ratio": Family(ratio, Scale.RESAMPLED, None),
    "repeated-ngrams": Family(ratio, Scale.RESAMPLED, True),
    "repeated-ngrams-reference": Family(ratio, Scale.RESAMPLED, None),
    "iterations": Family(ratio, Scale.RESAMPLED, True),
    "log2-length": Family(ratio, Scale.RESAMPLED, None),
}


def family_of(metric: str) -> Family:
    """A figure that is no metric, such as a tuned setting, has no direction."""
    return _FAMILIES.get(re.sub("-[0-9]+$", "-N", metric), Family(ratio, Scale.COSINE, None))


def distinct_order(metric: str) -> int:
    """The n of D-n, whose rows depend on one another, and 0 for any other metric."""
    return int(metric[2:]) if re.fullmatch("d-[0-9]+", metric) else 0
