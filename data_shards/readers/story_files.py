"""From the paths that a user names to stories: which files pair up, and which reader each needs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers import story_lines
from longloom.data_shards.readers.aligned import read_aligned
from longloom.data_shards.readers.folders import list_files, suffix
from longloom.data_shards.readers.json_lines import are_mostly_objects, read_json_lines
from longloom.data_shards.readers.story import Reading, Story
from longloom.data_shards.readers.tables import has_story_header, read_table
from longloom.data_shards.readers.text import plain_name, read_lines

FORMATS = ("table", "jsonl", "lines", "paragraphs", "whole", "prompted", "pairs")

_TARGET_OF = {".source": ".target", ".wp_source": ".wp_target"}
_SOURCE_OF = {target: source for source, target in _TARGET_OF.items()}
_FORMAT_OF = {".csv": "table", ".tsv": "table", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_SPLIT_OF = {"train": "train", "test": "test", **dict.fromkeys(["val", "valid", "validation", "dev"], "val")}
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class StoryFile:
    """A file of stories, or a file of prompts with its `target` file of stories."""

    path: Path
    target: Path | None = None

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path, self.target) if self.target else (self.path,)


def find_story_files(given: Mapping[str, Sequence[Path]], reading: Reading) -> dict[str, list[StoryFile]]:
    """For each split its files, each once. A folder with train, val and test files supplies all three."""
    if reading.format not in (None, *FORMATS):
        raise InputError(f"Unknown format '{reading.format}'. {suggest(str(reading.format), FORMATS)}")
    paths: dict[str, list[Path]] = {split: [] for split in given}
    for split, named in given.items():
        for path in map(Path, named):
            files = list_files(path, [*_FORMAT_OF, *_TARGET_OF, *_SOURCE_OF, ".txt"])
            owners = [_SPLIT_OF.get(Path(plain_name(file)).stem.lower()) for file in files]
            for file, owner in zip(files, owners, strict=True):
                if not path.is_dir() or "train" not in owners:
                    paths[split].append(file)
                elif split in ("train", owner):
                    paths[owner or split].append(file)
    return {split: _once(_pair_up(files, reading.format)) for split, files in paths.items()}


def read_stories(file: StoryFile, reading: Reading, dropped: Counter[str]) -> Iterator[Story]:
    if file.target:
        return (Story(*pair) for pair in read_aligned(file.path, file.target, reading.encoding))
    match reading.format or _FORMAT_OF.get(suffix(file.path)) or _detect_format(file.path, reading):
        case "table":
            return read_table(file.path, reading, dropped)
        case "jsonl":
            return read_json_lines(file.path, reading)
        case "prompted":
            return story_lines.read_prompted_lines(file.path, reading.encoding, dropped)
        case "paragraphs":
            return story_lines.read_paragraphs(file.path, reading.encoding)
        case "whole":
            return story_lines.read_whole(file.path, reading.encoding)
        case _:
            return story_lines.read_story_lines(file.path, reading.encoding, dropped)


def _detect_format(path: Path, reading: Reading) -> str:
    sample = list(islice(read_lines(path, reading.encoding), _SAMPLE_LINES))
    lines = [line.strip() for line in sample if line.strip()]
    if are_mostly_objects(lines) or (lines and re.match(r'\[?\s*\{\s*"|\["|[\[{]$', lines[0])):
        return "jsonl"
    has_tabs = sum("\t" in line for line in lines) > len(lines) / 2
    if has_tabs or reading.story_columns or reading.prompt_column or has_story_header(lines, reading):
        return "table"
    return story_lines.detect_text_format(path, sample)


def _pair_up(paths: list[Path], format: str | None) -> Iterator[StoryFile]:
    if format not in (None, "pairs"):
        yield from map(StoryFile, paths)
        return
    waiting = list(reversed(paths))
    while waiting:
        path = waiting.pop()
        kind, following = suffix(path), waiting[-1] if waiting else None
        if kind in _SOURCE_OF:
            yield StoryFile(_sibling(path, _SOURCE_OF[kind], must_exist=True), path)
        elif kind in _TARGET_OF:
            # The next file is the target, whatever its stem, unless it has a source of its own.
            is_target = following and suffix(following) == _TARGET_OF[kind]
            takes_next = following and is_target and not _sibling(following, kind).exists()
            yield StoryFile(path, waiting.pop() if takes_next else _sibling(path, _TARGET_OF[kind], True))
        elif format is None:
            yield StoryFile(path)
        elif following:
            yield StoryFile(path, waiting.pop())
        else:
            raise InputError(f"{path} has no partner. With --format pairs, give prompts, then stories.")


def _sibling(path: Path, wanted: str, must_exist: bool = False) -> Path:
    plain = path.with_name(plain_name(path))
    name = plain.stem + (wanted.upper() if plain.suffix.isupper() else wanted)
    packing = path.name.removeprefix(plain.name)
    choices = [path.with_name(name + end) for end in (packing, "", ".gz")]
    found = next((choice for choice in choices if choice.is_file()), None)
    if found is None and must_exist:
        raise InputError(
            f"{path} is half of a pair, and {choices[0]} is missing. Put it there, or give --format lines "
            "to read this file alone."
        )
    return found or choices[0]


def _once(files: Iterator[StoryFile]) -> list[StoryFile]:
    return list({tuple(path.resolve() for path in file.paths): file for file in files}.values())
