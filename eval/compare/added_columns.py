"""Columns that come from outside a run's evaluation: its contrastive accuracy, its probe and its speed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from longloom.eval.analyses import CONTRAST, PREFERENCE, PROBE, SPEED, Analysis
from longloom.eval.compare.analysis_sections import most_shared
from longloom.eval.compare.score_table import ComparedRun, System
from longloom.eval.compare.wording import listed
from longloom.eval.contrast.tables import ByContext, as_findings, caveats, contrast_section
from longloom.eval.findings import Findings, digest
from longloom.eval.scoring import Scores
from longloom.eval.sections import Section


class AddedColumns:
    def __init__(self, systems: Sequence[System], asked: Sequence[str] = ()) -> None:
        """A probe has a section of its own, and a column only where that is `asked` for."""
        self._given = systems
        self._probes = _repetition_probes(systems) if PREFERENCE in map(str.lower, asked) else {}
        self._test = most_shared_test([entry.analyses for system in systems for entry in system.entries])
        by_context = {system.name: self._by_context(system) for system in systems}
        self._results = {name: own for name, own in by_context.items() if own}
        self._contexts = {
            system.name: _shown_context(by_context[system.name], system)
            for system in systems
            if by_context[system.name]
        }

    def systems(self) -> list[System]:
        """Copies, whose findings have the added metrics. A system has one only if all its seeds do."""
        return [
            System(system.name, [self._entry(system, seed) for seed in range(len(system.entries))])
            for system in self._given
        ]

    def sections(self) -> list[Section]:
        return [contrast_section(self._results)] if self._results else []

    def notes(self) -> list[str]:
        """On the column `contrast`."""
        users: dict[int, list[str]] = {}
        for name, context in self._contexts.items():
            users.setdefault(context, []).append(name)
        each = "; ".join(f"{context} for {listed(names)}" for context, names in sorted(users.items()))
        notes = [
            f"Contrast is over the groups of the contrastive test {self._test[:12]}, with these sentences of "
            f"context: {each}."
        ]
        for name, context in self._contexts.items():
            notes += caveats(name, self._results[name][context])
        short = [s.name for s in self._given if s.name not in self._results and _has_contrast(s)]
        if short:
            notes.append(
                f"The contrastive results of {listed(short)} are left out: they are of another test, or not "
                "of every seed. Run `longloom contrast` for each run, with the same files and options."
            )
        return notes

    def _by_context(self, system: System) -> ByContext:
        seeds = [
            {a.content["context"]: a for a in _of_kind(entry.analyses, CONTRAST) if a.subject == self._test}
            for entry in system.entries
        ]
        shared = sorted(context for context in seeds[0] if all(context in seed for seed in seeds))
        return {context: [seed[context] for seed in seeds] for context in shared}

    def _entry(self, system: System, seed: int) -> ComparedRun:
        entry = system.entries[seed]
        findings = Findings(**{key: copy(value) for key, value in vars(entry.findings).items()})
        if system.name in self._results:
            result = as_findings(self._results[system.name][self._contexts[system.name]][seed])
            findings.metrics |= result.metrics
            findings.signatures |= result.signatures
            findings.statistics |= result.statistics
        if system.name in self._probes:
            _add_preference(findings, self._probes[system.name][seed])
        timings = [timing for each in system.entries for timing in _of_kind(each.analyses, SPEED)[-1:]]
        if len(timings) == len(system.entries):
            _add_speed(findings, timings[seed], timings)
        return replace(entry, findings=findings)


def most_shared_test(runs: Sequence[Sequence[Analysis]]) -> str:
    """The digest of the contrastive test that most runs have met. Of several, the largest and the latest."""
    results = [_of_kind(analyses, CONTRAST) for analyses in runs]

    def merit(one: Analysis) -> tuple[int, int, str]:
        having = sum(any(other.subject == one.subject for other in own) for own in results)
        return having, len(one.content["wins"]), one.stored

    best = max((result for own in results for result in own), key=merit, default=None)
    return best.subject if best else ""


def _repetition_probes(systems: Sequence[System]) -> dict[str, list[Analysis]]:
    """By system, each seed's result on the set that most runs have met."""
    stored = {
        system.name: [
            [probe for probe in _of_kind(entry.analyses, PROBE) if "repetition" in probe.content["rows"]]
            for entry in system.entries
        ]
        for system in systems
    }
    return {name: own for name, own in most_shared(stored, PROBE).items() if len(own) == len(stored[name])}


def _add_preference(findings: Findings, probe: Analysis) -> None:
    rows = probe.content["rows"]["repetition"][PREFERENCE]
    # Models that cut the stories in different places have read different texts.
    window = digest(probe.content["signature"]) if probe.content["truncated"] else "whole"
    settings = f"aspect:repetition|set:{probe.subject}|read:{window}"
    reason = probe.content["aspects"]["repetition"].get("missing", {}).get("prefers_original", "")
    scores = Scores({}, {}, {})
    scores.measure(PREFERENCE, rows, settings, interval=False, reason=reason)
    findings.add(scores)


def _add_speed(findings: Findings, timing: Analysis, of_all_seeds: Sequence[Analysis]) -> None:
    settings, *others = (own.content["settings"] for own in of_all_seeds)
    missing = timing.content["missing"]
    if any(other != settings for other in others):
        missing = "Its seeds were timed on different hardware."
    scores = Scores({}, {}, {})
    scores.measure(SPEED, [] if missing else timing.content["rows"], settings, interval=False, reason=missing)
    findings.add(scores)


def _shown_context(results: ByContext, system: System) -> int:
    """The one that its translations had, or the nearest below it. If they do not say, the most."""
    used = system.runs[0].settings.get("decoding", {}).get("context")
    return max((context for context in results if used is None or context <= used), default=min(results))


def _of_kind(analyses: Sequence[Analysis], kind: str) -> list[Analysis]:
    """The latest last."""
    return sorted((analysis for analysis in analyses if analysis.kind == kind), key=lambda a: a.stored)


def _has_contrast(system: System) -> bool:
    return any(_of_kind(entry.analyses, CONTRAST) for entry in system.entries)
