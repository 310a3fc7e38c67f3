"""The documents of one side of a translation, from a file in any format."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.readers.folders import require_file, suffix
from longloom.data_shards.readers.json_lines import are_mostly_objects
from longloom.data_shards.readers.languages import UNKNOWN, Languages, language_of
from longloom.data_shards.readers.marks import Row, Survey, check_marks, group, with_ids, without_empty_end
from longloom.data_shards.readers.pair_json import read_entries
from longloom.data_shards.readers.pair_table import PairTable, looks_like_table
from longloom.data_shards.readers.side import Document, Role, Side
from longloom.data_shards.readers.text import read_lines
from longloom.data_shards.readers.wmt_sgml import read_sgml
from longloom.data_shards.readers.wmt_xml import TAGS, read_xml

__all__ = ["FORMATS", "Document", "Role", "Side", "detect_format", "read_sides"]

FORMATS = ("lines", "sgml", "xml", "jsonl", "tsv")

_SAMPLE_LINES = 200
_MARKUP = re.compile(r"<(?:[?!]|(?:\w+:)?(?:dataset|mteval|srcset|refset|tstset|doc|tmx|xliff)\b)", re.I)
_SEGMENT_LINE = re.compile(r"^[ \t]*<seg[\s>]", re.I | re.M)  # It shows markup below a title too.
_FORMAT_OF_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".tsv", ".csv"), "tsv"),
    **dict.fromkeys((".sgm", ".sgml"), "sgml"),
    ".xml": "xml",
}


def detect_format(path: Path, encoding: str | None = None) -> str:
    """One of `FORMATS`, by the file's first lines and its name."""
    require_file(path)
    sample = list(islice(read_lines(path, encoding), _SAMPLE_LINES))
    start = "\n".join(sample).lstrip()
    if _MARKUP.match(start) or _SEGMENT_LINE.search(start):
        if re.search(r"<(?:\w+:)?(?:dataset|src|ref|hyp)[\s>]", start, re.I) and not re.search(
            r"<(?:src|ref|tst)set\b", start, re.I
        ):
            return "xml"
        if re.search(r"<doc[\s>]", start, re.I):
            return "sgml"
        if start.startswith("<?xml"):
            return "xml"
    if format := _FORMAT_OF_SUFFIX.get(suffix(path)):
        return format
    if _is_json_object(start.partition("\n")[0]) or are_mostly_objects(sample):
        return "jsonl"
    return "tsv" if not language_of(path) and looks_like_table(sample) else "lines"


def settle_format(path: Path, format: str | None, encoding: str | None) -> str:
    if format is None:
        return detect_format(path, encoding)
    if format not in FORMATS:
        raise InputError(f"Unknown format '{format}'. {suggest(format, FORMATS)}")
    require_file(path)
    return format


def read_sides(
    path: Path,
    role: Role,
    *,
    format: str | None = None,
    marks: str = "auto",
    document_ids: Path | None = None,
    encoding: str | None = None,
    languages: Languages = UNKNOWN,
) -> list[Side]:
    """The file's text in this role: one side, or several where it holds several references or systems.

    Nothing in one file tells an empty translation from a break. Where empty lines were taken for breaks and
    another file shows that they are segments, read it again with `marks="none"`.
    `languages` picks from columns and keys that are named by language.
    """
    check_marks(marks)
    format = settle_format(path, format, encoding)
    if document_ids and format not in ("lines", "tsv"):
        raise InputError(f"{path} names its documents itself. Leave out the ids in {document_ids}.")
    if format == "jsonl":
        return _json_sides(path, role, encoding, languages)
    if format in ("sgml", "xml"):
        return _tagged_sides(path, role, format, encoding)
    if format == "tsv":
        table, column = PairTable(path, encoding, languages, role == "system"), int(role != "source")
        # A spreadsheet's last empty rows are nothing to translate.
        rows = list(without_empty_end(table.rows()) if role == "source" else table.rows())
        language = table.languages[column]
    else:
        rows = [Row(number, (line.strip(),)) for number, line in enumerate(read_lines(path, encoding), 1)]
        column, language = 0, language_of(path)
    if document_ids:
        rows = list(with_ids(rows, path, document_ids, encoding))
    mark = "ids" if document_ids else Survey.of(rows).choose(marks, path)
    # A system's last translation may well be empty.
    kept: Iterable[Row] = rows if role == "system" else without_empty_end(rows)
    runs = group(kept, mark) if mark else [rows]
    documents = [
        Document([row.cells[column] for row in run], run[0].id if mark == "ids" else "") for run in runs
    ]
    return [Side(path, format, documents, bool(mark), mark, language=language)]


def _tagged_sides(path: Path, role: Role, format: str, encoding: str | None) -> list[Side]:
    found = read_xml(path, encoding) if format == "xml" else read_sgml(path, encoding)
    sides = [side for declared, side in found if declared == role]
    if not sides and format == "xml":
        tag = next(tag for tag in TAGS if TAGS[tag] == role)
        raise InputError(f"{path} has no <{tag}>, so it holds no {role} text. Give a file that does.")
    # An SGML set serves in any role: a reference can be scored as a system, or translated back.
    sides = sides or [side for _, side in found]
    for side in sides:
        side.language = side.language or language_of(path)
    return sides


def _json_sides(path: Path, role: Role, encoding: str | None, languages: Languages) -> list[Side]:
    entries = list(read_entries(path, [role], encoding, languages))
    marked = any(entry.is_document for entry in entries)
    language = entries[0].languages[role != "source"] if entries else ""
    count = len(entries[0].texts) if entries else 1
    for entry in entries:
        if len(entry.texts) != count:
            raise InputError(
                f"{entry.place}, has {len(entry.texts)} reference(s) and the first object has {count}. Give "
                "each the same number."
            )
    sides = []
    for index in range(count):
        documents = [Document(entry.texts[index], entry.id) for entry in entries]
        if not marked:
            documents = [Document([document.sentences[0] for document in documents])]
        sides.append(Side(path, "jsonl", documents, marked, "ids" if marked else "", language=language))
    return sides


def _is_json_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line, strict=False), dict)
    except (ValueError, RecursionError):
        return False
