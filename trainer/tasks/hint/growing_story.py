"""A story while it is being sampled: its tokens, the window that the decoder reads, and going back."""

from collections.abc import Callable, Sequence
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
    """In the corpus's style."""
    beginning: Sequence[int] = ()
    """Its first tokens, with markers. They may end in mid-sentence."""
    least_sentences: int = 0
    most_sentences: int | None = None
    """Both count the sentences that are written or completed here."""
    max_tokens: int | None = None
    """In place of the sampling's, and after the beginning. With it, the story may go past the window."""
    stands_alone: Callable[[list[str]], bool] | None = None
    """Whether the last of these sentences reads as exactly one. If not, it is drawn again."""
    watch: Callable[[Sequence[int], bool], None] | None = None
    """After each step, it is given the tokens that will stay, and whether the story has ended."""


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
        self.source, self.brief, self.random, self._layout = source, brief, Lookahead(random), layout
        self._head = [*(source if layout.vocabulary.frame.decoder_only else []), *layout.opening]
        limit = brief.max_tokens or layout.target_limit(source, max_tokens)
        self._most = len(brief.beginning) + limit - len(layout.opening) + 1
        window = layout.target_limit(source, layout.max_tokens) - len(layout.opening)
        self._window = window if brief.max_tokens else self._most
        """The most tokens that the decoder reads."""
        self.tokens = [*brief.beginning]
        self.has_ended = False
        self._first = 0
        """Where in the tokens the window begins."""
        self._kept = len(self.tokens)
        """The tokens before this place are never drawn again."""
        self._sentences = 0
        self._candidates: list[_Candidate] = []
        self.inputs: list[int] = []
        """What the decoder reads. It becomes a new list when the story goes back or the window moves."""
        self.fed = 0
        """How many of the inputs the decoder has read."""
        self._renew_inputs()

    def next_inputs(self, count: int) -> list[int]:
        self.fed += count
        return self.inputs[self.fed - count : self.fed]

    def forbidden(self) -> list[int]:
        """The tokens that may not come next."""
        sen, end = self._layout.sen, self._layout.vocabulary.end
        if self._candidates:  # A sentence may not escape its review by being empty, or by breaking off.
            if len(self.tokens) == self._kept:
                return [sen, end]
            return [] if self._candidates[0].ends_story and not self._must_go_on else [end]
        if not self._must_go_on:
            return []
        if not self._begins_sentence(len(self.tokens)):
            return [sen, end] if len(self.tokens) == len(self.brief.beginning) else [end]
        return [sen] if len(self._sentence_starts()) > 1 else [sen, end]  # See `write`.

    def write(self, token: int) -> bool:
        """Returns whether the token closes a sentence, which must then be settled."""
        sen, end = self._layout.sen, self._layout.vocabulary.end
        if token == end and self._must_go_on:
            # The model's stories are no longer than this, and forced on it would write nonsense. So it is
            # shown only the later half of its sentences, as if it were in the middle of a story.
            starts = self._sentence_starts()
            self._first = starts[len(starts) // 2]
            self._renew_inputs()
            return False
        if self.brief.most_sentences and len(self.tokens) - self._kept >= self._window:
            token = sen  # No sentence that the model has learnt from is longer.
        new = [token, self._layout.dis] if token == sen else [token]
        self.tokens += new[: max(1, self._most - len(self.tokens))]
        self.inputs += new
        self.has_ended = token == end or len(self.tokens) >= self._most
        if len(self.tokens) - self._first > self._window:
            self._renew_inputs()
        return self.has_ended or token == sen

    def has_new_sentence(self) -> bool:
        return not self._begins_sentence(self._kept) or bool(
            self._layout.sentences(self.tokens[self._kept :])
        )

    def settle(self, fault: float, tries: int) -> None:
        """Keep the newest sentence, or go back to its start, or take the best of its draws."""
        if self._candidates and not self.has_new_sentence():
            fault = float("inf")
        if fault > 0:
            self._candidates.append(_Candidate(fault, self.tokens[self._kept :], self.has_ended))
            if len(self._candidates) < tries:
                return self._replace_sentence([], ends_story=False)
            best = min(self._candidates, key=lambda candidate: candidate.fault)
            if best is not self._candidates[-1]:
                self._replace_sentence(best.tokens, best.ends_story)
        if self._must_go_on and self.has_new_sentence():
            self._sentences += 1
        if self._sentences == self.brief.most_sentences and not self.has_ended:
            self.tokens.append(self._layout.vocabulary.end)
            self.has_ended = True
        self._kept, self._candidates = len(self.tokens), []

    def show(self, is_reviewed: bool) -> None:
        if self.brief.watch:
            self.brief.watch(self.tokens[: self._kept] if is_reviewed else self.tokens, self.has_ended)

    def draft(self, surroundings: Surroundings) -> Draft:
        vocabulary = self._layout.vocabulary
        markers, coding = (self._layout.sen, vocabulary.end), (vocabulary.decode, vocabulary.encode)
        return Draft(tuple(self.tokens), self.source, *markers, *coding, self.brief.prompt, surroundings)

    @property
    def _must_go_on(self) -> bool:
        return self._sentences < self.brief.least_sentences

    def _begins_sentence(self, place: int) -> bool:
        return place == 0 or self.tokens[place - 1] == self._layout.dis

    def _sentence_starts(self) -> list[int]:
        """Those in the window."""
        return [place for place in range(self._first, len(self.tokens)) if self._begins_sentence(place)]

    def _replace_sentence(self, tokens: list[int], ends_story: bool) -> None:
        self.tokens[self._kept :], self.has_ended = tokens, ends_story
        if self._first >= self._kept:  # The sentence that goes had pushed all others out of the window.
            self._first = 0
        self._renew_inputs()

    def _renew_inputs(self) -> None:
        """A full window moves on by half, since what it then holds must be read again."""
        if len(self.tokens) - self._first > self._window:
            earliest = len(self.tokens) - max(1, self._window // 2)
            self._first = next((start for start in self._sentence_starts() if start >= earliest), earliest)
        inputs = self._head + self.tokens[self._first :]
        # The last input is always read again, for its state.
        self.inputs, self.fed = inputs, self.fed and common_start(self.inputs[: self.fed], inputs[:-1])
