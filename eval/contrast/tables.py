"""Stored results of a contrastive test as scores, and what each context adds to the first."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from longloom.eval.analyses import CONTRAST, Analysis
from longloom.eval.contrast.accuracy import settings_of_test
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.sections import Section, Table, p_value
from longloom.eval.significance import estimate, holm, paired_test

ByContext = Mapping[int, Sequence[Analysis]]
"""One system's results on one test: for each context, those of its seeds."""

_COUNTS = {
    "ties": "are ties, which count as wrong",
    "context_cut": "lost context that overflowed the model's window",
    "too_long": "overflow the model's window, and count as wrong",
}


def as_findings(result: Analysis) -> Findings:
    """With the metric `contrast`, whose signature names the test alone, as any two models compare on it."""
    wins = result.content["wins"]
    settings = {"corpus": result.subject, "split": CONTRAST, "records": len(wins)}
    return Findings(
        result.step,
        settings | {"decoding": {"context": result.content["context"]}},
        metrics={CONTRAST: result.metrics["accuracy"]},
        signatures={CONTRAST: f"{CONTRAST}|{settings_of_test(result.subject, len(wins))}"},
        statistics={CONTRAST: [[win, 1] for win in wins]},
        test_set=result.subject,
    )


def figures_by_context(results: ByContext) -> list[dict[str, Any]]:
    """Each context's accuracy and interval, and its paired test against the first context."""
    first, *others = runs = [list(map(as_findings, seeds)) for seeds in results.values()]
    gaps = [None, *(paired_test(CONTRAST, own, first) for own in others)]
    corrected = iter(holm([gap.p for gap in gaps if gap]))
    figures = []
    for (context, seeds), own, gap in zip(results.items(), runs, gaps, strict=True):
        found = estimate(CONTRAST, own)
        counts = [seed.content["counts"] for seed in seeds]
        figures.append(
            {
                "context": context,
                "accuracy": found.value,
                "low": found.low,
                "high": found.high,
                "difference": gap and gap.difference,
                "difference_low": gap and gap.low,
                "difference_high": gap and gap.high,
                "p": gap and gap.p,
                "p_holm": gap and next(corrected),
                "signature": seeds[0].content["signature"],
                "counts": {name: sum(each[name] for each in counts) for name in counts[0]},
            }
        )
    return figures


def context_table(figures: Sequence[Mapping[str, Any]]) -> Table:
    """The columns of the paired test are there only if there is one."""

    def between(low: float | None, high: float | None) -> str:
        return "" if low is None or high is None else f"[{low:.3f}, {high:.3f}]"

    def difference(own: Mapping[str, Any]) -> str:
        if own["difference"] is None:
            return ""
        return f"{own['difference']:+.3f} {between(own['difference_low'], own['difference_high'])}"

    header = ["Context", "Accuracy", "95% interval", "Difference", "Holm p"]
    rows = [
        [
            str(own["context"]),
            f"{own['accuracy']:.3f}",
            between(own["low"], own["high"]),
            difference(own),
            p_value(own["p_holm"]),
        ]
        for own in figures
    ]
    width = len(header) if any(map(difference, figures)) else 3
    return Table("Accuracy by sentences of context", header[:width], [row[:width] for row in rows])


def contrast_section(systems: Mapping[str, ByContext]) -> Section:
    figures = {name: figures_by_context(results) for name, results in systems.items()}
    named = [(name, own) for name in figures for own in figures[name]]
    table = context_table([own for _, own in named])
    rows = [[name, *row] for (name, _), row in zip(named, table.rows, strict=True)]
    notes = [f"{name}: {own['signature']}" for name, own in named]
    if any(own["difference"] is not None for _, own in named):
        notes.insert(0, "A difference is from the same system with its least context, by a paired test.")
    return Section(
        CONTRAST, "Contrastive test", figures, [Table(table.title, ["System", *table.header], rows)], notes
    )


def caveats(name: str, seeds: Sequence[Analysis]) -> Iterator[str]:
    """What qualifies a system's accuracy."""
    if settings_of(seeds[0].content["signature"])["score"] != "log-probability":
        yield (
            f"{name} has no likelihood. In the contrastive test it scores each token given all the others, "
            "those to its right included."
        )
    groups = sum(seed.content["counts"]["groups"] for seed in seeds)
    for count, meaning in _COUNTS.items():
        number = sum(seed.content["counts"][count] for seed in seeds)
        if number:
            yield f"For {name}, {number} of {groups} groups of the contrastive test {meaning}."
