"""The SGML of WMT's test sets until 2020, which is not well-formed enough for any XML parser."""

import re
from collections.abc import Iterator
from pathlib import Path

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.side import Document, Role, Side, count_paragraphs
from longloom.data_shards.readers.text import read_whole

SETS: dict[str, Role] = {"srcset": "source", "refset": "reference", "tstset": "system"}

_TAG = re.compile(r"""<(!--|/?[a-z][\w:.-]*+)((?<=--)|(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+>)""", re.I)
_SEGMENT_EDGE = re.compile(r"</seg\s*>|<seg[\s>]", re.I)
_ATTRIBUTE = re.compile(r"""(?<![\w:.-])([\w:.-]++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
# BLEU's 13a tokeniser decodes these four and no others. A doubly escaped & or quote stays as it is, because
# the tokeniser would decode it a second time, and the score would differ from sacreBLEU's on the raw text.
_ENTITY = re.compile(r"&(quot|lt|gt|amp(?!;amp;|;quot;));")
_CHARACTERS = {"quot": '"', "lt": "<", "gt": ">", "amp": "&"}


def read_sgml(path: Path, encoding: str | None = None) -> list[tuple[Role | None, Side]]:
    """A side for each `sysid` of each set, with the role that its set declares."""
    sides: dict[tuple[str, str], Side] = {}
    kind, of_set, starts = "", dict[str, str](), list[int]()
    document: Document | None = None
    opened = 0
    for line, tag, attributes, text in _elements(path, read_whole(path, encoding)):
        if tag in SETS:
            kind, of_set = tag, attributes
        elif tag == "doc":
            name = of_set.get("refid") or attributes.get("sysid") or of_set.get("sysid", "")
            language = of_set.get("srclang" if kind == "srcset" else "trglang", "")
            side = Side(path, "sgml", [], True, "tags", name, "" if language == "any" else language, of_set)
            document, starts, opened = Document([], attributes.pop("docid", ""), [], attributes), [], line
            sides.setdefault((kind, name), side).documents.append(document)
        elif tag == "p" and document:
            starts.append(len(document.sentences))
        elif tag == "seg":
            if document is None:
                raise InputError(f"{path}, line {line}, has a <seg> outside any <doc>. Put it inside one.")
            document.sentences.append(text)
            document.segment_ids.append(attributes.get("id", str(len(document.sentences))))
        elif tag == "/doc" and document:
            document.paragraphs = count_paragraphs(starts, len(document.sentences))
            document = None
    if document:
        raise InputError(f"{path} ends inside the <doc> of line {opened}. It may be cut off: fetch it again.")
    if not sides:
        raise InputError(f"{path} has no <doc>, so it is not WMT's SGML. Give another --format.")
    return [(SETS.get(kind), side) for (kind, _), side in sides.items()]


def _elements(path: Path, text: str) -> Iterator[tuple[int, str, dict[str, str], str]]:
    """Each tag's line, name and attributes, and a segment's text, in which nothing else is markup."""
    position, line, counted = 0, 1, 0
    while tag := _TAG.search(text, position):
        line += text.count("\n", counted, tag.start())
        counted, position, name, content = tag.start(), tag.end(), tag[1].lower(), ""
        if name == "!--":
            position = end if (end := text.find("-->", position)) >= 0 else len(text)
            continue
        if name == "/seg":
            raise InputError(f"{path}, line {line}, closes a segment that no <seg> opens. Mend the tag.")
        if name == "seg" and not tag[2].endswith("/>"):
            edge = _SEGMENT_EDGE.search(text, position)
            if edge is None or edge[0][1] != "/":
                raise InputError(f"{path}, line {line}, opens a <seg> that is never closed. Add </seg>.")
            content = " ".join(filter(None, map(str.strip, text[position : edge.start()].split("\n"))))
            position = edge.end()
        attributes: dict[str, str] = {}
        for key, *values in _ATTRIBUTE.findall(tag[2]):
            # WMT's wrapping script puts the system's name before the sysid that it copies from the source.
            attributes.setdefault(key.lower(), _decode("".join(values)))
        yield line, name, attributes, _decode(content)


def _decode(text: str) -> str:
    return _ENTITY.sub(lambda entity: _CHARACTERS[entity[1]], text)
