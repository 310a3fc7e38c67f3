"""Which of the compared runs' probes, representations and human studies a report shows."""

from collections.abc import Collection, Mapping, Sequence

from longloom.eval.analyses import HUMAN, PROBE, REPRESENTATIONS, TEXT, Analysis
from longloom.eval.human.tables import human_section
from longloom.eval.probes.tables import probes_section
from longloom.eval.representations.tables import representations_section
from longloom.eval.sections import Section

_PICTURES = 8

Stored = Mapping[str, Sequence[Sequence[Analysis]]]
"""By system, the analyses of each seed."""


def sections(stored: Stored, baseline: str, references: Collection[str]) -> list[Section]:
    found = []
    models = {name: seeds for name, seeds in stored.items() if name not in references}
    for kind, command, make in (
        (PROBE, "probe", lambda chosen: probes_section(chosen, baseline)),
        (REPRESENTATIONS, "analyse", representations_section),
    ):
        chosen = most_shared(stored, kind)
        if chosen:
            section = make(chosen)
            found.append(section)
            section.notes += _omissions(models, chosen, kind, command)
    texts = _oldest_first(stored, TEXT)
    pictures = [(f"{name}: {a.content['prompt']}", a.picture) for name, a in texts[-_PICTURES:] if a.picture]
    if pictures:
        notes = [f"The HTML report has the latest {len(pictures)} of the {len(texts)} that `analyse` drew."]
        found.append(Section("heat-maps", "Heat maps", notes=notes, pictures=pictures))
    # A study is stored again with each import, in the run of each system.
    latest = {analysis.subject: analysis for _, analysis in _oldest_first(stored, HUMAN)}
    return found + [human_section(analysis.content) for analysis in latest.values()]


def _oldest_first(stored: Stored, kind: str) -> list[tuple[str, Analysis]]:
    every = ((name, a) for name, seeds in stored.items() for seed in seeds for a in seed if a.kind == kind)
    return sorted(every, key=lambda named: named[1].stored)


def _omissions(
    stored: Stored, chosen: Mapping[str, Sequence[Analysis]], kind: str, command: str
) -> list[str]:
    notes = []
    short = [name for name, seeds in stored.items() if len(chosen.get(name, ())) < len(seeds)]
    if short:
        notes.append(f"Some or all runs of these systems lack this analysis: {', '.join(short)}.")
    others = len({analysis.subject for _, analysis in _oldest_first(stored, kind)}) - 1
    if others:
        notes.append(f"{others} other set(s) are stored. To see one, run its `longloom {command}` again.")
    return notes


def most_shared(stored: Stored, kind: str) -> dict[str, list[Analysis]]:
    """Each system's seeds on the examples that most runs have met, and of those the latest."""
    every = [analysis for _, analysis in _oldest_first(stored, kind)]
    if not every:
        return {}

    def merit(one: Analysis) -> tuple[int, str]:
        runs = (seed for seeds in stored.values() for seed in seeds)
        return sum(any(a.subject == one.subject for a in seed) for seed in runs), one.stored

    best = max(every, key=merit)
    chosen: dict[str, list[Analysis]] = {}
    for name, seeds in stored.items():
        for seed in seeds:
            alike = [a for a in seed if (a.kind, a.subject) == (kind, best.subject)]
            if alike:
                chosen.setdefault(name, []).append(max(alike, key=lambda a: a.label == best.label))
    return chosen
