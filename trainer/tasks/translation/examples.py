"""From a parallel record to a training example, and from examples to a packed batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray

from longloom.data_shards.corpus import Record
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR, Pieces
from longloom.trainer.backbones.output_layer import Targets
from longloom.trainer.backbones.packing import spans_of
from longloom.trainer.backbones.truncation import start_of
from longloom.trainer.tasks.translation.canvas import (
    Tokens,
    closed,
    pack_sources,
    pack_targets,
    sample_kept,
    slot_targets,
    with_separators,
)
from longloom.trainer.tasks.translation.model import TranslationBatch

_MARKERS = 2  # A lone sentence's separator and end token.


@dataclass(frozen=True)
class Passage:
    """Aligned sentences, as token ids, that fit the window on both sides."""

    source: list[list[int]]
    target: list[list[int]]
    cut_from: int = 0
    """If it is one pair of sentences that did not fit: the characters of that pair."""

    @property
    def source_tokens(self) -> int:
        return sum(map(len, self.source))


@dataclass(frozen=True)
class TranslationExample:
    passage: Passage
    inputs: Tokens
    predictions: int
    """The first so many inputs predict something."""
    rows: Tokens
    labels: Tokens
    weights: NDArray[np.float64]
    count: int
    """What it adds to the number by which the summed loss is divided."""

    @property
    def tokens(self) -> int:
        return self.passage.source_tokens + len(self.inputs)


def sample_passage(
    record: Record, pieces: Pieces, window: int, random: np.random.Generator
) -> Passage | None:
    """A run of whole sentences, within a budget of tokens that is uniform in (0, window].

    It grows from a random sentence to the right and, at the document's end, to the left. That sentence
    stays whatever the budget, and is cut only if it exceeds the window. None if no pair has two sides.
    """
    pairs = [pair for pair in zip(record["source"], record["target"], strict=True) if all(pair)]
    if not pairs:
        return None

    @cache
    def encoded(index: int) -> tuple[list[int], list[int]]:
        sides = zip(pairs[index], (pieces.encode, pieces.encode_target), strict=True)
        source, target = (encode(start_of(text, window, encode)) for text, encode in sides)
        return source, target

    budget, start = int(random.integers(1, window + 1)), int(random.integers(len(pairs)))
    source, target = encoded(start)
    if len(source) > window or len(target) + _MARKERS > window:
        return Passage([source[:window]], [target[: window - _MARKERS]], cut_from=sum(map(len, pairs[start])))
    chosen, sizes = [start], (len(source), len(target) + _MARKERS)
    for index in chain(range(start + 1, len(pairs)), range(start - 1, -1, -1)):
        source, target = encoded(index)
        sizes = sizes[0] + len(source), sizes[1] + len(target) + 1
        if max(sizes) > budget:
            break
        chosen.append(index)
    chosen.sort()
    return Passage([encoded(index)[0] for index in chosen], [encoded(index)[1] for index in chosen])


def insertion_example(
    passage: Passage, temperature: float, random: np.random.Generator, count: int = 1
) -> TranslationExample:
    """A random canvas. Its loss is the mean over its slots, and it counts as `count` examples."""
    target = with_separators(passage.target)
    kept = sample_kept(target, random)
    slots, labels, weights = slot_targets(target, kept, temperature)
    size = int(kept.sum())
    return TranslationExample(
        passage, closed(target[kept]), size, slots, labels, weights * count / size, count
    )


def left_to_right_example(passage: Passage) -> TranslationExample:
    """Each token predicts the next, and a sentence's last one end-of-slot. It counts as so many tokens."""
    target = with_separators(passage.target)
    following = np.roll(target, -1)
    labels, size = np.where(following == SEPARATOR, END_OF_SLOT, following), len(target)
    return TranslationExample(passage, target, size, np.arange(size), labels, np.ones(size), count=size)


def collate(examples: Sequence[TranslationExample], term: str) -> TranslationBatch:
    """Neighbours with the very same passage share one encoding of its source."""
    groups = [list(group) for _, group in groupby(examples, lambda example: id(example.passage))]
    target = pack_targets([example.inputs for example in examples])
    if len(groups) < len(examples):
        target = replace(target, readers=spans_of([sum(len(e.inputs) for e in group) for group in groups]))
    firsts = np.cumsum([0, *(example.predictions for example in examples)])

    def joined(arrays: Sequence[NDArray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(arrays))

    return TranslationBatch(
        source=pack_sources([group[0].passage.source for group in groups]),
        target=target,
        rows=joined(
            [
                start + np.arange(e.predictions)
                for start, e in zip(target.starts.tolist(), examples, strict=False)
            ]
        ),
        targets=Targets(
            rows=joined([first + example.rows for first, example in zip(firsts, examples, strict=False)]),
            labels=joined([example.labels for example in examples]),
            weights=joined([example.weights for example in examples]).float(),
        ),
        counts={
            term: sum(example.count for example in examples),
            "predictions": sum(example.predictions for example in examples if example.count),
            "tokens": sum(example.tokens for example in examples if example.count),
            "truncated_texts": sum(example.passage.cut_from > 0 for example in examples),
        },
    )
