"""The work of `human export` and `human import`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from longloom.data_shards.sources.folders import list_files
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError
from longloom.eval.analyses import HUMAN, Analysis, flattened
from longloom.eval.findings import digest
from longloom.eval.human.answers import SKIPPED, read_ratings
from longloom.eval.human.sheets import write_sheets
from longloom.eval.human.study import HumanStudy, draw_study
from longloom.eval.human.votes import tally
from longloom.launch.compare.runs import name_splits
from longloom.launch.evaluation.rated_systems import rated_run, read_systems
from longloom.launch.tracking.run_record import RunRecord, keep
from longloom.progress import waiting
from longloom.storage.locations import Location, locate
from longloom.storage.outputs import Output, check_output

log = logging.getLogger(__name__)


def export_study(
    systems: Sequence[str],
    out: str,
    *,
    key: str | None,
    pairs: int | None,
    raters: int,
    seed: int | None,
    split: str | None,
    evaluation: Sequence[str],
    ref: Path | None,
    prompts: Path | None,
    layout: str | None,
    escape_html: bool,
    overwrite: bool,
) -> tuple[HumanStudy, dict[str, str]]:
    """The study, and the paths of its `page`, `csv` and `key`."""
    inputs = [*(path for system in systems for _, path in name_splits(system)), ref, prompts]
    folder = _check_sheets(out, "--out", "human export", inputs, overwrite).path
    key_file = _check_key(key, folder, inputs, overwrite)
    with waiting("Reading the systems"):
        found = read_systems(systems, split, evaluation, ref, prompts, layout)
    if found.left_out:
        log.warning("%d record(s) are left out, because the files' prompts differ there.", found.left_out)
    study = draw_study(
        found.prompts, found.references, found.texts, found.origins, pairs=pairs, raters=raters, seed=seed
    )
    key_file.parent.mkdir(parents=True, exist_ok=True)
    study.write(key_file)
    return study, write_sheets(study.tasks, folder, escape_html) | {"key": str(key_file)}


def import_answers(
    key: str,
    paths: Sequence[Path],
    *,
    remaining: str | None,
    encoding: str | None,
    escape_html: bool,
    overwrite: bool,
) -> dict[str, Any]:
    """The study's figures, which the runs record too. `remaining` gets the tasks that still need ratings."""
    folder = None
    if remaining is not None:
        folder = _check_sheets(remaining, "--remaining", "human import", [key, *paths], overwrite).path
    with waiting("Reading the answers"):
        study = HumanStudy.read(locate(key))
        reading = Reading(encoding=encoding)
        files = []
        for path in paths:
            files += list_files(path, reading, lambda file: file.suffix in (".csv", ".tsv", ".xlsx"))
        ratings, skipped = read_ratings(study, files)
        figures = tally(study, ratings)
    figures["counts"] |= {reason: skipped[reason] for reason in SKIPPED}
    open_tasks = [task for task in study.tasks if task.id in figures["missing"]]
    written = {}
    if folder and open_tasks:
        written = write_sheets(open_tasks, folder, escape_html, is_remaining=True)
    if figures["counts"]["complete"]:
        _record(study, figures)
    return figures | {"files": written}


def _check_sheets(
    folder: str, option: str, command: str, inputs: Sequence[str | Path | None], overwrite: bool
) -> Output:
    """Raters may see all that is in it. Earlier sheets get no receipt, as raters may be at work on them."""
    return check_output(folder, command, inputs=inputs, overwrite=overwrite, option=option, holds=["*"])


def _check_key(
    key: str | None, sheets: Location, inputs: Sequence[str | Path | None], overwrite: bool
) -> Location:
    """An earlier key gets no receipt either: without it, that study's ratings cannot be read."""
    given = sheets.parent / f"{sheets.name}.key.json" if key is None else key
    path = check_output(
        given, "human export", inputs=inputs, overwrite=overwrite, option="--key", makes_parents=True
    ).path
    if path == sheets or sheets in path.parents:
        raise InputError(f"The key {path} must be outside {sheets}, which raters see. Give another --key.")
    return path


@waiting("Recording the result")
def _record(study: HumanStudy, figures: dict[str, Any]) -> None:
    """In the run of each system, without the parts that name raters."""
    figures = {name: value for name, value in figures.items() if name not in ("rejected", "missing")}
    label = f"human-{study.id[:6]}-{digest(figures)}"
    # By number, because MLflow takes few characters in a name.
    rivals = {name: f"against-{number}" for number, name in enumerate(figures["comparisons"], 1)}
    for name, origin in study.systems.items():
        own = {"errors": figures["errors"][name]}
        own |= {
            short: figures["comparisons"][rival]
            for rival, short in rivals.items()
            if name in (rival, figures["system"])
        }
        analysis = Analysis(HUMAN, origin.get("step", 0), label, study.id, flattened(own), figures)
        folder = rated_run(origin)
        keep(analysis, RunRecord.of_run(folder) if folder else None, name)
