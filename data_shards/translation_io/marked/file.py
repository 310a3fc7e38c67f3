"""A marked file: its sentences, and the same file with their translations in their places."""

import logging
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from longloom.data_shards.text.languages import detect_language
from longloom.data_shards.text.sentences import spaces_sentences
from longloom.data_shards.translation_io.marked.nesting import nest
from longloom.data_shards.translation_io.marked.pieces import (
    ADDRESS,
    Kind,
    Node,
    Piece,
    Span,
    Writer,
    plain,
    shown,
)
from longloom.data_shards.translation_io.marked.placing import Placed, place
from longloom.data_shards.translation_io.marked.sentences import Sentence, find_sentences, segment

log = logging.getLogger(__name__)

_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\ufeff]")
_AFTER_ADDRESS = re.compile(r"[.,;:!?)]*(?:\s|$)")
_SAMPLE_RUNS = 500


@dataclass(frozen=True, eq=False)
class Patch:
    """Markup that must change once the text within `about` has. "{language}" is the target's code."""

    start: int
    end: int
    text: str
    about: tuple[int, int] | None = None
    """None if it must change in any case."""


@dataclass
class Parsed:
    """What a format's reader finds in a file."""

    runs: list[tuple[list[Piece], Writer]] = field(default_factory=list)
    """Running text, and how to write in its place. One may lie within another's markup, as alt text does."""
    patches: list[Patch] = field(default_factory=list)
    structure: Callable[[str], object] | None = None
    """What must be the same in the translated file, where escaping alone cannot promise that."""


class MarkedFile:
    def __init__(self, text: str, parsed: Parsed, language: str, has_bom: bool = False) -> None:
        self._text, self._parsed, self._has_bom = text, parsed, has_bom
        runs = [(nest(pieces), writer) for pieces, writer in parsed.runs]
        language = language or detect_language([segment(nodes) for nodes, _ in runs[:_SAMPLE_RUNS]])
        sentences = (
            Sentence(own, writer) for nodes, writer in runs for own in find_sentences(nodes, language)
        )
        self.sentences = sorted(sentences, key=_outer_first)

    @property
    def segments(self) -> list[str]:
        return [sentence.segment for sentence in self.sentences]

    @cached_property
    def phrases(self) -> list[str]:
        return list(dict.fromkeys(phrase for each in self.sentences for _, phrase in _phrases(each.nodes)))

    def restore(self, translations: Sequence[str]) -> list[str]:
        """Plain text, with code in place of its stand-ins."""
        restored = []
        for sentence, translation in zip(self.sentences, translations, strict=True):
            pieces = [piece for piece in shown(sentence.nodes) if piece.text or piece.kind is Kind.CODE]
            if any(piece.kind is not Kind.TEXT for piece in pieces):
                placed = place(pieces, _one_line(translation), {})
                translation = _one_line(
                    "".join(each if isinstance(each, str) else each.text for each in placed)
                )
            restored.append(translation)
        return restored

    def write(self, translations: Sequence[str], phrases: Sequence[str], language: str) -> str:
        """Without translations of the `phrases`, marks are placed by position and by unchanged words."""
        alone = dict(zip(self.phrases, phrases, strict=True)) if phrases else {}
        placed: dict[Sentence, Placed] = {}
        empty = []
        for sentence, translation in zip(self.sentences, map(_one_line, translations), strict=True):
            if not translation:
                empty.append(sentence)
            elif translation != sentence.segment:
                hints = {span: [alone[phrase]] for span, phrase in _phrases(sentence.nodes) if alone}
                placed[sentence] = place(sentence.nodes, translation, hints)
        self._warn(empty, "the model wrote nothing for them")

        def written(sentences: Sequence[Sentence]) -> str:
            own = {sentence: placed[sentence] for sentence in sentences}
            return _Edits(self._text, own, self._parsed.patches, language).apply(0, len(self._text), 0)

        kept = list(placed)
        structure = self._parsed.structure
        if structure:
            original = structure(self._text)
            kept = _most_that_pass([], kept, lambda sentences: structure(written(sentences)) == original)
            self._warn(list(placed.keys() - kept), "their translations would change the file's structure")
        return "\ufeff" * self._has_bom + written(kept)

    def _warn(self, sentences: Sequence[Sentence], reason: str) -> None:
        if sentences:
            line = len(re.findall(r"\r\n?|\n", self._text[: min(each.start for each in sentences)])) + 1
            log.warning(f"{len(sentences)} sentence(s) stay untranslated, first on line {line}: {reason}.")


def _one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split())


def _outer_first(edit: Sentence | Patch) -> tuple[int, int]:
    return edit.start, -edit.end


def _phrases(nodes: Sequence[Node]) -> Iterator[tuple[Span, str]]:
    for node in nodes:
        if isinstance(node, Span):
            yield node, segment(node.inside)
            yield from _phrases(node.inside)


def _most_that_pass(
    kept: list[Sentence], tried: list[Sentence], passes: Callable[[list[Sentence]], bool]
) -> list[Sentence]:
    """By halving, so that a sound file is parsed only once more."""
    if not tried or passes(kept + tried):
        return kept + tried
    if len(tried) == 1:
        return kept
    half = len(tried) // 2
    return _most_that_pass(_most_that_pass(kept, tried[:half], passes), tried[half:], passes)


class _Edits:
    def __init__(
        self, text: str, placed: Mapping[Sentence, Placed], patches: Sequence[Patch], language: str
    ) -> None:
        """`placed` is in the file's order."""
        self._text, self._placed, self._language = text, placed, language
        starts = [sentence.start for sentence in placed]
        reach = [0, *accumulate((sentence.end for sentence in placed), max)]
        due = [
            patch
            for patch in patches
            if (language or "{language}" not in patch.text)
            and (not patch.about or reach[bisect_left(starts, patch.about[1])] > patch.about[0])
        ]
        edits: list[Sentence | Patch] = [*placed, *due]
        self._edits = sorted(edits, key=_outer_first)
        self._starts = [edit.start for edit in self._edits]

    def apply(self, start: int, end: int, first: int) -> str:
        """A stretch of the file, with the edits within it from number `first` on."""
        parts = []
        index = bisect_left(self._starts, start, first)
        while index < len(self._edits) and self._starts[index] < end:
            edit = self._edits[index]
            parts.append(self._text[start : edit.start])
            if isinstance(edit, Patch):
                parts.append(edit.text.replace("{language}", self._language))
            else:
                parts.append(self._sentence(edit, index + 1))
            start = edit.end
            index = bisect_left(self._starts, start, index + 1)
        return "".join([*parts, self._text[start:end]])

    def _sentence(self, sentence: Sentence, first: int) -> str:
        written: list[tuple[Piece | None, str]] = []
        for each in self._placed[sentence]:
            piece, text = (
                (None, each) if isinstance(each, str) else (each, self.apply(each.start, each.end, first))
            )
            if written and _would_merge(*written[-1], piece, text):
                written.append((None, " "))
            written.append((piece, text))
        # The space between two sentences may have stood within a mark, or the source's script had none.
        source = plain(sentence.nodes)
        before = self._text[max(0, sentence.start - 1) : sentence.start].strip()
        after = self._text[sentence.end : sentence.end + 1].strip()
        is_spaced = source.startswith(" ") or (before in "。！？" and spaces_sentences(self._language))
        left, right = " " * bool(before and is_spaced), " " * bool(after and source.endswith(" "))
        return left + sentence.writer(written) + right


def _would_merge(first: Piece | None, before: str, second: Piece | None, after: str) -> bool:
    """Whether an address would grow by what touches it, or a lone sign of the source would become markup."""
    if before.endswith(" ") or after.startswith(" "):
        return False
    if first and first.name == ADDRESS and not second:
        return not _AFTER_ADDRESS.match(after)
    if second and second.name == ADDRESS and not first:
        return not before.endswith("(")
    is_open = first is not None and before.endswith(("<", "\\"))
    return is_open or (second is not None and before.endswith("-") and after.startswith(">"))
