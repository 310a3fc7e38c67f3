"""Which of a file's texts belong to the records on which runs were evaluated."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain

from longloom.data_shards.sources.system_outputs.stories import TOLERATED_SHARE_OF_OTHER_PROMPTS, wording
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.names import PLACEHOLDER
from longloom.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Keys:
    """The prompts, or the references, by which one side's texts are known."""

    texts: Sequence[str]
    place: Callable[[int], str]
    """From an index to its place, for messages."""

    @cached_property
    def patterns(self) -> list[str]:
        """Without case, spacing and punctuation, and with * for each placeholder of a name."""
        return ["*".join(map(wording, PLACEHOLDER.split(text)[::2])) for text in self.texts]

    @cached_property
    def delexicalised(self) -> list[str]:
        """Without case, spacing and punctuation, and with its placeholder for each common name."""
        style = Conventions(placeholders=True)
        return [wording(style.apply(text)[0]) for text in self.texts]


@dataclass(frozen=True)
class Match:
    indices: list[int]
    """For each record, that of its text in the file."""
    differing: int = 0
    """The records that are worded otherwise in the file, and were paired by position."""


def match_records(records: Keys, given: Keys, what: str, remedy: str, by_position: bool = False) -> Match:
    """Find each record in the file, which may hold more, and in another order.

    A few may be worded otherwise, as in published outputs, if all the others stand in their own places.
    """
    size = len(records.texts)
    is_long_enough = len(given.texts) >= size
    if by_position and is_long_enough:
        pairs = zip(records.patterns, given.patterns, strict=False)
        return Match(list(range(size)), sum(not _are_alike(*pair) for pair in pairs))
    tolerated = int(TOLERATED_SHARE_OF_OTHER_PROMPTS * size)
    found = _search(records, given, tolerated)
    lost = [record for record, index in enumerate(found) if index is None]
    if not lost:
        return Match([index for index in found if index is not None])

    first = lost[0]
    finding = f"{records.place(first)} has the {what} {records.texts[first]!r:.100}, "
    last_found = found[first - 1] if first else None
    expected = 0 if last_found is None else last_found + 1
    if expected < len(given.texts):
        finding += f"where {given.place(expected)} has {given.texts[expected]!r:.100}."
    else:
        finding += f"but there is no text for it after {given.place(expected - 1)}."
    are_in_place = all(index in (record, None) for record, index in enumerate(found))
    if not (is_long_enough and are_in_place and len(lost) <= tolerated):
        raise InputError(f"{finding} That {what} is nowhere else in the file. {remedy}")
    log.warning(f"{len(lost)} of {size} {what}s differ, and are paired by position. {finding}")
    return Match(list(range(size)), len(lost))


def _search(records: Keys, given: Keys, tolerated: int) -> list[int | None]:
    """Each text is taken once: the next in the file, or else the one that fits best.

    It stops once too many records are lost.
    """
    places: dict[str, list[int]] = {}
    for index, text in enumerate(given.delexicalised):
        places.setdefault(text, []).append(index)
    # A placeholder fits any name, and must not take the text that another record fits exactly.
    wanted = set(records.delexicalised)
    others = sorted(range(len(given.texts)), key=lambda index: given.delexicalised[index] in wanted)
    unused = set(others)
    found: list[int | None] = []
    following = 0
    for record, text in zip(records.patterns, records.delexicalised, strict=True):
        equal = sorted(places.get(text, ()), key=lambda index: index < following)
        candidates = chain([following], equal, others)
        hit = next((i for i in candidates if i in unused and _are_alike(record, given.patterns[i])), None)
        found.append(hit)
        if hit is None:
            if found.count(None) > tolerated:
                break
            following += 1
        else:
            unused.remove(hit)
            following = hit + 1
    return found


def _are_alike(one: str, other: str) -> bool:
    """A placeholder stands for any name, where only one side has placeholders."""
    if ("*" in one) == ("*" in other):
        return one == other
    pattern, text = (one, other) if "*" in one else (other, one)
    return fnmatchcase(text, pattern.replace("*", "?*")) and len(text) - len(pattern) < 20 * pattern.count(
        "*"
    )
