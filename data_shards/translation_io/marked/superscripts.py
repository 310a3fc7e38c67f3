"""Superscripts, subscripts and footnote signs, each of which must stay with what it is written on."""

import regex

from longloom.data_shards.text.scripts import UNSPACED_LETTER
from longloom.data_shards.translation_io.marked.pieces import (
    NOTE,
    Kind,
    Node,
    Piece,
    Span,
    decoded,
    extent,
    has_letters,
    is_kind,
    leaves,
    plain,
    shown,
)

SCRIPTS = {"<sup>": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻ⁿ", "<sub>": "₀₁₂₃₄₅₆₇₈₉₊₋₋ₙ"}
_ON_THE_LINE = "0123456789+-−n"

# Patterns read a character for each node. An index is a subscript, or a superscript with a sign.
_INDEX, _RAISED, _ENDING, _OTHER = "\1\2\3\4"
_TERM = regex.compile(
    rf"""\p{{Sc}}?(?:(?!{UNSPACED_LETTER})[\p{{L}}\p{{N}}{_INDEX}{_RAISED}]
    |(?<=\d)[.,](?=\d)|(?<={_RAISED})/(?={_INDEX})|\([^()\s]{{1,20}}\)(?=[{_INDEX}{_RAISED}]))+""",
    regex.VERBOSE,
)
_FIRST_SCRIPT = regex.compile(f"[{_INDEX}{_RAISED}]")
# An isotope or a fraction. The number of a verse or of an author's address also leads a word.
_LEADING = regex.compile(f"{_RAISED}(?:[B-HJ-Z]{_INDEX}?|/{_INDEX})")
_LONG_WORD = regex.compile(r"\p{L}\p{Ll}{3}")
# Of two letters, "it" is a word, and "km" is not.
_SHORT_WORD = regex.compile(r"(?i)\p{L}{3}|(?![b-df-hj-np-tv-xz]{2})\p{L}{2}")
_ORDINAL = regex.compile("(?i)st|nd|rd|th|er|[èe]?re|[èe]me")
_FRENCH_ORDINAL = regex.compile(rf"(?<=[\dIVX]){_RAISED}(?= \p{{L}})")


def bind(nodes: list[Node]) -> list[Node]:
    """A formula becomes code, an ordinal's ending becomes text, and a footnote's sign joins its word."""
    signs = "".join(map(_sign, nodes))
    formulas = {term.start(): term.end() for term in _TERM.finditer(signs) if _is_formula(term[0])}
    endings = {
        found.start() for found in _FRENCH_ORDINAL.finditer(signs) if plain([nodes[found.start()]]) == "e"
    }
    bound: list[Node] = []
    done = 0
    for index, node in enumerate(nodes):
        if index < done:
            continue
        before = signs[index - 1] if index else " "
        if index in formulas and formulas[index] - 1 not in endings:
            done = formulas[index]
            text = "".join(map(_text, nodes[index:done]))
            bound.append(Piece(Kind.CODE, extent(node)[0], extent(nodes[done - 1])[1], text))
        elif index in endings or (signs[index] == _ENDING and before.isalnum()):
            # Its tags are dropped, because 4th may become "4." or a word.
            bound += decoded(plain([node]), *extent(node))
        elif _is_script(node) and not (before == " " and has_letters([node])):
            _attach(bound, Piece(Kind.POINT, *extent(node), _text(node), NOTE))
            bound += decoded(" " * plain([node]).endswith(" "), extent(node)[1], extent(node)[1])
        elif isinstance(node, Piece) and node.name == NOTE:
            _attach(bound, node)
        else:
            bound.append(node)
    return bound


def _is_script(node: Node) -> bool:
    """Several words in such tags are small print, and are translated."""
    return (
        isinstance(node, Span)
        and node.opening.name in SCRIPTS
        and not any(piece.kind is Kind.BREAK for piece in leaves([node]))
        and not (" " in plain([node]).strip() and regex.search(r"\p{L}{3}", plain([node])))
    )


def _sign(node: Node) -> str:
    text = plain([node])
    if isinstance(node, Span) and _is_script(node):
        if all(is_kind(each, Kind.TEXT) for each in node.inside) and _ORDINAL.fullmatch(text):
            return _ENDING if node.opening.name == "<sup>" else _INDEX
        is_link = any(isinstance(each, Span) and each.opening.name in ("<a>", "Link") for each in node.inside)
        if is_link or text.startswith("[") or text.endswith(" "):
            return _OTHER
        return _INDEX if node.opening.name == "<sub>" or text.strip("+-−") != text else _RAISED
    if is_kind(node, Kind.CODE):
        return "x"
    return text if len(text) == 1 and text.isprintable() else _OTHER


def _is_formula(term: str) -> bool:
    script = _FIRST_SCRIPT.search(term)
    if not script or not script.start():
        return bool(_LEADING.fullmatch(term))
    return not (_LONG_WORD if script[0] == _INDEX else _SHORT_WORD).search(term, 0, script.start())


def _text(node: Node) -> str:
    """Without tags, 10⁶ must not read as 106."""
    text = "".join(piece.text for piece in shown([node]))
    if isinstance(node, Span) and node.opening.name in SCRIPTS and not text.strip(_ON_THE_LINE):
        return text.translate(str.maketrans(_ON_THE_LINE, SCRIPTS[node.opening.name]))
    return text


def _attach(nodes: list[Node], note: Piece) -> None:
    """A footnote's sign follows its word, as the end of a mark on that word would."""
    last = nodes[-1] if nodes else None
    if isinstance(last, Span) and last.closing.name == NOTE:
        last.closing = Piece(Kind.POINT, last.closing.start, note.end, last.closing.text + note.text, NOTE)
        return
    first = len(nodes)
    while first and is_kind(nodes[first - 1], Kind.TEXT) and plain(nodes[first - 1 : first]).isalnum():
        first -= 1
    if last and first == len(nodes) and plain([last])[-1:].isalnum():
        first -= 1
    if nodes[first:]:
        start, _ = extent(nodes[first])
        nodes[first:] = [Span(Piece(Kind.OPEN, start, start), nodes[first:], note)]
    else:
        nodes.append(note)
