"""From a row of pieces to a tree of marks, with what the model must not see set apart."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import regex

from longloom.data_shards.text.scripts import UNSPACED_LETTER
from longloom.data_shards.translation_io.marked.pieces import (
    ADDRESS,
    NOTE,
    Kind,
    Node,
    Piece,
    Span,
    decoded,
    plain,
    shown,
)
from longloom.data_shards.translation_io.marked.superscripts import SCRIPTS, bind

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


def nest(pieces: Iterable[Piece]) -> list[Node]:
    """A tree of the marks that are closed in order. The others are walls, and so stay where they are."""
    nodes: list[Node] = []
    opened: list[tuple[int, Piece]] = []
    for piece in _protect(pieces):
        if piece.kind is Kind.CLOSE and opened and opened[-1][1].name == piece.name:
            index, opening = opened.pop()
            nodes[index:] = _enclose(opening, bind(nodes[index + 1 :]), piece)
        elif piece.kind in (Kind.OPEN, Kind.CLOSE, Kind.WALL):
            if piece.kind is not Kind.OPEN or len(opened) == _DEEPEST:
                opened.clear()
            if piece.kind is Kind.OPEN:
                opened.append((len(nodes), piece))
            nodes.append(Piece(Kind.WALL, piece.start, piece.end))
        else:
            nodes.append(piece)
    return bind(nodes)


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
    pieces = list(shown(inside))
    has_words = any(piece.kind is Kind.TEXT and piece.text.isalnum() for piece in pieces)
    if has_words or opening.name in SCRIPTS or any(piece.kind is Kind.BREAK for piece in pieces):
        return [Span(opening, inside, closing)]
    text = "".join(piece.text for piece in pieces)
    if any(piece.kind is Kind.CODE for piece in pieces):
        return [Piece(Kind.CODE, opening.start, closing.end, text)]
    space = decoded(" " if " " in plain(inside) else "", closing.end, closing.end)
    name = NOTE if any(piece.name == NOTE for piece in pieces) else ""
    return [Piece(Kind.POINT, opening.start, closing.end, text, name), *space]
