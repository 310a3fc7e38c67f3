"""Z-scores of the similarities: in sum for a split, and in full for one text."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longloom.eval.metrics.definition import Rows
from longloom.eval.metrics.heads import correlation_rows
from longloom.eval.metrics.table import definition_of
from longloom.eval.representations.similarities import TextSimilarities, Values
from longloom.eval.statistics.jackknife import interval_between_texts

_EXAMPLES = 3
_NO_CORRELATION = "A correlation needs pairs of sentences that differ in both of its measures."
_NO_Z_SCORE = "A z-score needs similarities that vary, and these are too few or all the same."


@dataclass(frozen=True)
class Norm:
    """Each measure's mean and standard deviation in a population."""

    moments: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, population: Sequence[Values]) -> "Norm":
        joined = {name: np.concatenate([own[name] for own in population]) for name in population[0]}
        return cls({name: (v.mean(), v.std()) for name, v in joined.items() if len(v) and v.std() > 1e-9})

    def scores(self, values: Values) -> Values:
        """Without the measures that do not vary, and so have no z-score."""
        return {name: (values[name] - mean) / spread for name, (mean, spread) in self.moments.items()}


@dataclass(frozen=True)
class Norms:
    pairs: Norm
    segments: Norm

    @classmethod
    def of(cls, texts: Sequence[TextSimilarities]) -> "Norms":
        return cls(Norm.of([text.pairs for text in texts]), Norm.of([text.segments for text in texts]))


def _listed(places: Sequence[dict[str, Any]], values: Values, norm: Norm) -> list[dict[str, Any]]:
    scores = norm.scores(values)
    return [
        place
        | {
            name: {"raw": float(raw[i]), "z": float(scores[name][i]) if name in scores else None}
            for name, raw in values.items()
        }
        for i, place in enumerate(places[: len(values["state"])])
    ]


def of_text(text: TextSimilarities, norms: Norms) -> dict[str, Any]:
    """Sentences are numbered from 1."""
    numbers = range(1, len(text.sentences) + 1)
    figures = {
        "sentences": text.sentences,
        "pairs": _listed(
            [{"sentences": list(pair)} for pair in combinations(numbers, 2)], text.pairs, norms.pairs
        ),
        "swaps": _listed([{"sentences": [k, k + 1]} for k in numbers[:-1]], text.swaps, norms.segments),
        "heads": {name: matrix.tolist() for name, matrix in text.heads.items()},
    }
    above = np.triu_indices(len(numbers), 1)
    alike = text.heads["similarity"][above] if "similarity" in text.heads else text.pairs["state"]
    doubts = misplacement(text.heads["order"]) if "order" in text.heads else None
    missing = {
        f"{key}/{name}/z": _NO_Z_SCORE
        for key, values, norm in (("pairs", text.pairs, norms.pairs), ("swaps", text.swaps, norms.segments))
        for name in values
        if name not in norm.moments
    }
    return figures | {
        "missing": missing,
        "most_alike": [int(side[alike.argmax()]) + 1 for side in above],
        "most_out_of_place": None if doubts is None else int(doubts.argmax()) + 1,
    }


def misplacement(order: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each sentence, the mean probability that a pair with it is the wrong way round."""
    wrong = np.triu(1 - order, 1)
    return (wrong.sum(0) + wrong.sum(1)) / (len(order) - 1)


def of_split(
    texts: Sequence[TextSimilarities], teacher: Sequence[NDArray[np.floating]], norms: Norms
) -> dict[str, Any]:
    """`teacher` holds its cosines for each text's pairs."""
    sentences: dict[str, Any] = {}
    for name in ("state", "mean"):
        for other, targets in (("teacher", teacher), ("overlap", [text.pairs["overlap"] for text in texts])):
            scored = [np.stack([text.pairs[name], own]) for text, own in zip(texts, targets, strict=True)]
            sentences[f"{name}_with_{other}"] = _with_interval("similarity-r", correlation_rows(scored))
    scores = [norms.segments.scores(text.swaps) for text in texts]
    segments = {
        name: {
            "cosine": float(np.concatenate([text.swaps[name] for text in texts]).mean()),
            "z": _with_interval("z", [[z[name].sum(), len(z[name])] for z in scores])
            if name in scores[0]
            else None,
        }
        for name in ("state", "mean")
    }
    missing = {
        f"sentences/{name}": _NO_CORRELATION for name, own in sentences.items() if own["value"] is None
    }
    missing |= {f"segments/{name}/z": _NO_Z_SCORE for name, own in segments.items() if own["z"] is None}
    counts = {
        "texts": len(texts),
        "pairs": sum(len(text.pairs["state"]) for text in texts),
        "swaps": sum(len(text.swaps["state"]) for text in texts),
        "truncated_texts": sum(text.is_cut for text in texts),
    }
    return {
        "counts": counts,
        "sentences": sentences,
        "segments": segments,
        "examples": _examples(texts, norms.pairs),
        "missing": missing,
    }


def _with_interval(name: str, rows: Rows) -> dict[str, Any]:
    metric = definition_of(name)
    if not metric.measured_texts(rows):
        return {"value": None, "interval": None}
    value = float(metric.score(rows))
    return {"value": value, "interval": interval_between_texts(metric, [value], [rows])}


def _examples(texts: Sequence[TextSimilarities], norm: Norm) -> list[dict[str, Any]]:
    """The pairs on which the states and the words disagree most, each way."""
    if not {"state", "overlap"} <= set(norm.moments):
        return []

    def lead(place: tuple[TextSimilarities, int]) -> float:
        scores = norm.scores({name: values[place[1]] for name, values in place[0].pairs.items()})
        return float(scores["state"] - scores["overlap"])

    def listed(text: TextSimilarities, row: int) -> dict[str, Any]:
        places = [{"sentences": list(two)} for two in combinations(text.sentences, 2)]
        return _listed(places, text.pairs, norm)[row]

    found: list[dict[str, Any]] = []
    for extremes in (heapq.nlargest, heapq.nsmallest):
        every = ((text, row) for text in texts for row in range(len(text.pairs["state"])))
        pairs = [listed(*place) for place in extremes(_EXAMPLES, every, key=lead)]
        found += [pair for pair in pairs if pair not in found]
    return found
