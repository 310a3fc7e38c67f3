"""`longloom.compare`."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from longloom.errors import InputError
from longloom.eval.compare import systems, wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.metrics.names import GivenMetrics, reported_names
from longloom.eval.sections import one_line
from longloom.launch.api.result import Result
from longloom.launch.compare.contrast_only import contrast_entries, is_contrast_only
from longloom.launch.compare.evaluations import choose_evaluations
from longloom.launch.compare.reports import REPORTS, read_entry, write_reports
from longloom.launch.compare.runs import find_runs, refuse_copies
from longloom.progress import showing, waiting
from longloom.storage.outputs import check_output

PathName = str | os.PathLike[str]
Runs = PathName | Iterable[PathName] | Mapping[str, PathName | Iterable[PathName]]


@dataclass(repr=False)
class CompareResult(Result):
    """What `compare` found.

    Attributes:
        title: The table's heading.
        baseline: The system against which the others are tested.
        paper: The name of the paper's table that stands beside ours, if any.
        test_set: The `corpus`, `split`, `size` and `digest` of the records that were scored.
        systems: Their names.
        steps: For each system, the step of each seed's model.
        metrics: Their names.
        signatures: How each metric was computed.
        scores: `scores[system][metric]` has the `value` with its 95% interval (`low`, `high`), its
            `difference` from the baseline, `p`, `p_holm` (corrected for the number of systems) and more.
        notes: What a reader must know to read the table rightly.
        analyses: The figures that `probe`, `analyse`, `contrast` and `human import` have stored.
        files: The path of each report, by its format, if `out` was given.
        comparison: All of it as objects, from which reports are made. It is no part of the JSON.
    """

    title: str
    baseline: str
    paper: str | None
    test_set: dict[str, Any]
    systems: list[str]
    steps: dict[str, list[int]]
    metrics: list[str]
    signatures: dict[str, str]
    scores: dict[str, dict[str, dict[str, Any]]]
    notes: list[str]
    analyses: dict[str, Any]
    files: dict[str, str]
    comparison: Comparison

    def to_json(self) -> dict[str, Any]:
        return {key.name: getattr(self, key.name) for key in fields(self) if key.name != "comparison"}

    def table(self) -> list[Sequence[object]]:
        rows: list[Sequence[object]] = [["System", *map(wording.heading, self.comparison.columns)]]
        for name, cells in wording.overview(self.comparison).items():
            rows.append([one_line(name), *(cell.in_full for cell in cells)])
        return rows

    def remarks(self) -> list[str]:
        return [one_line(note) for note in self.notes]


def compare(
    runs: Runs,
    *more_runs: Runs,
    baseline: str | None = None,
    metrics: GivenMetrics | None = None,
    split: str | None = None,
    evaluation: str | Iterable[str] | None = None,
    paper: str | None = None,
    title: str | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> CompareResult:
    """Set runs side by side, with intervals and paired tests, as `longloom compare` does.

    It reads the runs' stored evaluations. It runs no model, and imports no metric.

    Args:
        runs: A list of run folders, results of `train`, MLflow runs' ids or files of `contrast`; or a study's
            folder. A system is named after its folder. To name the systems, give a dict from each name to a
            run, or to a list of runs that are its seeds.
        more_runs: Further runs, in the same forms.
        baseline: The name of the system against which the others are tested. The default is the first.
        metrics: The names under which the scores are stored, or your own functions or objects. The default
            is all that any system has.
        split: The split of the evaluations. The default is test, if every run has been scored on it.
        evaluation: A stored evaluation's name, or its label such as "test-1000", or several of them.
        paper: A paper's table whose figures are shown too, such as "hint/table-2".
        title: The table's heading.
        out: A folder for the table as Markdown, CSV and LaTeX, and for an HTML report.
        overwrite: Replace files in `out` that are not an unchanged earlier report.
        progress: Whether to show progress and notices.

    Returns:
        The table.

    Raises:
        InputError: A run has no evaluation, or the runs were scored on other texts or in other ways.
    """
    arguments = [argument for given in (runs, *more_runs) for argument in _arguments(given)]
    if not arguments:
        raise InputError("There is nothing to compare. Give at least one run.")
    wanted = [evaluation] if isinstance(evaluation, str) else list(evaluation or ())
    output = None
    if out is not None:
        output = check_output(os.fspath(out), "compare", overwrite=overwrite, holds=list(REPORTS.values()))
    with showing(progress), waiting("Comparing"):
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            given = find_runs(arguments, Path(scratch))
            names = given.metrics if metrics is None else reported_names(metrics)
            if is_contrast_only(given.sources, names):
                entries = contrast_entries(given.sources)
            else:
                entries = list(map(read_entry, choose_evaluations(given.sources, split, wanted, names)))
            refuse_copies(given.sources, entries)
        comparison = systems.compare(
            entries,
            baseline=baseline or given.baseline,
            metrics=names,
            paper=paper or given.paper,
            title=title or given.title,
        )
        files = write_reports(comparison, output) if output else {}
    return CompareResult(**comparison.to_json(), files=files, comparison=comparison)


def _arguments(runs: Runs) -> list[str | tuple[str, str]]:
    """Only a string outside a dict may be NAME=RUN."""
    if not isinstance(runs, Mapping):
        return [run if isinstance(run, str) else ("", os.fspath(run)) for run in _listed(runs)]
    arguments: list[str | tuple[str, str]] = []
    for name, own in runs.items():
        seeds = _listed(own)
        if not seeds:
            raise InputError(f"The system '{name}' has no runs. Give at least one.")
        arguments += [(str(name), os.fspath(run)) for run in seeds]
    return arguments


def _listed(runs: object) -> list[PathName]:
    is_one = isinstance(runs, str | os.PathLike)
    items: list[Any] = list(runs) if isinstance(runs, Iterable) and not is_one else [runs]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"A value of the type {type(item).__name__} is no run. Give run folders or results of "
                '`longloom.train`, and seeds as in {"name": [run, run]}.'
            )
    return items
