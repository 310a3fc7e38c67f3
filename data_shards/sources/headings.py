"""Which lines of a book are titles, lists of contents and ornaments."""

import re

import regex

from longloom.data_shards.text.languages import is_english
from longloom.data_shards.text.scripts import display_width, has_stops
from longloom.data_shards.text.sentences import ends_sentence

SHORT_LINE = 40
_HEADING_WIDTH = 80

_NUMBER = (
    r"(?:\d+|[ivxlc]+|(?:the )?(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen"
    r"|(?:twen|thir|for|fif)ty(?:-[a-z]+)?|first|second|third|[a-z]{3,8}th|last))"
)
_CHAPTER = re.compile(
    rf"(?i:(?:chapter|book|part|volume|stave|letter|canto)\s+{_NUMBER})(?:\s*$|\s*[.:—–-]|\s+[A-Z“‘\"])"
)
_NUMBERED = re.compile(r"(?:[IVXLC]+|\d{1,3})(?:\.?$|\.\s+[A-Z“‘\"])")
_LEADS_ON = re.compile(r"""[,;:—–-][\s"'”’_)]*$|["”’']$""")

_CHAPTER_WORD = (
    "(?i:chapter|kapitel|buch|teil|chapitre|livre|partie|cap[ií]tulo|capitolo|parte|hoofdstuk|rozdział|kapitola"
    "|bölüm|fejezet|глава|часть|розділ|κεφάλαιο|अध्याय|الفصل|บทที่)"
)
_OTHER_CHAPTER = regex.compile(
    rf"{_CHAPTER_WORD} (?:(?:\d+|[IVXLC]+)(?:[.:]? [—–-]? ?\P{{Ll}}.*)?|\w+)\.?"
    r"|\w+\.? (?:Kapitel|Buch|Teil|Bölüm)\.?"
    r"|第[\d〇零一二两三四五六七八九十百千]+(?:[章回节節卷部話话幕](?:[\s:：].*)?|章[^。，]*)"
    r"|제 ?\d+ ?[장화부](?: .*)?"
)
# A title neither is spoken nor ends in a mark, other than a bracket.
_NO_TITLE = regex.compile(r"""^\p{Pd}|[\p{Pi}\p{Pf}„"「」『』]|[\p{Po}\p{Pd}|]$""")


def is_other_chapter(line: str) -> bool:
    """Whether a line opens a chapter in another language than English."""
    return len(line) <= _HEADING_WIDTH and bool(_OTHER_CHAPTER.fullmatch(line))


def is_wrapped_prose(paragraph: list[str]) -> bool:
    """Whether these are several lines that were wrapped, as opposed to broken by hand."""
    return len(paragraph) > 1 and all(display_width(line) > SHORT_LINE for line in paragraph[:-1][-3:])


def count_heading_lines(paragraph: list[str], language: str) -> int:
    """How many of a paragraph's first lines are no part of the story."""
    if all(display_width(line) <= _HEADING_WIDTH for line in paragraph):
        is_heading = _is_english_heading if is_english(language) else _is_other_heading
        if is_heading(paragraph):
            return len(paragraph)
    return int(len(paragraph[0]) <= _HEADING_WIDTH and bool(_CHAPTER.match(paragraph[0])))


def _is_english_heading(paragraph: list[str]) -> bool:
    text = " ".join(paragraph)
    numbered = sum(bool(_CHAPTER.match(line) or _NUMBERED.match(line)) for line in paragraph)
    is_title = not (ends_sentence(text) or _LEADS_ON.search(text) or is_wrapped_prose(paragraph))
    is_capitals = text.isupper() and not re.search(r"^[\"“‘'`]|[!?]|\[", text)
    return numbered > len(paragraph) / 2 or is_title or is_capitals or not re.search(r"[^\W_]", text)


def _is_other_heading(paragraph: list[str]) -> bool:
    """A number may be a date's, and a capital an acronym's in a script that has no case."""
    text = " ".join(paragraph)
    if all(map(is_other_chapter, paragraph)) or re.fullmatch(r"(?:[IVXLC]+|\d{1,3})\.?", text):
        return True
    if not re.search(r"[^\W_]", text):
        return not regex.search(r"[…。!?！？\p{Pi}「]", text)
    is_capitals = not regex.search(r"[\p{Ll}\p{Lo}!?]|^\P{Lu}", text) and len(text) > 5
    return is_capitals or (has_stops(text) and not (_NO_TITLE.search(text) or is_wrapped_prose(paragraph)))
