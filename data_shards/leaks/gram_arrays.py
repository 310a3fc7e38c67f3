"""The 6-grams of many texts at once, in arrays. To make and hash each one in Python takes far longer.

A *run* is words in UTF-8, each after one space or more.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.leaks.disk_sort import Numbers
from longloom.data_shards.leaks.grams import BREAK, GRAM_WORDS, NAMES, Text

# From a run to the digest of each of its 6-grams.
Digest = Callable[[bytes], NDArray[np.uint32]]

_SPACE = ord(" ")
# Any odd numbers with well mixed bits would do. Products wrap around at 2**64.
_BYTE_FACTOR = 0x9E3779B97F4A7C15
_WORD_FACTOR = 0xBF58476D1CE4E5B9


def distinct_grams(texts: Sequence[Text], digest: Digest) -> tuple[Numbers, NDArray[np.uint32], Numbers]:
    """For each distinct 6-gram of each text: the text's index, the digest, and 1 if after the prompt."""
    pieces = [b" %s %s %s" % (text.prompt, text.rest, BREAK) for text in texts]
    run = b"".join(pieces)
    lengths = np.array([len(piece) for piece in pieces])
    prompt_ends = np.cumsum(lengths) - lengths + [1 + len(text.prompt) for text in texts]
    data = np.frombuffer(run, np.uint8)
    word_starts = _word_starts(data)
    breaks_before = np.cumsum(np.concatenate([[False], data[word_starts] == ord(BREAK)]))
    first_words = np.flatnonzero(breaks_before[GRAM_WORDS:] == breaks_before[:-GRAM_WORDS])
    starts = word_starts[first_words]
    digests = digest(run)[first_words].astype(np.int64)
    owners = np.repeat(np.arange(len(texts)), lengths)[starts]
    # One sort brings a text's equal 6-grams together, with any that starts in the prompt first.
    rows = np.sort(owners << 33 | digests << 1 | (starts >= prompt_ends[owners]))
    rows = rows[np.diff(rows >> 1, prepend=-1) != 0]
    return rows >> 33, (rows >> 1).astype(np.uint32), rows & 1


def quick_digests(run: bytes) -> NDArray[np.uint32]:
    """Equal where `gram_digests` are equal, but other numbers: they are never stored."""
    codes = _word_codes(run)
    codes[np.isin(codes, _NAME_CODES)] = _PLACEHOLDER_CODE
    mixed = np.zeros(max(0, len(codes) - GRAM_WORDS + 1), np.uint64)
    for start in range(GRAM_WORDS):
        mixed = (mixed + codes[start : start + len(mixed)]) * np.uint64(_WORD_FACTOR)
    return (mixed >> 32).astype(np.uint32)


def _word_codes(run: bytes) -> NDArray[np.uint64]:
    """Each word's polynomial hash: the sum of its bytes, the n-th times the n-th power of a factor."""
    data = np.frombuffer(run, np.uint8)
    starts = _word_starts(data)
    # Spaces become zeros. The powers rise through the whole run, so each word's sum is divided by its first.
    sums = np.add.reduceat((data ^ _SPACE) * _powers(_BYTE_FACTOR, len(data)), starts)
    return sums * _powers(pow(_BYTE_FACTOR, -1, 2**64), len(data))[starts]


def _word_starts(data: NDArray[np.uint8]) -> Numbers:
    return np.flatnonzero((data[:-1] == _SPACE) & (data[1:] != _SPACE)) + 1


def _powers(factor: int, count: int) -> NDArray[np.uint64]:
    return np.cumprod(np.full(count, factor, np.uint64), dtype=np.uint64)


_NAME_CODES = _word_codes(" ".join(["", *NAMES]).encode())
_PLACEHOLDER_CODE = _word_codes(b" name")
