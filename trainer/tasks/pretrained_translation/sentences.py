"""Cutting a segment into the sentences that a pretrained model is given, none too long for its window."""

import re
from collections.abc import Callable, Iterator

from longloom.data_shards.text.sentences import split_for_translation

_CLAUSE_END = re.compile(r"[,;:–—]\s+|[，；：、]")
_SPACE = re.compile(r"\s+")


def sentences_of(segment: str, language: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """A model that was trained on single sentences tends to drop all but one of several."""
    sentences = split_for_translation(segment, language)
    for sentence in sentences if len(sentences) > 1 else filter(None, [segment.strip()]):
        yield from _fitting(sentence, fits)


def _fitting(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    if len(text) == 1 or fits(text):
        yield text
    else:
        for half in halves(text):
            yield from _fitting(half, fits)


def halves(text: str) -> list[str]:
    """Between clauses if that is near the middle, else between words, else anywhere."""
    middle = len(text) // 2
    for pattern in (_CLAUSE_END, _SPACE):
        places = [found.end() for found in pattern.finditer(text, middle // 2, middle + middle // 2 + 1)]
        if places:
            middle = min(places, key=lambda place: abs(2 * place - len(text)))
            break
    if middle == len(text):
        middle -= 1
    return [half.strip() for half in (text[:middle], text[middle:]) if half.strip()]
