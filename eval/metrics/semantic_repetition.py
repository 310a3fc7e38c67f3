"""SR-n: the mean over texts of the n largest teacher cosines between two of a text's sentences."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

# Enough to fill the teacher's batches, without holding a whole test set's embeddings.
_TEXTS_AT_ONCE = 512


def largest_cosines(texts: Sequence[Sequence[str]], embed: Embed, keep: int) -> Iterator[list[float]]:
    """For each text, given as sentences, the `keep` largest cosines of its pairs i < j, largest first."""
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        sentences = list(dict.fromkeys(sentence for text in chunk if len(text) > 1 for sentence in text))
        vectors = dict(zip(sentences, embed(sentences), strict=True)) if sentences else {}
        for text in chunk:
            if len(text) < 2:
                yield []
                continue
            matrix = np.stack([vectors[sentence] for sentence in text])
            cosines = (matrix @ matrix.T)[np.triu_indices(len(text), k=1)]
            # Rounding takes a repeated sentence's cosine just past 1.
            yield np.sort(cosines.clip(-1, 1))[::-1][:keep].tolist()


def rows(cosines_by_text: Sequence[Sequence[float]], n: int) -> list[list[float]]:
    """A text with fewer than n pairs gives the mean of those it has.

    One with no pair is left out: lower is better, so a 0 would reward a system for writing nothing.
    """
    return [[fmean(cosines[:n]), 1] if cosines else [0.0, 0] for cosines in cosines_by_text]
