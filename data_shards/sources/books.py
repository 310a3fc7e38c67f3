"""The sentences of books, without their headings and what Project Gutenberg adds to them.

A book may be hard-wrapped, or have a paragraph a line or a sentence a line.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

import regex

from longloom.data_shards.sources.columns import NamedSchema, read_fields
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import FORMAT_OF_SUFFIX, detect_format, mostly
from longloom.data_shards.sources.formats.rows import BARE
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.residue import Residue
from longloom.data_shards.sources.stories.separators import between_markers, find_marker
from longloom.data_shards.text.languages import is_english
from longloom.data_shards.text.scripts import display_width, has_stops, unwrap
from longloom.data_shards.text.sentences import ends_sentence, split_sentences

LAYOUTS = ("wrapped", "paragraphs", "sentences")

_SAMPLE_LINES = 2000
_LANGUAGE_SAMPLE_LINES = 600
_PARAGRAPH_LINES = 2000
_LONGEST_PARAGRAPH = 10_000
_TEXT = ("text", "sentences", "content", "book", "story", "sentence", *BARE)

_CREDIT = re.compile(
    r"(?:This )?(?:E-?(?:text|book) (?:was )?)?(?:produced|prepared|transcribed) (?:by|from)", re.I
)
_ITALICS = re.compile(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])")

_HEADER_LINES = 1000
_NOTE_LINES = 60

_START = re.compile(r"\W*\*\*\* ?START OF .{0,12}PROJECT GUTENBERG|\*END\*? ?THE SMALL PRINT", re.IGNORECASE)
_END = re.compile(r"\W*END OF (?:THE |THIS )?PROJECT GUTENBERG", re.IGNORECASE)
_NOTE = re.compile(
    r"\[_?(?:Illustration|Picture|Image|Frontispiece|Footnote|Sidenote|Transcriber|Copyright)", re.IGNORECASE
)

_SHORT_LINE = 40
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


class BookPassage(NamedTuple):
    """Text that is split into sentences by itself."""

    text: str
    is_sentence: bool
    language: str

    def sentences(self) -> list[str]:
        return [self.text] if self.is_sentence and self.text else split_sentences(self.text, self.language)


def read_passages(file: File, language: str, ledger: Ledger) -> Iterator[Iterator[BookPassage]]:
    """For each book in a file, its passages."""
    residue = Residue(file, ledger)
    for is_gutenberg, lines in _books(file, ledger):
        passages = _passages(lines, file.reading.format, is_gutenberg, language, ledger)
        yield (each._replace(text=" ".join(residue.clean(each.text).split())) for each in passages)
    residue.check()


def sample_lines(file: File) -> list[str]:
    """Some of the first lines, by which the language is known. Those past the title page come first."""
    lines = chain.from_iterable(own for _, own in _books(file, Ledger()))
    sample = list(islice(filter(str.strip, lines), _LANGUAGE_SAMPLE_LINES))
    middle = len(sample) // 2
    return sample[middle:] + sample[:middle]


def _books(file: File, ledger: Ledger) -> Iterator[tuple[bool, Iterator[str]]]:
    """For each book in a file, whether it is one of Project Gutenberg's, and its own lines."""
    for _, rows in groupby(_numbered_lines(file, ledger), lambda row: row[0]):
        for number, own in groupby(_number_books((line for _, line in rows), ledger), lambda row: row[0]):
            yield number > 0, _without_notes((line for _, line in own), ledger)


def _numbered_lines(file: File, ledger: Ledger) -> Iterator[tuple[int, str]]:
    """Each line with the number of its text, where markers or rows part several."""
    # The layouts are those of the text, in whatever file it lies.
    layout = file.reading.format
    format = detect_format(
        file if layout and file.suffix not in FORMAT_OF_SUFFIX else file.read_as(format=None)
    )
    if format == "text":
        marker = find_marker(file if file.reading.undo else file.read_as(format=None), "books")
        lines = enumerate(map(ledger.take, file.lines()), 1)
        if marker:
            yield from ((number, part) for number, _, part in between_markers(lines, marker, ledger))
        else:
            yield from ((0, line) for _, line in lines)
        return
    schema = NamedSchema(file, {"text": _TEXT}, ["text"], "Name the column of the text with --columns NAME.")
    texts = (each.text(each.of("text")[0], "text") for each in read_fields(format, schema, ledger))
    rows = (text if isinstance(text, str) else "\n".join(text) for text in texts)
    first = list(islice(rows, 20))
    # A data set has a book in each row, or else a line of one.
    are_books = mostly(
        ["\n" in text.strip() or len(text) > _LONGEST_PARAGRAPH for text in first if text.strip()]
    )
    for number, text in enumerate(chain(first, rows)):
        yield from ((number * are_books, line) for line in re.split(r"\r?\n", text.rstrip()))


def _passages(
    lines: Iterator[str], layout: str | None, is_gutenberg: bool, language: str, ledger: Ledger
) -> Iterator[BookPassage]:
    sample = list(islice(lines, _SAMPLE_LINES))
    layout = layout or _detect_layout(sample, language)
    stripped = (line.strip() for line in chain(sample, lines))
    paragraphs = (
        _paragraphs(stripped, language) if layout == "wrapped" else ([line] for line in stripped if line)
    )
    for index, paragraph in enumerate(paragraphs):
        if is_gutenberg and index < 3 and _CREDIT.match(paragraph[0]):
            ledger.drop("gutenberg_lines", "".join(paragraph), len(paragraph))
            continue
        headings = _count_heading_lines(paragraph, language)
        if headings:
            ledger.drop("heading_lines", "".join(paragraph[:headings]), headings)
        text = " ".join(unwrap("\n".join(paragraph[headings:]), is_hard_wrapped=True).split())
        if is_gutenberg and "_" in text:
            plain, marks = _ITALICS.subn("", text)
            ledger.changed["italics_marks_removed"] += marks
            ledger.left_out["markup"] += len(text) - len(plain)
            text = plain
        yield BookPassage(text, layout == "sentences", language)


def _detect_layout(sample: Sequence[str], language: str) -> str:
    # Short lines are left out, as a list of contents says nothing about the body.
    inner = [line for line, following in pairwise(sample) if display_width(line) > 25 and following.strip()]
    if inner and not has_stops("".join(inner)):  # Then only lines of one length show that they were wrapped.
        longest = max(map(len, inner))
        return "wrapped" if mostly([len(line) > 0.8 * longest for line in inner[:100]]) else "paragraphs"
    if not inner or sum(not ends_sentence(line) for line in inner) > 0.4 * len(inner):
        return "wrapped"
    lines = [line for line in sample if line.strip()][-300:]
    single = sum(len(split_sentences(line, language)) == 1 for line in lines)
    return "sentences" if single > 0.9 * len(lines) else "paragraphs"


def _paragraphs(lines: Iterable[str], language: str) -> Iterator[list[str]]:
    paragraph: list[str] = []
    after_gap = False
    for line in lines:
        if not line:
            after_gap = True
            continue
        if paragraph:
            last = paragraph[-1]
            # A picture or a page break can leave a gap in the middle of a sentence.
            is_cut = display_width(last) > _SHORT_LINE and not ends_sentence(last)
            goes_on = is_cut and (line[0].islower() or (_is_wrapped_prose(paragraph) and last[-1].isalpha()))
            is_full = len(paragraph) >= _PARAGRAPH_LINES * (1 if ends_sentence(last) else 2)
            at_chapter = not is_english(language) and (_is_other_chapter(line) or _is_other_chapter(last))
            if (after_gap and not (goes_on and has_stops(last))) or is_full or at_chapter:
                yield paragraph
                paragraph = []
        paragraph.append(line)
        after_gap = False
    if paragraph:
        yield paragraph


def _number_books(lines: Iterator[str], ledger: Ledger) -> Iterator[tuple[int, str]]:
    """The books' own lines, each with the number of Gutenberg headers before it: 0 in a plain file."""
    head = list(islice(lines, _HEADER_LINES))
    book = 0
    inside = not any(map(_START.match, head))
    marker_lines = 0
    for line in chain(head, lines):
        if _START.match(line):
            book += 1
            inside = True
            # A long title pushes the marker's closing stars onto the next lines.
            marker_lines = 0 if line.rstrip().endswith("*") else 2
        elif marker_lines and line.strip():
            marker_lines = 0 if line.rstrip().endswith("*") else marker_lines - 1
        elif _END.match(line):
            inside = False
        elif inside:
            marker_lines = 0
            yield book, line
            continue
        if line.strip():
            ledger.drop("gutenberg_lines", line)


def _without_notes(source: Iterable[str], ledger: Ledger) -> Iterator[str]:
    """The lines without `[Illustration: ...]` and its kin, which can nest and span paragraphs."""
    lines = iter(source)
    ahead: list[str] = []  # Read in search of a note's end.
    while True:
        line = ahead.pop(0) if ahead else next(lines, None)
        if line is None:
            return
        parts = []
        position = 0
        while note := _NOTE.search(line, position):
            parts.append(line[position : note.start()])
            position, depth = _close(line, note.start(), 0)
            ledger.drop("bracketed_notes", line[note.start() : position])
            if depth:
                ahead += islice(lines, _NOTE_LINES - len(ahead))
                # A note that never closes costs only the rest of its line.
                for index, later in enumerate(ahead):
                    end, depth = _close(later, 0, depth)
                    if not depth:
                        ledger.leave_out("bracketed_notes", "".join([*ahead[:index], later[:end]]))
                        line = later
                        position = end
                        ahead = ahead[index + 1 :]
                        break
        yield "".join(parts) + line[position:]


def _close(line: str, start: int, depth: int) -> tuple[int, int]:
    """The position after the bracket that closes the note, or the line's end, and the depth there."""
    for bracket in re.compile(r"[\[\]]").finditer(line, start):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.end(), 0
    return len(line), depth


def _is_other_chapter(line: str) -> bool:
    """Whether a line opens a chapter in another language than English."""
    return len(line) <= _HEADING_WIDTH and bool(_OTHER_CHAPTER.fullmatch(line))


def _is_wrapped_prose(paragraph: list[str]) -> bool:
    """Whether these are several lines that were wrapped, as opposed to broken by hand."""
    return len(paragraph) > 1 and all(display_width(line) > _SHORT_LINE for line in paragraph[:-1][-3:])


def _count_heading_lines(paragraph: list[str], language: str) -> int:
    """How many of a paragraph's first lines are no part of the story."""
    if all(display_width(line) <= _HEADING_WIDTH for line in paragraph):
        is_heading = _is_english_heading if is_english(language) else _is_other_heading
        if is_heading(paragraph):
            return len(paragraph)
    return int(len(paragraph[0]) <= _HEADING_WIDTH and bool(_CHAPTER.match(paragraph[0])))


def _is_english_heading(paragraph: list[str]) -> bool:
    text = " ".join(paragraph)
    numbered = sum(bool(_CHAPTER.match(line) or _NUMBERED.match(line)) for line in paragraph)
    is_title = not (ends_sentence(text) or _LEADS_ON.search(text) or _is_wrapped_prose(paragraph))
    is_capitals = text.isupper() and not re.search(r"^[\"“‘'`]|[!?]|\[", text)
    return numbered > len(paragraph) / 2 or is_title or is_capitals or not re.search(r"[^\W_]", text)


def _is_other_heading(paragraph: list[str]) -> bool:
    """A number may be a date's, and a capital an acronym's in a script that has no case."""
    text = " ".join(paragraph)
    if all(map(_is_other_chapter, paragraph)) or re.fullmatch(r"(?:[IVXLC]+|\d{1,3})\.?", text):
        return True
    if not re.search(r"[^\W_]", text):
        return not regex.search(r"[…。!?！？\p{Pi}「]", text)
    is_capitals = not regex.search(r"[\p{Ll}\p{Lo}!?]|^\P{Lu}", text) and len(text) > 5
    return is_capitals or (has_stops(text) and not (_NO_TITLE.search(text) or _is_wrapped_prose(paragraph)))
