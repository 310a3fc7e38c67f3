"""The text of a Markdown file: CommonMark with GitHub's extensions, as pulldown-cmark parses it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyromark
from pyromark import Options

from longloom.data_shards.translation_io.marked.file import Parsed, Patch
from longloom.data_shards.translation_io.marked.html import Page, write_html
from longloom.data_shards.translation_io.marked.pieces import (
    NOTE,
    Kind,
    Piece,
    Written,
    characters,
    decoded,
    escaping,
)

_OPTIONS = (
    Options.ENABLE_TABLES
    | Options.ENABLE_FOOTNOTES
    | Options.ENABLE_STRIKETHROUGH
    | Options.ENABLE_TASKLISTS
    | Options.ENABLE_HEADING_ATTRIBUTES
    | Options.ENABLE_MATH
    | Options.ENABLE_GFM
    | Options.ENABLE_DEFINITION_LIST
)
_EMPHASIS = ("Emphasis", "Strong", "Strikethrough")
_CODE = ("Code", "InlineMath", "DisplayMath")
_INLINE = (*_EMPHASIS, *_CODE, "Link", "Image", "FootnoteReference", "InlineHtml", "HardBreak")
_WITH_TEXT = ("Paragraph", "Heading", "TableCell", "Item")

# The parser's own option would find front matter between any two rules.
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n(?!\s*\n).*?^(?:\1|\.\.\.)[ \t]*\r?$", re.S | re.M)
# The admonitions and includes of site generators, and MDX's imports. Each must keep its line.
_DIRECTIVE = re.compile(r"""[ \t]*(?::::|!!! |\?\?\?\+? |=== "|--8<--|\[TOC\]|import .* from ["'])""")
_TITLE = re.compile(r"""\s(?:"([^"\\&]*)"|'([^'\\&]*)')\s*\)\Z""")
_SPECIAL = re.compile(r"[\\`*\[\]<~$|{}]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|#(?=#*$)")
_OPENS_BLOCK = re.compile(r"^ ?(?:\d+(?=[.)](?: |$))|(?=[-+=>#:]))")


def parse_markdown(text: str, language: str) -> Parsed:
    return _Reader(text, language).read()


@dataclass(frozen=True)
class _Event:
    edge: str  # "Start" or "End" for what has content, and else "".
    name: str
    value: Any
    start: int
    end: int


def _events(text: str) -> Iterator[_Event]:
    text = re.sub(r"\r(?!\n)", "\n", text)
    front_matter = _FRONT_MATTER.match(text)
    offset = front_matter.end() if front_matter else 0
    body = text[offset:]
    # The parser counts bytes.
    places = {
        size: place for place, size in enumerate(accumulate(map(len, map(str.encode, body)), initial=0))
    }
    event: Any
    for event, where in pyromark.events_with_range(body, options=_OPTIONS):
        name, value = _name_and_value(event)
        edge = name if name in ("Start", "End") else ""
        if edge:
            name, value = _name_and_value(value)
        yield _Event(edge, name, value, offset + places[where["start"]], offset + places[where["end"]])


def _name_and_value(event: Any) -> tuple[str, Any]:
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _structure(text: str) -> list[list[str]]:
    """Each block, with its inline markup in any order."""
    blocks: list[list[str]] = [[]]
    for event in _events(text):
        value = event.value
        if event.name in ("Link", "Image") and event.edge == "Start":
            value = value["dest_url"]
        elif event.name == "InlineHtml":  # Its attributes may be translated.
            value = value.split()[0]
            if value.lower().strip("</>") == "sup":  # An ordinal loses these.
                continue
        if event.name in _INLINE:
            blocks[-1].append(f"{event.name} {value}")
        elif event.name not in ("Text", "SoftBreak", "Html"):
            blocks.append([f"{event.edge} {event.name} {value}"])
    return list(map(sorted, blocks))


class _Reader:
    def __init__(self, text: str, language: str) -> None:
        self._text = text
        self._page = Page(text, language)
        self._events = list(_events(text))
        self._done = 0
        """Where the last piece of the text or markup ended."""
        self._opened: list[_Event] = []
        self._outer_pieces: list[list[Piece]] = []

    def read(self) -> Parsed:
        html: list[_Event] = []
        skipped_until = 0
        for event, following in zip(self._events, [*self._events[1:], *self._events[-1:]], strict=True):
            if event.name == "Html":
                html.append(event)
            elif event.name == "HtmlBlock" and html:
                self._html_block(html)
                html = []
            elif event.start < skipped_until and event.name == "Text":
                continue
            elif event.name in (*_INLINE, "Text", "SoftBreak"):
                self._inline(event, following)
            else:
                self._block(event)
                if event.name in ("CodeBlock", "HtmlBlock"):
                    skipped_until = event.end
        self._page.parsed.structure = _structure
        return self._page.parsed

    def _block(self, event: _Event) -> None:
        self._page.end_run(_write)
        self._done = 0
        if event.name in _WITH_TEXT and event.edge == "Start":
            self._page.enter(event.name, self._page.is_translated)
        elif event.name in _WITH_TEXT:  # With it end the tags that it left open.
            self._page.leave(event.name)

    def _html_block(self, lines: list[_Event]) -> None:
        """The signs of an enclosing quote, between its lines, are read as spaces."""
        html = ""
        for line in lines:
            html = html.ljust(line.start - lines[0].start) + self._text[line.start : line.end]
        self._page.read(html, lines[0].start)
        self._page.end_run(write_html)

    def _inline(self, event: _Event, following: _Event) -> None:
        page, start, end = self._page, event.start, event.end
        if self._is_in_directive(start) and not event.edge:
            page.pieces.append(Piece(Kind.WALL, start, end))
        elif event.name == "Text":
            page.add_text(self._characters(event))
        elif event.name in ("SoftBreak", "HardBreak"):
            # With the next line's indent, or its signs of a quote.
            if following.edge == "End":
                end = following.end - len(self._text[end : following.end].lstrip("> \t"))
            else:
                end = following.start - self._is_escaped(following)
            if event.name == "HardBreak":
                page.pieces.append(Piece(Kind.BREAK, start, end))
            else:
                page.add_text(decoded(" ", start, end))
        elif event.name == "InlineHtml":
            page.read(self._text[start:end], start)
        elif event.name == "FootnoteReference":
            page.pieces.append(Piece(Kind.POINT, start, end, name=NOTE))
        elif event.name in _CODE:
            page.pieces.append(Piece(Kind.CODE, start, end, event.value))
        elif event.edge == "Start":
            end = start + 1 if following.edge == "End" else following.start - self._is_escaped(following)
            self._open(event, end)
        else:
            end = self._close(self._opened.pop())
        self._done = end

    def _is_in_directive(self, place: int) -> bool:
        return bool(_DIRECTIVE.match(self._text, self._text.rfind("\n", 0, place) + 1))

    def _is_escaped(self, event: _Event) -> bool:
        """The parser leaves an escape's backslash out of the text's range."""
        return event.name == "Text" and self._text.endswith("\\", self._done, event.start)

    def _characters(self, event: _Event) -> list[Piece]:
        if self._text[event.start : event.end] != event.value or not event.value:
            return decoded(event.value, event.start, event.end)
        pieces = characters(event.value, event.start)
        pieces[0].start -= self._is_escaped(event)
        return pieces

    def _open(self, event: _Event, end: int) -> None:
        self._opened.append(event)
        if _is_whole(event):
            self._outer_pieces.append(self._page.pieces)
            self._page.pieces = []
        else:
            self._page.pieces.append(Piece(Kind.OPEN, event.start, end, name=event.name))

    def _close(self, event: _Event) -> int:
        page, end = self._page, event.end
        kind = "" if event.name in _EMPHASIS else event.value["link_type"]
        end += len("[]") * (kind == "Collapsed")
        if kind in ("Shortcut", "Collapsed"):  # Its text is its label too, which must now be spelt out.
            label = f"][{event.value['id']}]"
            page.parsed.patches.append(Patch(event.end - 1, end, label, (event.start, end)))
        title = _TITLE.search(self._text, self._done, end) if kind == "Inline" else None
        if title and event.value["title"] and page.is_translated:
            group = title.lastindex or 0
            page.parsed.runs.append((characters(title[group], title.start(group)), _write_title))
        if not _is_whole(event):
            page.pieces.append(Piece(Kind.CLOSE, self._done, end, name=event.name))
            return end
        text = "".join(piece.text for piece in page.pieces)
        if event.name == "Image":
            page.end_run(_write)
        page.pieces = [*self._outer_pieces.pop(), Piece(Kind.CODE, event.start, end, text)]
        return end


def _is_whole(event: _Event) -> bool:
    """Whether it stands in its sentence as one word. An image's description is a text of its own."""
    return event.name == "Image" or (
        event.name == "Link" and event.value["link_type"] in ("Autolink", "Email")
    )


_write_title = escaping(lambda text: re.sub(r"""[\\"'&|]""", r"\\\g<0>", text))


def _escape(text: str) -> str:
    """Some parsers find a table's bar, or a heading's attributes, even after a backslash."""
    return _SPECIAL.sub(lambda found: f"&#{ord(found[0])};" if found[0] in "\\|{}" else f"\\{found[0]}", text)


def _write(written: Written) -> str:
    parts = [text if piece else _escape(text) for piece, text in written]
    for index, (piece, _) in enumerate(written):
        last = written[index - 1][0] if index else None
        before, after = "".join(parts[:index])[-1:], "".join(parts[index + 1 :])[:1]
        part = parts[index]
        if not piece:
            if not index or (last and last.kind is Kind.BREAK):
                part = _OPENS_BLOCK.sub(r"\g<0>\\", part)
            elif before == "]" and part.startswith(("(", ":")):
                part = f"\\{part}"
            if part.endswith("!") and after == "[":
                part = part[:-1] + "\\!"
        elif last and before in ("`", "$") and part.startswith(before):
            part = f" {part}"
        elif piece.kind is Kind.OPEN and piece.name in _EMPHASIS:
            # Within a word, only a star beside a letter opens or closes emphasis.
            is_in_word = before.isalnum() and ("_" in part or not after.isalnum())
            part = (
                " " * bool(is_in_word or (last and last.kind is not Kind.OPEN and before == part[0])) + part
            )
        elif piece.kind is Kind.CLOSE and piece.name in _EMPHASIS:
            part += " " * (after.isalnum() and ("_" in part or not before.isalnum()))
        parts[index] = part
    return "".join(parts)
