"""A set of texts as digests. They hold no words, and yet copies and near-copies are found by them."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.corpus import Record
from longloom.data_shards.leaks.grams import Text, gram_digests, grams, words
from longloom.data_shards.leaks.near_copies import NearCopySearch, sample_sizes

# A document counts as trained on if more than this share of its source text is in pairs that were.
DOCUMENT_SHARE = 0.1
_SAMPLES_OF_A_STORY = 12
_LONGEST_STRIDE = 16
_STORIES_TOGETHER = 50_000


@dataclass(frozen=True)
class Digests:
    """Of some training texts. A sentence pair has only its `whole` digest, as there may be 40 million."""

    whole: NDArray[np.uint64]
    """Of each text's words."""
    sizes: NDArray[np.uint32]
    """Each story's number of distinct 6-grams."""
    grams: NDArray[np.uint32]
    """An even sample of those, story after story, by which near-copies are found."""

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Digests":
        whole: list[int] = []
        sizes: list[int] = []
        sampled: list[int] = []
        for record in records:
            if "source" in record:
                whole += map(_pair_digest, record["source"], record["target"])
                continue
            story = _story_words(record)
            own = grams(story)
            whole.append(_digest(" ".join(story)))
            sizes.append(len(own))
            sampled += own[:: _strides(len(own))]
        return cls(np.array(whole, np.uint64), np.array(sizes, np.uint32), np.array(sampled, np.uint32))

    @classmethod
    def union(cls, parts: Sequence["Digests"]) -> "Digests":
        """Each text once, in the order of the digests, so that the order of training plays no part."""
        whole = np.concatenate([part.whole for part in parts])
        sizes = np.concatenate([part.sizes for part in parts])
        sampled = np.concatenate([part.grams for part in parts])
        if not len(sizes):
            whole.sort()
            is_new = np.ones(len(whole), bool)
            is_new[1:] = whole[1:] != whole[:-1]
            return cls(whole[is_new], sizes, sampled)
        whole, kept = np.unique(whole, return_index=True)
        starts = _starts(sizes)
        chosen = []
        for first in range(0, len(kept), _STORIES_TOGETHER):  # The indices take more room than the digests.
            stories = kept[first : first + _STORIES_TOGETHER]
            lengths = starts[stories + 1] - starts[stories]
            shifts = starts[stories] - (np.cumsum(lengths) - lengths)
            chosen.append(sampled[np.repeat(shifts, lengths) + np.arange(lengths.sum())])
        return cls(whole, sizes[kept], np.concatenate(chosen))

    @property
    def is_consistent(self) -> bool:
        return len(self.sizes) in (0, len(self.whole)) and len(self.grams) == int(_starts(self.sizes)[-1])

    def find(self, records: Sequence[Record]) -> set[int]:
        """The indices of the records that are among these texts, or near-copies. Call it on a `union`."""
        if not records or not len(self.whole):
            return set()
        if "source" in records[0]:
            return {index for index, record in enumerate(records) if self._has_document(record)}
        digests = [_digest(" ".join(_story_words(record))) for record in records]
        one_of_each = {digest: index for index, digest in enumerate(digests)}
        found = self._near_copies({index: records[index] for index in one_of_each.values()})
        return {
            index for index, digest in enumerate(digests) if self._has(digest) or one_of_each[digest] in found
        }

    def _has(self, digest: int) -> bool:
        place = self.whole.searchsorted(np.uint64(digest))
        return bool(place < len(self.whole) and int(self.whole[place]) == digest)

    def _has_document(self, record: Record) -> bool:
        known = 0
        for source, *targets in zip(
            record["source"], record["target"], *record.get("references", ()), strict=True
        ):
            if any(self._has(_pair_digest(source, target)) for target in targets):
                known += len(source)
        return known > DOCUMENT_SHARE * sum(map(len, record["source"]))

    def _near_copies(self, stories: dict[int, Record]) -> set[int]:
        starts = _starts(self.sizes)
        with closing(NearCopySearch(digest=_stored_digests)) as search:
            search.add_held_out((index, Text.of_story(record)) for index, record in stories.items())
            for first in range(0, len(self.sizes), _STORIES_TOGETHER):
                sizes = self.sizes[first : first + _STORIES_TOGETHER].astype(np.int64)
                end = first + len(sizes)
                sampled = self.grams[starts[first] : starts[end]]
                search.add_samples(np.arange(first, end), sizes, _strides(sizes), sampled)
            return {index for _, index in search.pairs()}


def _starts(sizes: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Where each story's sample starts among all the sampled 6-grams, and where the last ends."""
    wide = sizes.astype(np.int64)
    return np.concatenate([[0], np.cumsum(sample_sizes(wide, _strides(wide)))])


def _strides(sizes: Any) -> Any:
    """Of one story or an array of them. A long story keeps enough 6-grams for a part of it to be found."""
    return np.minimum(np.maximum(sizes // _SAMPLES_OF_A_STORY, 1), _LONGEST_STRIDE)


def _stored_digests(run: bytes) -> NDArray[np.uint32]:
    return np.fromiter(gram_digests(run.decode().split()), np.uint32)


def _story_words(record: Record) -> list[str]:
    return words(record["prompt"]) + words(" ".join(record["sentences"]))


def _pair_digest(source: str, target: str) -> int:
    """The same in either direction of translation."""
    return _digest(" ".join(sorted("".join(words(side)) for side in (source, target))))


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
