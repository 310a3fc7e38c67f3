"""The figures of `analyse` as tables."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from longloom.eval.analyses import Analysis
from longloom.eval.sections import MISSING, Section, Table, figure

_MEASURES = {"overlap": "Word overlap", "mean": "Mean pooling", "state": "State"}
_CORRELATIONS = {
    "state_with_teacher": "State with teacher",
    "mean_with_teacher": "Mean with teacher",
    "state_with_overlap": "State with overlap",
    "mean_with_overlap": "Mean with overlap",
}
_SWAPS = (
    "A swap's z-score is against the cosines of two different segments of a text. Lower: order matters more."
)


def representations_section(systems: Mapping[str, Sequence[Analysis]]) -> Section:
    figures = {
        name: [{key: a.content[key] for key in ("sentences", "segments")} for a in own]
        for name, own in systems.items()
    }
    sentences = [
        [name, *(_cell([seed["sentences"][key] for seed in own]) for key in _CORRELATIONS)]
        for name, own in figures.items()
    ]
    segments = [[name, *_segment_cells([seed["segments"] for seed in own])] for name, own in figures.items()]
    first = next(iter(systems.values()))[0].content
    about = "{pairs} pairs and {swaps} swaps in {texts} texts".format(**first["counts"])
    cut = [name for name, own in systems.items() if any(a.content["counts"]["truncated_texts"] for a in own)]
    cuts = [f"Some texts were cut to the window of {', '.join(cut)}."] if cut else []
    reasons = _reasons(analysis.content for own in systems.values() for analysis in own)
    return Section(
        "representations",
        "Representations",
        figures,
        [
            Table("Correlation of sentences' similarities", ["System", *_CORRELATIONS.values()], sentences),
            Table(
                "A segment before and after a swap",
                ["System", "State: cosine", "z", "Mean: cosine", "z"],
                segments,
            ),
        ],
        [
            f"{about} of the {first['split']} split. The teacher is {first['teacher']}.",
            _SWAPS,
            *cuts,
            *reasons,
        ],
    )


def _reasons(contents: Iterable[Mapping[str, Any]]) -> list[str]:
    reasons = (reason for content in contents for reason in content.get("missing", {}).values())
    return [f"{MISSING}: {reason}" for reason in dict.fromkeys(reasons)]


def _segment_cells(seeds: Sequence[dict[str, Any]]) -> list[str]:
    return [
        cell
        for key in ("state", "mean")
        for cell in (
            figure(fmean(seed[key]["cosine"] for seed in seeds), ".3f"),
            _cell([seed[key]["z"] for seed in seeds]),
        )
    ]


def _cell(seeds: Sequence[Any]) -> str:
    """One seed with its 95% interval, or the mean of several."""
    if not all(seed and seed["value"] is not None for seed in seeds):
        return MISSING
    interval = seeds[0]["interval"] if len(seeds) == 1 else None
    return figure(fmean(seed["value"] for seed in seeds)) + (
        " [{:.2f}, {:.2f}]".format(*interval) if interval else ""
    )


def _z_table(title: str, first: str, joint: str, listed: Sequence[dict[str, Any]]) -> list[Table]:
    """Nothing if nothing is listed."""
    names = [name for name in _MEASURES if listed and name in listed[0]]
    rows = [
        [*(figure(row[name]["z"]) for name in names), joint.join(map(str, row["sentences"]))]
        for row in listed
    ]
    return [Table(title, [*(_MEASURES[name] for name in names), first], rows)] if rows else []


def text_section(figures: Mapping[str, Any]) -> Section:
    numbered = [[str(number), text] for number, text in enumerate(figures["sentences"], 1)]
    notes = [f"The z-scores are against {figures['population']}.", _SWAPS, *_reasons([figures])]
    notes.append("Most alike: sentences {} and {}.".format(*figures["most_alike"]))
    number = figures["most_out_of_place"]
    if number:
        notes.append(f"Most out of place: sentence {number}.")
    untrained = [name for name in ("similarity", "order") if name not in figures["heads"]]
    if untrained:
        notes.append(f"This model has no trained {' or '.join(untrained)} head. hint/post-train trains both.")
    tables = [
        Table(f"After: {figures['prompt']}", ["", "Sentence"], numbered),
        *_z_table("Similarity of two sentences, z-scored", "Sentences", " and ", figures["pairs"]),
        *_z_table("A segment before and after a swap, z-scored", "Swapped", " and ", figures["swaps"]),
    ]
    return Section("text", "One text", tables=tables, notes=notes)


def split_section(name: str, analysis: Analysis) -> Section:
    section = representations_section({name: [analysis]})
    counts = analysis.content["counts"]
    title = "Where states and words disagree most, z-scored"
    section.tables += _z_table(title, "Sentences", " / ", analysis.content["examples"])
    count = counts["texts_of_one_sentence"]
    if count:
        section.notes.append(f"{count} text(s) are left out, which have no two sentences that fit.")
    return section
