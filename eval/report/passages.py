"""The systems' texts for the first records of the test set, with their repeated 4-grams marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any

from longloom.eval.compare.score_table import Comparison
from longloom.eval.metrics.lexical_repetition import ORDER
from longloom.eval.metrics.tokens import count_ngrams, tokenize

RECORDS, SENTENCES = 20, 12
_ANY_LANGUAGE = "und"  # Its tokens follow the script, which differs between a source and its translation.
_CUT_OFF = "stopped_at_limit"

Line = list[tuple[str, bool]]
"""Stretches of text, each with whether it is marked."""


@dataclass(frozen=True)
class Version:
    name: str
    is_human: bool
    lines: list[Line]
    is_cut_off: bool


@dataclass(frozen=True)
class ShownRecord:
    """One record. A story is one line, and a translation has a line for each sentence."""

    heading: str
    versions: list[Version]
    lines: int
    left_out: int

    @property
    def repeating(self) -> int:
        """How many of the versions have a mark."""
        return sum(any(mark for line in version.lines for _, mark in line) for version in self.versions)

    @property
    def cut_off(self) -> int:
        return sum(version.is_cut_off for version in self.versions)


def mark_repeats(lines: Sequence[str]) -> list[Line]:
    """Mark every occurrence of a 4-gram that occurs twice or more, as LR-n counts them."""
    text = "\n".join(lines)
    tokens = tokenize(text, _ANY_LANGUAGE)
    spans = []
    end = 0
    for token in tokens:
        start = text.index(token, end)
        end = start + len(token)
        spans.append((start, end))
    counts = count_ngrams(tokens, ORDER)
    marked = [False] * len(text)
    for first in range(len(tokens) - ORDER + 1):
        if counts[tuple(tokens[first : first + ORDER])] > 1:
            start, end = spans[first][0], spans[first + ORDER - 1][1]
            marked[start:end] = [True] * (end - start)
    starts = accumulate((len(line) + 1 for line in lines), initial=0)
    return [
        [
            ("".join(character for character, _ in stretch), is_marked)
            for is_marked, stretch in groupby(zip(line, marked[start:], strict=False), lambda pair: pair[1])
        ]
        for line, start in zip(lines, starts, strict=False)
    ]


def passages(comparison: Comparison) -> list[ShownRecord]:
    """Of each system's first seed."""
    writers = [system for system in comparison.systems if system.runs[0].samples]
    writers.sort(key=lambda system: not system.is_reference)
    found = []
    for samples in zip(*(system.runs[0].samples[:RECORDS] for system in writers), strict=False):
        record = samples[0]
        is_translation = "translation" in record
        texts = [
            (
                system.name,
                system.is_reference,
                _lines(sample, "translation", "text"),
                sample.get(_CUT_OFF, False),
            )
            for system, sample in zip(writers, samples, strict=True)
        ]
        if not any(system.is_reference for system in writers):
            texts.insert(0, ("Reference", True, _lines(record, "target", "reference"), False))
        if is_translation:
            texts.insert(0, ("Source", True, record["source"], False))
        size = max(len(lines) for _, _, lines, _ in texts)
        versions = [
            Version(name, is_human, mark_repeats(lines[:SENTENCES]), is_cut_off)
            for name, is_human, lines, is_cut_off in texts
        ]
        heading = "".join(record["source"][:1]) if is_translation else record["prompt"]
        found.append(ShownRecord(heading, versions, min(size, SENTENCES), max(0, size - SENTENCES)))
    return found


def unmarked(comparison: Comparison) -> list[str]:
    """The systems with texts that were cut off, whose evaluation does not say which."""
    firsts = {system.name: system.runs[0] for system in comparison.systems}
    return [
        name
        for name, run in firsts.items()
        if run.counts.get(_CUT_OFF) and run.samples and _CUT_OFF not in run.samples[0]
    ]


def _lines(sample: dict[str, Any], of_translation: str, of_story: str) -> list[str]:
    return sample[of_translation] if of_translation in sample else [sample[of_story]]
