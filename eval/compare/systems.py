"""Several systems' scores in one table, with intervals, paired tests and a paper's figures."""

from collections.abc import Sequence

from longloom.errors import InputError, suggest
from longloom.eval.analyses import CONTRAST, PREFERENCE, SPEED
from longloom.eval.compare.added_columns import AddedColumns
from longloom.eval.compare.analysis_sections import sections
from longloom.eval.compare.comparability import (
    assumptions,
    can_be_ranked,
    common_records,
    common_signature,
)
from longloom.eval.compare.notes import notes
from longloom.eval.compare.papers import PaperTable, paper_table
from longloom.eval.compare.score_table import Cell, Column, ComparedRun, Comparison, System
from longloom.eval.findings import Findings
from longloom.eval.metrics.definition import settings_of
from longloom.eval.metrics.names import nearest_name, reported_names
from longloom.eval.metrics.table import STORY_METRICS, TRANSLATION_METRICS
from longloom.eval.significance import estimate, holm, paired_test

_ADDED_BY = {CONTRAST: "contrast", PREFERENCE: "probe", SPEED: "reproduce"}


def compare(
    entries: Sequence[ComparedRun],
    *,
    baseline: str | None = None,
    metrics: Sequence[str] | None = None,
    paper: str | None = None,
    title: str = "",
    remarks: Sequence[str] = (),
) -> Comparison:
    """The baseline is the first system, and the metrics are all that any has, unless they are named.

    `remarks` are notes on how the entries came about.
    """
    if not entries:
        raise InputError("There is nothing to compare. Give at least one run.")
    names = list(dict.fromkeys(entry.name for entry in entries))
    given = [System(name, [e for e in entries if e.name == name]) for name in names]
    added = AddedColumns(given, reported_names(metrics or ()))
    systems = added.systems()
    entries = [entry for system in systems for entry in system.entries]
    baseline = names[0] if baseline is None else baseline
    if baseline not in names:
        raise InputError(f"The baseline '{baseline}' is none of the systems. {suggest(baseline, names)}")
    table = paper_table(paper) if paper else None
    evaluations = [(entry.name, entry.findings) for entry in entries]
    records = common_records(evaluations)
    columns = [_column(metric, systems, baseline, table) for metric in _metrics(entries, metrics)]
    comparison = Comparison(title, baseline, records, systems, columns, table)
    assumed = [note for column in columns for note in assumptions(column.metric, evaluations)]
    comparison.notes = [*notes(comparison, remarks), *dict.fromkeys(assumed)]
    analyses = {system.name: [entry.analyses for entry in system.entries] for system in systems}
    comparison.sections = sections(analyses, baseline, [own.name for own in systems if own.is_reference])
    if any(column.metric == CONTRAST for column in columns):
        comparison.notes += added.notes()
        comparison.sections += added.sections()
    return comparison


def _metrics(entries: Sequence[ComparedRun], asked: Sequence[str] | None) -> list[str]:
    fullest_first = sorted((entry.findings for entry in entries), key=lambda found: -len(found.metrics))
    # What has no signature, such as the end penalty, is a setting and no score.
    known = [name for found in fullest_first for name in found.metrics if name in found.signatures]
    by_folded = {name.casefold(): name for name in known}
    wanted = known if asked is None else reported_names(asked)
    names = list(
        dict.fromkeys(name if name in known else by_folded.get(name.casefold(), name) for name in wanted)
    )
    if not names:
        raise InputError("No metric is named. Give some, such as ppl,b-1, or drop --metrics.")
    for name in names:
        if name not in known:
            respelt = nearest_name(name.lower(), [*STORY_METRICS, *TRANSLATION_METRICS], ())
            command = _ADDED_BY.get(name.lower(), "evaluate --metrics")
            raise InputError(
                f"No system has a score for '{name}', which `longloom {command}` would add. "
                + suggest(respelt if respelt in known else name, set(known))
            )
    return names


def _having(metric: str, system: System) -> list[Findings]:
    return [run for run in system.runs if metric in run.signatures and metric in run.metrics]


def _signature(metric: str, system: System) -> str:
    """That of all its seeds, or nothing if it lacks the metric."""
    having = [(system.name, run) for run in _having(metric, system)]
    if having and any(metric not in (*run.metrics, *run.missing) for run in system.runs):
        raise InputError(
            f"Only {len(having)} of the {len(system.runs)} seeds of '{system.name}' have a score for "
            f"{metric}. Run `longloom evaluate` for the others, or leave {metric} out of --metrics."
        )
    return common_signature(metric, having) if having else ""


def _column(metric: str, systems: Sequence[System], baseline: str, paper: PaperTable | None) -> Column:
    cells = {system.name: Cell(signature=_signature(metric, system)) for system in systems}
    scored = [system for system in systems if cells[system.name].signature]
    anchor = next((system for system in scored if system.name == baseline), scored[0])
    column = Column(metric, cells[anchor.name].signature, cells)
    for system in scored:
        cell = cells[system.name]
        cell.is_comparable = can_be_ranked(metric, cell.signature, column.signature)
    alike = [system for system in scored if cells[system.name].is_comparable]
    common_signature(
        metric, [(system.name, run) for system in (anchor, *alike) for run in _having(metric, system)]
    )
    for system in systems:
        cell = cells[system.name]
        cell.missing = _why_missing(metric, system)
        if cell.signature and not cell.missing:
            cell.estimate = estimate(metric, system.runs)
    if anchor.name == baseline:
        _test(column, [system for system in alike if system is not anchor], anchor)
    _rank(column, [cells[system.name] for system in alike if not system.is_reference])
    if paper:
        for name, cell in cells.items():
            cell.paper = paper.figures(name).get(metric, "")
        if any(cell.paper for cell in cells.values()):
            column.objection = column.definition.unlike_paper(settings_of(column.signature), paper.records)
    return column


def _why_missing(metric: str, system: System) -> str:
    """A mean over the other seeds would hide those that failed."""
    reasons = [run.missing[metric] for run in system.runs if metric in run.missing]
    if 0 < len(reasons) < len(system.runs):
        return f"{reasons[0]} That is so for {len(reasons)} of the {len(system.runs)} seeds."
    return reasons[0] if reasons else ""


def _test(column: Column, systems: Sequence[System], baseline: System) -> None:
    gaps = {system.name: paired_test(column.metric, system.runs, baseline.runs) for system in systems}
    family = {name: gap for name, gap in gaps.items() if gap}
    for (name, gap), p in zip(family.items(), holm([gap.p for gap in family.values()]), strict=True):
        column.cells[name].gap, column.cells[name].p_holm = gap, p


def _rank(column: Column, cells: Sequence[Cell]) -> None:
    values = {cell.estimate.value for cell in cells if cell.estimate}
    if column.lower_is_better is None or column.definition.why_no_interval or len(values) < 2:
        return
    best = min(values) if column.lower_is_better else max(values)
    for cell in cells:
        cell.is_best = cell.estimate is not None and cell.estimate.value == best
