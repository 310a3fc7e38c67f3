"""Which parser a file needs, by its marks and failing those by its suffix."""

import re
import zipfile
from collections.abc import Sequence

from longloom.data_shards.sources.files import File
from longloom.errors import InputError

CELLS = ("table", "xlsx")
"""The formats whose rows are cells of text, under a header or none."""
OBJECTS = ("jsonl", "parquet", "arrow", "tmx")
"""Those whose rows name their own fields."""
DOCUMENT_MARKUP = ("sgml", "xml")
NAMED = ("table", "tsv", "jsonl", "sgml", "xml", "tmx")
"""What --format can name for any data. Its other values are layouts of plain text."""
MARKED = ("srt", "vtt", "markdown", "html")
"""What `translate` gives back with its markup, and the other commands refuse or take for text."""

FORMAT_OF_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "table"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".sgm", ".sgml"), "sgml"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    ".xml": "xml",
    ".tmx": "tmx",
    ".parquet": "parquet",
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
}
_MARKED_OF_SUFFIX = {
    ".srt": "srt",
    ".vtt": "vtt",
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
}
_OF_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow"}

_OPENS_JSON = re.compile(r'(\[\s*)?\{\s*("[^"]*"\s*:|$)|\[\s*("[^"]*"\s*(,|\]\s*$)|$)|\[\s*\[\s*"')
_JSON_OBJECT = re.compile(r'\{\s*"[^"]*"\s*:.*\}')
_OPENS_XML = re.compile(r"<(?:[?!]|(?:\w+:)?(?:dataset|mteval|srcset|refset|tstset|doc|tmx|xliff)\b)", re.I)
_SEGMENT = re.compile(r"<(?:\w+:)?seg[\s>/]", re.I)
_ID_AND_TAB = re.compile(r"(?=[^\t]*\d)[!-~]+\t")
_FAIRSEQ_LINE = re.compile(r"[STHDP]-\d+\t")
_OPENS_HTML = re.compile(r"(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html|head|body)\b", re.I)
_HTML_BLOCK = re.compile(r"</(?:div|ul|ol|table|h[1-6])>|\A<p[ >].*</p>", re.I)
_CUE = re.compile(r"^[\d:]*\d\d:\d\d[.,]\d+ *--> *[\d:]+", re.M)
_MARKDOWN_BLOCK = re.compile(r"^(?:```[\w+-]*|\|(?: *:?-{3,}:? *\|)+)$", re.M)
_MARKDOWN_LINE = re.compile(r"^(?:#{1,6}|[-*>]) ", re.M)
_MARKDOWN_HEADING = re.compile(r"\A(?:<|---\n).*^#{1,6} ", re.M | re.S)
_MARKDOWN_INLINE = re.compile(r"\w\]\([^()\s]{1,300}\)|\w\*\*|`\w")


def has_data_suffix(file: File) -> bool:
    return file.suffix in FORMAT_OF_SUFFIX or file.suffix == ".txt"


def detect_format(file: File) -> str:
    """One of the formats above, or "text", which a reader may yet find to be a table."""
    if file.known_format:
        return file.known_format
    for magic, format in _OF_MAGIC.items():
        if file.magic.startswith(magic):
            return format
    if file.magic.startswith(b"PK") and _is_workbook(file):
        return "xlsx"
    given = file.reading.format
    if given == "tsv":
        return "table"
    if given:
        return given if given in NAMED else "text"
    lines = [line.strip() for line in file.head if line.strip()]
    start = "\n".join(lines)
    by_suffix = FORMAT_OF_SUFFIX.get(file.suffix)
    if by_suffix in ("table", "jsonl"):
        return by_suffix
    if _CUE.search(start[:2000]):
        raise _markup_refused(file, "a file of subtitles (SRT or WebVTT)")
    if _OPENS_HTML.match(start) or (file.suffix in (".html", ".htm") and "</" in start):
        raise _markup_refused(file, "HTML")
    # Segments show markup below a title too.
    if _OPENS_XML.match(start) or any(map(_SEGMENT.match, lines)):
        if re.search(r"<tmx[\s>]", start, re.I):
            return "tmx"
        has_set = re.search(r"<(?:src|ref|tst)set\b", start, re.I)
        if re.search(r"<(?:\w+:)?(?:dataset|src|ref|hyp)[\s>]", start, re.I) and not has_set:
            return "xml"
        if _SEGMENT.search(start):
            return "sgml"
        if re.match(r"<\?xml|<xliff", start):
            return "xml"
    if lines and (_OPENS_JSON.match(lines[0]) or mostly([bool(_JSON_OBJECT.fullmatch(x)) for x in lines])):
        return by_suffix or "jsonl"
    return by_suffix or "text"


def table_format(file: File) -> str:
    """For data that plain text cannot hold."""
    format = detect_format(file)
    return "table" if format == "text" else format


def refuse_ids_in_lines(file: File) -> None:
    """Decoders write an id or a score before each text, and not always in the input's order."""
    lines = [line for line in file.head if line.strip()]
    if file.reading.format or not mostly([bool(_ID_AND_TAB.match(line)) for line in lines]):
        return
    if mostly([bool(_FAIRSEQ_LINE.match(line)) for line in lines]):
        raise InputError(
            f"{file} is fairseq's output, whose lines have an id and a score and are out of order. Take the "
            "text from it first: grep ^H- FILE | sort -V | cut -f3, or with ^D- for the detokenised lines."
        )
    raise InputError(
        f"The lines of {file} start with an id or a score and a tab, which would count as text. Give the "
        f"text's column by its number with --columns, or `{file.reading.format_option} lines` if it is all "
        "text."
    )


def mostly(findings: Sequence[bool]) -> bool:
    return 2 * sum(findings) > len(findings)


def _is_workbook(file: File) -> bool:
    try:
        with zipfile.ZipFile(file.path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def marked_format(file: File) -> str:
    """The kind of subtitles or markup that a translation has to keep, or "" if it has none."""
    given = file.reading.format
    if given or file.known_format or file.magic.startswith((b"PK", *_OF_MAGIC)):
        return given if given in MARKED else ""
    if FORMAT_OF_SUFFIX.get(file.suffix) in ("table", "jsonl"):
        return ""
    start = "\n".join(line.strip() for line in file.head if line.strip())
    if start.startswith("WEBVTT"):
        return "vtt"
    if file.suffix in _MARKED_OF_SUFFIX:
        return _MARKED_OF_SUFFIX[file.suffix]
    if _OPENS_HTML.match(start):
        return "html"
    if _CUE.search(start[:2000]):
        return "srt"
    if detect_format(file) != "text":
        return ""
    # A README may open with HTML too.
    has_heading = start.startswith("#") or _MARKDOWN_HEADING.search(start)
    if _MARKDOWN_BLOCK.search(start) or (
        has_heading and _MARKDOWN_LINE.search(start) and _MARKDOWN_INLINE.search(start)
    ):
        return "markdown"
    return "html" if start.startswith("<") and _HTML_BLOCK.search(start) else ""


def _markup_refused(file: File, what: str) -> InputError:
    return InputError(
        f"{file} is {what}, whose markup would be taken for text. Save it as plain text or, if it is all "
        f"text, name its layout with {file.reading.format_option}."
    )
