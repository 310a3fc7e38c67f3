"""The lines of a text file, however it was saved."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError

MAX_LINE_CHARACTERS = 32_000_000
MAX_WHOLE_CHARACTERS = 256_000_000
MAX_EXPANSION = 200  # Prose shrinks about four times.
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")

_CHUNK_BYTES = 1 << 20
_LINE_OVERHEAD = 50  # What a string takes in memory besides its text.
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive, a spreadsheet or an e-book",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
}
# What other code pages look like when read as Windows-1252: whole words of accented letters, a capital or
# a stray sign inside a word.
_NOT_WESTERN = re.compile(r"[À-ÿ]{4,}|(?<=[a-z])[À-ÞŠŽŒŸ‚ƒ†‡ˆ‰]|(?<=[a-z])[„¡-¬¯-³¶-¿](?=[a-z])|\ufffd")
# Without ISO 8859-1, which is declared for Windows-1252 too.
_CODE_PAGE = re.compile(r"iso8859-(?!1$)|cp|koi8|mac|gb|big5|euc|shift")
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]{1,40})""")


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Stream the lines of a file, without their ends.

    Only LF and CRLF end a line, so that aligned files stay aligned. CR does so in a file that has no LF.
    Without `encoding`, the file may be UTF-8, UTF-16, UTF-32 or Windows-1252. It may be compressed.
    """
    ending, pending, number = "", "", 0
    try:
        for text in _decode(_read_chunks(path), encoding):
            pending += text
            ending = ending or ("\n" if "\n" in pending else "\r" if "\r" in pending[:-1] else "")
            if ending:
                *lines, pending = pending.split(ending)
                for line in lines:
                    yield _clean(line)
                    number += 1
            if len(pending) > MAX_LINE_CHARACTERS:
                raise _Unreadable(f"is longer than {MAX_LINE_CHARACTERS:,} characters. Break it into lines.")
        # DOS programs end a file with Ctrl-Z.
        if pending := pending.removesuffix("\x1a").lstrip("\ufeff"):
            yield _clean(pending)
    except _Unreadable as error:
        raise InputError(f"{path}, line {number + 1}, {error}") from None


def read_whole(path: Path, encoding: str | None = None) -> str:
    """All of a file whose format cannot be read line by line."""
    lines, size = [], 0
    for line in read_lines(path, encoding):
        lines.append(line)
        if (size := size + len(line) + _LINE_OVERHEAD) > MAX_WHOLE_CHARACTERS:
            raise InputError(
                f"{path}, line {len(lines)}, is past the {MAX_WHOLE_CHARACTERS // 10**6} MB that a file in "
                "this format may take. Split it, or save it as aligned text."
            )
    return "\n".join(lines)


def plain_name(path: Path) -> str:
    """The file's name without the suffix of its compression."""
    return path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name


class _Unreadable(Exception):
    """A fault at the line being read, whose number only `read_lines` knows."""


def _clean(line: str) -> str:
    if "\0" in line:
        raise _Unreadable("holds a NUL, as binary data does. Give a plain text file.")
    # Files joined with `cat` keep a byte-order mark at each seam.
    return line.rstrip("\r").lstrip("\ufeff")


def _read_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as raw:
            start = raw.peek(16)
            for magic, what in _NOT_TEXT.items():
                if start.startswith(magic):
                    raise InputError(f"{path} is {what}, not text. Unpack it, or save it as text or CSV.")
            unpack = next(
                (opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None
            )
            file = unpack(raw) if unpack else raw
            size = 0
            while chunk := file.read(_CHUNK_BYTES):
                size += len(chunk)
                if raw.seekable() and size > max(2 * _CHUNK_BYTES, MAX_EXPANSION * raw.tell()):
                    raise InputError(
                        f"{path} unpacks to more than {MAX_EXPANSION} times its size, as no ordinary text "
                        "does. If it is sound, unpack it yourself."
                    )
                yield chunk
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}. Check the path.") from None
        raise InputError(f"{path} is a damaged compressed file ({error}). Fetch it again.") from None


def _decode(chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    if encoding:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from None
    first = next(chunks, b"")
    encoding = _marked_encoding(first) or encoding or _unmarked_utf16(first)
    rest = chain([first], chunks)
    if encoding:
        yield from _decode_as(encoding, rest)
        return
    # ASCII is common to the remaining encodings, so the choice waits for the first byte that differs.
    for chunk in rest:
        if chunk.isascii():
            yield chunk.decode("ascii")
        else:
            chunk += next(rest, b"")
            yield from _decode_as(_guess_encoding(chunk, _declared_encoding(first)), chain([chunk], rest))


def _decode_as(encoding: str, chunks: Iterable[bytes]) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    for chunk in chain(chunks, [b""]):
        try:
            yield decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                # The sound part is passed on, so that the message has the right line number.
                yield error.object[: error.start].decode(encoding, "replace")
            raise _Unreadable(
                f"is not valid {encoding}. Save the file as UTF-8, or name its encoding with --encoding."
            ) from None


def _marked_encoding(start: bytes) -> str | None:
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _declared_encoding(start: bytes) -> str | None:
    """The code page that an XML file names."""
    if declaration := _XML_DECLARATION.match(start):
        with suppress(LookupError):
            if _CODE_PAGE.match(name := codecs.lookup(declaration[1].decode()).name):
                return name
    return None


def _guess_encoding(sample: bytes, declared: str | None) -> str:
    """UTF-8 if the sample reads well in it, whatever is declared, as editors leave a declaration alone.

    Otherwise the declared encoding, or Windows-1252 if it reads well in that, or UTF-8, which then fails.
    """
    as_utf8 = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    invalid = as_utf8.count("\ufffd") - sample.count("\ufffd".encode())
    if invalid <= _count_non_ascii(as_utf8) - invalid:
        return "utf-8"
    if declared:
        return declared
    western = sample.decode("cp1252", "replace")
    odd = sum(map(len, _NOT_WESTERN.findall(western)))
    return "cp1252" if odd < 0.25 * _count_non_ascii(western) else "utf-8"


def _count_non_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))
