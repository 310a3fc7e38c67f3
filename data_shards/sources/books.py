"""The sentences of books: hard-wrapped, a paragraph a line, or a sentence a line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

from longloom.data_shards.sources.columns import read_fields
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import FORMAT_OF_SUFFIX, detect_format, mostly
from longloom.data_shards.sources.gutenberg import number_books, without_notes
from longloom.data_shards.sources.headings import (
    SHORT_LINE,
    count_heading_lines,
    is_other_chapter,
    is_wrapped_prose,
)
from longloom.data_shards.sources.labelled import NamedSchema
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.residue import Residue
from longloom.data_shards.sources.rows import BARE
from longloom.data_shards.sources.story_markers import between_markers, find_marker
from longloom.data_shards.text.languages import is_english
from longloom.data_shards.text.scripts import display_width, has_stops, unwrap
from longloom.data_shards.text.sentences import ends_sentence, split_sentences

LAYOUTS = ("wrapped", "paragraphs", "sentences")

_SAMPLE_LINES = 2000
_PARAGRAPH_LINES = 2000
_LONGEST_PARAGRAPH = 10_000
_TEXT = ("text", "sentences", "content", "book", "story", "sentence", *BARE)

_CREDIT = re.compile(
    r"(?:This )?(?:E-?(?:text|book) (?:was )?)?(?:produced|prepared|transcribed) (?:by|from)", re.I
)
_ITALICS = re.compile(r"(?<![^\W_])_+(?=\S)|(?<=\S)_+(?![^\W_])")


class Passage(NamedTuple):
    """Text that is split into sentences by itself."""

    text: str
    is_sentence: bool
    language: str

    def sentences(self) -> list[str]:
        return [self.text] if self.is_sentence and self.text else split_sentences(self.text, self.language)


def read_books(file: File, ledger: Ledger) -> Iterator[tuple[bool, Iterator[str]]]:
    """For each book in a file, whether it is one of Project Gutenberg's, and its own lines."""
    for _, rows in groupby(_numbered_lines(file, ledger), lambda row: row[0]):
        for number, own in groupby(number_books((line for _, line in rows), ledger), lambda row: row[0]):
            yield number > 0, without_notes((line for _, line in own), ledger)


def read_passages(file: File, language: str, ledger: Ledger) -> Iterator[Iterator[Passage]]:
    """For each book in a file, its passages."""
    residue = Residue(file, ledger)
    for is_gutenberg, lines in read_books(file, ledger):
        passages = _passages(lines, file.reading.format, is_gutenberg, language, ledger)
        yield (each._replace(text=" ".join(residue.clean(each.text).split())) for each in passages)
    residue.check()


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
) -> Iterator[Passage]:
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
        if headings := count_heading_lines(paragraph, language):
            ledger.drop("heading_lines", "".join(paragraph[:headings]), headings)
        text = " ".join(unwrap("\n".join(paragraph[headings:]), is_hard_wrapped=True).split())
        if is_gutenberg and "_" in text:
            plain, marks = _ITALICS.subn("", text)
            ledger.changed["italics_marks_removed"] += marks
            ledger.left_out["markup"] += len(text) - len(plain)
            text = plain
        yield Passage(text, layout == "sentences", language)


def _detect_layout(sample: Sequence[str], language: str) -> str:
    # Short lines are left out, as a list of contents says nothing about the body.
    inner = [line for line, following in pairwise(sample) if display_width(line) > 25 and following.strip()]
    if inner and not has_stops("".join(inner)):  # Then only lines of one length show that they were wrapped.
        return (
            "wrapped"
            if mostly([len(line) > 0.8 * max(map(len, inner)) for line in inner[:100]])
            else "paragraphs"
        )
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
            is_cut = display_width(last) > SHORT_LINE and not ends_sentence(last)
            goes_on = is_cut and (line[0].islower() or (is_wrapped_prose(paragraph) and last[-1].isalpha()))
            is_full = len(paragraph) >= _PARAGRAPH_LINES * (1 if ends_sentence(last) else 2)
            at_chapter = not is_english(language) and (is_other_chapter(line) or is_other_chapter(last))
            if (after_gap and not (goes_on and has_stops(last))) or is_full or at_chapter:
                yield paragraph
                paragraph = []
        paragraph.append(line)
        after_gap = False
    if paragraph:
        yield paragraph
