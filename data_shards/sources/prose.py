"""Ordinary prose: its paragraphs, and how to tell it from a file with one segment a line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from longloom.data_shards.text.scripts import display_width, unwrap
from longloom.data_shards.text.sentences import ends_sentence, split_sentences

_SAMPLE_LINES = 500
# In WMT's test sets about one segment in twenty holds a second sentence; most paragraphs do.
_SHARE_OF_LONGER_LINES = 0.25
# Less evidence will do once the text is known to be prose.
_SHARE_OF_WRAPS, _SHARE_OF_WRAPS_IN_PROSE = 0.5, 0.25
_WRAP_WIDTHS = range(30, 161)
# People who wrap by hand, and programs that balance lines, break somewhat before the margin.
_FULL = 0.85
_OPENS_ITEM = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s")


@dataclass(frozen=True)
class Paragraph:
    line: int  # Its first line, from 0.
    end: int  # The line after its last.
    sentences: list[str]


def find_paragraphs(lines: Sequence[str], language: str) -> list[Paragraph]:
    """An empty line ends a paragraph, and so does a line break that is not a hard wrap."""
    width, paragraphs, start = _wrap_width(lines, _SHARE_OF_WRAPS_IN_PROSE, language), [], 0
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        if not line.strip():
            start = number
        elif not _runs_on(line, following, width):
            text = unwrap("\n".join(map(str.strip, lines[start:number])), is_hard_wrapped=True)
            paragraphs.append(Paragraph(start, number, split_sentences(text, language)))
            start = number
    return paragraphs


def signs_of_prose(lines: Sequence[str], language: str) -> str:
    """Why these lines read as prose, or "" if each seems to be one segment."""
    sample = lines[:_SAMPLE_LINES]
    filled = [line for line in sample if line.strip()]
    if _wrap_width(lines, _SHARE_OF_WRAPS, language):
        return "its lines are hard-wrapped"
    longer = sum(len(split_sentences(line, language)) > 1 for line in filled)
    if longer > _SHARE_OF_LONGER_LINES * len(filled):
        return "many of its lines hold several sentences"
    if len(filled) > 1 and not any(line.strip() and other.strip() for line, other in pairwise(sample)):
        return "empty lines part all its lines"
    return ""


def _wrap_width(lines: Sequence[str], share: float, language: str) -> int:
    """The column at which the text is hard-wrapped, or 0 if under this share of its breaks are wraps."""
    sample = [line.rstrip() for line in lines[:_SAMPLE_LINES]]
    breaks = [(line, following) for line, following in pairwise(sample) if line and following]
    if not breaks:
        return 0
    # Not quite the longest line, which may be an address that could not be broken.
    width = sorted(display_width(line) for line, _ in breaks)[len(breaks) * 9 // 10]
    wraps = sum(_is_full(line, after, width) and not _has_ended(line) for line, after in breaks)
    # Segments without any stops, such as transcribed speech, can be of one length by chance. And a headline
    # over one sentence is no wrap, so some line must go on in lower case or end a sentence midway.
    punctuated = any(_has_ended(line) for line in sample)
    flowing = any(
        after.lstrip()[0].islower() or len(split_sentences(line, language)) > 1 for line, after in breaks
    )
    return width if width in _WRAP_WIDTHS and wraps >= share * len(breaks) and punctuated and flowing else 0


def _is_full(line: str, following: str, width: int) -> bool:
    word = following.split()[0]
    # Wide characters can be broken anywhere.
    return (
        display_width(line.rstrip()) + 1 + (len(word) if display_width(word) == len(word) else 1)
        > _FULL * width
    )


def _runs_on(line: str, following: str, width: int) -> bool:
    if not following.strip():
        return False
    ended = _has_ended(line)
    if not ended and following.lstrip()[0].islower():
        return True
    if not width or (_OPENS_ITEM.match(following) and (ended or _OPENS_ITEM.match(line))):
        return False
    return _is_full(line, following, width) and not (ended and _indent(following) > _indent(line))


def _has_ended(line: str) -> bool:
    return ends_sentence(line) or line.rstrip(" \t\"'“”‘’«»)]_*").endswith(":")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
