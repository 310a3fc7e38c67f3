"""What is to be translated, with all that is needed to write the result in the same shape."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers.documents import Document, Side, detect_format, read_sides
from longloom.data_shards.readers.folders import require_file, suffix
from longloom.data_shards.readers.line_layout import is_tag, segment_lines
from longloom.data_shards.readers.prose import find_paragraphs, signs_of_prose
from longloom.data_shards.readers.text import plain_name, read_lines

log = logging.getLogger(__name__)

INPUT_FORMATS = ("lines", "prose", "sgml", "xml", "jsonl", "tsv")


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


def read_translation_input(
    path: Path,
    *,
    format: str | None = None,
    marks: str = "auto",
    document_ids: Path | None = None,
    encoding: str | None = None,
) -> TranslationInput:
    """Read a file in one of INPUT_FORMATS, which is detected if it is not named."""
    if format is not None and format not in INPUT_FORMATS:
        raise InputError(f"Unknown format '{format}'. {suggest(format, INPUT_FORMATS)}")
    aligned = marks != "auto" or document_ids is not None
    if format == "prose" and aligned:
        raise InputError("Prose is one document, and takes no document marks or ids. Pass `--format lines`.")
    require_file(path)
    chosen, name = format or detect_format(path, encoding), Path(plain_name(path)).stem
    if format is None and chosen == "tsv" and suffix(path) not in (".tsv", ".csv"):
        # Lists and transcripts have tabs too, and all but their first column would be lost.
        log.info(f"The tabs in {path} stay text (`--format tsv` translates the source column alone).")
        chosen = "lines"
    elif chosen == "tsv":
        log.info(f"Translating the source column of {path} (`--format lines` translates whole lines).")
    lines = list(read_lines(path, encoding)) if chosen in ("lines", "prose") else None
    if lines is not None and not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty. Give a file with text to translate.")
    if lines and (chosen == "prose" or (format is None and not aligned and _is_prose(path, lines))):
        return _checked(path, _prose(lines, name))

    side, *others = read_sides(
        path, "source", format=chosen, marks=marks, document_ids=document_ids, encoding=encoding
    )
    if others:
        raise InputError(f"{path} holds {len(others) + 1} sources. Give a file with one.")
    name = side.attributes.get("setid") or side.attributes.get("id") or name
    if not any(document.sentences for document in side.documents):
        raise InputError(f"{path} has no segments. Give a file with text to translate.")
    layout = None if lines is None else _layout(lines, side)
    return _checked(path, TranslationInput(chosen, side.documents, layout, name, side.language))


def read_prose(text: str) -> TranslationInput:
    """Prose as one document. A text without any words has no document."""
    return _prose(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), "text")


def _checked(path: Path, text: TranslationInput) -> TranslationInput:
    warn_of_split_accents(path, sum(has_split_accents(s) for document in text.documents for s in document))
    return text


def _is_prose(path: Path, lines: Sequence[str]) -> bool:
    if not any(map(is_tag, lines)) and (sign := signs_of_prose(lines)):
        log.info(f"Reading {path} as prose, since {sign} (`--format lines` reads it as one segment a line).")
        return True
    log.info(f"Reading {path} as one segment a line (`--format prose` splits it into sentences).")
    return False


def _prose(lines: Sequence[str], name: str) -> TranslationInput:
    paragraphs = find_paragraphs(lines)
    layout: list[str | int] = []
    end = 0
    for paragraph in paragraphs:
        layout += [""] * (paragraph.line - end)
        layout.append(len(paragraph.sentences))
        end = paragraph.end
    sentences = [sentence for paragraph in paragraphs for sentence in paragraph.sentences]
    document = Document(sentences, paragraphs=[len(paragraph.sentences) for paragraph in paragraphs])
    return TranslationInput("prose", [document] if sentences else [], layout, name)


def _layout(lines: Sequence[str], side: Side) -> list[str | int]:
    segments = set(segment_lines(lines, side))
    return [1 if number in segments else line.strip() for number, line in enumerate(lines)]
