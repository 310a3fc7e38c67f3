"""What a reader must know to read a comparison's table rightly."""

from collections.abc import Iterator, Sequence

from longloom.eval.compare.counts import count_notes
from longloom.eval.compare.papers import PaperTable
from longloom.eval.compare.score_table import Comparison
from longloom.eval.compare.wording import OTHER_SCALE, listed, number, placeholder, why_missing
from longloom.eval.sections import ABSENT, LEVELS, NOT_COMPARABLE


def notes(comparison: Comparison, remarks: Sequence[str] = ()) -> list[str]:
    return [
        f"Every system was scored on the same {comparison.records}.",
        *_files(comparison),
        *remarks,
        *count_notes(comparison),
        *(reason for column in comparison.columns for reason in why_missing(column)),
        *_symbols(comparison),
        *_tests(comparison),
        *_seeds(comparison),
        *_missing_statistics(comparison),
        *_unranked(comparison),
        *_sampling(comparison),
        *(_paper(comparison, comparison.paper) if comparison.paper else ()),
    ]


def _files(comparison: Comparison) -> Iterator[str]:
    each = []
    for system in comparison.systems:
        if system.is_from_files:
            files = listed(dict.fromkeys(entry.file for entry in system.entries if entry.file))
            each.append(system.name if files == system.name else f"{system.name} ({files})")
    if each:
        yield f"Only the texts of {listed(each)} are known, and not their training data or their decoding."


def _symbols(comparison: Comparison) -> Iterator[str]:
    if any(column.lower_is_better is not None for column in comparison.columns):
        yield "↑ means that higher is better, and ↓ that lower is better."
    cells = [cell for column in comparison.columns for cell in column.cells.values()]
    if any(placeholder(cell) == ABSENT for cell in cells):
        yield f"{ABSENT} means that the system was not evaluated on that metric."


def _tests(comparison: Comparison) -> Iterator[str]:
    sizes = sorted({column.tests for column in comparison.columns} - {0})
    if sizes:
        size = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else str(sizes[0])
        yield (
            f"Stars mark a significant difference from {comparison.baseline}, by a two-sided paired "
            f"test: one for p < {LEVELS[0]} and two for p < {LEVELS[1]}, after Holm's correction. "
            f"A family is the tests of one metric (here {size}); nothing is corrected across metrics. "
            "A difference without a star may be chance."
        )
    references = [system.name for system in comparison.systems if system.is_reference]
    if references:
        yield f"The human texts ({listed(references)}) are scored and tested like a system."


def _seeds(comparison: Comparison) -> Iterator[str]:
    by_seeds: dict[int, list[str]] = {}
    for system in comparison.systems:
        if system.is_trained or system.is_from_files:
            by_seeds.setdefault(len(system.entries), []).append(system.name)
    has_untrained = any(
        not (system.is_trained or system.is_from_files or system.is_reference)
        for system in comparison.systems
    )
    are_alike = len(by_seeds) == 1 and not has_untrained
    who = {seeds: "each system" if are_alike else listed(names) for seeds, names in by_seeds.items()}
    yield "Brackets hold 95% intervals over the test set's records."
    several = [f"{seeds} for {names}" for seeds, names in sorted(who.items()) if seeds > 1]
    if several:
        yield (
            f"Values are means over seeds ({'; '.join(several)}), and ± is the standard deviation "
            "between the seeds. A starred difference holds across seeds as well as across records."
        )
    if 2 in who:
        yield "Two seeds say so little of their variation that even a large difference may get no star."
    if 1 in who:
        yield (
            f"With one seed for {who[1]}, the variation between seeds is left out: "
            "training again might reverse a difference."
        )


def _missing_statistics(comparison: Comparison) -> Iterator[str]:
    bare: dict[str, list[str]] = {}
    for column in comparison.columns:
        names = [name for name, cell in column.cells.items() if cell.score and cell.score.low is None]
        if column.definition.why_no_interval:
            yield column.definition.why_no_interval
        elif names:
            bare.setdefault(listed(names), []).append(column.definition.label)
    remedy = ", or no statistics of each. Run `longloom evaluate` again." if comparison.records.split else "."
    for systems, metrics in bare.items():
        yield (
            f"There is no interval or test of {listed(metrics)} for {systems}: the evaluation holds too few "
            f"records{remedy}"
        )
    untested = [c.definition.label for c in comparison.columns if not c.cells[comparison.baseline].estimate]
    if untested and len(comparison.systems) > 1:
        yield f"The baseline has no {listed(untested)}, so no system is tested there."


def _unranked(comparison: Comparison) -> Iterator[str]:
    metrics = [column.metric for column in comparison.columns]
    for column in comparison.columns:
        others = [
            f"{name} ({number(column.definition, cell.estimate.value)})"
            for name, cell in column.cells.items()
            if cell.estimate and not cell.is_comparable
        ]
        if others:
            reason = column.definition.why_unranked(listed(others), metrics)
            yield f"{NOT_COMPARABLE}: not comparable. {reason}"


def _sampling(comparison: Comparison) -> Iterator[str]:
    users: dict[str, dict[object, dict[str, None]]] = {}
    for system in comparison.systems:
        for run in () if system.is_reference else system.runs:
            for group in filter(run.settings.get, ("sampling", "decoding")):
                rules = " and ".join(run.settings[group].get("rules", ["none"]))
                for key, value in (run.settings[group] | {"rules": rules}).items():
                    users.setdefault(f"{group}.{key}", {}).setdefault(value, {})[system.name] = None
    users.pop("sampling.seed", None)  # Another seed draws from the same distribution.
    for key, values in users.items():
        if len(values) > 1:
            each = "; ".join(f"{value} for {listed(names)}" for value, names in values.items())
            yield f"The setting {key} differs ({each}), which moves the scores of the texts by itself."


def _paper(comparison: Comparison, paper: PaperTable) -> Iterator[str]:
    if paper.records in (None, comparison.records.size):
        caveat = "They compare with ours only if ours is that test set, which Longloom cannot check."
    else:
        caveat = (
            f"That has {paper.records} records and ours {comparison.records.size}: it is another test set."
        )
    yield f"The paper's figures are from {paper.source}, on {paper.data}. {caveat}"
    objections: dict[str, list[str]] = {}
    for column in comparison.columns:
        if column.objection:
            objections.setdefault(column.objection, []).append(column.definition.label)
    for objection, metrics in objections.items():
        yield f"{OTHER_SCALE} Not comparable with ours, for {listed(metrics)}: {objection}."
    missed = [system.name for system in comparison.systems if not paper.figures(system.name)]
    if missed:
        yield f"The paper's table has no row for {listed(missed)}. Its rows are {listed(paper.systems)}."
