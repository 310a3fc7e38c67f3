"""What `score` and `compare` are given: files or values, and whether they are stories or translations."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.folders import one_file
from longloom.data_shards.sources.in_memory import RecordsFile, items_of
from longloom.data_shards.sources.parallel.tables import FORMATS as PARALLEL_FORMATS
from longloom.data_shards.sources.reading import Chosen, Reading, check_choice, parse_columns
from longloom.data_shards.sources.stories.plain_text import SEPARATOR
from longloom.data_shards.sources.stories.reader import FORMATS as STORY_FORMATS
from longloom.data_shards.sources.system_outputs.kind import Clue, OutputKind, kind_by_content, kind_by_format
from longloom.data_shards.sources.system_outputs.stories import SystemOutput, read_system_output
from longloom.data_shards.text.accents import join_accents
from longloom.errors import InputError
from longloom.eval.metrics import table
from longloom.eval.metrics.names import is_among, nearest_name
from longloom.eval.scoring import check_metrics
from longloom.eval.translation_scoring import TRANSLATION_METRICS, check_translation_metrics
from longloom.plugins import Plugin

FORMATS = tuple(dict.fromkeys(("auto", *PARALLEL_FORMATS, *STORY_FORMATS)))
STORY_ONLY_FORMATS = tuple(name for name in FORMATS if name not in ("auto", *PARALLEL_FORMATS))
# What --columns may name. The first three all stand for the text that is scored.
_PARTS = ("text", "story", "translation", "reference", "target", "prompt", "document")


class FileName(str):
    """A string that is known to name a file. `Path` would change an address."""

    def __fspath__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class TextList:
    """An argument that holds bare strings. Its `depth` is 1 for a list of them, 2 for lists of lists..."""

    argument: str
    items: list[Any]
    depth: int


Input = File | TextList


@dataclass(frozen=True)
class Opener:
    """Turns an argument into a file, so that values meet the same readers and checks as files do."""

    reading: Reading
    scratch: Path
    has_sentences: bool = False
    """Whether each string is one sentence. A reader of translations would part it at a line break."""

    def open(self, given: Any, argument: str, format: str, option: str, columns: Chosen) -> list[Input]:
        """Only a list of paths gives more than one."""
        check_choice(option, format, FORMATS)
        named = {part: own for part, own in columns.items() if own}
        reading = replace(self.reading, format_option=option, columns=named)
        items = _items(given, argument)
        if all(map(_is_path, items)) or isinstance(given, str):
            reading = replace(reading, format=None if format == "auto" else format)
            return [one_file(os.fspath(item), reading) for item in items]
        if isinstance(items[0], Mapping):
            return [RecordsFile(items, argument, self.scratch, reading)]
        items = [_strings(item, f"`{argument}`, item {number},") for number, item in enumerate(items, 1)]
        depths = set(map(_depth, filter(None, items))) or {_depth(items[0])}
        if len(depths) > 1:
            raise InputError(f"`{argument}` mixes strings and lists. Give every item the same form.")
        return [TextList(argument, items, 1 + depths.pop())]

    def open_one(self, given: Any, argument: str, format: str, option: str, columns: Chosen) -> Input:
        first, *others = self.open(given, argument, format, option, columns)
        if others:
            raise InputError(
                f"`{argument}` names {len(others) + 1} files. Give one, or the texts themselves."
            )
        return first

    def as_file(self, given: Input, key: str = "") -> File:
        """An item is a text or a list of sentences, unless `key` says what else."""
        if isinstance(given, File):
            return given
        if given.depth > (3 if key else 2):
            raise InputError(f"`{given.argument}` is nested too deeply. Give texts, or lists of sentences.")
        key = key or ("text" if given.depth == 1 else "sentences")
        items = _on_one_line(given.items) if self.has_sentences else given.items
        return RecordsFile(({key: item} for item in items), given.argument, self.scratch, self.reading)


def _items(given: Any, argument: str) -> list[Any]:
    if isinstance(given, str) and ("\n" in given or not given.strip()):
        raise InputError(f"`{argument}` is a string, which is taken for a path. Give texts in a list.")
    if isinstance(given, str | os.PathLike):
        return [given]
    if isinstance(given, Mapping | bytes | set) or not (
        isinstance(given, Iterable) or hasattr(given, "__getitem__")
    ):
        raise InputError(
            f"`{argument}` is of the type {type(given).__name__}. Give a path, or a list of texts or dicts."
        )
    items = list(items_of(given, argument))
    if not items:
        raise InputError(f"`{argument}` is empty. Give at least one text.")
    return items


def _is_path(item: object) -> bool:
    """In a list, a plain string is a text unless there is such a file."""
    # Unlike `Path.is_file`, this never raises, however long the text.
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item))  # noqa: PTH113


def _strings(item: Any, place: str) -> Any:
    if isinstance(item, str):
        return str(item)
    if isinstance(item, Mapping | bytes) or not isinstance(item, Iterable):
        raise InputError(f'{place} holds {item!r:.40}, which is no text. Give a string, or "" for no text.')
    return [_strings(part, place) for part in item]


def _on_one_line(item: Any) -> Any:
    return " ".join(item.splitlines()) if isinstance(item, str) else list(map(_on_one_line, item))


def _depth(item: Any) -> int:
    return 0 if isinstance(item, str) else 1 + max(map(_depth, item), default=0)


@dataclass(frozen=True)
class ChosenColumns:
    """The columns to look for in each file."""

    of_texts: Chosen
    of_references: Chosen
    of_prompts: Chosen

    @classmethod
    def parse(
        cls, columns: str | Mapping[str, str | int] | None, has_references: bool, has_prompts: bool
    ) -> "ChosenColumns":
        """A part that has a file of its own is looked for there."""
        if isinstance(columns, Mapping):
            for part in columns:
                check_choice("part in --columns", part, _PARTS)
            chosen: Chosen = {part: (str(name),) for part, name in columns.items()}
        else:
            chosen = parse_columns(columns, _PARTS, in_order=("text", "reference"))
        text = chosen.get("text") or chosen.get("story") or chosen.get("translation", ())
        reference = chosen.get("reference") or chosen.get("target", ())
        of_prompts = {"prompt": chosen.get("prompt", ())}
        of_texts = {"story": text, "translation": text, "document": chosen.get("document", ())}
        if not has_references:
            of_texts |= {"reference": reference, "target": reference}
        if not has_prompts:
            of_texts |= of_prompts
        return cls(of_texts, {"story": reference, "target": reference}, of_prompts)


@dataclass
class ScoreInputs:
    """How nested lists of references are read depends on the kind, which is settled after they are opened."""

    opener: Opener
    systems: list[Input]
    references: Sequence[Input] = ()
    prompts: Input | None = None

    def prompt_file(self) -> File | None:
        return self.opener.as_file(self.prompts) if self.prompts else None

    def translation_references(self) -> list[File]:
        """A list one level deeper than the texts holds several references of each."""
        texts = self.systems[0]
        depth = texts.depth if isinstance(texts, TextList) else 2
        return [
            self.opener.as_file(own, "references" if isinstance(own, TextList) and own.depth > depth else "")
            for own in self.references
        ]

    def read_stories(self, systems: Sequence[File], allow_other_prompts: bool) -> SystemOutput:
        # A file holds one reference of each story, whereas lists may hold any number.
        several = next((own for own in self.references if isinstance(own, TextList) and own.depth == 2), None)
        output = read_system_output(
            systems[0],
            [] if several else [self.opener.as_file(own) for own in self.references],
            self.prompt_file(),
            rivals=systems[1:],
            allow_other_prompts=allow_other_prompts,
        )
        if not several:
            return output
        return replace(output, references=[tuple(map(join_accents, own)) for own in several.items])


def asked_kind(
    metrics: Sequence[str], for_stories: Mapping[str, object], for_translations: Mapping[str, object]
) -> Clue | None:
    """The kind that the metrics and the given options are for. A mix of the two is refused."""
    stories = [name for name in metrics if is_among(name, table.STORY_METRICS)]
    stories += [option for option, value in for_stories.items() if value]
    translations = [name for name in metrics if is_among(name, table.TRANSLATION_METRICS)]
    translations += [option for option, value in for_translations.items() if value]
    if stories and translations:
        raise InputError(
            f"{stories[0]} is for stories and {translations[0]} for translations, whose files are read "
            "differently. Score each kind in a call of its own."
        )
    if stories:
        return Clue(OutputKind.STORIES, f"{stories[0]} is for stories")
    if translations:
        return Clue(OutputKind.TRANSLATIONS, f"{translations[0]} is for translations")
    # A misspelt name is corrected among its own kind, but bleu-2 is the stories' b-2.
    misspelt = [name for name in metrics if not isinstance(name, Plugin) and not name[-1].isdigit()]
    if any(nearest_name(name, table.TRANSLATION_METRICS, TRANSLATION_METRICS) for name in misspelt):
        check_translation_metrics(metrics)
    check_metrics(metrics)
    return None


def settle_kind(asked: Clue | None, systems: Sequence[Input], references: Sequence[Input]) -> Clue:
    """What was asked, unless a file's format rules it out. Otherwise the formats decide, or else the text."""
    system_files = [given for given in systems if isinstance(given, File)]
    reference_files = [given for given in references if isinstance(given, File)]
    settled = asked
    for file in chain(system_files, reference_files):
        kind = kind_by_format(file)
        if kind is None:
            continue
        held = "translations" if kind is OutputKind.TRANSLATIONS else f"prompt{SEPARATOR}story lines"
        found = Clue(kind, f"{file} holds {held}")
        settled = settled or found
        if settled.kind is not kind:
            raise InputError(
                f"{settled.reason}, and {found.reason}. Score files of one kind with its own metrics, or "
                f"pass `{file.reading.format_option} lines` if each line of {file} is plain text."
            )
    if settled:
        return settled
    lists = [given for given in chain(systems, references) if isinstance(given, TextList)]
    for given in lists:
        if given.depth > (2 if given in references else 1):
            return Clue(OutputKind.TRANSLATIONS, f"`{given.argument}` holds documents")
    if lists:
        return Clue(OutputKind.STORIES, f"`{lists[0].argument}` is a list of texts")
    return kind_by_content(system_files, reference_files)
