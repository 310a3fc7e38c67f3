"""Which of a user's files hold stories alone, and which pair up as prompts and their stories."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.folders import Name, files_by_split
from longloom.data_shards.sources.formats.detection import has_data_suffix, mostly
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.sources.stories.plain_text import SEPARATOR
from longloom.data_shards.sources.stories.separators import find_marker
from longloom.errors import InputError

_MANY_FILES = 10
_PARAGRAPHS_OF_A_STORY = 100
_PARTNERS = {
    ".source": ".target",
    ".wp_source": ".wp_target",
    ".target": ".source",
    ".wp_target": ".wp_source",
}


class StoryFile(NamedTuple):
    """A file of stories, or a file of prompts with its `target` file of stories."""

    file: File
    target: File | None = None


def find_story_files(given: Mapping[str, Sequence[Name]], reading: Reading) -> dict[str, list[StoryFile]]:
    """For each split its files, each once."""
    found = files_by_split(given, reading, lambda file: has_data_suffix(file) or file.suffix in _PARTNERS)
    for files in found.values():
        _refuse_a_story_a_file(files)
    return {split: _each_once(_paired(files, reading)) for split, files in found.items()}


def _each_once(sources: Iterable[StoryFile]) -> list[StoryFile]:
    by_identity = {(each.file.identity, each.target and each.target.identity): each for each in sources}
    return list(by_identity.values())


def _refuse_a_story_a_file(files: Sequence[File]) -> None:
    """Each paragraph would become a story."""
    plain = [file for file in files if file.suffix == ".txt"][:_MANY_FILES]
    if len(plain) < _MANY_FILES or plain[0].reading.format or plain[0].reading.separator:
        return
    if SEPARATOR in "".join(plain[0].head) or find_marker(plain[0], "stories"):
        return
    lengths = (sum(bool(line.strip()) for line in file.head) for file in plain)
    if mostly([1 < length <= _PARAGRAPHS_OF_A_STORY for length in lengths]):
        raise InputError(
            f"{plain[0]} and the other files have a few lines each. Give --format whole if each file is a "
            "story, or --format lines if each line is."
        )


def _paired(files: Sequence[File], reading: Reading) -> Iterator[StoryFile]:
    waiting = list(reversed(files))
    while waiting:
        file = waiting.pop()
        is_half = reading.format == "pairs" or (reading.format is None and file.suffix in _PARTNERS)
        if file.known_format or not is_half:
            yield StoryFile(file)
        elif file.suffix not in _PARTNERS:
            if not waiting:
                raise InputError(f"{file} has no partner. With --format pairs, give prompts, then stories.")
            yield StoryFile(file, waiting.pop())
        elif file.suffix.endswith("target"):
            yield StoryFile(_partner(file), file)
        # The next file is the target, whatever its stem, unless it has a source of its own.
        elif waiting and waiting[-1].suffix == _PARTNERS[file.suffix] and not _beside(waiting[-1]):
            yield StoryFile(file, waiting.pop())
        else:
            yield StoryFile(file, _partner(file))


def _beside(file: File) -> File | None:
    suffix = _PARTNERS[file.suffix].upper() if file.name[-1].isupper() else _PARTNERS[file.suffix]
    packing = file.place.name.removeprefix(file.name)
    places = (file.place.parent / (file.stem + suffix + end) for end in (packing, "", ".gz"))
    return next((File(place, file.reading) for place in places if place.is_file()), None)


def _partner(file: File) -> File:
    partner = _beside(file)
    if partner is None:
        raise InputError(
            f"{file} is half of a pair, and {file.stem}{_PARTNERS[file.suffix]} is missing. Put it beside "
            "it, or give --format lines to read this file alone."
        )
    return partner
