"""Which of a user's files belong together as parallel text, and the reader for each."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.documents import read_sides, settle_format
from longloom.data_shards.readers.folders import require_file
from longloom.data_shards.readers.languages import UNKNOWN, Languages, agree, language_of
from longloom.data_shards.readers.pair_json import read_entries
from longloom.data_shards.readers.pair_lines import LineReading, read_line_pairs, read_table_pairs
from longloom.data_shards.readers.pair_sides import pair_sides
from longloom.data_shards.readers.side import Bitext, Role, Side
from longloom.data_shards.readers.text import plain_name
from longloom.data_shards.readers.wmt_xml import read_xml
from longloom.data_shards.shards import Record

logger = logging.getLogger(__name__)


@dataclass
class ParallelFile:
    """A source file and its target, or one file that holds both."""

    paths: tuple[Path, ...]
    formats: tuple[str, ...]
    ids: Path | None = None

    def __str__(self) -> str:
        return " with ".join(map(str, self.paths))


def find_parallel_files(
    paths: Sequence[Path], format: str | None, encoding: str | None, wanted: Languages
) -> list[ParallelFile]:
    files, rest = [], ((path, settle_format(path, format, encoding)) for path in map(Path, paths))
    for path, kind in rest:
        if kind in ("tsv", "jsonl") or (kind == "xml" and _has_references(path, encoding)):
            files.append(ParallelFile((path,), (kind,)))
            continue
        target, target_kind = next(rest, (None, ""))
        if target is None or target_kind in ("tsv", "jsonl"):
            follows = f" {target}, which follows it, was read as {target_kind}." if target else ""
            raise InputError(
                f"{path} holds one language and has no partner.{follows} Give aligned files source first, "
                "then target, as in --val a.en --val a.de, or name the format with --format."
            )
        if path.samefile(target):
            raise InputError(f"{path} is given as its own translation. Give the source, then the target.")
        file = ParallelFile((path, target), (kind, target_kind))
        if not agree(*wanted) and all(map(language_of, file.paths)) and _is_reversed(file, wanted):
            logger.warning(f"Taking {target} as the source and {path} as the target, by --languages.")
            file = ParallelFile(file.paths[::-1], file.formats[::-1])
        files.append(file)
    return files


def assign_ids(files: Mapping[str, Sequence[ParallelFile]], options: Sequence[str | Path]) -> None:
    """Give each file of ids to the text that it names, as TEXT=IDS, or that has its name but for the suffix.

    Failing both, it belongs to the training text if there is only one.
    """
    every = [file for group in files.values() for file in group]
    for option in map(str, options):
        text, _, name = ("", "", option) if Path(option).exists() else option.rpartition("=")
        ids = require_file(Path(name))
        if text:
            owners = [file for file in every if Path(text).resolve() in map(Path.resolve, file.paths)]
        else:
            owners = [file for file in every if _stem(file.paths[0]) == _stem(ids)]
            beside = [file for file in owners if file.paths[0].parent.resolve() == ids.parent.resolve()]
            owners = beside or owners or list(files["train"])
        if len({file.paths for file in owners}) != 1 or owners[0].ids:
            raise InputError(
                f"It is not clear which text the ids in {ids} belong to. Give one file of ids for a text, "
                "and name that text as it is given: --document-ids TEXT=IDS."
            )
        for file in owners:
            if not set(file.formats) <= {"lines", "tsv"}:
                raise InputError(f"{file} names its documents itself. Leave out the ids in {ids}.")
            file.ids = ids


def read_parallel(
    file: ParallelFile, reading: LineReading, wanted: Languages, dropped: Counter[str]
) -> Bitext:
    """Check the file's alignment as far as one pass can, and open its stream of records."""
    first, last = file.paths[0], file.paths[-1]
    if file.formats == ("lines", "lines"):
        return read_line_pairs(first, last, file.ids, reading)
    if file.formats == ("tsv",):
        return read_table_pairs(first, file.ids, reading, wanted)
    if file.formats == ("jsonl",):
        bitext = _read_json(first, reading.encoding, wanted)
    else:
        sources = _sides(first, file.formats[0], "source", reading)
        references = _sides(last, file.formats[-1], "reference", reading)
        if len(sources) > 1:
            raise InputError(f"{first} holds {len(sources)} texts where one source belongs. Give it second.")
        references = [side for side in references if agree(side.language, wanted[1])] or references
        bitext = pair_sides(sources[0], references, dropped)
    return (
        replace(bitext, records=_sentence_by_sentence(bitext), mark="") if reading.marks == "none" else bitext
    )


def _sides(path: Path, format: str, role: Role, reading: LineReading) -> list[Side]:
    # Beside markup, the empty lines of plain text are segments, unless it is said that they are breaks.
    marks = "none" if reading.marks == "auto" else reading.marks
    return read_sides(path, role, format=format, marks=marks, encoding=reading.encoding)


def _read_json(path: Path, encoding: str | None, wanted: Languages) -> Bitext:
    roles: list[Role] = ["source", "reference"]
    mark, languages = "", UNKNOWN
    for entry in read_entries(path, roles, encoding, wanted):
        languages = entry.languages
        if entry.is_document and (entry.id or len(entry.texts[0]) > 1):
            mark = "ids"
            break

    def records() -> Iterator[Record]:
        for entry in read_entries(path, roles, encoding, wanted):
            source, target, *further = entry.texts
            yield {
                "source": source,
                "target": target,
                **({"id": entry.id} if entry.id and entry.is_document else {}),
                **({"references": further} if further else {}),
            }

    return Bitext(records(), mark, languages)


def _sentence_by_sentence(bitext: Bitext) -> Iterator[Record]:
    for record in bitext.records:
        for index, (source, target) in enumerate(zip(record["source"], record["target"], strict=True)):
            further = [[reference[index]] for reference in record.get("references", ())]
            yield {"source": [source], "target": [target], **({"references": further} if further else {})}


def _has_references(path: Path, encoding: str | None) -> bool:
    return any(role == "reference" for role, _ in read_xml(path, encoding))


def _is_reversed(file: ParallelFile, wanted: Languages) -> bool:
    return "xml" not in file.formats and all(map(agree, map(language_of, file.paths), wanted[::-1]))


def _stem(path: Path) -> str:
    return Path(plain_name(path).removesuffix(".txt")).stem
