"""Opening a file of subtitles, Markdown or HTML."""

import codecs

from longloom.data_shards.sources.files import File
from longloom.data_shards.translation_io.marked.file import MarkedFile
from longloom.data_shards.translation_io.marked.html import parse_html
from longloom.data_shards.translation_io.marked.markdown import parse_markdown
from longloom.data_shards.translation_io.marked.subtitles import parse_srt, parse_vtt
from longloom.errors import InputError

_PARSERS = {"srt": parse_srt, "vtt": parse_vtt, "markdown": parse_markdown, "html": parse_html}
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Each character of the text takes some hundred bytes while it is translated.
_MOST_CHARACTERS = 20_000_000


def read_marked(file: File, format: str) -> MarkedFile:
    text = ""
    for block in file.blocks():
        text += block
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"{file} has over {_MOST_CHARACTERS:,} characters of {format}. Split it.")
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise InputError(f"{file} is empty. Give a file with text to translate.")
    language = file.reading.languages[0]
    try:
        parsed = _PARSERS[format](text, language)
    except InputError as error:
        raise InputError(f"{file}, {error}") from None
    return MarkedFile(text, parsed, language, next(file.chunks(), b"").startswith(_BOMS))
