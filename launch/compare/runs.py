"""From the arguments of `compare` to named runs."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from longloom.errors import InputError
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.contrast.result_file import read_results_file
from longloom.launch.compare.reports import RESULTS, NamedRun, StudyResults, read_results
from longloom.redaction import public
from longloom.storage.locations import Location, absolute, is_writable
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)

_MLFLOW = re.compile(r"mlflow:.+|[0-9a-f]{32}")


def find_runs(arguments: Sequence[str | tuple[str, str]], scratch: Path) -> StudyResults:
    """All the runs, with the settings of the study among them. MLflow's are downloaded into `scratch`.

    An argument is RUN, NAME=RUN, or a pair of the two, whose name may be empty.
    """
    study: StudyResults | None = None
    sources: list[NamedRun] = []
    unnamed: dict[int, str] = {}
    for number, argument in enumerate(arguments):
        name, reference = _name_and_run(argument)
        run = _open(reference, scratch / str(number))
        if not (run.path / RESULTS).exists():
            if not name:
                unnamed[len(sources)] = public(reference)
            sources.append(NamedRun(name or run.path.name, run))
        elif name or study:
            raise InputError(f"{run.path} holds a study's results. Give one study at most, without a NAME=.")
        else:
            study = read_results(run.path)
            sources += study.sources
    uses = Counter(source.name for source in sources)
    shared = {index: reference for index, reference in unnamed.items() if uses[sources[index].name] > 1}
    for index, reference in shared.items():
        name, path = sources[index].name, sources[index].run.path
        if [source.run.path for source in sources].count(path) > 1:
            raise InputError(f"{reference} is given twice. Give each run once.")
        sources[index] = replace(sources[index], name=str(path) if reference == name else reference)
    if shared:
        log.warning(
            "Runs that share a name go by their paths: %s. To take runs as seeds of one system, "
            "give each as NAME=RUN.",
            ", ".join(sources[index].name for index in shared),
        )
    return replace(study or StudyResults(), sources=sources)


def name_splits(argument: str) -> list[tuple[str, str]]:
    """Each possible (NAME, RUN). Either may hold an equals sign, as in `Δ=0.1=runs/lr=3e-5`."""
    parts = argument.split("=")
    return [("=".join(parts[:cut]).strip(), "=".join(parts[cut:])) for cut in range(len(parts))]


def _name_and_run(argument: str | tuple[str, str]) -> tuple[str, str]:
    candidates = name_splits(argument) if isinstance(argument, str) else [argument]
    for name, reference in candidates:
        if _MLFLOW.fullmatch(reference) or re.match(r"\w+://", reference) or _exists(reference):
            return name, reference
    raise InputError(
        f"{public(candidates[0][1])} is no run: there is no such folder. Give a run folder, "
        "a study's folder, an MLflow run's id or a file of `contrast --out`, alone or as NAME=RUN."
    )


def _exists(reference: str) -> bool:
    try:
        return bool(reference) and Path(reference).expanduser().exists()
    except (OSError, RuntimeError):  # Too long for a path, or `~` before no user's name.
        return False


def _open(reference: str, scratch: Path) -> RunFolder:
    if _MLFLOW.fullmatch(reference) and not _exists(reference):
        from longloom.launch.tracking.download import download_run

        scratch.mkdir()
        return download_run(reference, scratch)
    place = absolute(reference)
    if not is_writable(place):
        raise InputError(
            f"A run cannot be read from {place}. Give a folder, an s3:// one, or an MLflow run's id."
        )
    if place.is_file():
        return _unpacked(place, scratch)
    return RunFolder(place)


def _unpacked(file: Location, scratch: Path) -> RunFolder:
    """A file of contrastive results, as the record of a run that is named after it."""
    run = RunFolder(scratch / (file.stem.strip(".") or "results"))
    for result in read_results_file(file):
        result.store(run)
    return run


def refuse_copies(sources: Sequence[NamedRun], entries: Sequence[ComparedRun]) -> None:
    """A run counted twice would pass for two seeds that agree. Its copy, or its MLflow run, would too."""
    contents = [(e.name, e.findings.metrics, e.findings.samples, _losses(e)) for e in entries]
    for source, content in zip(sources, contents, strict=True):
        if contents.count(content) > 1:
            raise InputError(
                f"The run {source.run.path.name} is given twice for '{source.name}', or with a copy of "
                "itself. Seeds are runs that were trained apart: give each once."
            )


def _losses(entry: ComparedRun) -> dict[float, float]:
    """MLflow gives back the same points as the run folder, but in other lines."""
    return {line["step"]: line["loss"] for line in entry.curve if "loss" in line}
