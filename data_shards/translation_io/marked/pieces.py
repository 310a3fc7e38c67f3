"""Running text with its inline markup, in the terms that all the formats share."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    TEXT = auto()
    """One character."""
    CODE = auto()
    """Stands in a sentence as a word does, and must not change: code, an address or an image."""
    OPEN = auto()
    CLOSE = auto()
    POINT = auto()
    """Has a place but is no word: a comment, an anchor, a time stamp or an emoji."""
    WRAP = auto()
    """A line break that may move to any space."""
    BREAK = auto()
    """Parts a sentence, and no mark may cross it: the step from one cue to the next, or <br>."""
    WALL = auto()
    """No sentence goes across it."""


@dataclass(slots=True, eq=False)
class Piece:
    """`start` and `end` are its place in the file, and `text` is what a reader sees of it."""

    kind: Kind
    start: int
    end: int
    text: str = ""
    name: str = ""
    """A mark's name, by which it is closed, or ADDRESS or NOTE."""
    stand_in: str = ""
    """The word that the model is given in place of code."""


@dataclass(slots=True, eq=False)
class Span:
    """A mark around some words, such as a link or emphasis."""

    opening: Piece
    inside: list["Node"]
    closing: Piece


Node = Piece | Span
Written = Sequence[tuple[Piece | None, str]]
"""A translated sentence: pieces of markup with their source, and between them text, which has no piece."""
Writer = Callable[[Written], str]

ADDRESS = "address"
NOTE = "note"

_ENTITY_OR_CHARACTER = re.compile(r"&#?\w+;?|.", re.S)


def characters(text: str, start: int) -> list[Piece]:
    """Of text that stands in the file just as it reads."""
    return [Piece(Kind.TEXT, place, place + 1, each) for place, each in enumerate(text, start)]


def decoded(text: str, start: int, end: int) -> list[Piece]:
    """Of text that the file spells in another way."""
    return [Piece(Kind.TEXT, end if index else start, end, each) for index, each in enumerate(text)]


def with_entities(source: str, start: int, end: int) -> list[Piece]:
    pieces = []
    for found in _ENTITY_OR_CHARACTER.finditer(source, start, end):
        text = html.unescape(found[0])
        pieces += characters(text, found.start()) if text == found[0] else decoded(text, *found.span())
    return pieces


def escaping(escape: Callable[[str], str]) -> Writer:
    """For a format in which text is written the same way wherever it stands."""
    return lambda written: "".join(text if piece else escape(text) for piece, text in written)


def leaves(nodes: Iterable[Node]) -> Iterator[Piece]:
    for node in nodes:
        if isinstance(node, Span):
            yield from leaves(node.inside)
        else:
            yield node


def extent(node: Node) -> tuple[int, int]:
    return (node.opening.start, node.closing.end) if isinstance(node, Span) else (node.start, node.end)


def shown(nodes: Iterable[Node]) -> Iterator[Piece]:
    """The leaves, and the footnote signs that close marks."""
    for node in nodes:
        if isinstance(node, Span):
            yield from shown(node.inside)
            yield from [node.closing] * (node.closing.name == NOTE)
        else:
            yield node


def is_kind(node: Node, *kinds: Kind) -> bool:
    return isinstance(node, Piece) and node.kind in kinds


def plain(nodes: Iterable[Node]) -> str:
    """The text as the model reads it, but for the number of spaces."""
    return "".join(map(_plain, leaves(nodes)))


def _plain(piece: Piece) -> str:
    if piece.kind is Kind.TEXT:
        return " " if piece.text.isspace() else piece.text.replace("\xad", "")
    if piece.kind is Kind.CODE:
        return piece.stand_in or "Code"  # Before it has a stand-in, any word that may start a sentence.
    return "" if piece.kind is Kind.POINT else " "


def has_letters(nodes: Iterable[Node]) -> bool:
    return any(piece.kind is Kind.TEXT and piece.text.isalpha() for piece in leaves(nodes))
