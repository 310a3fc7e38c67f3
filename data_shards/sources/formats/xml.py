"""WMT's XML since 2021, in which one file holds the source, references and systems, and TMX."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn
from xml.parsers import expat

import regex

from longloom.data_shards.sources.files import MAX_DEPTH, MAX_LINE_CHARACTERS, File
from longloom.data_shards.sources.formats.documents import (
    Document,
    Role,
    TranslationSide,
    count_paragraphs,
    one_line,
)
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.text.languages import agree
from longloom.data_shards.text.scripts import UNSPACED_LETTER
from longloom.errors import InputError

TAGS: dict[str, Role] = {"src": "source", "ref": "reference", "hyp": "system"}

_ABOUT_THE_TEXT = {"supplemental", "header", "prop", "note"}
_FORMATTING_CODES = {"bpt", "ept", "ph", "it", "ut"}  # In TMX, they hold the original file's markup.
# Such as a line break.
_PLACEHOLDER_BETWEEN_WORDS = regex.compile(rf"(?<=[\w.,!?])\0+(?!{UNSPACED_LETTER})(?=\w)")


class _Event(NamedTuple):
    kind: str
    """ "open", "text" or "close"."""
    line: int
    tags: tuple[str, ...]
    """Of the open elements, the innermost last."""
    attributes: dict[str, str]
    text: str = ""


def read_xml(file: File, ledger: Ledger) -> list[TranslationSide]:
    """The source, and a side for each translator and system with the documents that they translated."""
    sides: dict[tuple[Role, str, str], TranslationSide] = {}
    dataset: dict[str, str] = {}
    doc: dict[str, str] = {}
    starts: list[int] = []
    parts: list[str] = []
    size = 0
    document: Document | None = None
    for kind, line, tags, attributes, text in _events(file):
        size += len(text) + 10
        file.check_whole(size, line)
        tag = tags[-1]
        if _ABOUT_THE_TEXT.intersection(tags):
            ledger.leave_out("markup", ledger.take(text))
        elif kind == "text":
            ledger.take(text)
            if tag == "seg":
                parts.append(text)
        elif kind == "close":
            if document and tag == "seg":
                document.sentences.append(one_line("".join(parts)))
            elif document and tag in TAGS:
                document.paragraphs = count_paragraphs(starts, len(document.sentences))
                document = None
        elif "seg" in tags[:-1]:
            _refuse(file, line, f"has the element <{tag}> inside a segment. Write its < as &lt;")
        elif tag == "dataset":
            dataset = attributes
        elif tag == "doc":
            doc = attributes
        elif tag in TAGS and tags[-2:-1] == ("doc",):
            name = "" if tag == "src" else attributes.get("translator") or attributes.get("system", "")
            language = attributes.get("lang") or attributes.get("language", "")
            others = {key: value for key, value in doc.items() if key != "id"}
            document = Document([], doc.get("id", ""), attributes=others)
            starts = []
            side = TranslationSide(
                str(file), "xml", [], name=name, language=language, attributes=dataset, role=TAGS[tag]
            )
            sides.setdefault((TAGS[tag], name, language), side).documents.append(document)
        elif tag == "p" and document:
            starts.append(len(document.sentences))
        elif tag == "seg":
            if document is None:
                _refuse(
                    file, line, "has a <seg> outside the <src>, <ref> or <hyp> of a <doc>. Put it inside one"
                )
            document.segment_ids.append(attributes.get("id", str(len(document.sentences) + 1)))
            parts = []
    if not sides:
        raise InputError(
            f"{file} is neither TMX nor WMT's XML, which has a <src>, <ref> or <hyp> in each <doc>. Save its "
            "text as a table or as plain lines."
        )
    return list(sides.values())


def read_tmx(file: File, ledger: Ledger) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each unit's line, and its texts as {"translation": {language: text}}, the source language first."""
    source = ""
    language = ""
    first_line = 0
    # Each language so far, with no text. A unit may lack one.
    known = dict.fromkeys(file.reading.languages if all(file.reading.languages) else (), "")
    unit: dict[str, list[str]] = {}
    for kind, line, tags, attributes, text in _events(file):
        if kind == "text":
            if "seg" in tags and language and not _FORMATTING_CODES.intersection(tags):
                unit[language].append(text)
            elif (_ABOUT_THE_TEXT | _FORMATTING_CODES).intersection(tags):
                ledger.leave_out("markup", ledger.take(text))
            else:
                ledger.take(text)
        elif kind == "close":
            if tags[-1] == "tu":
                known |= dict.fromkeys(sorted(unit, key=lambda code: not agree(code, source)), "")
                texts = {code: _segment(parts) for code, parts in unit.items()}
                if len(known) > 1:
                    yield first_line, {"translation": known | texts}
                else:
                    ledger.drop("empty", ledger.take("".join(texts.values())))
                language = ""
        elif tags[-1] == "header":
            source = attributes.get("srclang", "").removeprefix("*all*")
        elif tags[-1] == "tu":
            unit = {}
            first_line = line
        elif tags[-1] == "ph" and language:
            unit[language].append("\0")
        elif tags[-1] == "tuv":
            language = (attributes.get("xml:lang") or attributes.get("lang", "")).lower().replace("-", "_")
            language = _as_known(language, [code for code in known if code not in unit])
            if not language or language in unit or "tu" not in tags:
                _refuse(file, line, "has a <tuv> without a language of its own in a <tu>. Set its xml:lang")
            unit[language] = []


def _as_known(language: str, known: list[str]) -> str:
    """One file may have both de and de-DE, whereas pt-BR is not pt-PT."""
    alike = (code for code in known if agree(code, language) and "_" not in min(code, language, key=len))
    return language if language in known or not language else next(alike, language)


def _segment(parts: list[str]) -> str:
    return one_line(_PLACEHOLDER_BETWEEN_WORDS.sub(" ", "".join(parts)).replace("\0", ""))


def _events(file: File) -> Iterator[_Event]:
    """The parser reads the file's own declaration of its encoding, unless the user names one."""
    parser = expat.ParserCreate()
    events: list[_Event] = []
    tags: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(tags) >= MAX_DEPTH:
            _refuse(file, parser.CurrentLineNumber, f"nests elements more than {MAX_DEPTH} deep. Close them")
        tags.append(tag.lower().rpartition(":")[2])
        events.append(_Event("open", parser.CurrentLineNumber, tuple(tags), attributes))

    def end(_: str) -> None:
        events.append(_Event("close", parser.CurrentLineNumber, tuple(tags), {}))
        tags.pop()

    def characters(text: str) -> None:
        events.append(_Event("text", parser.CurrentLineNumber, tuple(tags), {}, text))

    def refuse_entity(name: str, *_: Any) -> NoReturn:
        # An entity can expand without bound or stand for another file.
        fault = f"has the entity '{name}', and entities are not expanded. Write out its text"
        _refuse(file, parser.CurrentLineNumber, fault)

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.CharacterDataHandler = characters
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    since_tag = 0
    waiting: list[Any] = []
    chunks: Iterator[Any] = file.blocks() if file.reading.encoding else file.chunks()
    try:
        for number, chunk in enumerate(chunks):
            waiting.append(chunk if number else chunk.lstrip())  # Nothing may stand before the declaration.
            since_tag += len(chunk)
            if since_tag > MAX_LINE_CHARACTERS:
                fault = f"has over {MAX_LINE_CHARACTERS:,} characters in one tag or text. Break it up"
                _refuse(file, parser.CurrentLineNumber, fault)
            # The parser starts an unfinished tag over with each piece, so the pieces grow with it.
            if 2 * len(waiting) * len(chunk) >= since_tag:
                parser.Parse(chunk[:0].join(waiting), False)
                since_tag = 0 if any(event.kind != "text" for event in events) else since_tag
                yield from events
                events.clear()
                waiting.clear()
        for chunk in waiting:
            parser.Parse(chunk, False)
        parser.Parse(b"", True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise InputError(
            f"{file}, line {parser.CurrentLineNumber}, is not well-formed XML ({reason}). Mend it there: & "
            "is written &amp;, < is written &lt;, and no text stands above the first tag. If its encoding "
            "is the cause, name that with --encoding."
        ) from None
    yield from events


def _refuse(file: File, line: int, fault: str) -> NoReturn:
    raise InputError(f"{file}, line {line}, {fault}.")
