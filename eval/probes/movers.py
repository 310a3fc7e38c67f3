"""Word mover's similarity over contextual embeddings, after MoverScore (Zhao et al., 2019)."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog

from longloom.data_shards.teacher import Teacher

Words = tuple[NDArray[np.floating], NDArray[np.floating]]
"""A sentence's unit vectors, [words, width], and their weights, which sum to 1."""

_STORIES_AT_ONCE = 64
_MOST_SENTENCES = 200  # Every two sentences of a story are compared.


def _costs(one: Words, other: Words) -> NDArray[np.floating]:
    return np.sqrt(np.maximum(0, 2 - 2 * one[0] @ other[0].T))


def movers_distance(one: Words, other: Words) -> float:
    """The least cost of moving one sentence's weights onto the other's, at Euclidean distances."""
    rows, columns = len(one[1]), len(other[1])
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.kron(np.ones(rows), np.eye(columns))])
    # The last sum follows from the others, and with it rounding could leave no solution.
    return float(linprog(_costs(one, other).ravel(), A_eq=sums[:-1], b_eq=[*one[1], *other[1]][:-1]).fun)


def greatest_similarity(sentences: Sequence[Words]) -> float | None:
    """1 minus the least distance between two of them. None if there are not two."""

    def bound(pair: tuple[Words, Words]) -> float:
        """No plan is cheaper than one in which each word goes to its nearest."""
        costs = _costs(*pair)
        return max(costs.min(1) @ pair[0][1], costs.min(0) @ pair[1][1])

    least = math.inf
    for pair in sorted(combinations(sentences, 2), key=bound):
        if bound(pair) < least:
            least = min(least, movers_distance(*pair))
    return None if least == math.inf else 1 - least


def story_similarities(
    stories: Sequence[Sequence[str]], encoder: Teacher, report: Callable[[float], None]
) -> list[float | None]:
    """Each story's greatest, or None for one too long. A word weighs its inverse frequency among them."""
    stories = [story if len(story) <= _MOST_SENTENCES else () for story in stories]
    every = [text for story in stories for text in story]
    if not every:
        return [None] * len(stories)
    frequency = Counter(token for tokens in encoder.tokens(every) for token in set(tokens))

    def weighted(tokens: list[str], vectors: NDArray[np.floating]) -> Words:
        weights = np.log([(len(every) + 1) / max(1, frequency[token]) for token in tokens])
        return vectors, weights / weights.sum()

    found: list[float | None] = []
    for start in range(0, len(stories), _STORIES_AT_ONCE):
        batch = stories[start : start + _STORIES_AT_ONCE]
        embedded = iter(encoder.embed_words([text for story in batch for text in story]))
        for story in batch:
            found.append(
                greatest_similarity([weighted(*own) for own in islice(embedded, len(story)) if own[0]])
            )
        report(len(found))
    return found
