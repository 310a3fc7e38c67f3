"""The text of a web page, and of HTML within Markdown."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from html import escape
from html.parser import HTMLParser
from itertools import accumulate

from longloom.data_shards.text.languages import agree, language_code
from longloom.data_shards.translation_io.marked.file import Parsed, Patch
from longloom.data_shards.translation_io.marked.pieces import Kind, Piece, Writer, escaping, with_entities


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_INLINE = _names(
    """a abbr acronym b bdi bdo big cite code data del dfn em font i ins kbd mark nobr q s samp small span
    strike strong sub sup time tt u var"""
)
# Their content is no part of the sentence in which they stand.
_OBJECTS = _names("math svg")
_UNTRANSLATED = _OBJECTS | _names(
    "code iframe kbd listing noembed noframes plaintext pre samp script style textarea tt var xmp"
)
_WITHOUT_TAGS = ("iframe", "noembed", "noframes", "script", "style", "textarea", "title", "xmp")
_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_ENDS_PARAGRAPH = _names(
    """address article aside blockquote dd details div dl dt fieldset figure footer form h1 h2 h3 h4 h5 h6
    header hr li main menu nav ol p pre section table ul"""
)
# End tags may be left out: for each start tag, the open elements that it closes.
_CLOSES = {
    **dict.fromkeys(_ENDS_PARAGRAPH, ("p",)),
    "li": ("p", "li"),
    **dict.fromkeys(("dd", "dt"), ("p", "dd", "dt")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "tr": ("p", "td", "th", "tr"),
    "option": ("option",),
    "body": ("head",),
}
_TEXT_ATTRIBUTES = _names("alt aria-label placeholder title")
_TEXT_METADATA = _names("description og:description og:title twitter:description twitter:title")
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*)))?""")
_CHARSET = re.compile(r"""(?:charset|encoding)\s*=\s*["']?(?!utf-?8)([\w-]+)""", re.I)

write_html = escaping(partial(escape, quote=False))
# A bar would end a cell of a table in Markdown.
_write_quoted = escaping(lambda text: escape(text).replace("|", "&#124;"))
_write_unquoted = escaping(lambda text: re.sub("[ =`|]", lambda found: f"&#{ord(found[0])};", escape(text)))


def parse_html(text: str, language: str) -> Parsed:
    page = Page(text, language)
    page.read(text, 0)
    page.end_run(write_html)
    return page.parsed


@dataclass
class _Token:
    kind: str
    start: int
    name: str = ""
    attributes: Mapping[str, str] | None = None
    end: int = 0


class _Tokenizer(HTMLParser):
    """Python's parser is the one that tells where in the file each token is."""

    CDATA_CONTENT_ELEMENTS = _WITHOUT_TAGS  # type: ignore[misc]

    def tokens(self, text: str, offset: int) -> Iterator[_Token]:
        self._lines = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=offset))
        self._tokens: list[_Token] = []
        # Browsers show neither. This parser may fail on the first, and does not report the second.
        self.feed(text.replace("<![", "<!_").replace("</>", "<?>"))
        self.close()
        ends = [*(token.start for token in self._tokens[1:]), offset + len(text)]
        for token, end in zip(self._tokens, ends, strict=False):
            token.end = end
            yield token

    def _add(self, kind: str, name: str = "", attributes: Mapping[str, str] | None = None) -> None:
        line, column = self.getpos()
        self._tokens.append(_Token(kind, self._lines[line - 1] + column, name, attributes))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty" if tag in _VOID else "start", tag, {key: value or "" for key, value in attrs})

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty", tag, {key: value or "" for key, value in attrs})

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("comment")

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]


class Page:
    """Follows the open elements, and gathers the text that is to be translated."""

    def __init__(self, text: str, language: str) -> None:
        self.parsed = Parsed()
        self.pieces: list[Piece] = []
        self._text = text
        self._languages = [language] if language else []
        self._open: list[tuple[str, bool]] = []

    @property
    def is_translated(self) -> bool:
        return not self._open or self._open[-1][1]

    def add_text(self, pieces: list[Piece]) -> None:
        if self.is_translated:
            self.pieces += pieces
        elif pieces:
            text = "".join(piece.text for piece in pieces)
            self.pieces.append(Piece(Kind.CODE, pieces[0].start, pieces[-1].end, text))

    def end_run(self, writer: Writer) -> None:
        """A line break ends a sentence, unless what follows it is in lower case."""
        following = ""
        for piece in reversed(self.pieces):
            if piece.kind is Kind.BREAK and not following.islower():
                piece.kind = Kind.WALL
            if piece.kind in (Kind.BREAK, Kind.WALL) or piece.text.strip():
                following = piece.text[:1]
        if self.pieces:
            self.parsed.runs.append((self.pieces, writer))
        self.pieces = []

    def enter(self, name: str, is_translated: bool) -> None:
        self._open.append((name, is_translated))

    def leave(self, name: str) -> None:
        for depth in reversed(range(len(self._open))):
            if self._open[depth][0] == name:
                del self._open[depth:]
                break

    def read(self, html: str, offset: int) -> None:
        for token in _Tokenizer().tokens(html, offset):
            is_in_object = any(name in _OBJECTS for name, _ in self._open)
            if token.kind == "text" and self.is_translated:
                pieces = with_entities(html, token.start - offset, token.end - offset)
                for piece in pieces:
                    piece.start, piece.end = piece.start + offset, piece.end + offset
                self.pieces += pieces
                continue
            if token.name == "meta" or self._text.startswith("<?xml", token.start):
                self._declare_utf8(token)
            if token.kind == "end":
                self.leave(token.name)
            elif token.attributes is not None:
                self._start(token, token.attributes)
            kind = Kind.CODE if is_in_object and token.name not in _OBJECTS else _kind(token)
            text = ""
            if token.kind == "text":
                text = "".join(piece.text for piece in with_entities(self._text, token.start, token.end))
            self.pieces.append(Piece(kind, token.start, token.end, text, f"<{token.name}>"))

    def _declare_utf8(self, token: _Token) -> None:
        """The file is written in that, whatever it was read in."""
        about = (0, len(self._text)) if self._text.isascii() else None
        for found in _CHARSET.finditer(self._text, token.start, token.end):
            if not _TEXT_METADATA & set((token.attributes or {}).values()):
                self.parsed.patches.append(Patch(*found.span(1), "utf-8", about))

    def _start(self, token: _Token, attributes: Mapping[str, str]) -> None:
        for closed in _CLOSES.get(token.name, ()):
            if next((name for name, _ in reversed(self._open) if name not in _INLINE), "") == closed:
                self.leave(closed)
        language = language_code(attributes.get("lang", attributes.get("xml:lang", "")), rare=True)
        if language and token.name in ("html", "body"):
            self._languages.append(language)
        is_foreign = language and self._languages and not any(agree(language, own) for own in self._languages)
        wish = attributes.get("translate", "inherit").lower()
        is_translated = self.is_translated or wish in ("yes", "")
        if wish == "no" or "notranslate" in attributes.get("class", "").split() or is_foreign:
            is_translated = False
        if is_translated:
            self._read_attributes(token, attributes)
        if token.kind == "start":
            self.enter(token.name, is_translated and token.name not in _UNTRANSLATED)

    def _read_attributes(self, token: _Token, attributes: Mapping[str, str]) -> None:
        names = set(_TEXT_ATTRIBUTES)
        if token.name == "meta" and attributes.get("name", attributes.get("property")) in _TEXT_METADATA:
            names.add("content")
        # A named button sends its value to the server.
        if attributes.get("type") in ("button", "reset", "submit") and "name" not in attributes:
            names.add("value")
        for found in _ATTRIBUTE.finditer(self._text, token.start + 1 + len(token.name), token.end):
            name, value = found[1].lower(), found.lastindex or 1
            if value > 1 and name in names:
                writer = _write_unquoted if value == 4 else _write_quoted
                self.parsed.runs.append((with_entities(self._text, *found.span(value)), writer))
            elif (
                value > 1
                and found[value]
                and name in ("lang", "xml:lang")
                and token.name not in _UNTRANSLATED
            ):
                self.parsed.patches.append(Patch(*found.span(value), "{language}", (0, len(self._text))))


def _kind(token: _Token) -> Kind:
    is_inline = token.name in _INLINE or token.name in _OBJECTS
    if token.kind == "text" or token.name == "img":
        return Kind.CODE
    if token.name == "br":
        return Kind.BREAK
    if token.kind == "comment" or token.name == "wbr" or (is_inline and token.kind == "empty"):
        return Kind.POINT
    if is_inline:
        return Kind.OPEN if token.kind == "start" else Kind.CLOSE
    return Kind.WALL
