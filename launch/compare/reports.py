"""A comparison's files: its reports, and the list of a study's results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import PurePosixPath

from longloom.errors import InputError, NewerFormatError, reason_of
from longloom.eval.analyses import SPEED, read_analyses
from longloom.eval.compare.score_table import ComparedRun, Comparison
from longloom.eval.findings import Findings
from longloom.eval.report import latex, markdown, spreadsheet
from longloom.launch.compare.run_settings import teacher_at_hand
from longloom.progress import waiting
from longloom.storage.formats import Format
from longloom.storage.locations import Location, read_from
from longloom.storage.outputs import Output
from longloom.trainer.run_folder import RunFolder

RESULTS_FORMAT = Format("longloom-results", 2)  # Version 2 may name an entry's analyses.
RESULTS = "results.json"
REPORTS = {"markdown": "table.md", "csv": "table.csv", "latex": "table.tex", "html": "report.html"}


@dataclass(frozen=True)
class NamedRun:
    """A run and its system's name. `evaluation` is a stored file's stem, or empty until it is chosen."""

    name: str
    run: RunFolder
    evaluation: str = ""
    analyses: Sequence[str] = ()
    """The labels of a study's contrastive result and timing. They stand for all others of their kinds."""


@dataclass(frozen=True)
class StudyResults:
    """What a study compared, and how."""

    title: str = ""
    baseline: str | None = None
    paper: str | None = None
    metrics: list[str] | None = None
    sources: list[NamedRun] = field(default_factory=list)


def read_results(folder: Location) -> StudyResults:
    content = RESULTS_FORMAT.read(folder / RESULTS)
    try:
        sources = [
            NamedRun(e["name"], RunFolder(_from(folder, e["run"])), e["evaluation"], e.get("analyses", ()))
            for e in content["entries"]
        ]
        baseline, paper, metrics = (content[key] or None for key in ("baseline", "paper", "metrics"))
        return StudyResults(content["title"], baseline, paper, metrics, sources)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{folder / RESULTS} is damaged ({error}). Run `longloom reproduce` again, which rewrites it."
        ) from None


def own_reports(folder: Location) -> list[str]:
    """The files that a study's results vouch for, wherever the folder has been moved."""
    try:
        content = RESULTS_FORMAT.read(folder / RESULTS)
    except NewerFormatError:
        raise
    except InputError:
        return []
    found = report_digests(folder)
    listed = content.get("reports", found)  # Longloom 0.1.0 kept no digests.
    return [RESULTS, *(name for name in found if found[name] == listed.get(name))]


def report_digests(folder: Location) -> dict[str, str]:
    return {name: sha256(read_from(folder / name)).hexdigest() for name in REPORTS.values()}


def _from(folder: Location, path: str) -> Location:
    """An object store knows no `..`."""
    for part in PurePosixPath(path).parts:
        folder = folder.parent if part == ".." else folder / part
    return folder


def read_entry(source: NamedRun) -> ComparedRun:
    findings = Findings.read(source.run, source.evaluation)
    analyses = [
        analysis
        for analysis in read_analyses(source.run, findings.step)
        if analysis.kind != SPEED or analysis.subject == source.evaluation  # Another's decoding may differ.
    ]
    settled = {analysis.kind for analysis in analyses if analysis.label in source.analyses}
    analyses = [a for a in analyses if a.kind not in settled or a.label in source.analyses]
    teacher = teacher_at_hand(source.run, findings)
    return ComparedRun(source.name, findings, source.run.metrics.read(), analyses, teacher=teacher)


@waiting("Drawing the report")
def write_reports(comparison: Comparison, output: Output) -> dict[str, str]:
    """Returns the path of each format's file."""
    from longloom.eval.report import page  # matplotlib takes a second to import.

    renderers = {"markdown": markdown, "csv": spreadsheet, "latex": latex, "html": page}
    texts = {name: renderers[kind].render(comparison) for kind, name in REPORTS.items()}
    folder = output.path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (output / name).write_text(text)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {reason_of(error)}. Name another folder.") from None
    return {kind: str(folder / name) for kind, name in REPORTS.items()}
