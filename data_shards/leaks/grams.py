"""A text as the digests of its 6-grams, which are the same in every style of corpus.

Stored models hold digests made here, so a change to `words`, `grams` or the common names needs a new
version of their format.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from zlib import crc32

from longloom.data_shards.corpus import Record
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.names import COMMON_FEMALE, COMMON_MALE, PLACEHOLDER

GRAM_WORDS = 6
BREAK = b"|"  # Stands among words where no 6-gram may cross. No word has it.

NAMES = dict.fromkeys(map(str.casefold, COMMON_MALE | COMMON_FEMALE), "name")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # In Chinese and Japanese, each character stands for a word.
_PUNCTUATION = r"!-/:-@\[-`{-¿\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = re.compile(rf"[^\s{_PUNCTUATION}{_UNSPACED}]+|[{_UNSPACED}]")
_ONLY_WORDS = bytes(code if _WORD.match(chr(code)) else ord(" ") for code in range(256))


def words(text: str) -> list[str]:
    """The same whatever the case, the punctuation, its spacing, and the kind of a name's placeholder."""
    return _spaced_words(text).decode().split()


def _spaced_words(text: str) -> bytes:
    text = PLACEHOLDER.sub(" name ", join_accents(text)).casefold()
    text = text.replace(" n't", "n't").replace(" n’t", "n’t")
    if text.isascii():  # The same words, several times as fast.
        return text.encode().translate(_ONLY_WORDS)
    return " ".join(_WORD.findall(text)).encode()


def gram_digests(run: Sequence[str]) -> Iterator[int]:
    """The digest of each 6-gram of a run of words.

    A common first name is read like a placeholder, which another corpus may have in its place.
    """
    unnamed = list(map(NAMES.get, run, run))
    sixes = zip(*(unnamed[start:] for start in range(GRAM_WORDS)), strict=False)
    return map(crc32, map(str.encode, map(" ".join, sixes)))


def grams(run: Sequence[str]) -> list[int]:
    """The digests of the distinct 6-grams, in the order of reading."""
    return list(dict.fromkeys(gram_digests(run)))


class Text(NamedTuple):
    """A text's `words` in UTF-8, with one space or more between them."""

    prompt: bytes
    """Different stories may well have this part in common."""
    rest: bytes

    @classmethod
    def of_story(cls, record: Record) -> "Text":
        return cls(_spaced_words(record["prompt"]), _spaced_words(" ".join(record["sentences"])))

    @classmethod
    def of_pair(cls, source: str, *targets: str) -> "Text":
        return cls(b"", (b" %s " % BREAK).join(map(_spaced_words, (source, *targets))))
