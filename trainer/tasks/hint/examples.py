"""HINT's examples: human texts and their negatives, with what each head should say of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.perturbations import Kind, draw_negative
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.tasks.hint.layout import Story, StoryLayout
from longloom.trainer.tasks.hint.model import HintBatch, Pairs

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class StoryExample:
    story: Story
    human: bool
    """Whether it counts in L_LM."""
    places: Sequence[int] | None = None
    """Each sentence's place in the original, if it counts in L_Dis."""
    vectors: Vectors | None = None
    """The teacher's unit vector for each sentence, if it counts in L_Sen."""
    kind: Kind | None = None
    """Of a negative."""


def examples_of(
    draw: Draw,
    layout: StoryLayout,
    *,
    order: bool,
    vectors: tuple[Vectors, Vectors] | None,
    every_negative: bool = False,
) -> list[StoryExample]:
    """The human text, then its negative if a loss of HINT's reads it or `every_negative` is set.

    `vectors` are the teacher's for the text and for its neighbour, or None without L_Sen.
    """
    prompt, sentences = draw.record["prompt"], draw.record["sentences"]
    story = layout.story(prompt, sentences)
    kept = len(story.sen)
    pool = np.concatenate([vectors[0][:kept], vectors[1]]) if vectors else None
    found = [StoryExample(story, True, range(kept) if order else None, None if pool is None else pool[:kept])]
    if not (order or every_negative or vectors):
        return found
    others = draw.neighbour.record["sentences"] if draw.neighbour else []
    negative = draw_negative(kept, len(others), draw.random)
    if negative:
        places = negative.picks if order and negative.kind == "shuffle" else None
        if every_negative or places or pool is not None:
            texts = [*sentences[:kept], *others]
            changed = layout.story(prompt, [texts[pick] for pick in negative.picks])
            picked = None if pool is None else pool[negative.picks]
            found.append(StoryExample(changed, False, places, picked, negative.kind))
    return found


class _PairCollector:
    def __init__(self) -> None:
        self.texts = 0
        self._rows: list[int] = []
        self._columns: list[list[NDArray[np.generic]]] = [[np.empty(0)] for _ in range(4)]

    def add(self, rows: NDArray[np.int64], targets: NDArray[np.generic], wanted: NDArray[np.bool_]) -> None:
        """One text: its markers' rows, and two [K, K] matrices."""
        i, j = np.nonzero(wanted)
        if len(i):
            values = i + len(self._rows), j + len(self._rows), targets[i, j], np.full(len(i), 1 / len(i))
            for column, value in zip(self._columns, values, strict=True):
                column.append(value)
            self._rows.extend(rows.tolist())
            self.texts += 1

    def pairs(self) -> Pairs:
        i, j, targets, shares = (torch.from_numpy(np.concatenate(column)) for column in self._columns)
        return Pairs(
            torch.tensor(self._rows, dtype=torch.long), i.long(), j.long(), targets.float(), shares.float()
        )


def collate(examples: Sequence[StoryExample]) -> HintBatch:
    similarity, order = _PairCollector(), _PairCollector()
    label_rows: list[int] = []
    labels: list[int] = []
    start = 0
    for example in examples:
        story, size = example.story, len(example.story.sen)
        sen_rows, every_pair = start + np.array(story.sen), np.ones((size, size), dtype=bool)
        if example.human:
            label_rows.extend(range(start, start + len(story.labels)))
            labels.extend(story.labels)
        if example.vectors is not None:
            vectors = example.vectors[:size]
            similarity.add(sen_rows, np.clip(vectors @ vectors.T, 0, 1), every_pair)
        if example.places is not None:
            places = np.array(example.places[:size])
            order.add(sen_rows + 1, places[:, None] < places[None, :], np.triu(every_pair, 1))
        start += len(story.inputs)
    similarity_pairs, order_pairs = similarity.pairs(), order.pairs()
    stories = [example.story for example in examples if example.story.sen]
    return HintBatch(
        source=Packed.of([example.story.source for example in examples]),
        target=Packed.of([example.story.inputs for example in examples]),
        label_rows=torch.tensor(label_rows, dtype=torch.long),
        labels=torch.tensor(labels, dtype=torch.long),
        similarity=similarity_pairs,
        order=order_pairs,
        counts={
            "loss_lm": len(labels),
            "predictions": len(labels),
            "loss_order": order.texts,
            "loss_similarity": similarity.texts,
            "order_logit": len(order_pairs.i),
            "similarity_logit": len(similarity_pairs.i),
            "tokens": sum(len(story.source) + len(story.inputs) for story in stories),
            "truncated_texts": sum(story.truncated for story in stories),
        },
    )
