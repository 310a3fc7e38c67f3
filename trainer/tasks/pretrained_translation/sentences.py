"""Cutting a segment into the sentences that a pretrained model is given, none too long for its window."""

import re
from collections.abc import Callable, Iterator

import regex

from longloom.data_shards.text.sentences import split_for_translation, words

_CLAUSE_END = re.compile(r"[,;:–—]\s+|[，；：、]")
_WORD = regex.compile(r"\W*([\p{L}\p{M}'’-]+?)\W*")
_SPACE = re.compile(r"\s+")


def has_letter(text: str) -> bool:
    """A text without one is copied, as a model would invent words for it."""
    return any(map(str.isalpha, text))


def is_copy(translation: str, source: str, language: str) -> bool:
    """Whether it has just the source's words. Fewer than three may well be a name."""

    def spelt(text: str) -> list[str]:
        return [found[1] for found in map(_WORD.fullmatch, words(text.casefold(), language)) if found]

    return len(spelt(source)) >= 3 and spelt(translation) == spelt(source)


def sentences_of(segment: str, language: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """A model that was trained on single sentences tends to drop all but one of several."""
    sentences = split_for_translation(segment, language) if has_letter(segment) else []
    for sentence in sentences if len(sentences) > 1 else filter(None, [segment.strip()]):
        yield from _fitting(sentence, fits)


def _fitting(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    if len(text) == 1 or not has_letter(text) or fits(text):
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
