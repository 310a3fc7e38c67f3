"""From a path, an address or a pipe to lines of text."""

import codecs
import logging
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any, Self

from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.text.languages import detect_language, language_in_name
from longloom.errors import InputError, first_line, reason_of
from longloom.storage.locations import Location, copy_file, locate

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 32_000_000
MAX_WHOLE_CHARACTERS = 256_000_000
MAX_EXPANSION = 200  # Prose shrinks about four times.
MAX_DEPTH = 100

_CHUNK_BYTES = 1 << 16
_UNLIMITED_BYTES = 2 << 20
_LINE_OVERHEAD = 50  # What a string takes in memory besides its text.
_HEAD_LINES = 2000
_HEAD_CHARACTERS = 1_000_000
_SAMPLE_BYTES = 100_000
_LONG_ASCII = re.compile(rb"[\0-\x7f]{160,}")
# chardet takes English with a few accents or curly quotes for these. They need --encoding.
_RARE_ENCODINGS = (
    "mac-latin2",
    "mac-iceland",
    "mac-turkish",
    "hp-roman8",
    "cp720",
    "cp775",
    *(f"iso8859-{part}" for part in (3, 10, 14, 15, 16)),
)
_SURE = 0.1
_DECLARED = 0.9
_FEWEST_TELLING_BYTES = 6
_SHEET = re.compile(r"(.*\.xls[xm])#(.+)", re.IGNORECASE)
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"%PDF-": "a PDF document",
    b"{\\rtf": "an RTF document",
}


class File:
    """One input. It can be read any number of times, as a pipe or a remote file is copied to disk first."""

    known_format: str | None = None
    """Where it needs no detecting, and no option changes it."""
    unit = "line"
    _original: "File | None"

    def __init__(self, name: str | Location, reading: Reading | None = None) -> None:
        self.reading = reading or Reading()
        self.sheet = ""
        self.is_stdin = name == "-"
        self.place = locate(name)
        self._original = None
        in_workbook = _SHEET.fullmatch(str(self.place))
        if in_workbook and not (isinstance(self.place, Path) and self.place.exists()):
            self.place = locate(in_workbook[1])
            self.sheet = in_workbook[2]
        self.name = re.sub(r"(?i)\.(?:gz|bz2|xz|zst)$", "", self.place.name)
        self.suffix = PurePosixPath(self.name).suffix.lower()
        self.stem = PurePosixPath(self.name).stem

    def __str__(self) -> str:
        if self.is_stdin:
            return "standard input"
        return f"{self.place}#{self.sheet}" if self.sheet else str(self.place)

    def at(self, number: int, has_lines: bool = True) -> str:
        """A place in it, for messages."""
        return f"{self}, {self.unit if has_lines else 'row'} {number}"

    @property
    def identity(self) -> tuple[str, str]:
        """The same for every name of one file."""
        return str(self.place.resolve() if isinstance(self.place, Path) else self.place), self.sheet

    @property
    def language(self) -> str:
        """By its name, or ""."""
        if self.suffix == ".mt" and detect_language(self.head) != "mt":  # Machine translation, not Maltese.
            return ""
        return language_in_name(self.name)

    def read_as(self, **changes: Any) -> Self:
        """The same file under other options."""
        _ = self.path  # So that the two share one copy of a pipe, which lasts as long as the original.
        other = copy(self)
        other.reading = replace(self.reading, **changes)
        other._original = self
        return other

    def tell(self, notice: str, is_warning: bool = False, once_for: str = "") -> None:
        """Log it once, however often the file is read. With `once_for`, once for all the files alike."""
        if (once_for or notice) not in self.reading.told:
            self.reading.told.add(once_for or notice)
            log.log(logging.WARNING if is_warning else logging.INFO, notice)

    @cached_property
    def path(self) -> Path:
        """Where its bytes lie on this machine."""
        place = self.place
        if not self.is_stdin:
            if not place.exists():
                raise InputError(f"{self} does not exist. Check the path.")
            if isinstance(place, Path) and place.is_file():
                return place
            if place.is_dir() or (isinstance(place, Path) and not place.is_fifo()):
                raise InputError(f"{self} is {'a folder' if place.is_dir() else 'a device'}. Name a file.")
        descriptor, name = tempfile.mkstemp(prefix="longloom-")
        weakref.finalize(self, Path(name).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as local:
            if isinstance(place, Path):
                with sys.stdin.buffer if self.is_stdin else place.open("rb") as pipe:
                    shutil.copyfileobj(pipe, local)
            else:
                copy_file(place, Path(name))
        return Path(name)

    @cached_property
    def magic(self) -> bytes:
        try:
            with self.path.open("rb") as raw:
                return raw.read(8)
        except OSError as error:
            raise InputError(f"Cannot read {self}: {reason_of(error)}. Check the path.") from None

    def check_expansion(self, unpacked: int, packed: int) -> None:
        if unpacked > max(_UNLIMITED_BYTES, MAX_EXPANSION * packed):
            raise InputError(
                f"{self} unpacks to more than {MAX_EXPANSION} times its size, as no ordinary text does. If "
                "it is sound, unpack it yourself, or save it as plain text."
            )

    def chunks(self) -> Iterator[bytes]:
        """Its bytes, decompressed."""
        from xopen import xopen

        for magic, what in _NOT_TEXT.items():
            if self.magic.startswith(magic):
                raise InputError(f"{self} is {what}, not text. Unpack it, or save it as text, CSV or .xlsx.")
        try:
            # Under a file descriptor, which has no suffix, the content tells the compression.
            with (
                os.fdopen(os.open(self.path, os.O_RDONLY), "rb") as raw,
                xopen(raw, "rb", threads=0) as unpacked,
            ):
                size = 0
                while chunk := unpacked.read(_CHUNK_BYTES):
                    size += len(chunk)
                    self.check_expansion(size, raw.tell())
                    yield chunk
        except InputError:
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise InputError(f"{self} is damaged ({first_line(error)}). Fetch it again.") from None

    @cached_property
    def encoding(self) -> str:
        """As chardet finds it. The user's word holds for a file that is not in Unicode."""
        given = self.reading.encoding
        sample = _telling_bytes(self.chunks())
        try:
            "".encode(given or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding '{given}'. Try utf-8, utf-16 or cp1252.") from None
        if not sample:
            return given or "utf-8"
        import chardet

        found = chardet.detect(
            sample, exclude_encodings=_RARE_ENCODINGS, prefer_superset=True, no_match_encoding=None
        )
        name = found["encoding"] or ""
        confidence = found["confidence"]
        if name.lower().startswith("utf") and confidence >= _SURE:
            return name
        if given:
            return given
        if _is_mostly_utf8(sample):
            return "utf-8"  # With stray bytes, which chardet takes for a code page. Decoding names the line.
        if not name or not _is_sure(name, confidence, sample):
            fault = (
                f"may be in {name}, but is too short to be sure"
                if name
                else "is binary, or in a rare encoding"
            )
            raise InputError(f"{self} {fault}. Save it as UTF-8, or name its encoding with --encoding.")
        self.tell(f"Reading {self} as {name}. If its letters come out wrong, give --encoding.", once_for=name)
        return name

    def blocks(self) -> Iterator[str]:
        """Its text, in pieces of any length."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line = 1
        for chunk in chain(self.chunks(), [b""]):
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    line += error.object.count(b"\n", 0, error.start)
                raise InputError(
                    f"{self}, line {line}, is not valid {self.encoding}. Save the file as UTF-8, or name its "
                    "encoding with --encoding."
                ) from None
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise InputError(f"{self}, line {line}, holds a NUL, as binary data does. Give a text file.")
            line += text.count("\n")
            yield text

    def lines(self) -> Iterator[str]:
        """Without their ends. So that aligned files stay aligned, CR ends one only in a file with no LF."""
        ending = ""
        pending: list[str] = []
        size = 0
        number = 1
        for text in self.blocks():
            if not ending and "\n" in text:
                ending = "\n"
            elif not ending and "\r" in text[:-1]:
                ending = "\r"
            first, *others = text.split(ending or "\n")
            pending.append(first)
            size += len(first)
            if size > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{self}, line {number}, is longer than {MAX_LINE_CHARACTERS:,} characters. Break it "
                    "into lines."
                )
            if others:
                for line in ("".join(pending), *others[:-1]):
                    yield line.rstrip("\r").lstrip("\ufeff")  # Files joined with `cat` keep their marks.
                pending = others[-1:]
                size = len(others[-1])
                number = number + len(others)
        last = "".join(pending).removesuffix("\x1a").lstrip("\ufeff")  # DOS ends a file with Ctrl-Z.
        if last:
            yield last.rstrip("\r")

    @property
    @lru_cache(maxsize=4)  # noqa: B019  (Those of all the files in a folder would fill the memory.)
    def head(self) -> list[str]:
        """The first lines, by which its format is known."""
        text = ""
        for block in self.blocks():
            text += block
            if len(text) > _HEAD_CHARACTERS or text.count("\n") > _HEAD_LINES:
                break
        lines = text.split("\n" if "\n" in text else "\r")[:_HEAD_LINES]
        return [line.rstrip("\r\x1a").lstrip("\ufeff") for line in lines]

    def whole(self) -> str:
        """For a format that cannot be read line by line."""
        lines = []
        size = 0
        for line in self.lines():
            lines.append(line)
            size += len(line) + _LINE_OVERHEAD
            self.check_whole(size, len(lines))
        return "\n".join(lines)

    def check_whole(self, size: int, line: int) -> None:
        if size > MAX_WHOLE_CHARACTERS:
            raise InputError(
                f"{self}, line {line}, is past the {MAX_WHOLE_CHARACTERS // 10**6} MB that a file in this "
                "format may take. Split it, or save it as aligned text."
            )


def _telling_bytes(chunks: Iterator[bytes]) -> bytes:
    """The bytes that are not ASCII, in their context. The first may come after megabytes of English."""
    sample = b""
    for number, chunk in enumerate(chunks):
        if number == 0 and b"\0" in chunk:  # UTF-16 and UTF-32 cannot be cut at will.
            return chunk
        if not chunk.isascii():
            sample += _LONG_ASCII.sub(lambda run: run[0][:80] + run[0][-80:], chunk)
        if len(sample) > _SAMPLE_BYTES:
            break
    return sample


def _is_sure(name: str, confidence: float, sample: bytes) -> bool:
    """On little evidence chardet confuses code pages, but takes hardly any other for Windows-1252."""
    if confidence >= _DECLARED or sample.decode(name, "replace") == sample.decode("cp1252", "replace"):
        return True
    return confidence >= _SURE and sum(byte > 127 for byte in sample) >= _FEWEST_TELLING_BYTES


def _is_mostly_utf8(sample: bytes) -> bool:
    ascii_bytes = len(sample.decode("ascii", "ignore"))
    valid_bytes = len(sample.decode("utf-8", "ignore").encode())
    return 2 * (valid_bytes - ascii_bytes) >= len(sample) - ascii_bytes


def read_aligned(source: File, target: File) -> Iterator[tuple[int, str, str]]:
    """Each pair of lines, stripped and numbered. Blank lines at the ends of the files are no part of them."""
    last_filled = first_end = first_gap = 0
    for number, (left, right) in enumerate(zip_longest(source.lines(), target.lines()), 1):
        if left is None or right is None:
            first_end = first_end or number
        pair = (left or "").strip(), (right or "").strip()
        if not any(pair):
            continue
        if first_end:
            short, long = (source, target) if left is None else (target, source)
            # Files of different lengths more often part at a break that one of them lacks than at the end.
            hint = (
                f" Look first at line {first_gap}, which is empty in only one of them." if first_gap else ""
            )
            raise InputError(
                f"{short} and {long} part at line {first_end}: the first has ended and the second goes on. "
                f"Aligned files need the same number of lines.{hint}"
            )
        if not first_gap and not all(pair):
            first_gap = number
        for blank in range(last_filled + 1, number):
            yield blank, "", ""
        last_filled = number
        yield number, *pair
