"""The markers between the texts of one file, such as <|endoftext|> or a line of dashes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.detection import mostly
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError

_NAME = (
    r"(?i:(?:end|start|begin)[ _]?(?:of[ _]?)?(?:text|story|doc\w{0,9}|turn)?|[eb]o[stdf]|eot_id|s|story|doc)"
)
_TOKEN = rf"<\|{_NAME}\|>|</?{_NAME}(?: \w+=[^<>]{{1,40}})?>|\[/?{_NAME}\]"
_AT_AN_EDGE = re.compile(rf"^(?:{_TOKEN})|(?:{_TOKEN})$|<\|{_NAME}\|>")
_ALONE = re.compile(rf"{_TOKEN}|<\|\w+\|>|(?i:[<\[]+\w{{0,20}}(?:sep|end|break|split)\w{{0,20}}[>\]]+)")
_RULE = r"(?:[-=*#~_+%] ?){3,}+"
_ORNAMENT = re.compile(rf"{_RULE}(?:\w[\w ]{{2,30}}+{_RULE})?|(?i:the end|end of story|story #?\d+:?)")
# An ornament that is rarer than the first may part groups of stories. One rarer than the second parts none.
_LINES_OF_A_STORY = 12
_LINES_OF_A_GROUP = 200


def find_marker(file: File, holding: Literal["stories", "outputs", "books"]) -> re.Pattern[str] | None:
    """A token on lines of its own or at the edges of lines; failing that, an ornament.

    A model ends only some of its outputs with a token, and a book has ornaments between its scenes.
    """
    if file.reading.separator:
        separator = file.reading.separator.strip()
        pattern = f"({_any_number(separator)})"
        return re.compile(pattern if re.fullmatch(_TOKEN, separator) else rf"^\s*{pattern}\s*$")
    if file.reading.format:
        return None
    lines = [line.strip() for line in file.head if line.strip()]
    found = list(filter(_ALONE.fullmatch, lines))
    if holding != "outputs":
        found += chain.from_iterable(
            _AT_AN_EDGE.findall(line) for line in lines if not _ALONE.fullmatch(line)
        )
    counts = Counter(map(_any_number, found))
    # One token among many lines is a stray, unless it is a model's own and stands alone.
    is_short = len(lines) <= 2 * _LINES_OF_A_STORY
    tokens = {
        _any_number(token): token
        for token in found
        if counts[_any_number(token)] > 1 or (token in lines and (is_short or token.startswith("<|")))
    }
    pattern = f"({'|'.join(tokens)})"
    if tokens and holding == "stories":
        _refuse_tokens_inside_lines(file, lines, pattern, list(tokens.values()))
    shown = " and ".join(tokens.values())
    if not tokens and holding != "books":
        shown = _ornament(file, lines, holding == "outputs")
        pattern = rf"^\s*({_any_number(shown)})\s*$"
    if not shown:
        return None
    otherwise = f"`{file.reading.format_option} lines`, each line is one"
    if holding == "books":
        otherwise = "a --format and --undo, it is only removed"
    file.tell(f"In {file}, {shown} parts the texts (with {otherwise}).", once_for=shown)
    return re.compile(pattern)


def _refuse_tokens_inside_lines(
    file: File, lines: Sequence[str], pattern: str, tokens: Sequence[str]
) -> None:
    """A file with a story a line may have a token after most stories, or around each sentence."""
    parts = [re.split(pattern, line) for line in lines]
    counts = [sum(bool(text.strip()) for text in own[::2]) for own in parts]
    marked = [len(own) > 1 for own in parts]
    opens_lines = any(len(own) > 1 and not own[0].strip() for own in parts)
    ends_most_lines = not opens_lines and mostly(marked) and not all(marked[:-1])
    if len(lines) > 2 and (ends_most_lines or mostly([count > 1 for count in counts])):
        raise InputError(
            f"{file} has {' and '.join(tokens)} in most lines, but not once for each. If each line is a "
            f"story, give --format lines --undo. If the token parts the stories, give "
            f"--separator='{tokens[0]}'."
        )


def _ornament(file: File, lines: Sequence[str], is_output: bool) -> str:
    """In an output, whose every line may be a text, a rule counts if it is numbered or every other line."""
    found = [line for line in lines if _ORNAMENT.fullmatch(line) and not (is_output and line[0].isalpha())]
    counts = Counter(map(_any_number, found))
    recurring = {_any_number(line): line for line in found[::-1] if counts[_any_number(line)] > 1}
    if not recurring or not 1.5 * len(found) <= len(lines) <= _LINES_OF_A_GROUP * len(found):
        return ""
    if is_output:
        is_regular = re.search(r"\d", found[0]) or len(lines) <= 2 * len(found) + 1
        return found[0] if is_regular and len(counts) == 1 else ""
    if len(recurring) > 1 or len(lines) > _LINES_OF_A_STORY * (len(found) + 1):
        raise InputError(
            f"{file} has lines such as {' and '.join(map(repr, recurring.values()))}. If one of them parts "
            "the stories, name it with --separator=TEXT. If each line is a story, give --format lines."
        )
    return next(iter(recurring.values()))


def _any_number(marker: str) -> str:
    """A pattern for the marker, whatever its number."""
    return re.sub(r"\d+", r"\\d+", re.escape(marker))


def between_markers(
    lines: Iterable[tuple[int, str]], marker: re.Pattern[str], ledger: Ledger
) -> Iterator[tuple[int, int, str]]:
    """The number of a text, that of a line, and the part of the line that belongs to the text."""
    count = 0
    last_mark = ""
    is_empty = True
    for number, line in lines:
        for index, part in enumerate(marker.split(line)):
            if index % 2 == 0:
                if part.strip() or not (is_empty or line.strip()):
                    yield count, number, part
                    is_empty = False
                continue
            ledger.leave_out("markup", part)
            if is_empty and part == last_mark:  # Not so between an end and the next start.
                yield count, number, ""
            count = count + 1
            last_mark = part
            is_empty = True
