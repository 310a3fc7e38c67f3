"""The usual rules against repetition.

They are those of `transformers`, made to spare what every story must repeat: the markers after a sentence,
its full stop, and the several tokens of a name placeholder such as [MALE].
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from longloom.keys import key
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.decoding.rules.draft import Draft
from longloom.trainer.decoding.rules.spelling import Piece, Spelling, begins_word


def _index(places: list[tuple[int, int]], logits: Tensor) -> tuple[Tensor, ...]:
    """Of these (row, token) in the logits."""
    return to_device(torch.tensor(places, dtype=torch.long).view(-1, 2), logits.device).unbind(1)


@dataclass
class RepetitionPenalty:
    """Keskar et al. (2019), for the tokens of the story's words. The prompt's are free to be taken up."""

    penalty: float = key(1.2, "Divides a used token's logit, or multiplies it if it is negative.", gt=0)

    def __post_init__(self) -> None:
        self._spelling: Spelling | None = None

    def __call__(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        spelling = self._spelling = self._spelling or Spelling(drafts[0])
        used = [
            (row, token)
            for row, draft in enumerate(drafts)
            for token in set(draft.tokens) - spelling.in_placeholders
            if not spelling[token,].is_punctuation
        ]
        index = _index(used, logits)
        old = logits[index]
        return logits.index_put_(index, torch.where(old < 0, old * self.penalty, old / self.penalty))


@dataclass
class NoRepeatNgram:
    """Forbids the word that would repeat an n-gram of words (Paulus et al., 2018).

    It forbids the word's first token, and so never breaks off a word or a placeholder that has begun.
    If the first character takes several tokens, it forbids the last, as other characters share the rest.
    Punctuation after a word is always allowed, or a sentence could not end.
    The ban of `transformers` cannot stand in for it: that forbids the markers after a second full stop.
    """

    n: int = key(3, "The number of words that may not recur.", ge=1)
    prompt: bool = key(True, "Whether the prompt's n-grams count as used.")
    punctuation: bool = key(True, "Whether a punctuation mark counts as a word. If not, it ends a match.")

    def __post_init__(self) -> None:
        self._spelling: Spelling | None = None
        self._prompts: dict[str, list[Piece]] = {}

    def __call__(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        spelling = self._spelling = self._spelling or Spelling(drafts[0])
        banned = [(row, token) for row, draft in enumerate(drafts) for token in self._banned(draft, spelling)]
        logits[_index(banned, logits)] = -torch.inf
        return logits

    def _banned(self, draft: Draft, spelling: Spelling) -> Iterator[int]:
        story, unfinished = spelling.pieces(draft.tokens)
        context = self._last_words(story)
        if context is None:
            return
        if self.prompt and draft.prompt not in self._prompts:
            self._prompts[draft.prompt], _ = spelling.pieces(draft.encode(draft.prompt))
        for pieces in (story, self._prompts.get(draft.prompt, [])):
            yield from (
                own.tokens[-1] for own in _next_words(context, pieces) if own.tokens[:-1] == unfinished
            )

    def _last_words(self, pieces: list[Piece]) -> list[Piece] | None:
        """The pieces of the last n - 1 words, if there are so many."""
        start, words = len(pieces), 0
        while words < self.n - 1:
            if start == 0:
                return None
            start -= 1
            if begins_word(pieces, start):
                if pieces[start].is_punctuation and not self.punctuation:
                    return None
                words += 1
        return pieces[start:]


def _next_words(context: list[Piece], pieces: list[Piece]) -> Iterator[Piece]:
    """The first piece of each word that follows these words."""
    wanted = [piece.text for piece in context]
    for end in range(len(wanted), len(pieces)):
        if wanted and pieces[end - 1].text != wanted[-1]:
            continue
        start = end - len(wanted)
        is_match = [piece.text for piece in pieces[start:end]] == wanted
        if is_match and begins_word(pieces, start) and begins_word(pieces, end):
            follows_punctuation = (
                bool(context) and context[-1].is_punctuation and begins_word(pieces, end - 1)
            )
            if follows_punctuation or not pieces[end].is_punctuation:
                yield pieces[end]
