"""What is to be translated, as prose or in segments, with all that is needed to answer in the same shape."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import MARKED, marked_format
from longloom.data_shards.sources.formats.documents import Document
from longloom.data_shards.sources.formats.rows import has_tabs
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.sides import read_sides
from longloom.data_shards.sources.parallel.tables import FORMATS, pair_format
from longloom.data_shards.sources.reading import check_choice
from longloom.data_shards.text.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.text.languages import agree, detect_language
from longloom.data_shards.text.scripts import display_width, unwrap
from longloom.data_shards.text.sentences import ends_sentence, split_for_translation, split_sentences
from longloom.errors import InputError

if TYPE_CHECKING:
    from longloom.data_shards.translation_io.marked.file import MarkedFile

log = logging.getLogger(__name__)

INPUT_FORMATS = ("prose", *MARKED, *FORMATS)

_PROSE_SAMPLE_LINES = 500
# In WMT's test sets about one segment in twenty holds a second sentence; most paragraphs do.
_SHARE_OF_LONGER_LINES = 0.25
# Less evidence will do once the text is known to be prose.
_SHARE_OF_WRAPS = 0.5
_SHARE_OF_WRAPS_IN_PROSE = 0.25
_WRAP_WIDTHS = range(30, 161)
# People who wrap by hand, and programs that balance lines, break somewhat before the margin.
_FULL = 0.85
_OPENS_ITEM = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)])\s")


@dataclass(frozen=True)
class TranslationInput:
    """`layout` has an entry for each line of mirrored text: the line itself, or its number of sentences."""

    format: str
    originals: list[Document]
    layout: list[str | int] | None = None
    name: str = "text"
    language: str = ""
    marked: "MarkedFile | None" = None

    @property
    def documents(self) -> list[list[str]]:
        """What the model is given. In a marked file, a word such as X1 stands in for each piece of code."""
        if self.marked:
            return [self.marked.segments] if self.originals else []
        return [document.sentences for document in self.originals]

    @property
    def phrases(self) -> list[str]:
        """Marked phrases, each to be translated alone so that it can be found in its sentence."""
        return self.marked.phrases if self.marked else []

    def restore(self, translations: Sequence[Sequence[str]]) -> list[list[str]]:
        """The translations as plain text, with code and addresses in place of their stand-ins."""
        return [self.marked.restore(document) if self.marked else list(document) for document in translations]


def read_translation_input(file: File, document_ids: File | None = None) -> TranslationInput:
    """The reading's `languages` are those of the model, if they are known."""
    given = file.reading.format
    is_aligned = file.reading.marks != "auto" or document_ids is not None
    check_choice("format", given, INPUT_FORMATS)
    if given == "prose" and is_aligned:
        raise InputError("Prose is one document, and takes no document marks or ids. Pass `--format lines`.")
    marked = marked_format(file)
    if marked and is_aligned:
        raise InputError(
            f"{file} is one document in {marked}, and takes no document marks or ids. Drop those options, or "
            "pass `--format lines`."
        )
    if marked:
        return _marked(file, marked)
    # Lists and transcripts have tabs too, and all but their first column would be lost.
    format = "text" if given == "prose" else pair_format(file, tabs=False)
    if format == "text" and given is None and has_tabs(file):
        log.info(f"The tabs in {file} stay text (`--format tsv` translates the source column alone).")
    elif format == "table":
        log.info(f"Translating the source column of {file} (`--format lines` translates whole lines).")
    side, *others = read_sides(file, format, "source", Ledger(), document_ids)
    if others:
        raise InputError(f"{file} holds {len(others) + 1} sources. Give a file with one.")
    if not any(side.sentences):
        raise InputError(f"{file} is empty. Give a file with text to translate.")
    _warn_of_text(file, side.sentences)
    name = side.attributes.get("setid") or side.attributes.get("id") or file.stem
    documents = side.documents if side.mark else [Document(side.sentences)]
    if format != "text" or side.lines is None:
        return TranslationInput(format, documents, None, name, side.language)

    if given != "lines" and not is_aligned:
        language = file.reading.languages[0] or side.language or detect_language(side.lines)
        # Indents show where paragraphs start.
        lines = [
            raw if raw.strip() == line else line for raw, line in zip(file.lines(), side.lines, strict=True)
        ]
        sign = "" if given or side.mark in ("d", "tags") else _signs_of_prose(lines, language)
        if sign:
            log.info(
                f"Reading {file} as prose, since {sign} (`--format lines` reads it as one segment a line)."
            )
        if sign or given:
            return _prose(lines, name, language)
        log.info(f"Reading {file} as one segment a line (`--format prose` splits it into sentences).")
    places = set(side.places)
    layout: list[str | int] = [1 if place in places else line for place, line in enumerate(side.lines)]
    return TranslationInput("lines", documents, layout, name, side.language)


def _marked(file: File, format: str) -> TranslationInput:
    from longloom.data_shards.translation_io.marked.reading import read_marked

    marked = read_marked(file, format)
    if not file.reading.format:
        log.info(
            f"Reading {file} as {format}, whose markup is kept (`--format prose` takes it all for text)."
        )
    sentences = marked.restore(marked.segments)
    if not sentences:
        log.warning(f"{file} has no text to translate outside its markup and code.")
    _warn_of_text(file, sentences)
    return TranslationInput(format, [Document(sentences)] if sentences else [], name=file.stem, marked=marked)


def _warn_of_text(file: File, sentences: Sequence[str]) -> None:
    source, target = file.reading.languages
    if target and not agree(source, target) and agree(detect_language(sentences) or source, target):
        log.warning(
            f"The text of {file} seems to be in {target}, and the model translates {source} into that."
        )
    warn_of_split_accents(file, sum(map(has_split_accents, sentences)))


def read_prose(text: str, language: str = "") -> TranslationInput:
    """Prose as one document. A text without any words has no document."""
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
    return _prose(lines, "text", language or detect_language(lines))


def _prose(lines: Sequence[str], name: str, language: str) -> TranslationInput:
    paragraphs = _find_paragraphs(lines, language)
    layout: list[str | int] = []
    end = 0
    for paragraph in paragraphs:
        layout += [""] * (paragraph.line - end)
        layout.append(len(paragraph.sentences))
        end = paragraph.end
    sentences = [sentence for paragraph in paragraphs for sentence in paragraph.sentences]
    document = Document(sentences, paragraphs=[len(paragraph.sentences) for paragraph in paragraphs])
    return TranslationInput("prose", [document] if sentences else [], layout, name)


@dataclass(frozen=True)
class Paragraph:
    line: int  # Its first line, from 0.
    end: int  # The line after its last.
    sentences: list[str]


def _find_paragraphs(lines: Sequence[str], language: str) -> list[Paragraph]:
    """An empty line ends a paragraph, and so does a line break that is not a hard wrap."""
    width = _wrap_width(lines, _SHARE_OF_WRAPS_IN_PROSE, language)
    paragraphs = []
    start = 0
    for number, (line, following) in enumerate(pairwise([*lines, ""]), 1):
        if not line.strip():
            start = number
        elif not _runs_on(line, following, width):
            text = unwrap("\n".join(map(str.strip, lines[start:number])), is_hard_wrapped=True)
            paragraphs.append(Paragraph(start, number, split_for_translation(text, language)))
            start = number
    return paragraphs


def _signs_of_prose(lines: Sequence[str], language: str) -> str:
    """Why these lines read as prose, or "" if each seems to be one segment."""
    sample = lines[:_PROSE_SAMPLE_LINES]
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
    sample = [line.rstrip() for line in lines[:_PROSE_SAMPLE_LINES]]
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
    unbreakable = len(word) if display_width(word) == len(word) else 1
    return display_width(line.rstrip()) + 1 + unbreakable > _FULL * width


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
