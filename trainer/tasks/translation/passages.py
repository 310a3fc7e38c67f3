"""Cutting a document into passages whose translations will fit the window, and what decoding one gives."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.tasks.translation.canvas import Tokens

Source = Sequence[Sequence[int]]
"""A passage's sentences, as token ids."""

CONTEXT = -1
"""In place of a sentence's number, for one that is only there for the sake of the next."""

_MARGIN = 1.2
_CAP_FACTOR, _CAP_EXTRA = 2, 10


class Stop(Enum):
    FINISHED = "finished"
    CAPPED = "capped"
    OVERFLOWED = "overflowed"


@dataclass(frozen=True)
class Decoded:
    tokens: Tokens
    """With a separator before each sentence."""
    births: Tokens
    """The iteration that added each token."""
    stop: Stop


@dataclass(frozen=True)
class Limits:
    window: int
    length_ratio: float
    iterations: int
    sentences: int | None = None
    skip_finished: bool = False
    """Whether a slot that has said end-of-slot is never asked again."""
    beam: int = 1
    length_penalty: float = 1.0

    def longest(self, sentence: Sequence[int]) -> int:
        """The cap on a translation's tokens, far above any sound one's."""
        return math.ceil(_CAP_FACTOR * self.length_ratio * len(sentence)) + _CAP_EXTRA

    def room(self, sentence: Sequence[int]) -> int:
        """What a sentence, or its translation with a separator, should take of the window."""
        return max(len(sentence), math.ceil(_MARGIN * self.length_ratio * len(sentence)) + 1)

    def fits(self, sentence: Sequence[int]) -> bool:
        return self.room(sentence) < self.window


@dataclass(frozen=True)
class Segment:
    """A sentence of a document, or a part of one that no window could hold."""

    sentence: int
    tokens: list[int]


def cut(sentences: Source, limits: Limits, starts_word: Callable[[int], bool]) -> list[list[Segment]]:
    """Passages of about equal size. An empty sentence is in none, and stays empty."""

    def passages(budget: int) -> list[list[Segment]]:
        return list(
            within_budget(segments, lambda segment: limits.room(segment.tokens), budget, limits.sentences)
        )

    segments = _segments(sentences, limits, starts_word)
    fewest = len(passages(limits.window - 1))
    # The least budget that needs no more passages, so that the last one is no scrap without context.
    budget = bisect_left(range(limits.window - 1), True, key=lambda size: len(passages(size)) <= fewest)
    return passages(budget)


def with_context(
    sentences: Source, limits: Limits, starts_word: Callable[[int], bool], context: int
) -> list[list[Segment]]:
    """A passage for each sentence, which starts with as many of the `context` before it as fit."""
    segments, passages = _segments(sentences, limits, starts_word), []
    for place, segment in enumerate(segments):
        passage = [Segment(CONTEXT, earlier.tokens) for earlier in segments[max(0, place - context) : place]]
        passage.append(segment)
        while passage[1:] and sum(limits.room(each.tokens) for each in passage) >= limits.window:
            del passage[0]
        passages.append(passage)
    return passages


def _segments(sentences: Source, limits: Limits, starts_word: Callable[[int], bool]) -> list[Segment]:
    def fitting(segment: Segment) -> Iterator[Segment]:
        if limits.fits(segment.tokens) or len(segment.tokens) == 1:
            yield segment
        else:
            for (half,) in halves([segment], starts_word):
                yield from fitting(half)

    return [part for i, ids in enumerate(sentences) if ids for part in fitting(Segment(i, list(ids)))]


def halves(passage: Sequence[Segment], starts_word: Callable[[int], bool]) -> list[list[Segment]]:
    """Between sentences if there are several, else between words if there are several."""
    if len(passage) > 1:
        return [list(passage[: len(passage) // 2]), list(passage[len(passage) // 2 :])]
    sentence, tokens = passage[0].sentence, passage[0].tokens
    words = [place for place in range(1, len(tokens)) if starts_word(tokens[place])]
    middle = min(words, key=lambda place: abs(2 * place - len(tokens)), default=len(tokens) // 2)
    return [[Segment(sentence, tokens[:middle])], [Segment(sentence, tokens[middle:])]]
