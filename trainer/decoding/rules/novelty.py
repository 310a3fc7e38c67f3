"""Longloom's own rule against repetition: a sentence that says nothing new is drawn again."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from longloom.data_shards.text.ngrams import count_ngrams
from longloom.data_shards.text.scripts import UNSPACED_LETTER, WORD
from longloom.keys import key
from longloom.trainer.decoding.rules.draft import Draft

_WORD, _UNSPACED = regex.compile(WORD), regex.compile(UNSPACED_LETTER)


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
        # In a script without spaces these are characters, and a word has about two.
        n = self.n * (2 if _UNSPACED.search(draft.sentences[-1]) else 1)
        ngrams = count_ngrams(newest, n)
        fresh = set(ngrams).difference(*(count_ngrams(own, n) for own in earlier))
        return lacking + ngrams.total() - len(fresh)
