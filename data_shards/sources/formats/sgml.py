"""The SGML of WMT's test sets until 2020 and of IWSLT's, which no XML parser takes."""

import re
from collections.abc import Iterator

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.formats.documents import (
    Document,
    Role,
    TranslationSide,
    count_paragraphs,
    one_line,
)
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError

SETS: dict[str, Role] = {"srcset": "source", "refset": "reference", "tstset": "system"}

_TAG = re.compile(r"""<(!--|/?[a-z][\w:.-]*+)((?<=--)|(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+>)""", re.I)
_SEGMENT_EDGE = re.compile(r"</seg\s*>|<seg[\s>]", re.I)
_ATTRIBUTE = re.compile(r"""(?<![\w:.-])([\w:.-]++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
# BLEU's 13a tokeniser decodes these four and no others. A doubly escaped & or quote stays as it is, because
# the tokeniser would decode it a second time, and the score would differ from sacreBLEU's on the raw text.
_ENTITY = re.compile(r"&(quot|lt|gt|amp(?!;amp;|;quot;));")
_CHARACTERS = {"quot": '"', "lt": "<", "gt": ">", "amp": "&"}


def read_sgml(file: File, ledger: Ledger) -> list[TranslationSide]:
    """A side for each `sysid` of each set, with the role that its set declares."""
    sides: dict[tuple[str, str], TranslationSide] = {}
    kind = ""
    of_set: dict[str, str] = {}
    starts: list[int] = []
    document: Document | None = None
    opened = 0
    for line, tag, attributes, text in _elements(file, ledger):
        if tag in SETS:
            kind, of_set = tag, attributes
        elif tag == "doc":
            name = of_set.get("refid") or attributes.get("sysid") or of_set.get("sysid", "")
            language = of_set.get("srclang" if kind == "srcset" else "trglang", "")
            language = "" if language == "any" else language
            side = TranslationSide(
                str(file), "sgml", [], name=name, language=language, attributes=of_set, role=SETS.get(kind)
            )
            document = Document([], attributes.pop("docid", ""), [], attributes)
            starts = []
            opened = line
            sides.setdefault((kind, name), side).documents.append(document)
        elif tag == "p" and document:
            starts.append(len(document.sentences))
        elif tag == "seg":
            if document is None:
                raise InputError(f"{file}, line {line}, has a <seg> outside any <doc>. Put it inside one.")
            document.sentences.append(text)
            document.segment_ids.append(attributes.get("id", str(len(document.sentences))))
        elif tag == "/doc" and document:
            document.paragraphs = count_paragraphs(starts, len(document.sentences))
            document = None
    if document:
        raise InputError(f"{file} ends inside the <doc> of line {opened}. It may be cut off: fetch it again.")
    if not sides:
        raise InputError(f"{file} has no <doc>, so it is not WMT's SGML. Give another --format.")
    return list(sides.values())


def _elements(file: File, ledger: Ledger) -> Iterator[tuple[int, str, dict[str, str], str]]:
    """Each tag's line, name and attributes, and a segment's text, in which nothing else is markup."""
    text = file.whole()
    position = 0
    line = 1
    counted = 0
    name = ""
    while tag := _TAG.search(text, position):
        # Text outside segments is accounted for above the first tag and in an element such as <title>.
        between = ledger.take(text[position : tag.start()])
        if name in ("", "!--") or (tag[1].lower() == f"/{name}" and name not in ("doc", "p", *SETS)):
            ledger.leave_out("markup", between)
        line += text.count("\n", counted, tag.start())
        counted = tag.start()
        position = tag.end()
        name = tag[1].lower()
        content = ""
        if name == "!--":
            end = text.find("-->", position)
            position = end + 3 if end >= 0 else len(text)
            continue
        if name == "/seg":
            raise InputError(f"{file}, line {line}, closes a segment that no <seg> opens. Mend the tag.")
        if name == "seg" and not tag[2].endswith("/>"):
            edge = _SEGMENT_EDGE.search(text, position)
            if edge is None or edge[0][1] != "/":
                raise InputError(f"{file}, line {line}, opens a <seg> that is never closed. Add </seg>.")
            content = one_line(text[position : edge.start()])
            position = edge.end()
        attributes: dict[str, str] = {}
        for key, *values in _ATTRIBUTE.findall(tag[2]):
            # WMT's wrapping script puts the system's name before the sysid that it copies from the source.
            attributes.setdefault(key.lower(), _decode("".join(values)))
        yield line, name, attributes, ledger.take(_decode(content))


def _decode(text: str) -> str:
    return _ENTITY.sub(lambda entity: _CHARACTERS[entity[1]], text)
