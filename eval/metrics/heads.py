"""How well HINT's two heads do their own jobs on held-out texts."""

from collections.abc import Sequence

import numpy as np
import scipy  # Its `stats` takes a second to import, and is loaded on first use.
from numpy.typing import NDArray

from longloom.eval.metrics.definition import Definition, Needs, Scale

Scored = NDArray[np.floating]
"""[2, pairs]: a head's outputs, then their targets."""

_UNTRAINED = "The head gives every pair of sentences the same score, as one that was never trained does."

SIMILARITY_CORRELATION = Definition(
    "similarity-r",
    "The correlation of the model's sentence similarities with the teacher's. Chance is 0",
    lower_is_better=False,
    scale=Scale.COSINE,
    needs=Needs.MODEL | Needs.TEACHER,
    why_missing=_UNTRAINED,
)
ORDER_AUC = Definition(
    "order-auc",
    "How well the model tells which of two sentences came first (AUC). Chance is 0.5",
    lower_is_better=False,
    scale=Scale.SHARE,
    needs=Needs.MODEL,
    why_missing=_UNTRAINED,
)


def can_be_scored(texts: Sequence[Scored]) -> bool:
    """Whether both the outputs and the targets vary. An untrained head's outputs do not."""
    return varies(texts, 0) and varies(texts, 1)


def varies(texts: Sequence[Scored], side: int) -> bool:
    values = np.concatenate([text[side] for text in texts])
    return bool(values.size and np.ptp(values))


def correlation_rows(texts: Sequence[Scored]) -> list[list[float]]:
    """Of Pearson's r."""
    if not can_be_scored(texts):
        return [[0.0, 0] for _ in texts]
    x, y = scipy.stats.zscore(np.concatenate(texts, axis=1, dtype=np.float64), axis=1)
    r = float(np.clip(np.mean(x * y), -1, 1))
    return _pseudo_values(r, (x * y - r * (x**2 + y**2) / 2) / len(x), texts)


def auc_rows(texts: Sequence[Scored]) -> list[list[float]]:
    """Of the chance that a pair in the right order outscores one in the wrong order. Ties count half.

    They come from the share of the other class that each pair beats, as DeLong's variance does.
    """
    if not can_be_scored(texts):
        return [[0.0, 0] for _ in texts]
    outputs, targets = np.concatenate(texts, axis=1, dtype=np.float64)
    ranks, right = scipy.stats.rankdata(outputs), targets == 1
    value = float((ranks[right].mean() - (right.sum() + 1) / 2) / (~right).sum())
    influences = np.zeros(len(ranks))
    for own, sign in ((right, 1), (~right, -1)):
        beaten = (ranks[own] - scipy.stats.rankdata(outputs[own])) / (~own).sum()
        influences[own] = sign * (beaten - beaten.mean()) / own.sum()
    return _pseudo_values(value, influences, texts)


def _pseudo_values(value: float, influences: Scored, texts: Sequence[Scored]) -> list[list[float]]:
    """A number for each text, from its pairs' influences. Their mean is the value, and varies as it does."""
    owners = np.repeat(np.arange(len(texts)), [text.shape[1] for text in texts])
    return [[value + len(texts) * own, 1] for own in np.bincount(owners, influences, len(texts)).tolist()]
