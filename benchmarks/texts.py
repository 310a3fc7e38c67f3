"""The examples that a training benchmark feeds to both sides."""

from dataclasses import dataclass

import numpy as np

from longloom.data_shards.corpus import Shard
from longloom.data_shards.stream import Draw, Entry
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint_examples import Example, examples_of
from longloom.trainer.tasks.story_layout import StoryLayout

_TEACHER_WIDTH = 384
_NO_SHARD = Shard("", 0, "", 0, "")


@dataclass(frozen=True)
class Lengths:
    """A log-normal fit to the BART tokens in a corpus's sentences."""

    sentences: int
    mean: float
    between_texts: float
    within_text: float


NOVELS = Lengths(sentences=10, mean=2.88, between_texts=0.31, within_text=0.63)
ROC_STORIES = Lengths(sentences=4, mean=2.4, between_texts=0.19, within_text=0.27)


def generated_draws(lengths: Lengths, count: int, step: int) -> list[Draw]:
    """Random letters, each of which is one token of the byte vocabulary."""
    random = np.random.default_rng(step)

    def entry() -> Entry:
        mean = random.normal(lengths.mean, lengths.between_texts)
        sizes = random.lognormal(mean, lengths.within_text, 1 + lengths.sentences).round().astype(int)
        # One letter fewer, for the space before a sentence is a token here and none in BART.
        texts = ["".join(map(chr, random.integers(97, 123, max(size - 1, 1)))) for size in sizes]
        return Entry({"prompt": texts[0], "sentences": texts[1:]}, _NO_SHARD, 0)

    return [Draw(entry(), entry(), random) for _ in range(count)]


def examples(draws: list[Draw], layout: StoryLayout, recipe: Recipe) -> list[Example]:
    """Random unit vectors stand in for the teacher's, whose values cost a step nothing."""
    random, found = np.random.default_rng(0), []

    def vectors(entry: Entry) -> np.ndarray:
        rows = random.standard_normal((len(entry.record["sentences"]), _TEACHER_WIDTH), dtype=np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    for draw in draws:
        pair = vectors(draw.entry), vectors(draw.neighbour or draw.entry)
        wanted = pair if recipe.hint.similarity_weight else None
        found += examples_of(draw, layout, order=bool(recipe.hint.order_weight), vectors=wanted)
    return found
