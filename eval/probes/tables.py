"""Several models' figures on one probe set, as in Table 5."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from longloom.eval.analyses import Analysis
from longloom.eval.probes.probe_set import METRICS, as_findings
from longloom.eval.sections import (
    MISSING,
    NOT_COMPARABLE,
    Section,
    Table,
    figure,
    p_value,
    significance,
)
from longloom.eval.significance import estimate, holm, paired_test

Systems = Mapping[str, Sequence[Analysis]]
"""Each system's seeds."""

_MEASURES = {
    "coherent": ("Perplexity on coherent stories ↓", ".2f"),
    "incoherent": ("Perplexity on incoherent stories ↑", ".2f"),
    "preference": ("Prefers the original to its perturbed copy ↑", ".1%"),
}


def probes_section(systems: Systems, baseline: str) -> Section:
    anchor = (systems.get(baseline) or next(iter(systems.values())))[0]
    rows = anchor.content["rows"]
    section = Section("probes", "Probes", {"set": anchor.subject})
    for measure, (title, style) in _MEASURES.items():
        aspects = [aspect for aspect in rows if rows[aspect][measure]]
        columns = {aspect: _column(systems, baseline, anchor, aspect, measure) for aspect in aspects}
        section.figures[measure] = columns
        lines = [["Examples", *(str(len(rows[aspect][measure])) for aspect in aspects)]]
        for name in systems:
            cells = (column.get(name) for column in columns.values())
            lines.append([name, *(_shown(cell, style, measure == "coherent") for cell in cells)])
        if aspects:
            section.tables.append(Table(title, ["System", *map(str.capitalize, aspects)], lines))
    section.notes.append(describe(anchor))
    section.notes += [note for name, seeds in systems.items() for note in _cut(seeds[0], name)]
    if baseline in systems and len(systems) > 1:
        section.notes.append(
            f"Against {baseline}, by a paired t-test with Holm's correction: * p < 0.05, ** p < 0.01."
        )
    if any(NOT_COMPARABLE in line for table in section.tables for line in table.rows):
        section.notes.append(f"{NOT_COMPARABLE}: over another vocabulary, window or precision.")
    return section


def _shown(cell: dict[str, Any] | None, style: str, lower_is_better: bool) -> str:
    if not cell:
        return NOT_COMPARABLE
    return figure(cell["value"], style) + significance(cell["p_holm"], cell["difference"], lower_is_better)


def describe(analysis: Analysis) -> str:
    settings = analysis.content["settings"]
    paraphraser = " then ".join(settings.get("paraphraser", ())) or "none"
    return (
        f"The set {analysis.subject}, from {settings['records']} records of the {settings['split']} split. "
        f"Paraphraser: '{paraphraser}'. Grammar filter: {settings.get('filter') or 'none'}."
    )


def _cut(analysis: Analysis, name: str) -> list[str]:
    count = analysis.content["truncated"]
    if not count:
        return []
    unread = sum(own.get("cut_off", 0) for own in analysis.content["aspects"].values())
    note = f"The window of {name} cut {count} stories."
    return [note + f" {unread} edit(s) beyond it are left out." * bool(unread)]


def _reasons(analysis: Analysis) -> list[str]:
    return [
        f"{MISSING} for {aspect}: {' '.join(dict.fromkeys(own['missing'].values()))}"
        for aspect, own in analysis.content["aspects"].items()
        if own["missing"]
    ]


def _is_comparable(measure: str, one: Analysis, other: Analysis) -> bool:
    """A preference compares between any two models that read the whole stories."""
    is_whole = not one.content["truncated"] and not other.content["truncated"]
    return one.content["signature"] == other.content["signature"] or (measure == "preference" and is_whole)


def _column(
    systems: Systems, baseline: str, anchor: Analysis, aspect: str, measure: str
) -> dict[str, dict[str, Any]]:
    metric = METRICS[measure]
    runs = {
        name: [as_findings(measure, seed.content["rows"][aspect][measure]) for seed in seeds]
        for name, seeds in systems.items()
        if all(_is_comparable(measure, seed, anchor) for seed in seeds)
    }
    untested = dict.fromkeys(("difference", "p", "p_holm"))
    cells = {name: asdict(estimate(metric, own)) | untested for name, own in runs.items()}
    others = [name for name in runs if name != baseline and baseline in runs]
    tested = {name: paired_test(metric, runs[name], runs[baseline]) for name in others}
    gaps = {name: gap for name, gap in tested.items() if gap}
    for (name, gap), p in zip(gaps.items(), holm([gap.p for gap in gaps.values()]), strict=True):
        cells[name] |= {"difference": gap.difference, "p": gap.p, "p_holm": p}
    return cells


def summary_section(analysis: Analysis) -> Section:
    """All of one model's figures."""
    aspects, edits = [], []
    for aspect, own in analysis.content["aspects"].items():
        interval = own["intervals"].get("prefers_original")
        preference = figure(own["prefers_original"], ".1%") + (
            " [{:.1%}, {:.1%}]".format(*interval) if interval else ""
        )
        coherent = str(own["coherent_count"]), figure(own["coherent_ppl"])
        incoherent = str(own["count"]), figure(own["incoherent_ppl"]), figure(own["original_ppl"])
        aspects.append([aspect, *coherent, *incoherent, p_value(own["p"]), preference, str(own["filtered"])])
        edits += [
            [aspect, kind, str(n["count"]), f"{n['prefers_original']:.1%}"]
            for kind, n in own["kinds"].items()
        ]
    header = [
        "Aspect",
        "Coherent",
        "PPL ↓",
        "Incoherent",
        "PPL ↑",
        "Unedited",
        "p",
        "Prefers original ↑",
        "Filtered",
    ]
    tables = [
        Table("By edit", ["Aspect", "Edit", "Examples", "Prefers original ↑"], edits),
        Table("By aspect", header, aspects),
    ]
    notes = [
        "Unedited is the perplexity of the same stories before their edit, and p compares the two.",
        *_reasons(analysis),
        describe(analysis),
        *_cut(analysis, "the model"),
    ]
    return Section("probes", "Probes", tables=tables, notes=notes)
