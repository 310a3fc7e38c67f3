"""HINT's examples: human texts and their negatives, with what each head should say of them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from longloom.data_shards.corpus.stream import Draw
from longloom.data_shards.text.perturbations import KINDS, Kind, draw_negative
from longloom.trainer.backbones.huggingface.body import HuggingFaceShape
from longloom.trainer.backbones.loading import Shape
from longloom.trainer.backbones.packing import Borrowed, Packed, joined, spans_of
from longloom.trainer.tasks.hint.layout import Story, StoryLayout
from longloom.trainer.tasks.hint.model import HintBatch, Means, Pairs, Unwanted

Vectors = NDArray[np.float32]


class Share(Enum):
    """What is computed once for a negative and its text, under the same dropout. A padded model cannot."""

    NOTHING = auto()
    PROMPT = auto()
    BEGINNING = auto()
    """The prompt, and the tokens up to where the two first differ."""
    TEMPLATE = auto()
    """Also the tokens that all of a batch's sources begin with, for a decoder-only chat model."""

    @classmethod
    def most(cls, compile: bool) -> "Share":
        """Shared beginnings vary so much in length that fixed shapes would need more filler."""
        return cls.PROMPT if compile else cls.BEGINNING

    @classmethod
    def for_model(cls, shape: Shape, compile: bool, has_negatives: bool) -> "Share":
        if isinstance(shape, HuggingFaceShape):
            frame = shape.vocabulary.frame
            if not shape.is_packed or (compile and frame.decoder_only):
                return cls.NOTHING
            if frame.decoder_only and frame.template_tokens:
                return cls.TEMPLATE
        return cls.most(compile) if has_negatives else cls.NOTHING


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
    """Of one of HINT's negatives."""
    order_weight: float = 1.0
    """What its pairs count for in L_Dis."""
    unwanted_by: int | None = None
    """Of an objective's negative, that objective's place among those that make them."""

    @property
    def is_negative(self) -> bool:
        return self.kind is not None or self.unwanted_by is not None


def examples_of(
    draw: Draw,
    layout: StoryLayout,
    *,
    order: bool,
    vectors: tuple[Vectors, Vectors] | None,
    every_negative: bool = False,
    kinds: Collection[Kind] = KINDS,
    unshuffled_weight: float = 1.0,
) -> list[StoryExample]:
    """The human text, then its negative if a loss of HINT's reads it or `every_negative` is set.

    `vectors` are the teacher's for the text and for its neighbour, or None without L_Sen.
    """
    prompt, sentences = draw.record["prompt"], draw.record["sentences"]
    encode = cache(layout.vocabulary.encode)  # The negative has most of the text's sentences.
    story = layout.story(prompt, sentences, encode=encode)
    kept = len(story.sen)
    pool = np.concatenate([vectors[0][:kept], vectors[1]]) if vectors else None
    own = None if pool is None else pool[:kept]
    found = [StoryExample(story, True, range(kept) if order else None, own, order_weight=unshuffled_weight)]
    if not (order or every_negative or vectors):
        return found
    others = draw.neighbour.record["sentences"] if draw.neighbour else []
    negative = draw_negative(kept, len(others), draw.random, kinds)
    if negative:
        places = negative.picks if order and negative.kind == "shuffle" else None
        if every_negative or places or pool is not None:
            texts = [*sentences[:kept], *others]
            changed = layout.story(prompt, [texts[pick] for pick in negative.picks], encode=encode)
            picked = None if pool is None else pool[negative.picks]
            found.append(StoryExample(changed, False, places, picked, negative.kind))
    return found


class _PairCollector:
    def __init__(self, opening: int | None) -> None:
        self.texts = 0
        self._opening = opening
        self._rows: list[int] = []
        self._sentences: list[NDArray[np.int64]] = []
        self._columns: list[list[NDArray[np.generic]]] = [[np.empty(0)] for _ in range(4)]

    def add(
        self,
        story: Story,
        rows: NDArray[np.int64],
        marker: int,
        targets: NDArray[np.generic],
        wanted: NDArray[np.bool_],
        weight: float = 1.0,
    ) -> None:
        """One text: the rows of its inputs, 0 to read at `<sen>` or 1 at `<dis>`, and two [K, K] matrices."""
        i, j = np.nonzero(wanted)
        if not len(i):
            return
        values = i + len(self._rows), j + len(self._rows), targets[i, j], np.full(len(i), weight / len(i))
        for column, value in zip(self._columns, values, strict=True):
            column.append(value)
        self._rows += [rows[place + marker] for place in story.sen]
        if self._opening is not None:
            self._sentences += [rows[places] for places in sentence_places(story, self._opening)]
        self.texts += 1

    def pairs(self) -> Pairs:
        i, j, targets, shares = (torch.from_numpy(np.concatenate(column)) for column in self._columns)
        rows, means = torch.tensor(self._rows, dtype=torch.long), None
        if self._opening is not None:
            lengths = torch.tensor([len(own) for own in self._sentences], dtype=torch.long)
            owners = torch.repeat_interleave(lengths)
            means = Means(joined([[], *self._sentences]), owners, 1 / lengths[owners])
        return Pairs(rows, i.long(), j.long(), targets.float(), shares.float(), means)


def sentence_places(story: Story, opening: int) -> list[slice]:
    """Where each sentence's tokens are the inputs. `opening` is the number of inputs before the first."""
    starts = [opening, *(place + 3 for place in story.sen)]
    return [slice(min(start, end), end + 1) for start, end in zip(starts, story.sen, strict=False)]


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def _packed(examples: Sequence[StoryExample], share: Share) -> tuple[Packed, Packed, list[NDArray[np.int64]]]:
    """The sources, the targets, and for each example the row of each of its inputs."""
    sources: list[list[int]] = []
    targets: list[list[int]] = []
    rows: list[NDArray[np.int64]] = []
    positions, readers, start = [], [], 0
    shares_beginnings = share in (Share.BEGINNING, Share.TEMPLATE)
    text = 0  # The latest that is no negative.
    for index, example in enumerate(examples):
        text = text if example.is_negative else index
        story, before, borrowed = example.story, examples[text], np.arange(0)
        follows_its_text = text != index and before.human and before.story.source == story.source
        if share is Share.NOTHING or not follows_its_text:
            sources.append(story.source)
            readers.append(0)
        elif shares_beginnings:  # Its last input is always its own, so that no target is empty.
            borrowed = rows[text][: _common_length(before.story.inputs, story.inputs[:-1])]
        targets.append(story.inputs[len(borrowed) :])
        positions.append(np.arange(len(borrowed), len(story.inputs)))
        rows.append(np.concatenate([borrowed, start + np.arange(len(targets[-1]))]))
        readers[-1] += len(targets[-1])
        start += len(targets[-1])
    target = Packed.of(targets)
    if share is not Share.NOTHING:
        target = replace(target, readers=spans_of(readers))
    if shares_beginnings:
        target = replace(target, positions=joined(positions), borrowed=_borrowed(rows))
    return _with_one_template(sources) if share is Share.TEMPLATE else Packed.of(sources), target, rows


def _borrowed(rows: Sequence[NDArray[np.int64]]) -> Borrowed:
    return Borrowed(**vars(spans_of([len(own) for own in rows])), rows=joined(rows))


def _with_one_template(sources: Sequence[list[int]]) -> Packed:
    """Only the first source holds the tokens that all begin with."""
    common = min(_common_length(sources[0], source) for source in sources)
    skipped = [0] + [common] * (len(sources) - 1)
    packed = Packed.of([source[skip:] for source, skip in zip(sources, skipped, strict=True)])
    positions, rows = [], []
    for source, skip, start in zip(sources, skipped, packed.starts.tolist(), strict=False):
        positions.append(np.arange(skip, len(source)))
        rows.append(np.concatenate([np.arange(skip), start - skip + positions[-1]]))
    return replace(packed, positions=joined(positions), borrowed=_borrowed(rows))


def _unwanted(
    examples: Sequence[StoryExample], rows: Sequence[NDArray[np.int64]], objective: int, opening: int
) -> Unwanted:
    found: list[tuple[int, int, int]] = []
    for index, example in enumerate(examples):
        if example.human:
            text = index
        elif example.unwanted_by == objective:
            last = sentence_places(example.story, opening)[-1]
            predicting = range(last.start - 1, last.stop - 1)  # A token is predicted at the one before.
            found += [(rows[index][place], example.story.labels[place], text) for place in predicting]
    return Unwanted(*torch.tensor(found, dtype=torch.long).reshape(-1, 3).T.contiguous())


def collate(
    examples: Sequence[StoryExample],
    share: Share = Share.NOTHING,
    *,
    opening: int = 0,
    reads_means: bool = False,
    objectives: int = 0,
) -> HintBatch:
    """`opening` is the length of the layout's, and `objectives` the number of those that make negatives."""
    source, target, rows = _packed(examples, share)
    similarity, order = (_PairCollector(opening if reads_means else None) for _ in range(2))
    label_rows: list[int] = []
    labels: list[int] = []
    for example, own in zip(examples, rows, strict=True):
        story, size = example.story, len(example.story.sen)
        every_pair = np.ones((size, size), dtype=bool)
        if example.human:
            label_rows.extend(own.tolist())
            labels.extend(story.labels)
        if example.vectors is not None:
            vectors = example.vectors[:size]
            similarity.add(story, own, 0, np.clip(vectors @ vectors.T, 0, 1), every_pair)
        if example.places is not None:
            places = np.array(example.places[:size])
            is_earlier = places[:, None] < places[None, :]
            order.add(story, own, 1, is_earlier, np.triu(every_pair, 1), example.order_weight)
    similarity_pairs, order_pairs = similarity.pairs(), order.pairs()
    stories = [example.story for example in examples if example.story.sen]
    return HintBatch(
        source=source,
        target=target,
        label_rows=torch.tensor(label_rows, dtype=torch.long),
        labels=torch.tensor(labels, dtype=torch.long),
        similarity=similarity_pairs,
        order=order_pairs,
        unwanted=[_unwanted(examples, rows, objective, opening) for objective in range(objectives)],
        counts={
            "stories": sum(example.human for example in examples),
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
