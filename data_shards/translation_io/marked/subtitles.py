"""The text of SRT and WebVTT subtitles, whose sentences may run over several cues."""

import io
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise

import srt
import webvtt
from webvtt.errors import MalformedFileError

from longloom.data_shards.text.sentences import ends_sentence
from longloom.data_shards.translation_io.marked.file import Parsed
from longloom.data_shards.translation_io.marked.pieces import (
    Kind,
    Piece,
    characters,
    escaping,
    with_entities,
)
from longloom.errors import InputError

log = logging.getLogger(__name__)

_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_TIMES = re.compile(r"\s*\d+\W\d\S* *-[ -] *>")
_NOT_SHOWN = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_TAG = re.compile(r"<(/?)([A-Za-z]+|(?=\d+:\d))([^<>]*)>|\{\\[^{}]*\}|\{[A-Za-z]:[^{}]*\}")
_NEW_SPEAKER = re.compile(r"\s*(?:[-‐–—](?![-\d])|>>|&gt;&gt;)\s*")
_VOICE = re.compile(r"<v[ .][^<>]*>")
# Sounds and songs stand alone.
_OPENS_ASIDE, _CLOSES_ASIDE = tuple("[(♪♫"), tuple("])♪♫")

_LONGEST_PAUSE_SECONDS = 2.0
# Captions made from speech have no stops, and would else be one sentence.
_LONGEST_SENTENCE = 250
_SHARE_WITH_STOPS = 0.25

# SRT has no escapes, so what a player would take for a tag or for a cue's times is written with other signs.
_write_srt = escaping(lambda text: text.translate(str.maketrans("<>{}", "‹›()")))
_write_vtt = escaping(lambda text: escape(text, quote=False).replace("{\\", "&#123;\\"))


@dataclass(frozen=True)
class _Cue:
    start: float
    end: float
    lines: Sequence[str]


def parse_srt(text: str, language: str) -> Parsed:
    try:
        cues = _srt_cues(text)
    except srt.SRTParseError as error:
        line = "\n".join(_lines(text)).count("\n", 0, error.expected_start) + 1
        raise _not_a_cue(line, is_vtt=False) from None
    return Parsed([(_pieces(text, cues, is_vtt=False), _write_srt)])


def parse_vtt(text: str, language: str) -> Parsed:
    try:
        captions = webvtt.from_buffer(io.StringIO("\n".join(_lines(text)))).captions
    except MalformedFileError:
        raise InputError("line 1, does not start with WEBVTT. Add that line, or give --format srt.") from None
    cues = [_Cue(_seconds(each.start), _seconds(each.end), each.lines) for each in captions]
    return Parsed([(_pieces(text, cues, is_vtt=True), _write_vtt)])


def _lines(text: str) -> list[str]:
    return _LINE.findall(text)[:-1]


def _srt_cues(text: str) -> list[_Cue]:
    return [
        _Cue(
            cue.start.total_seconds(), cue.end.total_seconds(), cue.content.split("\n") if cue.content else []
        )
        for cue in srt.parse("\n".join(_lines(text)))
    ]


def _seconds(time: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(time.split(":"))))


def _not_a_cue(line: int, is_vtt: bool) -> InputError:
    times = "00:01:02.500 --> 00:01:04.000" if is_vtt else "00:01:02,500 --> 00:01:04,000"
    return InputError(f"line {line}, is no part of a cue. A cue's text follows a line of times, as {times}.")


def _located(text: str, cues: Sequence[_Cue], is_vtt: bool) -> Iterator[list[re.Match[str]]]:
    """Each cue's lines of text. The parsers give no places, and pass over cues that they cannot read."""
    lines = list(_LINE.finditer(text))
    remaining = iter(cues)
    for number, line in enumerate(lines, 1):
        if _TIMES.match(line[1]):
            cue = next(remaining, None)
            own = lines[number : number + len(cue.lines)] if cue else []
            if not cue or [each[1] for each in own] != list(cue.lines):
                raise _not_a_cue(number, is_vtt)
            yield [each for each in own if each[1].strip()]


def _warn_of_strays(text: str, located: Sequence[Sequence[re.Match[str]]]) -> None:
    """In WebVTT an empty line ends a cue, and players pass over the text that follows it."""
    in_cues = {line.start() for own in located for line in own}
    strays, is_aside = [], False
    for number, (line, following) in enumerate(pairwise(_LINE.finditer(text)), 1):
        if not line[1] or line.start() in in_cues or _TIMES.match(line[1]):
            is_aside = False
        elif is_aside or _NOT_SHOWN.match(line[1]):
            is_aside = True
        elif line[1].strip() and not _TIMES.match(following[1]):  # Else it is a cue's name.
            strays.append(number)
    if strays:
        log.warning(
            f"{len(strays)} line(s) stay untranslated, first on line {strays[0]}: they are in no cue, and "
            "players do not show them. An empty line ends a cue, so remove the one before them."
        )


def _pieces(text: str, cues: Sequence[_Cue], is_vtt: bool) -> list[Piece]:
    located = list(_located(text, cues, is_vtt))
    if is_vtt:
        _warn_of_strays(text, located)
    has_stops = sum(ends_sentence(_spoken(own[-1])) for own in located if own) > _SHARE_WITH_STOPS * len(cues)
    pieces: list[Piece] = []
    last: re.Match[str] | None = None
    last_end, size, voice = 0.0, 0, ""
    for cue, own in zip(cues, located, strict=True):
        for index, line in enumerate(own):
            before, spoken = _spoken(last) if last else "", _spoken(line)
            named = _VOICE.search(line[1])
            is_apart = (
                before.endswith(_CLOSES_ASIDE)
                or spoken.startswith(_OPENS_ASIDE)
                or not (before and spoken)
                or (named and named[0] != voice)
            )
            if not index:
                is_apart = (
                    is_apart
                    or ends_sentence(before)
                    or not -_LONGEST_PAUSE_SECONDS < cue.start - last_end <= _LONGEST_PAUSE_SECONDS
                    or size > _LONGEST_SENTENCE
                    or (spoken[0].isupper() and not has_stops)
                )
            if last:
                is_between_tags = last[1].endswith(">") and line[1].startswith("<")
                kind = Kind.WALL if is_apart else Kind.WRAP if index and not is_between_tags else Kind.BREAK
                pieces.append(Piece(kind, last.end(1), line.start()))
            pieces += _line(text, line, is_vtt)
            size = len(spoken) + (0 if is_apart else size)
            last, last_end, voice = line, cue.end, named[0] if named else voice
    return pieces


def _spoken(line: re.Match[str]) -> str:
    return _TAG.sub("", line[1]).strip()


def _line(text: str, line: re.Match[str], is_vtt: bool) -> list[Piece]:
    def read(start: int, end: int) -> list[Piece]:
        return with_entities(text, start, end) if is_vtt else characters(text[start:end], start)

    pieces: list[Piece] = []
    start = line.start()
    for tag in [*_TAG.finditer(text, start, line.end(1)), None]:
        end = tag.start() if tag else line.end(1)
        for dash in _NEW_SPEAKER.finditer(text, start, end):
            before = _TAG.sub("", text[line.start() : dash.start()]).strip()
            if not before or (ends_sentence(before) and dash[0][0].isspace()):
                pieces += [*read(start, dash.start()), Piece(Kind.WALL, *dash.span())]
                start = dash.end()
        pieces += read(start, end)
        if tag:
            name = (tag[2] or "").lower()
            # A voice need not be closed, and time stamps and overrides never are.
            kind = Kind.POINT if name in ("", "v") else Kind.CLOSE if tag[1] else Kind.OPEN
            if name == "v" and not tag[1] and any(piece.text.strip() for piece in pieces):
                kind = Kind.WALL
            pieces.append(Piece(kind, *tag.span(), name=f"<{name}>"))
            start = tag.end()
    return pieces
