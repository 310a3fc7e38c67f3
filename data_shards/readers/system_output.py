"""Any system's generations, lined up with their references and prompts."""

import json
import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.text import plain_name, read_lines

log = logging.getLogger(__name__)

SEPARATOR = "|||"

# Published outputs do word a few prompts differently from their references (17 of 800 in one set), whereas
# files that are out of step disagree nearly everywhere after the slip.
_TOLERATED_SHARE_OF_OTHER_PROMPTS = 0.05
_CONTROL = re.compile(r"[\x00\x1b]")
_CURLY_FORMS = {"'": "‘’", '"': "“”"}
_OPENS_JSON = re.compile(r'\s*(\[\s*)?\{\s*("[^"]*"\s*:|$)|\s*\[\s*("[^"]*"\s*(,|\]\s*$)|$)')


class Layout(StrEnum):
    AUTO = "auto"
    LINES = "lines"
    PROMPTED = "prompted"
    JSONL = "jsonl"


@dataclass(frozen=True)
class Source:
    """A file, its layout, and the command-line option that sets the layout, for messages."""

    path: Path
    layout: Layout = Layout.AUTO
    option: str = "--format"
    encoding: str | None = None


@dataclass(frozen=True)
class Entry:
    line: int
    text: str
    prompt: str | None = None
    references: tuple[str, ...] = ()


@dataclass(frozen=True)
class SystemOutput:
    texts: list[str]
    references: list[tuple[str, ...]] | None
    prompts: list[str] | None
    other_prompts: int  # Texts whose prompt is not the same in every file.


def read_system_output(
    generations: Source,
    references: Sequence[Source] = (),
    prompts: Source | None = None,
    *,
    allow_other_prompts: bool = False,
) -> SystemOutput:
    """Read files whose n-th entries belong together, and refuse them if they are out of step."""
    entries = read_entries(generations)
    reference_files = [(source.path, read_entries(source)) for source in references]
    prompt_files = [(prompts.path, read_entries(prompts, as_prompts=True))] if prompts else []
    for path, others in [*prompt_files, *reference_files]:
        _check_lengths(generations.path, entries, path, others)

    files = [(generations.path, entries), *prompt_files, *reference_files]
    prompted = [file for file in files if any(entry.prompt is not None for entry in file[1])]
    differing: set[int] = set()
    for other in prompted[1:]:
        differing |= _compare_prompts(*prompted[0], *other, allowed=allow_other_prompts)
    # The first file that has a text's prompt gives it, so a system's own wording comes first.
    rows = zip(*(file_entries for _, file_entries in prompted), strict=True)
    chosen = [next((entry.prompt for entry in row if entry.prompt is not None), "") for row in rows]
    texts = [entry.text for entry in entries]
    gathered = _gather_references(generations.path, entries, reference_files)
    if gathered:
        _warn_of_other_quotes(texts, [reference for own in gathered for reference in own])
    return SystemOutput(texts, gathered, chosen or None, len(differing))


def read_entries(source: Source, *, as_prompts: bool = False) -> list[Entry]:
    """A file's entries. With `as_prompts`, a plain line is a prompt, and a record needs no text."""
    path = source.path
    lines = list(read_lines(path, source.encoding))
    layout = _detect_layout(source, lines) if source.layout == Layout.AUTO else source.layout
    numbered = enumerate(lines, 1)
    if layout == Layout.JSONL:
        entries = [_from_json(source, number, line, as_prompts) for number, line in numbered if line.strip()]
        _check_all_or_none(path, entries, "prompt", [entry.prompt is not None for entry in entries])
        _check_all_or_none(path, entries, "reference", [bool(entry.references) for entry in entries])
    elif layout == Layout.PROMPTED:
        entries = [_from_prompted(source, number, line) for number, line in numbered]
    elif as_prompts:
        entries = [Entry(number, "", _clean(line)) for number, line in numbered]
    else:
        entries = [Entry(number, _clean(line)) for number, line in numbered]
    if not entries:
        raise InputError(f"{path} is empty. Give a file with one entry on each line.")
    _warn_of_leftovers(path, entries)
    return entries


def _warn_of_leftovers(path: Path, entries: Sequence[Entry]) -> None:
    """Point to what is scored as text but was probably not generated."""
    if 2 * sum("\t" in entry.text for entry in entries) > len(entries):
        log.warning(f"Most texts in {path} hold a tab. If these are columns, keep only the texts' column.")
    if line := next((entry.line for entry in entries if _CONTROL.search(entry.text)), None):
        log.warning(f"{path}, line {line}: a colour code or a NUL counts as text. Remove it if it is not.")


def _clean(text: str) -> str:
    # An accent is the same letter whether it was saved as one code point or as two.
    return unicodedata.normalize("NFC", text).strip()


def _detect_layout(source: Source, lines: Sequence[str]) -> Layout:
    path, option = source.path, source.option
    suffix = Path(plain_name(path)).suffix.lower()
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if suffix in (".jsonl", ".ndjson", ".json") or (filled and _OPENS_JSON.match(filled[0][1])):
        return Layout.JSONL
    if suffix in (".csv", ".tsv"):
        raise InputError(
            f"{path} is named like a table, whose header and other columns would be scored as text. Save "
            f"the texts one a line or as JSON Lines, or pass `{option} lines` if each line is a text."
        )
    marked = [number for number, line in filled if SEPARATOR in line]
    if not marked:
        return Layout.LINES
    if len(marked) == len(filled):
        log.info(f"Reading {path} as prompt{SEPARATOR}story lines (`{option} lines` reads it as plain text).")
        return Layout.PROMPTED
    if 2 * len(marked) <= len(filled):
        log.warning(
            f"{path} has '{SEPARATOR}' on {len(marked)} of {len(filled)} lines, first on line {marked[0]}. "
            "It is read as part of the text."
        )
        return Layout.LINES
    bare = next(number for number, line in filled if SEPARATOR not in line)
    raise InputError(
        f"{path}, line {bare}: no '{SEPARATOR}', though {len(marked)} of {len(filled)} lines have one. Make "
        f"every line prompt{SEPARATOR}story, or pass `{option} lines` if '{SEPARATOR}' is part of the text."
    )


def _from_prompted(source: Source, number: int, line: str) -> Entry:
    if not line.strip():
        return Entry(number, "")
    prompt, separator, text = line.partition(SEPARATOR)
    if not separator:
        raise InputError(
            f"{source.path}, line {number}: no '{SEPARATOR}' between prompt and story. Add it, or pass "
            f"`{source.option} lines` if the file has no prompts."
        )
    return Entry(number, _clean(text), _clean(prompt))


def _from_json(source: Source, number: int, line: str, as_prompts: bool) -> Entry:
    place = f"{source.path}, line {number}"
    remedy = f"Write one whole JSON object on each line, or pass `{source.option} lines` for plain text."
    try:
        parsed = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{place}, column {error.colno}: not JSON ({error.msg}). {remedy}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{place}: nested too deeply, or with a number that is too long. {remedy}") from None
    if not isinstance(parsed, dict):
        raise InputError(f"{place}: not a JSON object. {remedy}")
    record = {key.strip().lower(): value for key, value in parsed.items()}

    text = _string(place, record, "text")
    if text is None and (sentences := _strings(place, record, "sentences")) is not None:
        text = " ".join(sentences)
    prompt = _string(place, record, "prompt")
    if (prompt if as_prompts else text) is None:
        wanted = "'prompt'" if as_prompts else "'text' or 'sentences'"
        raise InputError(
            f"{place}: no value for {wanted}; the keys are {list(parsed)}. Rename the key, or write "
            '"" for an empty one.'
        )
    reference = _string(place, record, "reference")
    references = ([] if reference is None else [reference]) + (_strings(place, record, "references") or [])
    return Entry(number, text or "", prompt, tuple(references))


def _string(place: str, record: dict[str, Any], key: str) -> str | None:
    value = record.get(key)
    if value is None:
        return None
    if not isinstance(value, str):
        lists = {"text": "sentences", "reference": "references"}
        hint = f", or put a list under '{lists[key]}'" if key in lists else ""
        raise InputError(f"{place}: '{key}' is {json.dumps(value)[:40]}. Make it a string{hint}.")
    return _decoded(place, key, value)


def _strings(place: str, record: dict[str, Any], key: str) -> list[str] | None:
    values = record.get(key)
    if values is None:
        return None
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise InputError(f"{place}: '{key}' is {json.dumps(values)[:40]}. Make it a list of strings.")
    return [_decoded(place, key, value) for value in values]


def _decoded(place: str, key: str, value: str) -> str:
    # JSON can escape half of a character, as when an emoji is cut off; no tokenizer takes that.
    if half := re.search("[\ud800-\udfff]", value):
        raise InputError(f"{place}: '{key}' holds half of a character, {json.dumps(half[0])}. Remove it.")
    return _clean(value)


def _check_all_or_none(path: Path, entries: Sequence[Entry], key: str, present: list[bool]) -> None:
    if any(present) and not all(present):
        raise InputError(
            f"{path}, line {entries[present.index(False)].line}: no '{key}', though line "
            f"{entries[present.index(True)].line} has one. Give it in every record or in none."
        )


def _check_lengths(path: Path, entries: Sequence[Entry], other_path: Path, others: Sequence[Entry]) -> None:
    if len(entries) == len(others):
        return
    longer_path, longer = (path, entries) if len(entries) > len(others) else (other_path, others)
    paired = min(len(entries), len(others))
    blanks = [entry.line for entry in longer if not entry.text and not entry.prompt]
    note = f" An empty line, such as its line {blanks[0]}, counts as an entry." if blanks else ""
    if {entry.line for entry in longer[paired:]} <= set(blanks):
        note = " It is empty from there on, and empty lines count as entries. Delete any stray ones."
    raise InputError(
        f"{path} has {len(entries)} entries and {other_path} has {len(others)}: line "
        f"{longer[paired].line} of {longer_path} has no partner.{note} "
        "Give files with one entry for each prompt, in the same order."
    )


def _compare_prompts(
    path: Path, entries: Sequence[Entry], other_path: Path, others: Sequence[Entry], *, allowed: bool
) -> set[int]:
    """The positions at which two files' prompts differ in more than case, spacing and punctuation."""
    differing = {
        index: (ours, theirs)
        for index, (entry, other) in enumerate(zip(entries, others, strict=True))
        if entry.prompt is not None
        and other.prompt is not None
        and (ours := _wording(entry.prompt)) != (theirs := _wording(other.prompt))
    }
    if not differing:
        return set()
    unmatched = {theirs for _, theirs in differing.values()}
    moved = [index for index, (ours, _) in differing.items() if ours in unmatched]
    too_many = len(differing) > _TOLERATED_SHARE_OF_OTHER_PROMPTS * len(entries)
    first = moved[0] if moved and not too_many else min(differing)
    entry, other = entries[first], others[first]
    finding = (
        f"{len(differing)} of {len(entries)} prompts differ: {path}, line {entry.line} has "
        f"{entry.prompt!r:.100} where {other_path}, line {other.line} has {other.prompt!r:.100}."
    )
    if (moved or too_many) and not allowed:
        raise InputError(
            f"{finding} Put the files in the same order, or pass --allow-other-prompts if they already are."
        )
    log.warning(f"{finding} The entries are paired by position.")
    return set(differing)


def _wording(prompt: str) -> str:
    return "".join(filter(str.isalnum, prompt.casefold()))


def _gather_references(
    path: Path, entries: Sequence[Entry], files: Sequence[tuple[Path, Sequence[Entry]]]
) -> list[tuple[str, ...]] | None:
    if files:
        if entries[0].references:
            log.info(f"The reference files take the place of the references inside {path}.")
        for file_path, others in files:
            _warn_of_empty_references(file_path, [other.line for other in others if not other.text])
        return list(zip(*([other.text for other in others] for _, others in files), strict=True))
    if not entries[0].references:
        return None
    _warn_of_empty_references(path, [entry.line for entry in entries if not all(entry.references)])
    return [entry.references for entry in entries]


def _warn_of_empty_references(path: Path, lines: Sequence[int]) -> None:
    if lines:
        log.warning(
            f"{path} has empty references, which match nothing: {len(lines)}, first on line {lines[0]}."
        )


def _warn_of_other_quotes(texts: Sequence[str], references: Sequence[str]) -> None:
    for mark in _CURLY_FORMS:
        ours, theirs = _usual_form(mark, texts), _usual_form(mark, references)
        if ours and theirs and ours != theirs:
            log.warning(
                f"The texts have {ours} quotes or apostrophes where the references have {theirs} ones. "
                "These do not match, which lowers B-n. Save both with the same kind."
            )
            return


def _usual_form(mark: str, texts: Sequence[str]) -> str | None:
    curly = sum(text.count(form) for text in texts for form in _CURLY_FORMS[mark])
    straight = sum(text.count(mark) for text in texts)
    return "curly" if curly > straight else "straight" if straight else None
