"""Longloom's own rule against repetition: a sentence that says nothing new is drawn again."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from longloom.data_shards.text.scripts import WORD
from longloom.keys import key
from longloom.trainer.decoding.rules.draft import Draft

_WORD = regex.compile(WORD)


@dataclass
class Novelty:
    """It acts on whole sentences. A ban acts on a token, and so bends a sentence that is half written."""

    words: int = key(5, "How many of a sentence's words must be new to the story and its prompt.", ge=0)
    n: int = key(4, "The number of words in a row that may not recur.", ge=1)
    tries: int = key(4, "The most draws of a sentence. After them the best is kept.", ge=1)

    def review(self, drafts: Sequence[Draft]) -> list[float]:
        return [self._fault(draft) for draft in drafts]

    def _fault(self, draft: Draft) -> float:
        """The new words that the last sentence lacks, plus the n-grams that it repeats."""
        *earlier, newest = (_WORD.findall(text.casefold()) for text in (draft.prompt, *draft.sentences))
        lacking = max(0, self.words - len(set(newest).difference(*earlier)))
        ngrams = self._ngrams(newest)
        return lacking + len(ngrams) - len(set(ngrams).difference(*map(self._ngrams, earlier)))

    def _ngrams(self, words: list[str]) -> list[tuple[str, ...]]:
        return [tuple(words[start : start + self.n]) for start in range(len(words) - self.n + 1)]
