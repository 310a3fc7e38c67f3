"""A story while it is being sampled: its tokens, what the decoder reads of them, and going back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longloom.trainer.decoding.continuous import common_start
from longloom.trainer.decoding.fixed import Lookahead
from longloom.trainer.decoding.rules.draft import Draft, Surroundings
from longloom.trainer.tasks.hint.layout import StoryLayout


@dataclass(frozen=True)
class Brief:
    """What is asked of a story."""

    prompt: str = ""
    """In the corpus's style, for the rules to read."""


@dataclass(frozen=True)
class _Candidate:
    """One draw of a sentence."""

    fault: float
    tokens: list[int]
    ends_story: bool


class GrowingStory:
    def __init__(
        self,
        source: Sequence[int],
        brief: Brief,
        layout: StoryLayout,
        max_tokens: int,
        random: np.random.Generator,
    ) -> None:
        self.source, self.random, self._brief, self._layout = source, Lookahead(random), brief, layout
        self._most = layout.target_limit(source, max_tokens) - len(layout.opening) + 1
        self._head = [*(source if layout.vocabulary.frame.decoder_only else []), *layout.opening]
        self.tokens: list[int] = []
        self.inputs = [*self._head]
        """What the decoder reads. It becomes a new list when the story goes back."""
        self.fed = 0
        """How many of the inputs the decoder has read."""
        self.has_ended = False
        self._start = 0
        """Where in the tokens the newest sentence begins."""
        self._candidates: list[_Candidate] = []

    def next_inputs(self, count: int) -> list[int]:
        self.fed += count
        return self.inputs[self.fed - count : self.fed]

    def write(self, token: int) -> bool:
        """Returns whether the token closes a sentence, which must then be settled."""
        new = [token, self._layout.dis] if token == self._layout.sen else [token]
        self.tokens += new[: max(1, self._most - len(self.tokens))]
        self.inputs += new
        self.has_ended = token == self._layout.vocabulary.end or len(self.tokens) >= self._most
        return self.has_ended or token == self._layout.sen

    def forbidden(self) -> list[int]:
        """A sentence that is drawn again may not escape its review by being empty, or by breaking off."""
        if not self._candidates:
            return []
        end = self._layout.vocabulary.end
        if len(self.tokens) == self._start:
            return [self._layout.sen, end]
        return [] if self._candidates[0].ends_story else [end]

    def has_new_words(self) -> bool:
        return bool(self._layout.sentences(self.tokens[self._start :]))

    def settle(self, fault: float, tries: int) -> None:
        """Keep the newest sentence, or go back to its start, or take the best of its draws."""
        if self._candidates and not self.has_new_words():
            fault = float("inf")
        if fault > 0:
            self._candidates.append(_Candidate(fault, self.tokens[self._start :], self.has_ended))
            if len(self._candidates) < tries:
                return self._replace_sentence([], ends_story=False)
            best = min(self._candidates, key=lambda candidate: candidate.fault)
            if best is not self._candidates[-1]:
                self._replace_sentence(best.tokens, best.ends_story)
        self._start, self._candidates = len(self.tokens), []

    def _replace_sentence(self, tokens: list[int], ends_story: bool) -> None:
        self.tokens[self._start :], self.has_ended = tokens, ends_story
        inputs = self._head + self.tokens
        # The last input is always read again, for its state.
        self.inputs, self.fed = inputs, common_start(self.inputs[: self.fed], inputs[:-1])

    def draft(self, surroundings: Surroundings) -> Draft:
        vocabulary = self._layout.vocabulary
        markers, coding = (self._layout.sen, vocabulary.end), (vocabulary.decode, vocabulary.encode)
        return Draft(tuple(self.tokens), self.source, *markers, *coding, self._brief.prompt, surroundings)
