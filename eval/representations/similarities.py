"""One text's similarities: between its sentences, and between a segment and its reversal."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from longloom.data_shards.text.languages import ENGLISH
from longloom.eval.metrics.bleu import count_matches, from_counts
from longloom.eval.metrics.tokens import tokenize
from longloom.trainer.tasks.hint.examples import sentence_places
from longloom.trainer.tasks.hint.layout import Story
from longloom.trainer.tasks.hint.storyteller import Storyteller

Values = dict[str, NDArray[np.float64]]
"""By measure: `state`, `mean` (pooling), and for sentences `overlap`."""


@dataclass(frozen=True)
class TextSimilarities:
    sentences: list[str]
    """Those that fit the model's window."""
    is_cut: bool
    pairs: Values
    """For each two sentences i < j."""
    swaps: Values
    """For each segment of two adjacent sentences: before against after."""
    segments: Values
    """For each two different segments, which is what a swap's similarity is held against."""
    heads: dict[str, NDArray[np.float64]]
    """pᵢⱼ and qᵢⱼ as [sentences, sentences], of the heads that have been trained."""


def measure(teller: Storyteller, prompt: str, sentences: Sequence[str]) -> TextSimilarities:
    story = teller.layout.story(prompt, sentences)
    kept = list(sentences[: len(story.sen)])
    swapped = [[*kept[:k], kept[k + 1], kept[k], *kept[k + 2 :]] for k in range(len(kept) - 1)]
    stories = [story, *(teller.layout.story(prompt, text) for text in swapped)]
    opening = len(teller.layout.opening)
    own, *others = (
        _vectors(s, states, opening) for s, states in zip(stories, teller.states(stories), strict=True)
    )

    pairs = {"state": _cosines(own["sen"]), "mean": _cosines(own["mean"])}
    pairs["overlap"] = np.array(
        [word_overlap(*pair, teller.layout.language) for pair in combinations(kept, 2)]
    )
    swaps, segments = {}, {}
    for name, key in (("state", "dis"), ("mean", "mean")):
        before = torch.cat([own[key][:-1], own[key][1:]], 1)
        # A tokenizer may spell a first sentence otherwise, and the last of a full window then no longer fits.
        after = [other[key][k : k + 2].flip(0).flatten() for k, other in enumerate(others)]
        fitting = [(one, two) for one, two in zip(before, after, strict=True) if len(one) == len(two)]
        swaps[name] = np.array([float(F.cosine_similarity(one, two, 0)) for one, two in fitting])
        segments[name] = _cosines(before)
    return TextSimilarities(kept, story.truncated, pairs, swaps, segments, _heads(teller, own))


def word_overlap(one: str, other: str, language: str = ENGLISH) -> float:
    """B-1 of each against the other, averaged."""
    first, second = tokenize(one.lower(), language), tokenize(other.lower(), language)
    return (
        from_counts(count_matches(first, [second], 1)) + from_counts(count_matches(second, [first], 1))
    ) / 2


def _vectors(story: Story, states: Tensor, opening: int) -> dict[str, Tensor]:
    """[sentences, width] each: Hˢ, Hᵈ, and the mean of the states whose input is a word of the sentence."""
    states = states.float()
    means = [states[places].mean(0) for places in sentence_places(story, opening)]
    return {
        "sen": states[story.sen],
        "dis": states[[row + 1 for row in story.sen]],
        "mean": torch.stack(means),
    }


def _cosines(vectors: Tensor) -> NDArray[np.float64]:
    units = F.normalize(vectors.cpu().double(), dim=1).numpy()
    return (units @ units.T)[np.triu_indices(len(units), 1)]


@torch.no_grad()
def _heads(teller: Storyteller, vectors: dict[str, Tensor]) -> dict[str, NDArray[np.float64]]:
    heads = teller.model.heads
    logits, reads_means = {}, teller.card.heads_read == "means"
    if heads.similarity.weight.any():
        s = heads.similarity(vectors["mean" if reads_means else "sen"])
        logits["similarity"] = s + s.T
    if heads.order.weight.any():
        logits["order"] = heads.order(vectors["mean" if reads_means else "dis"])
    return {name: own.sigmoid().cpu().double().numpy() for name, own in logits.items()}
