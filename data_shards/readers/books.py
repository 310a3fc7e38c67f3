"""The sentences of books in plain text: hard-wrapped, a paragraph a line, or a sentence a line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import NamedTuple

from longloom.data_shards.readers.gutenberg import number_books, without_notes
from longloom.data_shards.readers.story import ends_sentence
from longloom.data_shards.readers.text import read_lines
from longloom.data_shards.sentences import split_sentences

LAYOUTS = ("wrapped", "paragraphs", "sentences")

_SAMPLE_LINES = 2000
_PARAGRAPH_LINES = 2000
_HEADING_CHARACTERS = 80
_SHORT_LINE = 40

_NUMBER = (
    r"(?:\d+|[ivxlc]+|(?:the )?(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen"
    r"|(?:twen|thir|for|fif)ty(?:-[a-z]+)?|first|second|third|[a-z]{3,8}th|last))"
)
_CHAPTER = re.compile(
    rf"(?i:(?:chapter|book|part|volume|stave|letter|canto)\s+{_NUMBER})(?:\s*$|\s*[.:—–-]|\s+[A-Z“‘\"])"
)
_NUMBERED = re.compile(r"(?:[IVXLC]+|\d{1,3})(?:\.?$|\.\s+[A-Z“‘\"])")
_CREDIT = re.compile(
    r"(?:This )?(?:E-?(?:text|book) (?:was )?)?(?:produced|prepared|transcribed) (?:by|from)", re.I
)
_LEADS_ON = re.compile(r"""[,;:—–-][\s"'”’_)]*$|["”’']$""")
_ITALICS = re.compile(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])")


class Passage(NamedTuple):
    """Text that is split into sentences by itself."""

    text: str
    is_sentence: bool

    def sentences(self) -> list[str]:
        return [self.text] if self.is_sentence and self.text else split_sentences(self.text)


def read_books(
    path: Path, encoding: str | None, layout: str | None, dropped: Counter[str], changed: Counter[str]
) -> Iterator[Iterator[str]]:
    """For each book in a file, its sentences."""
    for book in read_passages(path, encoding, layout, dropped, changed):
        yield chain.from_iterable(map(Passage.sentences, book))


def read_passages(
    path: Path, encoding: str | None, layout: str | None, dropped: Counter[str], changed: Counter[str]
) -> Iterator[Iterator[Passage]]:
    """For each book in a file, its passages. Only Gutenberg's markers part books within a file."""
    for number, rows in groupby(number_books(read_lines(path, encoding), dropped), key=lambda row: row[0]):
        lines = without_notes((line for _, line in rows), dropped)
        yield _passages(lines, layout, number > 0, dropped, changed)


def _passages(
    lines: Iterator[str], layout: str | None, is_gutenberg: bool, dropped: Counter[str], changed: Counter[str]
) -> Iterator[Passage]:
    sample = list(islice(lines, _SAMPLE_LINES))
    layout = layout or _detect_layout(sample)
    stripped = (line.strip() for line in chain(sample, lines))
    paragraphs = _paragraphs(stripped) if layout == "wrapped" else ([line] for line in stripped if line)
    for index, paragraph in enumerate(paragraphs):
        if is_gutenberg and index < 3 and _CREDIT.match(paragraph[0]):
            dropped["gutenberg_lines"] += len(paragraph)
            continue
        if headings := _count_heading_lines(paragraph):
            dropped["heading_lines"] += headings
        text = " ".join(" ".join(paragraph[headings:]).split())
        if is_gutenberg and "_" in text:
            text, marks = _ITALICS.subn("", text)
            changed["italics_marks_removed"] += marks
        yield Passage(text, layout == "sentences")


def _detect_layout(sample: Sequence[str]) -> str:
    # Short lines are left out, as a list of contents says nothing about the body.
    inner = [line for line, following in pairwise(sample) if len(line) > 25 and following.strip()]
    if not inner or sum(not ends_sentence(line) for line in inner) > 0.4 * len(inner):
        return "wrapped"
    lines = [line for line in sample if line.strip()][-300:]
    single = sum(len(split_sentences(line)) == 1 for line in lines)
    return "sentences" if single > 0.9 * len(lines) else "paragraphs"


def _paragraphs(lines: Iterable[str]) -> Iterator[list[str]]:
    paragraph: list[str] = []
    after_gap = False
    for line in lines:
        if not line:
            after_gap = True
            continue
        if paragraph:
            last = paragraph[-1]
            # A picture or a page break can leave a gap in the middle of a sentence.
            is_cut = len(last) > _SHORT_LINE and not ends_sentence(last)
            goes_on = is_cut and (line[0].islower() or (_is_prose(paragraph) and last[-1].isalpha()))
            is_full = len(paragraph) >= _PARAGRAPH_LINES * (1 if ends_sentence(last) else 2)
            if (after_gap and not goes_on) or is_full:
                yield paragraph
                paragraph = []
        paragraph.append(line)
        after_gap = False
    if paragraph:
        yield paragraph


def _is_prose(paragraph: list[str]) -> bool:
    """Whether these are several lines that were wrapped, as opposed to broken by hand."""
    return len(paragraph) > 1 and all(len(line) > _SHORT_LINE for line in paragraph[:-1][-3:])


def _count_heading_lines(paragraph: list[str]) -> int:
    """How many of a paragraph's first lines are a title, a list of contents or an ornament."""
    if all(len(line) <= _HEADING_CHARACTERS for line in paragraph):
        text = " ".join(paragraph)
        numbered = sum(bool(_CHAPTER.match(line) or _NUMBERED.match(line)) for line in paragraph)
        is_unfinished = not ends_sentence(text) and not _LEADS_ON.search(text)
        is_title = is_unfinished and not _is_prose(paragraph)
        is_capitals = text.isupper() and not re.search(r"^[\"“‘'`]|[!?]|\[", text)
        if numbered > len(paragraph) / 2 or is_title or is_capitals or not re.search(r"[^\W_]", text):
            return len(paragraph)
    return int(len(paragraph[0]) <= _HEADING_CHARACTERS and bool(_CHAPTER.match(paragraph[0])))
