"""A text as the digests of its 6-grams, which are the same in every style of corpus.

Stored models hold digests made here, so a change to `words`, `grams` or the common names needs a new
version of their format.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from longloom.data_shards.accents import join_accents
from longloom.data_shards.corpus import Record
from longloom.data_shards.names import COMMON_FEMALE, COMMON_MALE, PLACEHOLDER

GRAM_WORDS = 6

_NAMES = dict.fromkeys(map(str.casefold, COMMON_MALE | COMMON_FEMALE), "name")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # In Chinese and Japanese, each character stands for a word.
_PUNCTUATION = r"!-/:-@\[-`{-¿\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = re.compile(rf"[^\s{_PUNCTUATION}{_UNSPACED}]+|[{_UNSPACED}]")


def words(text: str) -> list[str]:
    """The same whatever the case, the punctuation, its spacing, and the kind of a name's placeholder."""
    text = PLACEHOLDER.sub(" name ", join_accents(text)).casefold()
    return _WORD.findall(text.replace(" n't", "n't").replace(" n’t", "n’t"))


def grams(*runs: Sequence[str]) -> list[int]:
    """The digests of the distinct 6-grams of some runs of words, in the order of reading.

    A common first name is read like a placeholder, which another corpus may have in its place.
    """
    found: dict[int, None] = {}
    for run in runs:
        unnamed = list(map(_NAMES.get, run, run))
        sixes = zip(*(unnamed[start:] for start in range(GRAM_WORDS)), strict=False)
        found |= dict.fromkeys(map(crc32, map(str.encode, map(" ".join, sixes))))
    return list(found)


class Text(NamedTuple):
    grams: list[int]
    in_prompt: int = 0
    """The first so many 6-grams start in the prompt, which different stories may well have in common."""

    @classmethod
    def of_story(cls, record: Record) -> "Text":
        prompt = words(record["prompt"])
        whole = prompt + words(" ".join(record["sentences"]))
        return cls(grams(whole), len(grams(whole[: len(prompt) + GRAM_WORDS - 1])))

    @classmethod
    def of_pair(cls, source: str, *targets: str) -> "Text":
        return cls(grams(words(source), *map(words, targets)))
