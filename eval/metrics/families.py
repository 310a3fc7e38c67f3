"""What must be known of a metric to work from its statistics alone, which are a row for each text."""

import math
import re
from collections.abc import Callable, Sequence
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


def _has_weight(row: Sequence[float]) -> bool:
    return bool(row[1])


@dataclass(frozen=True)
class Family:
    formula: Callable[[list], float]
    """Turns a sum of rows into the score."""
    scale: Scale
    lower_is_better: bool | None
    why_missing: str = "There is nothing to measure."
    """What to say where no row measures anything. {n} stands for the N in the metric's name."""
    measures: Callable[[Sequence[float]], bool] = _has_weight
    """Whether a row's text gave the metric anything to measure."""


_NO_TEXT = "Every text is empty."
_NO_REFERENCE = "Every reference is empty."
_UNTRAINED = "The head gives every pair of sentences the same score, as one that was never trained does."

_FAMILIES = {
    "ppl": Family(lambda sums: math.exp(ratio(sums)), Scale.POSITIVE, True, _NO_REFERENCE),
    "bpb": Family(ratio, Scale.POSITIVE, True, _NO_REFERENCE),
    "b-N": Family(
        bleu.from_counts, Scale.SHARE, False, "There are no {n}-grams to compare.", bleu.has_ngrams
    ),
    "lr-N": Family(ratio, Scale.SHARE, True, "No text is long enough to have 4-grams."),
    "sr-N": Family(ratio, Scale.COSINE, True, "No text has two sentences to compare, its prompt included."),
    "d-N": Family(ratio, Scale.SHARE, False, "No text is long enough to have {n}-grams."),
    "relatedness": Family(ratio, Scale.SHARE, False, _NO_TEXT),
    "order": Family(ratio, Scale.SHARE, False, _NO_TEXT),
    "similarity-r": Family(ratio, Scale.COSINE, False, _UNTRAINED),
    "order-auc": Family(ratio, Scale.SHARE, False, _UNTRAINED),
    "preference": Family(ratio, Scale.SHARE, False),
    "z": Family(ratio, Scale.UNBOUNDED, None),
    "bleu": Family(sacre.bleu_from_counts, Scale.RESAMPLED, False, _NO_REFERENCE, sacre.has_reference),
    "doc-bleu": Family(sacre.bleu_from_counts, Scale.RESAMPLED, False, _NO_REFERENCE, sacre.has_reference),
    "chrf": Family(sacre.chrf_from_counts, Scale.RESAMPLED, False, _NO_REFERENCE, sacre.has_reference),
    "length-ratio": Family(ratio, Scale.RESAMPLED, None, _NO_REFERENCE),
    "repeated-ngrams": Family(ratio, Scale.RESAMPLED, True, "No translated sentence has two tokens."),
    "repeated-ngrams-reference": Family(ratio, Scale.RESAMPLED, None, "No reference has two tokens."),
    "iterations": Family(ratio, Scale.RESAMPLED, True),
    "log2-length": Family(ratio, Scale.RESAMPLED, None),
}


def family_of(metric: str) -> Family:
    """Of any other figure nothing is known, so it has neither bounds nor a direction."""
    return _FAMILIES.get(re.sub("-[0-9]+$", "-N", metric), Family(ratio, Scale.UNBOUNDED, None))


def measured_texts(metric: str, rows: Sequence[Sequence[float]]) -> int:
    """How many texts gave the metric anything to measure. With none it is missing."""
    return sum(map(family_of(metric).measures, rows))


def why_missing(metric: str) -> str:
    return family_of(metric).why_missing.format(n=metric.rpartition("-")[2])


def distinct_order(metric: str) -> int:
    """The n of D-n, whose rows depend on one another, and 0 for any other metric."""
    return int(metric[2:]) if re.fullmatch("d-[0-9]+", metric) else 0
