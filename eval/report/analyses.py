"""Which of the compared runs' probes, representations and human studies a report shows."""

from collections.abc import Mapping, Sequence

from longloom.eval.analyses import HUMAN, PROBE, REPRESENTATIONS, TEXT, Analysis
from longloom.eval.human.tables import human_section
from longloom.eval.probes.tables import probes_section
from longloom.eval.report.section import Section
from longloom.eval.representations.tables import representations_section

Stored = Mapping[str, Sequence[Sequence[Analysis]]]
"""By system, the analyses of each seed."""


def sections(stored: Stored, baseline: str) -> list[Section]:
    found = []
    for kind, command, make in (
        (PROBE, "probe", lambda chosen: probes_section(chosen, baseline)),
        (REPRESENTATIONS, "analyse", representations_section),
    ):
        if chosen := _most_shared(stored, kind):
            found.append(section := make(chosen))
            for name, seeds in stored.items():
                if (having := len(chosen.get(name, ()))) < len(seeds) and (having or _of(stored, kind, name)):
                    section.notes.append(
                        f"Only {having} of the {len(seeds)} run(s) of {name} met these examples. "
                        f"`longloom {command}` with the same options adds the others."
                    )
    texts = [
        (f"{name}: {a.content['prompt']}", a.picture) for name in stored for a in _of(stored, TEXT, name)
    ]
    if pictures := [(caption, svg) for caption, svg in texts if svg]:
        notes = [f"{len(pictures)} text(s) were drawn by `longloom analyse`. The HTML report shows them."]
        found.append(Section("heat-maps", "Heat maps", notes=notes, pictures=pictures))
    # A study is stored again with each import, in the run of each system.
    imports = sorted((a for name in stored for a in _of(stored, HUMAN, name)), key=_recency)
    return found + [human_section(analysis.content) for analysis in {a.subject: a for a in imports}.values()]


def _recency(analysis: Analysis) -> str:
    return str(analysis.content["imported"])


def _of(stored: Stored, kind: str, name: str) -> list[Analysis]:
    return [analysis for seed in stored[name] for analysis in seed if analysis.kind == kind]


def _most_shared(stored: Stored, kind: str) -> dict[str, list[Analysis]]:
    """Each system's seeds on the examples that most runs have met, and of those the largest set."""
    every = [analysis for name in stored for analysis in _of(stored, kind, name)]
    if not every:
        return {}

    def merit(one: Analysis) -> tuple[int, int, int]:
        runs = sum(any(a.subject == one.subject for a in seed) for seeds in stored.values() for seed in seeds)
        return runs, one.size, sum(other.label == one.label for other in every)

    best, chosen = max(every, key=merit), dict[str, list[Analysis]]()
    for name, seeds in stored.items():
        for seed in seeds:
            if alike := [a for a in seed if (a.kind, a.subject) == (kind, best.subject)]:
                chosen.setdefault(name, []).append(max(alike, key=lambda a: a.label == best.label))
    return chosen
