"""Whether the files given to `score` hold stories or translations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path
from statistics import fmean

from longloom.data_shards.errors import InputError
from longloom.data_shards.names import PLACEHOLDER
from longloom.data_shards.readers.documents import detect_format
from longloom.data_shards.readers.languages import language_of
from longloom.data_shards.readers.scored_translations import TranslationFile
from longloom.data_shards.readers.story_lines import SEPARATOR
from longloom.data_shards.readers.text import read_lines
from longloom.data_shards.readers.translation_json import holds_translations
from longloom.data_shards.sentences import split_sentences

_SAMPLED_LINES, _SAMPLED_CHARACTERS = 200, 1000
_FINAL_STOP = re.compile(r"""[.?!。？！।؟][ "'”“’»«」)]{0,8}$""")
_TARGET_KEY = re.compile(r'^(?!.*"(?:text|sentences)"\s*:).*"target"\s*:', re.IGNORECASE)
# See `_closeness`. Two translations of a news text have about 0.6, and two endings of a story 0.04.
_CLOSENESS_OF_TRANSLATIONS = 0.2
_FEWEST_FRAGMENTS = 10


class Kind(StrEnum):
    STORIES = "stories"
    TRANSLATIONS = "translations"


@dataclass(frozen=True)
class Clue:
    """`reason` completes "because ..."."""

    kind: Kind
    reason: str


def kind_by_format(file: TranslationFile, encoding: str | None) -> Kind | None:
    """The only kind that the file can hold, if there is one. Plain lines could be either."""
    path = file.path
    if file.format is None and not path.is_file():  # A pipe can be read only once.
        return None
    format = file.format or detect_format(path, encoding)
    if format in ("sgml", "xml"):
        return Kind.TRANSLATIONS
    if format == "jsonl":
        return Kind.TRANSLATIONS if path.is_file() and holds_translations(path, encoding) else None
    if file.format is None and _mostly([SEPARATOR in line for line in _filled(_lines(path, encoding))]):
        return Kind.STORIES
    return None


def kind_by_content(
    systems: Sequence[TranslationFile], references: Sequence[TranslationFile], encoding: str | None
) -> Clue:
    """For files whose formats allow either kind. It is an error if their names and lines do not tell."""
    paths = [file.path for file in (*systems, *references)]
    named = next((path for path in paths if language_of(path)), None)
    if not all(path.is_file() for path in paths):
        if named or len(systems) > 1:
            raise _either_kind(paths[0], "a pipe cannot be read ahead")
        return Clue(Kind.STORIES, "a pipe cannot be read ahead")
    for file in (*systems, *references):
        if (file.format or detect_format(file.path, encoding)) == "jsonl":
            if any(map(_TARGET_KEY.search, islice(read_lines(file.path, encoding), 1))):
                return Clue(Kind.TRANSLATIONS, f"the records of {file.path} have targets")
            return Clue(Kind.STORIES, f"the records of {file.path} have no translations")

    texts = _lines(paths[0], encoding)
    if not texts:
        raise InputError(f"{paths[0]} is empty. Give a file with one entry on each line.")

    # A system may write anything, so its references show the kind better.
    shown = references[0].path if references else paths[0]
    lines = _lines(shown, encoding)
    sample = _filled(lines)[:_SAMPLED_LINES]
    if "<d>" in sample:
        return Clue(Kind.TRANSLATIONS, f"{shown} has <d> lines, which mark documents")
    if any(map(PLACEHOLDER.search, sample)):
        return Clue(Kind.STORIES, f"{shown} has placeholders for names")
    are_long = _mostly([len(split_sentences(line)) > 1 for line in sample])
    are_close = bool(references) and _closeness(texts, lines) > _CLOSENESS_OF_TRANSLATIONS
    if named and (are_close or not are_long):
        return Clue(Kind.TRANSLATIONS, f"{named} is named after a language")
    if are_long and are_close and len(systems) > 1:
        raise _either_kind(paths[0], "its lines have several sentences, but follow their references closely")
    if are_long:
        return Clue(Kind.STORIES, f"most lines of {shown} have several sentences")
    if not references:
        return Clue(Kind.STORIES, "there are no references")
    if len(sample) < _FEWEST_FRAGMENTS and not _mostly([bool(_FINAL_STOP.search(line)) for line in sample]):
        return Clue(Kind.STORIES, "nothing in their few words points to translations")
    if are_close:
        return Clue(Kind.TRANSLATIONS, "the lines are single sentences that follow their references closely")
    raise _either_kind(paths[0], "its lines are single sentences, but do not follow their references closely")


def _either_kind(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} could hold stories or translations: {reason}. "
        "Pass `--kind stories` or `--kind translations`."
    )


def _lines(path: Path, encoding: str | None) -> list[str]:
    return [line.strip()[:_SAMPLED_CHARACTERS] for line in read_lines(path, encoding)]


def _filled(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line]


def _mostly(findings: Sequence[bool]) -> bool:
    return 2 * sum(findings) > len(findings)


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
