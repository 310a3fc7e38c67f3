"""Running text with its inline markup, in the terms that all the formats share."""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby

import regex

from longloom.data_shards.text.scripts import UNSPACED_LETTER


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
    """A mark's name, by which it is closed, or ADDRESS."""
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

_ENTITY_OR_CHARACTER = re.compile(r"&#?\w+;?|.", re.S)
_IN_ADDRESS = rf"(?:(?!{UNSPACED_LETTER})[^\s<>()\"“”„«»\u3000-\u303f\uff00-\uffef])"
# Models change addresses, templates and names_like_this. Many have no token for these signs, or for emoji.
_NOT_FOR_THE_MODEL = regex.compile(
    rf"""(?P<address>(?:(?<![a-z])[a-z]{{2,9}}://|\bwww\.)(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*\))+(?<![.,;:!?'’\]])
        |(?a:(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+))
    |(?P<wall>\{{%.{{0,300}}?%\}}|\{{\#.{{0,300}}?\#\}})
    |\{{\{{.{{0,300}}?\}}\}}|\[\[[^\[\]]+\]\]|\[[!^@][^\[\]]+\]
    |(?a:(?<!\w)\w*(?:[<>{{}}\\^~`|]+\w*)+|(?<!\w)[^\W_]+_\w+|(?<!\S):[a-z][\w+-]*:(?!\w))
    |(?P<point>(?:(?![°©®\u2100-\u214f\u3300-\u33ff])[\p{{So}}←-⇿¶][\ufe0f\u200d\p{{Emoji_Modifier}}]*)+)""",
    regex.VERBOSE,
)
_KIND_OF_GROUP = {"wall": Kind.WALL, "point": Kind.POINT}
_DEEPEST = 50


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


def nest(pieces: Iterable[Piece]) -> list[Node]:
    """A tree of the marks that are closed in order. The others are walls, and so stay where they are."""
    nodes: list[Node] = []
    opened: list[tuple[int, Piece]] = []
    for piece in _protect(pieces):
        if piece.kind is Kind.CLOSE and opened and opened[-1][1].name == piece.name:
            index, opening = opened.pop()
            nodes[index:] = _enclose(opening, nodes[index + 1 :], piece)
        elif piece.kind in (Kind.OPEN, Kind.CLOSE, Kind.WALL):
            if piece.kind is not Kind.OPEN or len(opened) == _DEEPEST:
                opened.clear()
            if piece.kind is Kind.OPEN:
                opened.append((len(nodes), piece))
            nodes.append(Piece(Kind.WALL, piece.start, piece.end))
        elif piece.name == "note":
            _attach(nodes, piece)
        else:
            nodes.append(piece)
    return nodes


def _protect(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for is_text, group in groupby(pieces, lambda piece: piece.kind is Kind.TEXT):
        run, done = list(group), 0
        for found in _NOT_FOR_THE_MODEL.finditer("".join(piece.text for piece in run) if is_text else ""):
            yield from run[done : found.start()]
            done = found.end()
            kind = _KIND_OF_GROUP.get(found.lastgroup, Kind.CODE)
            name = ADDRESS if found.lastgroup == ADDRESS else ""
            yield Piece(kind, run[found.start()].start, run[done - 1].end, found[0], name)
        yield from run[done:]


def _enclose(opening: Piece, inside: list[Node], closing: Piece) -> list[Node]:
    """A mark without words of its own, such as a link on code, is kept whole."""
    pieces = list(leaves(inside))
    has_words = any(piece.kind is Kind.TEXT and piece.text.isalnum() for piece in pieces)
    is_note = opening.name in ("<sup>", "<sub>") and not has_letters(inside)
    if (has_words and not is_note) or any(piece.kind is Kind.BREAK for piece in pieces):
        return [Span(opening, inside, closing)]
    text = "".join(piece.text for piece in pieces)
    if not is_note and any(piece.kind is Kind.CODE for piece in pieces):
        return [Piece(Kind.CODE, opening.start, closing.end, text)]
    space = decoded(" " if " " in plain(inside) else "", closing.end, closing.end)
    return [Piece(Kind.POINT, opening.start, closing.end, text), *space]


def _attach(nodes: list[Node], note: Piece) -> None:
    """A footnote's sign follows its word, as the end of a mark on that word would."""
    first = len(nodes)
    while first and is_kind(nodes[first - 1], Kind.TEXT) and plain(nodes[first - 1 : first]).isalnum():
        first -= 1
    word = list(leaves(nodes[first:]))
    if word:
        nodes[first:] = [Span(Piece(Kind.OPEN, word[0].start, word[0].start), [*word], note)]
    else:
        nodes.append(note)
