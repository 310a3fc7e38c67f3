"""Any system's generations, lined up with their references and prompts."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.sources.columns import check_row_ids
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.stories.plain_text import has_title
from longloom.data_shards.sources.stories.reader import StoryUse, read_stories
from longloom.data_shards.text.accents import join_accents
from longloom.data_shards.text.scripts import unwrap
from longloom.data_shards.text.sentences import join_sentences
from longloom.errors import InputError

log = logging.getLogger(__name__)

# Published outputs do word a few prompts differently from their references (17 of 800 in one set), whereas
# files that are out of step disagree nearly everywhere after the slip.
TOLERATED_SHARE_OF_OTHER_PROMPTS = 0.05
_ENDS_UNSPACED = re.compile("[。！？」』]")


@dataclass(frozen=True)
class OutputEntry:
    line: int
    text: str
    prompt: str | None = None
    references: tuple[str, ...] = ()


@dataclass(frozen=True)
class SystemStories:
    texts: list[str]
    prompts: list[str] | None


@dataclass(frozen=True)
class SystemOutput:
    path: File
    lines: list[int]
    texts: list[str]
    references: list[tuple[str, ...]] | None
    prompts: list[str] | None
    reference_prompts: list[str] | None  # The wording of the first file of references comes first.
    other_prompts: int  # Texts whose prompt is not the same in every file.
    rivals: list[SystemStories]

    @property
    def systems(self) -> list[SystemStories]:
        return [SystemStories(self.texts, self.prompts), *self.rivals]


def read_entries(file: File, purpose: StoryUse = "output") -> list[OutputEntry]:
    """Every text keeps its place. Among "prompts", a story with none gives its text, or its first cell."""
    entries = []
    for line, prompt, sentences, references in read_stories(file, Ledger(), purpose):
        text = sentences if isinstance(sentences, str) else _joined(sentences)
        if purpose == "prompts":
            opening = text if isinstance(sentences, str) else "".join(sentences[:1])
            prompt = opening if prompt is None else prompt
            text = ""
        entries.append(
            OutputEntry(line, _clean(text), prompt and _clean(prompt), tuple(map(_clean, references)))
        )
    if not entries:
        raise InputError(f"{file} is empty. Give a file with one entry on each line.")
    filled = [entry for entry in entries if not _is_empty(entry)]
    _check_all_or_none(file, filled, "prompt", [entry.prompt is not None for entry in filled])
    _check_all_or_none(file, filled, "reference", [bool(entry.references) for entry in filled])
    texts = [entry.text or entry.prompt or "" for entry in entries]
    if has_title(texts):
        log.warning(
            f"{file}, line {entries[0].line}: {texts[0]!r} counts as a text. Remove it if it is a title."
        )
    line = next((entry.line for entry in entries if re.search("[\0\x1b]", entry.text)), 0)
    if line:
        log.warning(f"{file}, line {line}: a colour code or a NUL counts as text. Remove it if it is not.")
    return entries


def read_prompts(file: File) -> list[str]:
    """No line before the last prompt is skipped, as the n-th story belongs to the n-th line."""
    entries = read_entries(file, "prompts")
    while entries and not entries[-1].prompt:
        entries.pop()
    if not entries:
        raise InputError(f"{file} holds no prompt. Write one a line.")
    for entry in entries:
        if not entry.prompt:
            raise InputError(f"{file}, line {entry.line}: the prompt is empty. Fill or delete the line.")
    return [" ".join(unwrap(str(entry.prompt)).split()) for entry in entries]


def _joined(sentences: Sequence[str]) -> str:
    is_unspaced = any(map(_ENDS_UNSPACED.search, sentences))
    return join_sentences(sentences, "zh") if is_unspaced else " ".join(sentences)


def _clean(text: str) -> str:
    return join_accents(text).strip()


def _check_all_or_none(file: File, entries: Sequence[OutputEntry], key: str, present: list[bool]) -> None:
    if any(present) and not all(present):
        raise InputError(
            f"{file}, line {entries[present.index(False)].line}: no '{key}', though line "
            f"{entries[present.index(True)].line} has one. Give it in every record or in none."
        )


def read_system_output(
    generations: File,
    references: Sequence[File] = (),
    prompts: File | None = None,
    *,
    rivals: Sequence[File] = (),
    allow_other_prompts: bool = False,
) -> SystemOutput:
    """Read files whose n-th entries belong together, and refuse them if they are out of step."""
    entries = read_entries(generations)
    reference_files = [(file, read_entries(file, "reference")) for file in references]
    prompt_files = [(prompts, read_entries(prompts, "prompts"))] if prompts else []
    rival_files = [(file, read_entries(file)) for file in rivals]
    files = [(generations, entries), *prompt_files, *reference_files, *rival_files]
    _drop_unpaired_empty_ends([own for _, own in files])
    for path, others in files[1:]:
        _check_lengths(generations, entries, path, others)
    check_row_ids([file for file, _ in files])
    if len(files) == 1 and _is_empty(entries[-1]):
        log.warning(f"{generations} ends in an empty line, which counts as a text. Delete any stray ones.")

    prompted = [file for file in files if any(entry.prompt is not None for entry in file[1])]
    differing: set[int] = set()
    for other in prompted[1:]:
        differing |= _compare_prompts(*prompted[0], *other, allowed=allow_other_prompts)
    given = [own for _, own in prompted]
    holding = [file for file in (files[0], *rival_files) if file[1][0].references] or files[:1]
    if not (references or allow_other_prompts):
        for other in holding[1:]:
            _compare_references(*holding[0], *other)
    return SystemOutput(
        path=generations,
        lines=[entry.line for entry in entries],
        texts=[entry.text for entry in entries],
        references=_gather_references(*holding[0], reference_files),
        prompts=_first_prompts(given) if given else None,
        reference_prompts=_first_prompts([*(own for _, own in reference_files), *given]) if given else None,
        other_prompts=len(differing),
        rivals=[
            SystemStories([entry.text for entry in own], _first_prompts([own, *given]) if given else None)
            for _, own in rival_files
        ],
    )


def _first_prompts(files: Sequence[Sequence[OutputEntry]]) -> list[str]:
    """The first file that has a text's prompt gives it, so a system's own wording comes first."""
    rows = zip(*files, strict=True)
    return [next((entry.prompt for entry in row if entry.prompt is not None), "") for row in rows]


def _is_empty(entry: OutputEntry) -> bool:
    return not (entry.text or entry.prompt or entry.references)


def _drop_unpaired_empty_ends(files: Sequence[list[OutputEntry]]) -> None:
    """Past the end of the shortest file, empty lines can stand for nothing."""
    paired = min(map(len, files))
    for entries in files:
        if all(map(_is_empty, entries[paired:])):
            del entries[paired:]


def _check_lengths(
    path: File, entries: Sequence[OutputEntry], other_path: File, others: Sequence[OutputEntry]
) -> None:
    if len(entries) == len(others):
        return
    longer_path, longer = (path, entries) if len(entries) > len(others) else (other_path, others)
    paired = min(len(entries), len(others))
    blanks = [entry.line for entry in longer if _is_empty(entry)]
    note = f" An empty line, such as its line {blanks[0]}, counts as an entry." if blanks else ""
    raise InputError(
        f"{path} has {len(entries)} entries and {other_path} has {len(others)}: line "
        f"{longer[paired].line} of {longer_path} has no partner.{note} "
        "Give files with one entry for each prompt, in the same order."
    )


def _compare_prompts(
    path: File,
    entries: Sequence[OutputEntry],
    other_path: File,
    others: Sequence[OutputEntry],
    *,
    allowed: bool,
) -> set[int]:
    """The positions at which two files' prompts differ in more than case, spacing and punctuation."""
    differing = {}
    for index, (entry, other) in enumerate(zip(entries, others, strict=True)):
        if entry.prompt is not None and other.prompt is not None:
            ours, theirs = wording(entry.prompt), wording(other.prompt)
            if ours != theirs:
                differing[index] = (ours, theirs)
    if not differing:
        return set()
    unmatched = {theirs for _, theirs in differing.values()}
    moved = [index for index, (ours, _) in differing.items() if ours in unmatched]
    too_many = len(differing) > TOLERATED_SHARE_OF_OTHER_PROMPTS * len(entries)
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


def _compare_references(
    path: File, entries: Sequence[OutputEntry], other_path: File, others: Sequence[OutputEntry]
) -> None:
    """Where two systems' files have no prompts, their references still show a slip."""
    for entry, other in zip(entries, others, strict=True):
        ours, theirs = (set(map(wording, each.references)) for each in (entry, other))
        if None in (entry.prompt, other.prompt) and ours and theirs and not ours & theirs:
            raise InputError(
                f"{path.at(entry.line)} and {other_path.at(other.line)} have other references. Put the files "
                "in the same order, or pass --allow-other-prompts if they already are."
            )


def wording(text: str) -> str:
    """Without case, spacing and punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def _gather_references(
    path: File, entries: Sequence[OutputEntry], files: Sequence[tuple[File, Sequence[OutputEntry]]]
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


def _warn_of_empty_references(path: File, lines: Sequence[int]) -> None:
    if lines:
        log.warning(
            f"{path} has empty references, which match nothing: {len(lines)}, first on line {lines[0]}."
        )
