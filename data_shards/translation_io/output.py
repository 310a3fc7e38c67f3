"""Translations as text, as JSON Lines or in WMT's two formats."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from itertools import accumulate, chain, islice, pairwise

from longloom.data_shards.sources.formats.documents import Document
from longloom.data_shards.text.languages import language_code
from longloom.data_shards.text.sentences import join_sentences
from longloom.data_shards.translation_io.input import TranslationInput
from longloom.errors import InputError, suggest

log = logging.getLogger(__name__)

OUTPUT_FORMATS = ("text", "lines", "jsonl", "sgml", "xml")

# A model with byte fallback can write any character, and a line break would put the lines out of step.
_NOT_IN_A_LINE = re.compile("[\n\r\0\ud800-\udfff]")
_NOT_IN_XML = re.compile("[\0-\x08\n-\x1f\ud800-\udfff\ufffe\uffff]")
_NOT_IN_JSON = re.compile("[\0\ud800-\udfff]")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_OWN_ATTRIBUTES = ("id", "docid", "sysid")


def check_output_format(output_format: str) -> None:
    if output_format not in OUTPUT_FORMATS:
        raise InputError(f"Unknown output format '{output_format}'. {suggest(output_format, OUTPUT_FORMATS)}")


def format_translation(
    source: TranslationInput,
    translations: Sequence[Sequence[str]],
    output_format: str = "text",
    *,
    system: str = "longloom",
    languages: Sequence[str] = (),
    phrases: Sequence[str] = (),
) -> str:
    """The whole output file. `languages` holds the source's code, then the target's.

    `translations` are those of `source.documents`, and `phrases` those of `source.phrases`.
    """
    check_output_format(output_format)
    if [*map(len, translations)] != [*map(len, source.documents)]:
        raise ValueError("Every sentence of the source needs one translation.")
    forbidden = {"xml": _NOT_IN_XML, "jsonl": _NOT_IN_JSON}.get(output_format, _NOT_IN_A_LINE)
    source_language, target_language, *_ = [*languages, "", ""]
    if output_format == "text" and source.marked:
        sentences = list(chain(*_writable(translations, _NOT_IN_JSON, "translation", source.format)))
        return source.marked.write(
            sentences, phrases, language_code(target_language, rare=True).replace("_", "-")
        )
    translations = _writable(source.restore(translations), forbidden, "translation", output_format)
    pair = (source.language or source_language, target_language)
    lines: Iterator[str]
    if output_format == "jsonl":
        lines = _json_lines(source, translations)
    elif output_format == "sgml":
        lines = _sgml(source, translations, system, pair)
    elif output_format == "xml":
        lines = _xml(source, translations, system, pair)
    elif output_format == "text" and source.layout is not None:
        lines = _mirror(source.layout, translations, target_language)
    else:
        lines = chain.from_iterable(translations)
    return "".join(f"{line}\n" for line in lines)


def _writable(
    documents: Sequence[Sequence[str]], forbidden: re.Pattern[str], side: str, output_format: str
) -> list[list[str]]:
    """Mend what the format cannot hold, and say so. A refusal would cost the whole translation."""
    places = []
    for index, document in enumerate(documents, 1):
        for number, sentence in enumerate(document, 1):
            found = forbidden.search(sentence)
            if found:
                places.append(f"U+{ord(found[0]):04X} in sentence {number} of document {index}")
    if places:
        log.warning(
            f"{len(places)} sentence(s) of the {side} hold a character that {output_format} output cannot, "
            f"first {places[0]}. Line breaks are written as spaces, and the others as U+FFFD."
        )
    return [
        [forbidden.sub(lambda found: " " if found[0].isspace() else "\ufffd", each) for each in document]
        for document in documents
    ]


def _mirror(
    layout: Sequence[str | int], translations: Sequence[Sequence[str]], language: str
) -> Iterator[str]:
    sentences = chain.from_iterable(translations)
    for line in layout:
        if isinstance(line, str):
            yield line
        else:
            yield join_sentences(filter(None, list(islice(sentences, line))), language)


def _json_lines(source: TranslationInput, translations: Sequence[Sequence[str]]) -> Iterator[str]:
    for original, translation in zip(source.originals, translations, strict=True):
        named = {"id": original.id} if original.id else {}
        record = {**named, "source": original.sentences, "translation": list(translation)}
        yield json.dumps(record, ensure_ascii=False)


def _sgml(
    source: TranslationInput, translations: Sequence[Sequence[str]], system: str, pair: tuple[str, str]
) -> Iterator[str]:
    yield _tag("tstset", {"setid": source.name, "srclang": pair[0] or "any", "trglang": pair[1]})
    for document, translation in zip(_with_ids(source.originals), translations, strict=True):
        yield _tag("doc", {"sysid": system, "docid": document.id, **_kept_attributes(document)})
        yield from _paragraphs(document, translation, "", "")
        yield "</doc>"
    yield "</tstset>"


def _xml(
    source: TranslationInput, translations: Sequence[Sequence[str]], system: str, pair: tuple[str, str]
) -> Iterator[str]:
    sources = _writable([document.sentences for document in source.originals], _NOT_IN_XML, "source", "xml")
    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield _tag("dataset", {"id": source.name})
    for document, original, translation in zip(
        _with_ids(source.originals), sources, translations, strict=True
    ):
        yield "  " + _tag("doc", {"id": document.id, **_kept_attributes(document)})
        for name, attributes, sentences in (
            ("src", {"lang": pair[0]}, original),
            ("hyp", {"system": system, "lang": pair[1]}, translation),
        ):
            yield "    " + _tag(name, attributes)
            yield from _paragraphs(document, sentences, " " * 6, " " * 8)
            yield f"    </{name}>"
        yield "  </doc>"
    yield "</dataset>"


def _with_ids(documents: Sequence[Document]) -> Iterator[Document]:
    taken = {document.id for document in documents}
    for number, document in enumerate(documents, 1):
        made_up = f"doc-{number}"
        while made_up in taken:
            made_up += "_"
        segment_ids = document.segment_ids
        if len(segment_ids) != len(document.sentences) or not all(segment_ids):
            segment_ids = [str(position) for position in range(1, len(document.sentences) + 1)]
        yield replace(document, id=document.id or made_up, segment_ids=segment_ids)


def _kept_attributes(document: Document) -> dict[str, str]:
    attributes = document.attributes.items()
    return {
        name: value for name, value in attributes if name not in _OWN_ATTRIBUTES and _NAME.fullmatch(name)
    }


def _paragraphs(document: Document, sentences: Sequence[str], outer: str, inner: str) -> Iterator[str]:
    for start, end in pairwise(sorted({0, *accumulate(document.paragraphs), len(sentences)})):
        yield f"{outer}<p>"
        for segment_id, sentence in zip(document.segment_ids[start:end], sentences[start:end], strict=True):
            yield f"{inner}{_tag('seg', {'id': segment_id})}{escape(sentence, quote=False)}</seg>"
        yield f"{outer}</p>"


def _tag(name: str, attributes: Mapping[str, str]) -> str:
    """An opening tag, without the attributes that are empty."""
    written = (f' {key}="{_attribute(value)}"' for key, value in attributes.items() if value)
    return f"<{name}{''.join(written)}>"


def _attribute(value: str) -> str:
    if _NOT_IN_XML.search(value):
        log.warning(f"The name {value!r} holds a character that markup cannot. It is written as U+FFFD.")
    return escape(_NOT_IN_XML.sub("\ufffd", value), quote=False).replace('"', "&quot;")
