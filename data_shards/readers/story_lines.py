"""Stories in plain text: one a line, one a paragraph, or `prompt|||story` lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.story import Story, ends_sentence
from longloom.data_shards.readers.text import MAX_LINE_CHARACTERS, read_lines
from longloom.data_shards.sentences import split_sentences

SEPARATOR = "|||"

_INSIDE_SENTENCE = re.compile(r"[\w,] \|\|\| ?[a-z,.]")


def read_story_lines(path: Path, encoding: str | None) -> Iterator[Story]:
    return (Story(None, line) for line in read_lines(path, encoding) if line.strip())


def read_prompted_lines(path: Path, encoding: str | None) -> Iterator[Story]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        prompt, separator, text = line.partition(SEPARATOR)
        if separator:
            yield Story(prompt, text)
        elif line.strip():
            raise InputError(
                f"{path}, line {number}, has no {SEPARATOR} between a prompt and a story. Add it, or give "
                "--format lines to read each line as one story."
            )


def read_paragraphs(path: Path, encoding: str | None) -> Iterator[Story]:
    for filled, lines in groupby(read_lines(path, encoding), key=lambda line: bool(line.strip())):
        text = ""
        for line in lines:
            if len(text := text + line + "\n") > MAX_LINE_CHARACTERS:
                raise InputError(f"{path} has no empty lines between its stories. Give --format lines.")
        if filled:
            yield Story(None, text)


def detect_text_format(path: Path, sample: Sequence[str]) -> str:
    """`prompted` or `lines`, judged by the file's first lines. A file that could be misread is refused."""
    lines = [line for line in sample if line.strip()]
    separated = [line for line in lines if SEPARATOR in line and not _INSIDE_SENTENCE.search(line)]
    if len(separated) > len(lines) / 2:
        return "prompted"  # Its reader names any line that disagrees.
    blocks = [[*block] for filled, block in groupby(sample, key=lambda line: bool(line.strip())) if filled]
    inner = [line for block in blocks for line in block[:-1]]
    if len(blocks) > 1 and inner:
        fragments = sum(not ends_sentence(line) or len(split_sentences(line)) == 1 for line in inner)
        if fragments > max(1, len(inner) / 2):
            raise InputError(
                f"{path} seems to hold stories of several lines, with empty lines between them. Give "
                "--format paragraphs if so, or --format lines if each line is a story."
            )
    return "lines"
