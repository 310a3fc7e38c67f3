"""Systems' translations, lined up with their references."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers.documents import Document, Role, Side, detect_format, read_sides
from longloom.data_shards.readers.marks import check_marks
from longloom.data_shards.readers.matching import Text, match, union
from longloom.data_shards.readers.translation_json import holds_references, read_json_sides

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TranslationFile:
    """`system` picks one of several systems, and `option` is the command-line option that sets it."""

    path: Path
    format: str | None = None
    system: str | None = None
    option: str = "--system"


@dataclass(frozen=True)
class ScoredTranslations:
    """Where no file marks documents, `marked` is False and each sentence is a document."""

    systems: list[list[list[str]]]
    references: list[list[list[str]]]
    marked: bool
    language: str


def read_scored_translations(
    systems: Sequence[TranslationFile],
    references: Sequence[TranslationFile] = (),
    *,
    marks: str = "auto",
    document_ids: Path | None = None,
    encoding: str | None = None,
) -> ScoredTranslations:
    """Read the files, and refuse them if they are out of step. The first system's may hold references."""
    check_marks(marks)
    outputs = [_choose_system(file, _read(file, "system", marks, encoding)) for file in systems]
    groups = [_read(file, "reference", marks, encoding) for file in references]
    groups = groups or [_references_inside(systems[0], marks, encoding)]
    if document_ids:
        _apply_ids(document_ids, outputs, groups, encoding)
    language = _language([text.side for group in groups for text in group], [text.side for text in outputs])

    # The files that state their documents come before those whose empty lines only suggest them.
    frames = [text for text in (*map(union, groups), *outputs) if text.side.marked]
    frames.sort(key=lambda text: (not text.is_named, text.side.mark == "empty"))
    failures = []
    for frame in frames:
        try:
            matched = _match_all(outputs, groups, frame)
        except InputError as error:
            failures.append(error)
            if frame.is_named:
                break
        else:
            _warn_of_lone_marks(frame, [*outputs, *(group[0] for group in groups)])
            return ScoredTranslations(*matched, True, language)
    if failures and not (marks == "auto" and _are_empty_segments(frames)):
        raise failures[0]
    if marks == "d":
        raise InputError(f"Neither {systems[0].path} nor its references have a <d> line. Leave out --marks.")
    try:
        return ScoredTranslations(*_match_sentences(outputs, groups), False, language)
    except InputError as error:
        # Empty lines in a reference are most likely marks, and the first failure did not count them.
        raise (failures[0] if any(group[0].side.marked for group in groups) else error) from None


def _read(file: TranslationFile, role: Role, marks: str, encoding: str | None) -> list[Text]:
    path, format = file.path, file.format or detect_format(file.path, encoding)
    if format == "jsonl":
        texts = [Text(side) for side in read_json_sides(path, role, encoding)]
    elif format in ("lines", "tsv"):
        # Only as a system's does a file keep its last empty lines, which a reference can have too.
        (whole,) = read_sides(
            path, "system" if format == "lines" else role, format=format, marks="none", encoding=encoding
        )
        lines = whole.documents[0].sentences
        # One file's `<d>` lines serve for all, so the others need not have any.
        own_marks = "auto" if marks == "d" else marks
        (side,) = read_sides(path, role, format=format, marks=own_marks, encoding=encoding)
        if marks == "d" and side.mark != "d":
            side = whole
        texts = [Text(side if side.marked else whole, lines)]
    else:
        texts = [Text(side) for side in read_sides(path, role, format=format, encoding=encoding)]
    if not any(text.lines or text.sentences for text in texts):
        raise InputError(f"{path} is empty. Give a file with one segment on each line.")
    return texts


def _choose_system(file: TranslationFile, texts: Sequence[Text]) -> Text:
    names = [text.side.name for text in texts]
    if file.system is None:
        if len(texts) > 1:
            raise InputError(
                f"{file.path} holds the systems {', '.join(names)}. Pick one with {file.option} NAME."
            )
        return texts[0]
    if file.system not in names:
        offer = suggest(file.system, names) if any(names) else f"Leave out {file.option}."
        raise InputError(f"{file.path} has no system '{file.system}'. {offer}")
    if names.count(file.system) > 1:
        raise InputError(f"{file.path} has '{file.system}' in several languages. Give a file with one.")
    return texts[names.index(file.system)]


def _references_inside(file: TranslationFile, marks: str, encoding: str | None) -> list[Text]:
    format = file.format or detect_format(file.path, encoding)
    if format == "xml" or (format == "jsonl" and holds_references(file.path, encoding)):
        try:
            return _read(file, "reference", marks, encoding)
        except InputError as error:
            raise InputError(f"{error} References can also come from --ref FILE.") from None
    raise InputError(f"Translations need references, and {file.path} holds none. Give them with --ref FILE.")


def _apply_ids(ids: Path, outputs: list[Text], groups: list[list[Text]], encoding: str | None) -> None:
    """Give the ids to the first file that is plain text. The other plain files follow it line for line."""
    roles: list[tuple[Role, list[Text]]] = [("system", outputs)]
    roles += [("reference", group) for group in groups]
    for role, texts in roles:
        for index, text in enumerate(texts):
            if text.lines is not None:
                path, format = text.side.path, text.side.format
                (side,) = read_sides(path, role, format=format, document_ids=ids, encoding=encoding)
                texts[index] = Text(side, text.lines)
                return
    raise InputError(f"None of the files is plain text, which the ids in {ids} are for. Leave them out.")


def _language(references: Sequence[Side], systems: Sequence[Side]) -> str:
    for side in references:
        others = {other.language for other in references if other.path == side.path} - {""}
        if len(others) > 1:
            raise InputError(
                f"{side.path} has references in {', '.join(sorted(others))}. Give a file with one language."
            )
    return next((side.language for side in (*references, *systems) if side.language), "")


def _match_all(
    outputs: Sequence[Text], groups: Sequence[Sequence[Text]], frame: Text
) -> tuple[list[list[list[str]]], list[list[list[str]]]]:
    systems, streams = [match(text, frame) for text in outputs], []
    for group in groups:
        # The file as a whole must cover the frame, though each translator need not.
        match(union(group), frame)
        streams += [match(text, frame, partial=len(group) > 1) for text in group]
    references = [[each for each in own if each] or [[]] for own in zip(*streams, strict=True)]
    return systems, references


def _warn_of_lone_marks(frame: Text, texts: Sequence[Text]) -> None:
    if frame.side.mark == "empty" and not all(text.side.marked for text in texts):
        log.warning(
            f"Only some files have empty lines. Those of {frame.side.path} are read as the breaks between "
            f"{len(frame.sizes)} documents, since the files' lengths agree without them."
        )


def _are_empty_segments(frames: Sequence[Text]) -> bool:
    """Whether empty lines that differ between the files can be segments, rather than marks that slipped."""
    if any(frame.side.mark != "empty" for frame in frames):
        return False
    counts = [len(frame.sizes) for frame in frames]
    return len(frames) == 1 or 2 * min(counts) <= max(counts) + 1


def _match_sentences(
    outputs: Sequence[Text], groups: Sequence[Sequence[Text]]
) -> tuple[list[list[list[str]]], list[list[list[str]]]]:
    """Match files that have no documents, with each line as one."""

    def single(text: Text) -> Text:
        documents = text.side.documents if text.lines is None else [Document([line]) for line in text.lines]
        return Text(replace(text.side, documents=documents, marked=False, mark=""), text.lines)

    systems, references = [*map(single, outputs)], [[*map(single, group)] for group in groups]
    texts = [*(group[0] for group in references), *systems]
    # Empty lines at the end of the longer files are stray, and those within the shortest are segments.
    frame = min(texts, key=lambda text: len(text.sizes))
    for text in texts:
        if any(text.sentences[len(frame.sizes) :]):
            empty = next((number for number, line in enumerate(text.lines or [], 1) if not line), None)
            raise InputError(
                f"{text.side.path} has {len(text.sizes)} segments and {frame.side.path} has "
                f"{len(frame.sizes)}: number {len(frame.sizes) + 1} has no partner. "
                + (f"An empty line, such as line {empty}, counts as one. " if empty else "")
                + "Give files with one line for each segment, in the same order."
            )
    return _match_all(systems, references, frame)
