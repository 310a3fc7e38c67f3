"""Stories in plain text: one a line, a paragraph or a file, between markers, or as `prompt|||story`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

from longloom.data_shards.sources.files import MAX_LINE_CHARACTERS, File
from longloom.data_shards.sources.formats.detection import mostly
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.stories.separators import between_markers, find_marker
from longloom.data_shards.text.languages import detect_language
from longloom.data_shards.text.scripts import has_stops
from longloom.data_shards.text.sentences import ends_sentence, split_sentences
from longloom.errors import InputError

LAYOUTS = ("lines", "paragraphs", "whole", "prompted", "pairs")
SEPARATOR = "|||"

_LINES_OF_A_BLOCK = 8
_INSIDE_SENTENCE = re.compile(r"[\w,] \|\|\| ?[a-z,.]")
_QUOTED_CELLS = re.compile(r'(?:"(?:[^"]|"")*+"\n+)++(?:"(?:[^"]|"")*+)?')


class RawStory(NamedTuple):
    line: int
    prompt: str | None
    """None where the file has no prompts."""
    text: str | list[str]
    """Prose, or ready sentences."""
    references: tuple[str, ...] = ()

    @property
    def whole_text(self) -> str:
        return self.text if isinstance(self.text, str) else " ".join(self.text)


def read_story_text(file: File, ledger: Ledger, is_output: bool) -> Iterator[RawStory]:
    """The n-th text of an output belongs to the n-th prompt, so it keeps its empty lines and its title."""
    layout = file.reading.format
    numbered = enumerate(map(ledger.take, file.lines()), 1)
    marker = find_marker(file, "outputs" if is_output else "stories")
    if marker:
        pieces = groupby(between_markers(numbered, marker, ledger), lambda row: row[0])
        stories = (_one_story(file, (row[1:] for row in rows)) for _, rows in pieces)
        is_prompted = _is_prompted(file, is_output)
        return (_prompted(file, story, ledger) if is_prompted else story for story in stories)
    if layout == "whole":
        return iter([_one_story(file, numbered)])
    if layout == "paragraphs":
        blocks = groupby(numbered, lambda row: bool(row[1].strip()))
        return (_one_story(file, rows) for is_filled, rows in blocks if is_filled)
    kept = numbered if is_output else _below_title(numbered, ledger)
    lines = (RawStory(number, None, line) for number, line in kept)
    if layout == "prompted" or (layout is None and _is_prompted(file, is_output)):
        return (_prompted(file, story, ledger) for story in lines)
    if layout is None and not is_output:
        _refuse_stories_of_several_lines(file)
    return lines


def is_one_quoted_column(file: File) -> bool:
    """As CSV has texts with no header. Lines of dialogue have neither line breaks nor doubled quotes."""
    text = "\n".join(file.head).strip() + "\n"
    return bool(_QUOTED_CELLS.fullmatch(text)) and bool(re.search(r'[^"\n]""|""[^"\n]|[^"\n]\n+[^"\n]', text))


def is_title(line: str) -> bool:
    is_short = len(line.split()) <= 6 and len(line.strip()) <= 60
    return (
        is_short
        and has_stops(line)
        and SEPARATOR not in line
        and not re.search(r"[.?!。](?!\w)", line)
        and not ends_sentence(line)
    )


def has_title(texts: Sequence[str]) -> bool:
    """Whether the first text looks like a title, as hardly any of the others does."""
    first = texts[0]
    rest = [text for text in texts[1:] if text]
    return bool(first) and is_title(first) and 10 * sum(map(is_title, rest)) < len(rest)


def _is_prompted(file: File, is_output: bool) -> bool:
    lines = [line for line in file.head if line.strip() and (is_output or not is_title(line))]
    marked = [SEPARATOR in line and (is_output or not _INSIDE_SENTENCE.search(line)) for line in lines]
    option = file.reading.format_option
    if not mostly(marked):
        if any(marked):
            notice = f"{file} has '{SEPARATOR}' on {sum(marked)} of {len(lines)} lines. It is read as text."
            file.tell(notice, is_warning=True)
        return False
    if mostly([line.count(SEPARATOR) > 1 for line in lines]):
        raise InputError(
            f"Most lines of {file} have '{SEPARATOR}' more than once, so a further column would count as "
            f"text. Keep only prompt{SEPARATOR}story, or give `{option} prompted` if all after the first "
            f"'{SEPARATOR}' is the story."
        )
    file.tell(f"Reading {file} as prompt{SEPARATOR}story lines (`{option} lines` reads it as plain text).")
    return True


def _prompted(file: File, story: RawStory, ledger: Ledger) -> RawStory:
    prompt, separator, text = "".join(story.text).partition(SEPARATOR)
    if not separator and re.search(r"\w", prompt):
        raise InputError(
            f"{file}, line {story.line}, has no '{SEPARATOR}' between a prompt and a story. Add it, or give "
            f"`{file.reading.format_option} lines` to read each line as one text."
        )
    if SEPARATOR in text and file.reading.format != "prompted":
        notice = f"{file}, line {story.line}, has '{SEPARATOR}' more than once. The story keeps the rest."
        file.tell(notice, is_warning=True, once_for=f"{file} has a further column")
    ledger.leave_out("markup", separator)
    return RawStory(story.line, prompt, text) if separator else story


def _refuse_stories_of_several_lines(file: File) -> None:
    blocks = [
        [*block] for filled, block in groupby(file.head[:200], lambda line: bool(line.strip())) if filled
    ]
    inner = [line for block in blocks for line in block[:-1] if not is_title(line)]
    shows_ends = any(map(ends_sentence, file.head[:200])) or "".join(inner).isascii()  # Thai has no stops.
    wrapped = sum(len(line) <= 100 and not ends_sentence(line) for line in inner) if shows_ends else 0
    language = detect_language(inner) if len(blocks) > 1 else ""
    single = sum(len(split_sentences(line, language)) == 1 for line in inner) if len(blocks) > 1 else 0
    are_blocks = len(blocks) > 3 and mostly([1 < len(block) <= _LINES_OF_A_BLOCK for block in blocks])
    lines = [line for block in blocks for line in block]
    titles = sum(is_title(line) and ends_sentence(below) for line, below in pairwise(lines))
    if max(wrapped, single) > max(1, len(inner) / 2) or are_blocks or titles > max(2, len(lines) / 6):
        raise InputError(
            f"{file} seems to hold stories of several lines, or with titles. Give --format paragraphs if "
            "empty lines part them, --separator TEXT if another line does, --format whole if the file is "
            "one story, or --format lines if each line is a story."
        )


def _below_title(numbered: Iterator[tuple[int, str]], ledger: Ledger) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, from the first that is more than a title."""
    lines = (row for row in numbered if row[1].strip())
    head = list(islice(lines, 5))
    titles = next((index for index, (_, line) in enumerate(head) if not is_title(line)), 0)
    for _, line in head[:titles]:
        ledger.drop("title_lines", line)
    return chain(head[titles:], lines)


def _one_story(file: File, lines: Iterable[tuple[int, str]]) -> RawStory:
    parts = []
    size = 0
    first = 0
    for number, line in lines:
        parts.append(line)
        size = size + len(line) + 1
        first = first or number
        if size > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{file} has a story of over {MAX_LINE_CHARACTERS:,} characters, from line {first}. Check "
                "--format and --separator."
            )
    if len(parts) > 1 and _is_title_above(*parts[:2]):
        parts[0] += "\n"  # So that it is no part of the first sentence.
    return RawStory(first, None, "\n".join(parts))


def _is_title_above(line: str, below: str) -> bool:
    """The first line of a poem or of wrapped text is about as long as the next."""
    return is_title(line) and len(below) > 2 * len(line) and not below.lstrip()[:1].islower()
