"""Canvases, and what each of their slots is taught to insert (Stern et al., 2019)."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.packing import Packed

Tokens = NDArray[np.int64]


def with_separators(sentences: Sequence[Sequence[int]]) -> Tokens:
    """A target: each sentence after its separator."""
    return np.array(list(chain.from_iterable((SEPARATOR, *sentence) for sentence in sentences)), np.int64)


def closed(canvas: Tokens) -> Tokens:
    """With the end token, which gives the last slot a right neighbour."""
    return np.append(canvas, END)


def pack_sources(sources: Sequence[Sequence[Sequence[int]]]) -> Packed:
    """Sources, each a list of sentences. They have no separators: only sentence positions tell them apart."""
    return Packed.of(
        [list(chain.from_iterable(source)) for source in sources],
        [np.repeat(np.arange(len(source)), [len(sentence) for sentence in source]) for source in sources],
    )


def pack_targets(targets: Sequence[Tokens]) -> Packed:
    """A token belongs to the sentence of the separator to its left."""
    return Packed.of(targets, [np.cumsum(target == SEPARATOR) - 1 for target in targets])


def sample_kept(target: Tokens, random: np.random.Generator) -> NDArray[np.bool_]:
    """Which tokens are on the canvas: every separator, and a uniform subset, of uniform size, of the rest."""
    kept = target == SEPARATOR
    others = random.permutation(np.flatnonzero(~kept))
    kept[others[: random.integers(len(others) + 1)]] = True
    return kept


def slot_targets(
    target: Tokens, kept: NDArray[np.bool_], temperature: float
) -> tuple[Tokens, Tokens, NDArray[np.float64]]:
    """(slot, label, weight) for each entry of the sparse targets. Slot k follows canvas token k.

    Token i of a missing span has the weight softmax(-|centre - i| / τ), and an empty span has end-of-slot
    with weight 1. So each slot's weights sum to 1.
    """
    anchors = np.flatnonzero(kept)
    spans = np.diff(anchors, append=len(target)) - 1
    # A kept token stands for the end-of-slot of an empty span after it.
    slots = np.cumsum(kept) - 1
    entries = np.flatnonzero(~kept | (spans[slots] == 0))
    slots = slots[entries]
    distances = np.abs(anchors[slots] + (spans[slots] + 1) / 2 - entries)
    # Rounding down lowers all of a span's distances alike, to a least of 0, so no small τ gives 0 / 0.
    scores = np.exp(-np.floor(distances) / temperature)
    labels = np.where(kept[entries], END_OF_SLOT, target[entries])
    return slots, labels, scores / np.bincount(slots, scores)[slots]
