"""The XML of WMT's test sets since 2021, in which one file holds the source, references and systems."""

import re
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.side import Document, Role, Side, count_paragraphs
from longloom.data_shards.readers.text import read_whole

TAGS: dict[str, Role] = {"src": "source", "ref": "reference", "hyp": "system"}

_MAX_DEPTH = 100


def read_xml(path: Path, encoding: str | None = None) -> list[tuple[Role | None, Side]]:
    """The source, and a side for each translator and system with the documents that they translated."""
    reader = _Reader(path)
    text = read_whole(path, encoding)
    # Expat allows nothing before the declaration. Moving the empty lines behind it keeps the line numbers.
    text = re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text)
    if re.match(r"\s*[^<\s]", text):
        raise InputError(f"{path} has text above its first tag, which XML does not allow. Remove it.")
    try:
        reader.parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(
            f"{path}, line {error.lineno}, is not well-formed XML ({expat.ErrorString(error.code)}). "
            "Mend it there: & is written &amp; and < is written &lt;."
        ) from None
    if not reader.sides:
        raise InputError(f"{path} has no <doc> with a <src>, <ref> or <hyp>, so it is not WMT's XML.")
    return [(role, side) for (role, _, _), side in reader.sides.items()]


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.sides: dict[tuple[Role, str, str], Side] = {}
        self.parser = expat.ParserCreate()
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.CharacterDataHandler = self._characters
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self._open: list[str] = []
        self._dataset: dict[str, str] = {}
        self._doc: dict[str, str] = {}
        self._document: Document | None = None
        self._starts: list[int] = []
        self._text: list[str] | None = None

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.lower().rpartition(":")[2]
        if len(self._open) >= _MAX_DEPTH:
            self._refuse(f"nests elements more than {_MAX_DEPTH} deep. Close them")
        if self._text is not None:
            self._refuse(f"has the element <{tag}> inside a segment. Write its < as &lt;")
        if tag == "dataset":
            self._dataset = attributes
        elif tag == "doc":
            self._doc = attributes
        elif tag in TAGS and self._open[-1:] == ["doc"]:
            self._begin_document(TAGS[tag], attributes)
        elif tag == "p" and self._document:
            self._starts.append(len(self._document.sentences))
        elif tag == "seg" and self._document:
            self._document.segment_ids.append(attributes.get("id", str(len(self._document.sentences) + 1)))
            self._text = []
        elif tag == "seg" and "supplemental" not in self._open:
            self._refuse("has a <seg> outside the <src>, <ref> or <hyp> of a <doc>. Put it inside one")
        self._open.append(tag)

    def _begin_document(self, role: Role, attributes: dict[str, str]) -> None:
        name = "" if role == "source" else attributes.get("translator") or attributes.get("system", "")
        language = attributes.get("lang") or attributes.get("language", "")
        others = {key: value for key, value in self._doc.items() if key != "id"}
        self._document, self._starts = Document([], self._doc.get("id", ""), [], others), []
        side = Side(self.path, "xml", [], True, "tags", name, language, self._dataset)
        self.sides.setdefault((role, name, language), side).documents.append(self._document)

    def _characters(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def _end(self, _: str) -> None:
        tag = self._open.pop()
        if self._document and self._text is not None:
            lines = "".join(self._text).split("\n")
            self._document.sentences.append(" ".join(filter(None, map(str.strip, lines))))
            self._text = None
        elif self._document and tag in TAGS:
            self._document.paragraphs = count_paragraphs(self._starts, len(self._document.sentences))
            self._document = None

    def _refuse_entity(self, name: str, *_: Any) -> NoReturn:
        # An entity can expand without bound or stand for another file, and WMT's files have none.
        self._refuse(f"has the entity '{name}', and entities are not expanded. Write out its text")

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self.path}, line {self.parser.CurrentLineNumber}, {fault}.")
