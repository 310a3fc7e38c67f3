"""Whether the files given to `score` hold stories or translations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from longloom.data_shards.sources.columns import field_key
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.delimited import Cells
from longloom.data_shards.sources.formats.detection import (
    CELLS,
    DOCUMENT_MARKUP,
    OBJECTS,
    detect_format,
    mostly,
)
from longloom.data_shards.sources.formats.rows import has_header, read_rows
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.tables import SYSTEM, TARGET, PairSchema
from longloom.data_shards.sources.stories.plain_text import SEPARATOR
from longloom.data_shards.sources.stories.reader import StorySchema
from longloom.data_shards.text.languages import detect_language
from longloom.data_shards.text.names import PLACEHOLDER
from longloom.data_shards.text.sentences import ends_sentence, split_sentences
from longloom.errors import InputError

_SAMPLED_LINES = 200
_SAMPLED_CHARACTERS = 1000
# See `_closeness`. Two translations of a news text have about 0.6, and two endings of a story 0.04.
_CLOSENESS_OF_TRANSLATIONS = 0.2
_FEWEST_FRAGMENTS = 10


class OutputKind(StrEnum):
    STORIES = "stories"
    TRANSLATIONS = "translations"


@dataclass(frozen=True)
class Clue:
    """`reason` completes "because ..."."""

    kind: OutputKind
    reason: str


def kind_by_format(file: File) -> OutputKind | None:
    """The only kind that the file can hold, if there is one. Plain lines could be either."""
    format = detect_format(file)
    if format in (*DOCUMENT_MARKUP, "tmx"):
        return OutputKind.TRANSLATIONS
    is_plain = format == "text" and not file.reading.format
    if is_plain and mostly([SEPARATOR in line for line in _filled(file.head)]):
        return OutputKind.STORIES
    names = _names(file) if format in OBJECTS and not file.reading.columns else []
    keys = {field_key(name.partition(".")[0]) for name in names}
    return (
        OutputKind.TRANSLATIONS
        if keys & {"documents", *SYSTEM} and not keys & {"text", "sentences"}
        else None
    )


def kind_by_content(systems: Sequence[File], references: Sequence[File]) -> Clue:
    """For files whose formats allow either kind. It is an error if their names and lines do not tell."""
    for file in (*systems, *references):
        names = _names(file)
        if names:
            keys = set(map(field_key, names))
            has_pairs = keys & {*SYSTEM, *TARGET} - {"reference"} or PairSchema(file).is_header(names, ())
            if has_pairs and not keys & {"text", "sentences", "prompt", "story"}:
                return Clue(OutputKind.TRANSLATIONS, f"the records of {file} have targets or translations")
            return Clue(OutputKind.STORIES, f"the records of {file} have no translations")
    files = [*systems, *references]
    named = next((file for file in files if file.language), None)
    texts = _lines(files[0])
    if not texts:
        raise InputError(f"{files[0]} is empty. Give a file with one entry on each line.")

    # A system may write anything, so its references show the kind better.
    shown = references[0] if references else files[0]
    lines = _lines(shown)
    sample = _filled(lines)[:_SAMPLED_LINES]
    if "<d>" in sample:
        return Clue(OutputKind.TRANSLATIONS, f"{shown} has <d> lines, which mark documents")
    if any(map(PLACEHOLDER.search, sample)):
        return Clue(OutputKind.STORIES, f"{shown} has placeholders for names")
    language = detect_language(sample)
    are_long = mostly([len(split_sentences(line, language)) > 1 for line in sample])
    are_close = bool(references) and _closeness(texts, lines) > _CLOSENESS_OF_TRANSLATIONS
    if named and (are_close or not are_long):
        return Clue(OutputKind.TRANSLATIONS, f"{named} is named after a language")
    if are_long and are_close and len(systems) > 1:
        raise _either_kind(files[0], "its lines have several sentences, but follow their references closely")
    if are_long:
        return Clue(OutputKind.STORIES, f"most lines of {shown} have several sentences")
    if not references:
        return Clue(OutputKind.STORIES, "there are no references")
    if len(sample) < _FEWEST_FRAGMENTS and not mostly([ends_sentence(line) for line in sample]):
        return Clue(OutputKind.STORIES, "nothing in their few words points to translations")
    if are_close:
        return Clue(
            OutputKind.TRANSLATIONS, "the lines are single sentences that follow their references closely"
        )
    raise _either_kind(files[0], "its lines are single sentences, but do not follow their references closely")


def _either_kind(file: File, reason: str) -> InputError:
    return InputError(
        f"{file} could hold stories or translations: {reason}. "
        "Pass `--kind stories` or `--kind translations`."
    )


def _names(file: File) -> Sequence[str]:
    """Of the first row's columns, if it has any."""
    schemas = StorySchema(file, "output"), PairSchema(file)

    def is_header(cells: Sequence[str], above: Sequence[Cells]) -> bool:
        return any(schema.is_header(cells, above) for schema in schemas)

    format = detect_format(file)
    if format == "text" and not file.reading.format and has_header(file, is_header):
        format = "table"
    if format not in (*OBJECTS, *CELLS):
        return []
    names = next((row.names for row in read_rows(file, format, is_header, Ledger())), ())
    is_translate_json = format == "jsonl" and re.search(r'"documents"\s*:', "".join(file.head)[:1000])
    return ["documents"] if is_translate_json else names


def _lines(file: File) -> list[str]:
    """Of a table without a header, the last cell of each row."""
    format = detect_format(file)
    if format in CELLS:
        lines = [(["", *row.values])[-1] for row in read_rows(file, format, lambda *_: False, Ledger())]
    else:
        lines = list(file.lines()) if format == "text" else []
    return [line.strip()[:_SAMPLED_CHARACTERS] for line in lines]


def _filled(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line.strip()]


def _closeness(texts: Sequence[str], references: Sequence[str]) -> float:
    """How much more a text shares with its own reference than with the next one, from -1 to 1."""
    if len(texts) != len(references):  # Only one of the files may have empty lines between documents.
        texts, references = _filled(texts), _filled(references)
    pairs = [pair for pair in zip(texts, references, strict=False) if all(pair)][:_SAMPLED_LINES]
    others = [reference for _, reference in pairs[1:] + pairs[:1]]
    leads = [
        _shared(text, own) - _shared(text, other) for (text, own), other in zip(pairs, others, strict=True)
    ]
    return fmean(leads) if leads else 0.0


def _shared(one: str, other: str) -> float:
    """Dice's coefficient of their character trigrams, which needs no spaces between words."""
    ours, theirs = ({text[start : start + 3] for start in range(len(text))} for text in (one, other))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))
