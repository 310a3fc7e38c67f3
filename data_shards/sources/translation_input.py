"""What is to be translated, with all that is needed to write the result in the same shape."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.sources.documents import Document
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats import refuse_formatted_prose
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.pairs import FORMATS, pair_format
from longloom.data_shards.sources.prose import find_paragraphs, signs_of_prose
from longloom.data_shards.sources.reading import check_choice
from longloom.data_shards.sources.rows import has_tabs
from longloom.data_shards.sources.sides import read_sides
from longloom.data_shards.text.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.text.languages import agree, detect_language
from longloom.errors import InputError

log = logging.getLogger(__name__)

INPUT_FORMATS = ("prose", *FORMATS)


@dataclass(frozen=True)
class TranslationInput:
    """`layout` has an entry for each line of mirrored text: the line itself, or its number of sentences."""

    format: str
    originals: list[Document]
    layout: list[str | int] | None = None
    name: str = "text"
    language: str = ""

    @property
    def documents(self) -> list[list[str]]:
        return [document.sentences for document in self.originals]


def read_translation_input(file: File, document_ids: File | None = None) -> TranslationInput:
    """The reading's `languages` are those of the model, if they are known."""
    given, is_aligned = file.reading.format, file.reading.marks != "auto" or document_ids is not None
    check_choice("format", given, INPUT_FORMATS)
    if given == "prose" and is_aligned:
        raise InputError("Prose is one document, and takes no document marks or ids. Pass `--format lines`.")
    # Lists and transcripts have tabs too, and all but their first column would be lost.
    format = "text" if given == "prose" else pair_format(file, tabs=False)
    if format == "text" and given is None:
        refuse_formatted_prose(file)
    if format == "text" and given is None and has_tabs(file):
        log.info(f"The tabs in {file} stay text (`--format tsv` translates the source column alone).")
    elif format == "table":
        log.info(f"Translating the source column of {file} (`--format lines` translates whole lines).")
    side, *others = read_sides(file, format, "source", Ledger(), document_ids)
    if others:
        raise InputError(f"{file} holds {len(others) + 1} sources. Give a file with one.")
    if not any(side.sentences):
        raise InputError(f"{file} is empty. Give a file with text to translate.")
    source, target = file.reading.languages
    if target and not agree(source, target) and agree(detect_language(side.sentences) or source, target):
        log.warning(
            f"The text of {file} seems to be in {target}, and the model translates {source} into that."
        )
    warn_of_split_accents(file, sum(map(has_split_accents, side.sentences)))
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
        sign = "" if given or side.mark in ("d", "tags") else signs_of_prose(lines, language)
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


def read_prose(text: str, language: str = "") -> TranslationInput:
    """Prose as one document. A text without any words has no document."""
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
    return _prose(lines, "text", language or detect_language(lines))


def _prose(lines: Sequence[str], name: str, language: str) -> TranslationInput:
    paragraphs = find_paragraphs(lines, language)
    layout: list[str | int] = []
    end = 0
    for paragraph in paragraphs:
        layout += [""] * (paragraph.line - end)
        layout.append(len(paragraph.sentences))
        end = paragraph.end
    sentences = [sentence for paragraph in paragraphs for sentence in paragraph.sentences]
    document = Document(sentences, paragraphs=[len(paragraph.sentences) for paragraph in paragraphs])
    return TranslationInput("prose", [document] if sentences else [], layout, name)
