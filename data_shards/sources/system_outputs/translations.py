"""Systems' translations, lined up with their references."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from longloom.data_shards.sources.columns import check_row_ids, read_fields
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import CELLS, OBJECTS, refuse_ids_in_lines
from longloom.data_shards.sources.formats.documents import Document, Role, TranslationSide
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.length_check import LengthCheck
from longloom.data_shards.sources.parallel.sides import align, read_sides, union
from longloom.data_shards.sources.parallel.tables import PairSchema, pair_format
from longloom.data_shards.text.languages import detect_language, language_code
from longloom.errors import InputError, suggest

log = logging.getLogger(__name__)

_DECODED_BY_BLEU = "&(?:quot|amp|lt|gt);"  # Published outputs have these.


@dataclass(frozen=True)
class SystemFile:
    """`system` picks one of several systems, and `option` is the command-line option that sets it."""

    file: File
    system: str | None = None
    option: str = "--system"
    may_be_alone: bool = False
    """Whether a file's only system will do, whatever its name."""


@dataclass(frozen=True)
class ScoredTranslations:
    """Where no file marks documents, `marked` is False and each sentence is a document."""

    systems: list[list[list[str]]]
    references: list[list[list[str]]]
    marked: bool
    language: str


def read_scored_translations(
    systems: Sequence[SystemFile], references: Sequence[File] = (), document_ids: File | None = None
) -> ScoredTranslations:
    """Read the files, and refuse them if they are out of step. The first system's may hold references."""
    files = [*(each.file for each in systems), *(references or [_holding_references(systems[0].file)])]
    ids = {_first_plain(files, document_ids): document_ids} if document_ids else {}
    outputs = [_choose_system(each, _read(each.file, "system", ids.get(each.file))) for each in systems]
    groups = [
        _read(_in_language(file, outputs[0]), "reference", ids.get(file)) for file in files[len(systems) :]
    ]
    scored = _aligned(outputs, groups, files[0].reading.marks)
    if not all(side.has_ids for side in (*outputs, *chain(*groups))):  # Documents are matched by theirs.
        check_row_ids(files)
    for each, documents in zip(systems, scored.systems, strict=True):
        lengths = LengthCheck()
        firsts = chain.from_iterable(own[0] for own in scored.references)
        for number, pair in enumerate(zip(chain(*documents), firsts, strict=False), 1):
            lengths.add(number, *pair)
        lengths.check(each.file, f"{each.file} and its references", are_translations=False)
    return scored


def _first_plain(files: Sequence[File], ids: File) -> File:
    """The file that the ids go to. The other plain files follow it line for line."""
    for file in files:
        if pair_format(file) in ("text", *CELLS):
            return file
    raise InputError(f"None of the files is plain text, which the ids in {ids} are for. Leave them out.")


def _aligned(
    outputs: Sequence[TranslationSide], groups: Sequence[Sequence[TranslationSide]], marks: str
) -> ScoredTranslations:
    language = language_code(_language([*chain(*groups)], outputs), rare=True)
    # The files that state their documents come before those whose empty lines only suggest them.
    frames = [side for side in (*map(union, groups), *outputs) if side.mark]
    frames.sort(key=lambda side: (not side.has_ids, side.mark == "empty"))
    failures = []
    for frame in frames:
        try:
            matched = _match_all(outputs, groups, frame)
        except InputError as error:
            failures.append(error)
            if frame.has_ids:
                break
        else:
            _warn_of_lone_marks(frame, [*outputs, *(group[0] for group in groups)])
            return ScoredTranslations(*matched, True, language)
    if failures and not (marks == "auto" and _are_empty_segments(frames)):
        raise failures[0]
    if marks == "d":
        raise InputError(f"Neither {outputs[0].file} nor its references have a <d> line. Leave out --marks.")
    try:
        return ScoredTranslations(*_match_sentences(outputs, groups), False, language)
    except InputError as error:
        # Empty lines in a reference are most likely marks, and the first failure did not count them.
        raise (failures[0] if any(group[0].mark for group in groups) else error) from None


def _read(file: File, role: Role, ids: File | None) -> list[TranslationSide]:
    format = pair_format(file)
    marks = file.reading.marks
    if format == "text":
        refuse_ids_in_lines(file)
    if format in OBJECTS:
        file = file.read_as(marks="auto")
    elif marks == "d" and format in ("text", *CELLS):
        # One file's `<d>` lines serve for all, so the others need not have any.
        found = read_sides(file.read_as(marks="auto"), format, role, Ledger(), None, _DECODED_BY_BLEU)
        if found[0].mark != "d":
            file = file.read_as(marks="none")
    sides = read_sides(file, format, role, Ledger(), ids, _DECODED_BY_BLEU)
    if not any(side.lines or side.sentences for side in sides):
        raise InputError(f"{file} is empty. Give a file with one segment on each line.")
    return sides


def _in_language(references: File, output: TranslationSide) -> File:
    """Of a table with a column for each language, the references are in the output's."""
    if references.reading.languages[1] or pair_format(references) not in (*CELLS, *OBJECTS):
        return references
    return references.read_as(languages=("", output.language or detect_language(output.sentences)))


def _choose_system(system: SystemFile, sides: Sequence[TranslationSide]) -> TranslationSide:
    file = system.file
    name = system.system
    names = [side.name for side in sides]
    if system.may_be_alone and len(sides) == 1:
        return sides[0]
    if name is None:
        if len(sides) > 1:
            raise InputError(
                f"{file} holds the systems {', '.join(names)}. Pick one with {system.option} NAME."
            )
        return sides[0]
    if name not in names:
        offer = suggest(name, names) if any(names) else f"Leave out {system.option}."
        raise InputError(f"{file} has no system '{name}'. {offer}")
    if names.count(name) > 1:
        raise InputError(f"{file} has '{name}' in several languages. Give a file with one.")
    return sides[names.index(name)]


def holds_references(file: File) -> bool:
    try:
        return bool(_read(_holding_references(file), "reference", None))
    except InputError:
        return False


def _holding_references(file: File) -> File:
    """Without a target beside each translation, a translation would be its own reference."""
    format = pair_format(file)
    schema = PairSchema(file, ["system"])
    if format == "xml":
        return file.read_as()
    if format in (*OBJECTS, *CELLS):
        lacking = next((each for each in read_fields(format, schema, Ledger()) if not schema.has_both), None)
        if lacking is None:
            return file.read_as()
        raise InputError(
            f"Translations need references, and {lacking.place}, has none. Give them with --ref FILE."
        )
    raise InputError(f"Translations need references, and {file} holds none. Give them with --ref FILE.")


def _language(references: Sequence[TranslationSide], systems: Sequence[TranslationSide]) -> str:
    for side in references:
        others = {other.language for other in references if other.file == side.file} - {""}
        if len(others) > 1:
            raise InputError(
                f"{side.file} has references in {', '.join(sorted(others))}. Give a file with one language."
            )
    return next((side.language for side in (*references, *systems) if side.language), "")


def _match_all(
    outputs: Sequence[TranslationSide], groups: Sequence[Sequence[TranslationSide]], frame: TranslationSide
) -> tuple[list[list[list[str]]], list[list[list[str]]]]:
    systems = [align(side, frame) for side in outputs]
    streams = []
    for group in groups:
        # The file as a whole must cover the frame, though each translator need not.
        align(union(group), frame)
        streams += [align(side, frame, partial=len(group) > 1) for side in group]
    references = [[each for each in own if each] or [[]] for own in zip(*streams, strict=True)]
    return systems, references


def _warn_of_lone_marks(frame: TranslationSide, sides: Sequence[TranslationSide]) -> None:
    if frame.mark == "empty" and not all(side.mark for side in sides):
        log.warning(
            f"Only some files have empty lines. Those of {frame.file} are read as the breaks between "
            f"{len(frame.sizes)} documents, since the files' lengths agree without them."
        )


def _are_empty_segments(frames: Sequence[TranslationSide]) -> bool:
    """Whether empty lines that differ between the files can be segments, rather than marks that slipped."""
    if any(frame.mark != "empty" for frame in frames):
        return False
    counts = [len(frame.sizes) for frame in frames]
    return len(frames) == 1 or 2 * min(counts) <= max(counts) + 1


def _match_sentences(
    outputs: Sequence[TranslationSide], groups: Sequence[Sequence[TranslationSide]]
) -> tuple[list[list[list[str]]], list[list[list[str]]]]:
    """Match files that have no documents, with each line as one."""

    def single(side: TranslationSide) -> TranslationSide:
        documents = side.documents if side.lines is None else [Document([line]) for line in side.lines]
        return replace(side, documents=documents, mark="", places=list(range(len(documents))))

    systems = [*map(single, outputs)]
    references = [[*map(single, group)] for group in groups]
    sides = [*(group[0] for group in references), *systems]
    # Empty lines at the end of the longer files are stray, and those within the shortest are segments.
    frame = min(sides, key=lambda side: len(side.sizes))
    for side in sides:
        if any(side.sentences[len(frame.sizes) :]):
            empty = next((number for number, line in enumerate(side.lines or [], 1) if not line), None)
            raise InputError(
                f"{side.file} has {len(side.sizes)} segments and {frame.file} has "
                f"{len(frame.sizes)}: number {len(frame.sizes) + 1} has no partner. "
                + (f"An empty line, such as line {empty}, counts as one. " if empty else "")
                + "Give files with one line for each segment, in the same order."
            )
    return _match_all(systems, references, frame)
