"""`longloom.compare`."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from longloom.data_shards.sources.in_memory import items_of
from longloom.errors import InputError
from longloom.eval.compare import systems, wording
from longloom.eval.compare.score_table import Comparison
from longloom.eval.metrics.names import GivenMetrics, reported_names
from longloom.eval.sections import one_line
from longloom.launch.api.result import Result
from longloom.launch.compare.contrast_only import contrast_entries, is_contrast_only
from longloom.launch.compare.evaluations import choose_evaluations
from longloom.launch.compare.reports import REPORTS, NamedRun, read_entry, write_reports
from longloom.launch.compare.runs import (
    Argument,
    NamedTexts,
    find_systems,
    is_place,
    name_splits,
    refuse_copies,
)
from longloom.launch.evaluation.compared_files import ScoredFiles, score_files
from longloom.launch.evaluation.files_beside_runs import EvaluatedRuns, score_beside_runs
from longloom.launch.evaluation.score_options import (
    GivenTexts,
    PathName,
    ScoreOptions,
    Texts,
    asked_metrics,
    either_references,
    optional_path,
)
from longloom.progress import showing, waiting
from longloom.storage.outputs import check_output
from longloom.trainer.recipe import Judges

Systems = Texts | Mapping[str, Texts]


@dataclass(repr=False)
class CompareResult(Result):
    """What `compare` found.

    Attributes:
        title: The table's heading.
        baseline: The system against which the others are tested.
        paper: The name of the paper's table that stands beside ours, if any.
        test_set: The `corpus`, `split`, `size` and `digest` of the records that were scored. Files alone
            have no corpus and no split.
        systems: Their names.
        steps: For each system, the step of each seed's model, or None for a file.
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
    steps: dict[str, list[int | None]]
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
    runs: Systems,
    *more_runs: Systems,
    baseline: str | None = None,
    metrics: GivenMetrics | None = None,
    split: str | None = None,
    evaluation: str | Iterable[str] | None = None,
    paper: str | None = None,
    title: str | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    references: Texts | None = None,
    ref: Texts | None = None,
    prompts: Texts | None = None,
    source: Texts | None = None,
    golden: bool = True,
    kind: Literal["stories", "translations"] | None = None,
    language: str | None = None,
    teacher: PathName | None = None,
    relatedness: PathName | None = None,
    order: PathName | None = None,
    coherence: PathName | None = None,
    format: str = "auto",
    ref_format: str = "auto",
    prompts_format: str = "auto",
    columns: str | Mapping[str, str | int] | None = None,
    encoding: str | None = None,
    undo: bool = False,
    allow: str | Iterable[str] | None = None,
    allow_other_prompts: bool = False,
    marks: str | None = None,
    document_ids: PathName | None = None,
    progress: bool = True,
) -> CompareResult:
    """Set runs, or any systems' texts, side by side with paired tests, as `longloom compare` does.

    A run brings its stored evaluation, and its model is never loaded. Stories and translations are read and
    scored as by `score`. Beside runs, they are matched to the runs' records and scored with the runs'
    settings. The arguments from `references` on are for such texts.

    Args:
        runs: A list of run folders, results of `train`, MLflow runs' ids, files of texts or files of
            `contrast`; or a study's folder. A system is named after its folder or file. To name the systems,
            give a dict from each name to one of those, to a list of them that are its seeds, or to the texts
            themselves in any form that `score` takes.
        more_runs: Further systems, in the same forms. A name that occurs again gains a seed.
        baseline: The name of the system against which the others are tested. The default is the first.
        metrics: Names, or your own functions or objects. The default is all that any run has or, without
            runs, that of `score`.
        split: The split of the evaluations. The default is test, if every run has been scored on it.
        evaluation: A stored evaluation's name, or its label such as "test-1000", or several of them.
        paper: A paper's table whose figures are shown too, such as "hint/table-2".
        title: The table's heading.
        out: A folder for the table as Markdown, CSV and LaTeX, and for an HTML report.
        overwrite: Replace files in `out` that are not an unchanged earlier report.
        references: The human texts, as for `score`. Runs hold their own, and beside them these only serve to
            find the runs' records among the texts.
        ref: The command's name for `references`.
        prompts: The prompt of each story, where the texts have none.
        source: The sentences that were translated.
        golden: Whether the references of stories get a row of their own, named Golden.
        kind: What the texts are. By default the runs, the metrics and the files tell.
        language: The texts' language, such as "de". By default it is the runs', or is detected.
        teacher: The sentence-transformers model of sr-N. By default it is the runs', or suits the language.
        relatedness: The trained judge of the metric relatedness. By default, that of the runs' recipes.
        order: The same for the metric order.
        coherence: The same for the metric coherence.
        format: The layout of the systems' files, such as "lines" or "jsonl". By default each is detected.
        ref_format: The layout of the files of references.
        prompts_format: The layout of the file of prompts.
        columns: The column or key of each part, such as `{"text": "output", "reference": "gold"}`.
        encoding: The encoding of the files that are not in Unicode. By default it is detected.
        undo: Join subword pieces, and decode escapes such as `&apos;`.
        allow: The checks that do not stop the work, such as "pieces", "mojibake" or "misalignment".
        allow_other_prompts: Pair stories by position, however much their prompts differ.
        marks: What marks documents in plain text: "auto", "empty", "d" or "none".
        document_ids: A file with the document id of each line of plain text.
        progress: Whether to show progress and notices.

    Returns:
        The table.

    Raises:
        InputError: A run has no evaluation, a file is at fault, or the systems' records or settings differ.
    """
    arguments = _arguments([runs, *more_runs])
    wanted = [evaluation] if isinstance(evaluation, str) else list(evaluation or ())
    if isinstance(metrics, Iterator):
        metrics = list(metrics)
    options = ScoreOptions(
        references=either_references(references, ref),
        prompts=prompts,
        source=source,
        kind=kind,
        language=language,
        teacher=optional_path(teacher),
        judges=Judges(*map(optional_path, (relatedness, order, coherence))),
        ref_format=ref_format,
        prompts_format=prompts_format,
        columns=columns,
        encoding=encoding,
        undo=undo,
        allow=allow,
        allow_other_prompts=allow_other_prompts,
        marks=marks,
        document_ids=document_ids,
    )
    with showing(progress), tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        with waiting("Finding the systems"):
            sources, study = find_systems(arguments, Path(scratch))
        files = [each for each in sources if isinstance(each, NamedTexts)]
        folders = [each for each in sources if isinstance(each, NamedRun)]
        if not files:
            options.refuse_any(format)
        if not folders and (split or wanted):
            raise InputError(
                "--split and --evaluation choose among a run's evaluations. Drop them for files."
            )
        output = None
        if out is not None:
            inputs = _paths(
                [*(file.texts for file in files), options.references, prompts, source, document_ids]
            )
            holds = list(REPORTS.values())
            output = check_output(os.fspath(out), "compare", inputs=inputs, overwrite=overwrite, holds=holds)

        asked = asked_metrics(metrics) if files else []
        names = study.metrics if metrics is None else reported_names(asked or metrics)
        with waiting("Reading the evaluations"):
            evaluated = _evaluations(folders, split, wanted, names, with_texts=bool(files))
        scored = ScoredFiles([], {}, "")
        if files:
            given = [GivenTexts(file.texts, file.name, format) for file in files]
            if folders:
                asked = asked or reported_names(names or [])
                known = {f"the run '{evaluated.first.name}'": evaluated.kind}
                opened = options.open(given, asked, Path(scratch), known)
                scored = score_beside_runs(files, opened, options, asked, golden, evaluated)
            else:
                scored = score_files(files, options.open(given, asked, Path(scratch)), options, asked, golden)

        of_runs, of_files = iter(evaluated.entries), iter(scored.entries)
        entries = [next(of_runs if isinstance(each, NamedRun) else of_files) for each in sources]
        refuse_copies(sources, entries)
        with waiting("Comparing"):
            comparison = systems.compare(
                [*entries, scored.golden] if scored.golden else entries,
                baseline=baseline or study.baseline,
                metrics=names,
                paper=paper or study.paper,
                title=title or study.title,
                remarks=list(dict.fromkeys(scored.remarks)),
            )
        written = write_reports(comparison, output) if output else {}
    return CompareResult(**comparison.to_json(), files=written, comparison=comparison)


def _evaluations(
    runs: Sequence[NamedRun],
    split: str | None,
    wanted: Sequence[str],
    metrics: Sequence[str] | None,
    with_texts: bool,
) -> EvaluatedRuns:
    if not with_texts and is_contrast_only(runs, metrics):
        return EvaluatedRuns(runs, contrast_entries(runs))
    chosen = choose_evaluations(runs, split, wanted, metrics) if runs else []
    return EvaluatedRuns(chosen, list(map(read_entry, chosen)))


def _paths(given: Iterable[Any]) -> list[PathName]:
    """The local files among them, which no report may replace."""
    items = (item for each in given for item in (each if isinstance(each, list | tuple) else [each]))
    return [item for item in items if isinstance(item, str | os.PathLike) and os.path.isfile(item)]  # noqa: PTH113


def _arguments(groups: Sequence[Systems]) -> list[Argument]:
    """Only a string outside a dict may be NAME=RUN."""
    arguments: list[Argument] = []
    for group in groups:
        if isinstance(group, Mapping):
            for name, own in group.items():
                items = _listed(own, str(name))
                if not items:
                    raise InputError(f"The system '{name}' has no runs and no texts. Give at least one.")
                if _are_texts(items):
                    arguments.append(NamedTexts(str(name), items))
                else:
                    arguments += [(str(name), os.fspath(item)) for item in items]
            continue
        items = _listed(group, "runs")
        if _are_texts(items):
            arguments.append(NamedTexts(f"System {len(arguments) + 1}", items))
        else:
            arguments += [item if isinstance(item, str) else ("", os.fspath(item)) for item in items]
    if not arguments:
        raise InputError("There is nothing to compare. Give at least one run or file.")
    return arguments


def _listed(given: object, name: str) -> list[Any]:
    if isinstance(given, str | os.PathLike):
        return [given]
    items = list(items_of(given, name)) if isinstance(given, Iterable) else [given]
    has_paths = any(isinstance(item, os.PathLike) for item in items)
    has_texts = not has_paths and any(isinstance(item, str | Iterable) for item in items)
    for item in () if has_texts else items:
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"A value of the type {type(item).__name__} is no run. Give run folders, files or results of "
                '`longloom.train`, seeds as in {"name": [run, run]}, and texts as in {"name": ["A text."]}.'
            )
    return items


_FILE_NAME = re.compile(r"/|\.[a-z]\w*$|\*$")
"""A folder, an ending such as .txt, or a pattern."""


def _are_texts(items: Sequence[Any]) -> bool:
    """A misspelt path must not be scored as a story. So most strings must name nothing, and read as prose."""
    if any(isinstance(item, os.PathLike) for item in items):
        return False
    if not all(isinstance(item, str) for item in items):
        return True
    places = sum(any(is_place(place) for _, place in name_splits(item)) for item in items)
    is_prose = any(not _FILE_NAME.search(item) and (" " in item or not item.isascii()) for item in items)
    return len(items) > 1 and is_prose and 2 * places < len(items)
