"""The systems' texts side by side, for records that are chosen without a look at the texts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.data_shards.teacher import load_teacher
from longloom.data_shards.text.conventions import Conventions
from longloom.eval.compare.score_table import Comparison, System
from longloom.eval.compare.story_baseline import scored_style
from longloom.eval.findings import Findings
from longloom.eval.metrics.semantic_repetition import Embed
from longloom.eval.report.marks import ANY_LANGUAGE, AlikePair, Line, cut_at, mark_repeats, most_alike
from longloom.eval.scoring import needs_teacher, score_texts
from longloom.eval.styles import Styled, in_one_style, restyled, style_of

RECORDS, SENTENCES = 20, 12
_CUT_OFF = "stopped_at_limit"


@dataclass(frozen=True)
class Version:
    name: str
    is_human: bool
    lines: list[Line]
    is_cut_off: bool = False
    pair: AlikePair | None = None

    def parts(self, line: Line) -> list[tuple[Line, bool]]:
        """Each with whether it is one of the two most alike sentences."""
        return cut_at(line, self.pair.spans if self.pair else ())


@dataclass(frozen=True)
class ShownRecord:
    """One record. A story is one line, and a translation has a line for each sentence."""

    number: int
    heading: str
    versions: list[Version]
    lines: int = 1
    left_out: int = 0

    @property
    def repeating(self) -> int:
        """How many of the versions have a mark."""
        return sum(any(mark for line in version.lines for _, mark in line) for version in self.versions)

    @property
    def cut_off(self) -> int:
        return sum(version.is_cut_off for version in self.versions)

    @property
    def has_pairs(self) -> bool:
        return any(version.pair for version in self.versions)


def shown_indices(size: int) -> list[int]:
    """At equal steps, because the first records of a sorted file would all be of one sort."""
    count = min(RECORDS, size)
    return [step * size // count for step in range(count)]


def passages(comparison: Comparison) -> list[ShownRecord]:
    """Of each system's first seed."""
    writers = [system for system in comparison.systems if system.runs[0].samples]
    writers.sort(key=lambda system: not system.is_reference)
    if not writers:
        return []
    indices = shown_indices(min(len(system.runs[0].samples) for system in writers))
    if "translation" in writers[0].runs[0].samples[0]:
        return [_translations(index, writers) for index in indices]
    return _stories(indices, writers, comparison)


def _translations(index: int, writers: Sequence[System]) -> ShownRecord:
    samples = [system.runs[0].samples[index] for system in writers]
    human = {"Source": samples[0].get("source"), "Reference": samples[0]["target"]}
    texts = [(name, True, lines, False) for name, lines in human.items() if lines is not None]
    for system, sample in zip(writers, samples, strict=True):
        texts.append((system.name, False, sample["translation"], sample.get(_CUT_OFF, False)))
    size = max(len(lines) for _, _, lines, _ in texts)
    versions = [
        Version(name, is_human, mark_repeats(lines[:SENTENCES]), is_cut_off)
        for name, is_human, lines, is_cut_off in texts
    ]
    heading = "".join(texts[0][2][:1])
    return ShownRecord(index + 1, heading, versions, min(size, SENTENCES), max(0, size - SENTENCES))


def _stories(indices: Sequence[int], writers: Sequence[System], comparison: Comparison) -> list[ShownRecord]:
    of_runs = (signature for system in writers for signature in system.runs[0].signatures.values())
    style = scored_style([*(column.signature for column in comparison.columns), *of_runs])
    embed = _teacher(comparison)
    first = writers[0].runs[0].samples
    columns = [(system.name, system.is_reference, system.runs[0]) for system in writers]
    if "reference" in first[0] and not writers[0].is_reference:
        human = [{"prompt": s["prompt"], "text": s["reference"], "reference": s["reference"]} for s in first]
        columns.insert(0, ("Reference", True, Findings(0, {}, samples=human)))

    versions: list[list[Version]] = [[] for _ in indices]
    for name, is_human, findings in columns:
        styled = _as_scored(findings, style)
        language = styled.style.language
        for shown, index in zip(versions, indices, strict=True):
            text = styled.texts[index]
            pair = most_alike(styled.prompts[index], text, language, embed) if embed else None
            is_cut_off = findings.samples[index].get(_CUT_OFF, False)
            shown.append(Version(name, is_human, mark_repeats([text], language), is_cut_off, pair))
    return [
        ShownRecord(index + 1, first[index]["prompt"], shown)
        for index, shown in zip(indices, versions, strict=True)
    ]


def _as_scored(findings: Findings, style: Conventions | None) -> Styled:
    """The metrics count tokens after case, spacing, names and quotes have been made alike."""
    samples = findings.samples
    texts, prompts = ([sample[key] for sample in samples] for key in ("text", "prompt"))
    if style is None:
        return Styled(Conventions(language=ANY_LANGUAGE), texts, [], prompts)
    references = [[sample["reference"]] for sample in samples if "reference" in sample]
    changed = restyled(texts, style_of(texts, style.language), style)
    # A poor model strays from its own style, and is scored as it wrote. Only the stored counts show that.
    counted = {name: rows for name, rows in findings.statistics.items() if re.fullmatch(r"lr-\d\d?", name)}
    if changed != texts and counted:
        again = score_texts(
            changed, list(counted), references=references or None, language=style.language, written_in=style
        )
        changed = changed if again.statistics == counted else texts
    return in_one_style(changed, references, prompts, style.language, style)


def _teacher(comparison: Comparison) -> Embed | None:
    """Only where the table has an SR-n, and its teacher is on this machine."""
    if not any(needs_teacher(column.metric) for column in comparison.columns):
        return None
    names = (entry.teacher for system in comparison.systems for entry in system.entries)
    name = next(filter(None, names), None)
    return load_teacher(name, "cpu").embed if name else None


def unmarked(comparison: Comparison) -> list[str]:
    """The systems with texts that were cut off, whose evaluation does not say which."""
    firsts = {system.name: system.runs[0] for system in comparison.systems}
    return [
        name
        for name, run in firsts.items()
        if run.counts.get(_CUT_OFF) and run.samples and _CUT_OFF not in run.samples[0]
    ]
