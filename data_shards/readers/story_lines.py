"""Stories in plain text: one a line, one a paragraph, one a file, or `prompt|||story` lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.story import Story, ends_sentence
from longloom.data_shards.readers.text import MAX_LINE_CHARACTERS, read_lines
from longloom.data_shards.sentences import split_sentences

SEPARATOR = "|||"

_INSIDE_SENTENCE = re.compile(r"[\w,] \|\|\| ?[a-z,.]")


def read_story_lines(path: Path, encoding: str | None, dropped: Counter[str]) -> Iterator[Story]:
    return (Story(None, line) for _, line in _below_title(path, encoding, dropped))


def read_prompted_lines(path: Path, encoding: str | None, dropped: Counter[str]) -> Iterator[Story]:
    for number, line in _below_title(path, encoding, dropped):
        prompt, separator, text = line.partition(SEPARATOR)
        if not separator and re.search(r"\w", line):
            raise InputError(
                f"{path}, line {number}, has no {SEPARATOR} between a prompt and a story. Add it, or give "
                "--format lines to read each line as one story."
            )
        yield Story(prompt, text)


def read_paragraphs(path: Path, encoding: str | None) -> Iterator[Story]:
    blocks = groupby(read_lines(path, encoding), key=_is_filled)
    return (_one_story(path, lines) for filled, lines in blocks if filled)


def read_whole(path: Path, encoding: str | None) -> Iterator[Story]:
    yield _one_story(path, read_lines(path, encoding))


def detect_text_format(path: Path, sample: Sequence[str]) -> str:
    """`prompted` or `lines`, judged by the file's first lines. A file that could be misread is refused."""
    lines = [line for line in sample if _is_filled(line) and not _is_title(line)]
    separated = [line for line in lines if SEPARATOR in line and not _INSIDE_SENTENCE.search(line)]
    if len(separated) > len(lines) / 2:
        return "prompted"  # Its reader names any line that disagrees.
    blocks = [[*block] for filled, block in groupby(sample, key=_is_filled) if filled]
    inner = [line for block in blocks for line in block[:-1] if not _is_title(line)]
    wrapped = sum(len(line) <= 100 and not ends_sentence(line) for line in inner)
    single = sum(len(split_sentences(line)) == 1 for line in inner) if len(blocks) > 1 else 0
    if max(wrapped, single) > max(1, len(inner) / 2):
        raise InputError(
            f"{path} seems to hold stories of several lines. Give --format paragraphs if empty lines part "
            "them, --format whole if the file is one story, or --format lines if each line is a story."
        )
    return "lines"


def has_title(texts: Sequence[str]) -> bool:
    """Whether the first text looks like a title, as hardly any of the others does."""
    first, rest = texts[0], [text for text in texts[1:] if text]
    return bool(first) and _is_title(first) and 10 * sum(map(_is_title, rest)) < len(rest)


def _is_filled(line: str) -> bool:
    return bool(line.strip())


def _is_title(line: str) -> bool:
    return len(line.split()) <= 6 and SEPARATOR not in line and not re.search(r"[.?!。](?!\w)", line)


def _below_title(path: Path, encoding: str | None, dropped: Counter[str]) -> Iterator[tuple[int, str]]:
    """The numbered lines that are not blank, from the first that is more than a title."""
    lines = ((number, line) for number, line in enumerate(read_lines(path, encoding), 1) if _is_filled(line))
    head = list(islice(lines, 5))
    titles = next((index for index, (_, line) in enumerate(head) if not _is_title(line)), 0)
    dropped["title_lines"] += titles
    return chain(head[titles:], lines)


def _one_story(path: Path, lines: Iterable[str]) -> Story:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line) + 1) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path} has a story of over {MAX_LINE_CHARACTERS:,} characters. Check --format."
            )
    return Story(None, "\n".join(parts))
