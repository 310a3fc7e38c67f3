"""Which of a user's files belong together as parallel text."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import CELLS
from longloom.data_shards.sources.formats.xml import read_xml
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.tables import pair_format
from longloom.data_shards.text.languages import agree, detect_language
from longloom.errors import InputError

log = logging.getLogger(__name__)


@dataclass
class ParallelFile:
    """A source file and its target, or one file that holds both."""

    files: tuple[File, ...]
    formats: tuple[str, ...]
    ids: File | None = None

    def __str__(self) -> str:
        return " with ".join(map(str, self.files))

    @property
    def has_lines(self) -> bool:
        return set(self.formats) <= {"text", *CELLS}


def pair_up(files: Sequence[File]) -> list[ParallelFile]:
    found = []
    rest = ((file, pair_format(file)) for file in _across_folders(files))
    for file, format in rest:
        if _holds_both(file, format):
            found.append(ParallelFile((file,), (format,)))
            continue
        target, target_format = next(rest, (None, ""))
        if target is None or (target_format != "xml" and _holds_both(target, target_format)):
            follows = f" {target}, which follows it, was read as {target_format}." if target else ""
            raise InputError(
                f"{file} holds one language and has no partner.{follows} Give aligned files source first, "
                "then target, as in --val a.en --val a.de, or name the format with --format."
            )
        if file.identity == target.identity:
            raise InputError(f"{file} is given as its own translation. Give the source, then the target.")
        pair = ParallelFile((file, target), (format, target_format))
        wanted = file.reading.languages
        backwards = (target.language, file.language)
        is_reversed = not agree(*wanted) and all(backwards) and all(map(agree, backwards, wanted))
        if is_reversed and "xml" not in pair.formats:
            log.warning(f"Taking {target} as the source and {file} as the target, by --languages.")
            pair = ParallelFile(pair.files[::-1], pair.formats[::-1])
        found.append(pair)
    return found


def _across_folders(files: Sequence[File]) -> Sequence[File]:
    """Where two folders each hold one language, a file's partner is its namesake and not its neighbour."""
    folders: dict[str, list[File]] = {}
    for file in files:
        folders.setdefault(str(file.place.parent), []).append(file)
    if len(folders) != 2 or files[0].place.parent != files[1].place.parent:
        return files
    sides = [sorted(own, key=_unmarked_name) for own in folders.values()]
    sampled = (*sides[0][:2], sides[1][0])
    if any(pair_format(file) not in ("text", "sgml") for file in sampled):
        return files
    first, neighbour, other = (file.language or detect_language(file.head) for file in sampled)
    if not first or first != neighbour or agree(first, other):
        return files
    wanted = files[0].reading.languages
    if any(wanted) and all(map(agree, (other, first), wanted)):
        sides.reverse()
    paired: list[File] = []
    for source, target in zip_longest(*sides):
        if not (source and target and _unmarked_name(source) == _unmarked_name(target)):
            lone = min(filter(None, (source, target)), key=_unmarked_name)
            raise InputError(
                f"{lone} has no namesake in the other language's folder. Name the files themselves, each "
                "source before its target."
            )
        paired += source, target
    return paired


def _unmarked_name(file: File) -> str:
    return _stem(file) if file.language else file.name


def _holds_both(file: File, format: str) -> bool:
    if format == "xml":
        return any(side.role == "reference" for side in read_xml(file, Ledger()))
    columns = file.reading.columns
    has_one_column = "source" in columns and columns["source"] == columns.get("target")
    return format not in ("text", "sgml") and not has_one_column


def assign_ids(given: Mapping[str, Sequence[ParallelFile]], options: Sequence[str | Path]) -> None:
    """Give each file of ids to the text that it names, as TEXT=IDS, or that has its name but for the suffix.

    Failing both, it belongs to the training text if there is only one.
    """
    every = list(chain(*given.values()))
    for option in map(str, options):
        text, _, name = ("", "", option) if Path(option).exists() else option.rpartition("=")
        ids = File(name, every[0].files[0].reading)
        if text:
            owners = [pair for pair in every if File(text).identity in [file.identity for file in pair.files]]
        else:
            owners = [pair for pair in every if _stem(pair.files[0]) == _stem(ids)]
            beside = [pair for pair in owners if _folder(pair.files[0]) == _folder(ids)]
            owners = beside or owners or list(given["train"])
        if len({str(pair) for pair in owners}) != 1 or owners[0].ids:
            raise InputError(
                f"It is not clear which text the ids in {ids} belong to. Give one file of ids for a text, "
                "and name that text as it is given: --document-ids TEXT=IDS."
            )
        for pair in owners:
            if not pair.has_lines:
                raise InputError(f"{pair} names its documents itself. Leave out the ids in {ids}.")
            pair.ids = ids


def _stem(file: File) -> str:
    return Path(file.name.removesuffix(".txt")).stem


def _folder(file: File) -> str:
    return file.identity[0].rpartition("/")[0]
