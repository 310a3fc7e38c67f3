"""The systems of a human study: runs with a stored evaluation, or files of any system's stories."""

import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longloom.data_shards.prepare.pool import text_key
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import CHECKS, Reading
from longloom.data_shards.sources.system_outputs.stories import read_entries
from longloom.errors import InputError
from longloom.eval.findings import Findings, digest_of_texts
from longloom.launch.compare.evaluations import choose_evaluations
from longloom.launch.compare.reports import NamedRun
from longloom.launch.compare.runs import find_systems, name_splits
from longloom.redaction import public
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class Systems:
    prompts: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    texts: dict[str, list[str]] = field(default_factory=dict)
    origins: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: int = 0
    """Records whose prompt is not the same for every system."""

    def add(self, name: str, texts: list[str]) -> None:
        if name in self.texts:
            raise InputError(f"Two systems are named '{name}'. Give one run or file for each, as NAME=RUN.")
        self.texts[name] = texts


def read_systems(
    arguments: Sequence[str],
    split: str | None,
    evaluation: Sequence[str],
    ref: Path | None,
    prompts: Path | None,
    layout: str | None,
) -> Systems:
    files = [_named_file(argument) for argument in arguments]
    if any(files) and not all(files):
        odd = arguments[files.index(None)]
        raise InputError(f"{odd} is no file. Give only runs or only files, which `evaluate --out` writes.")
    if not any(files) and (ref or prompts):
        raise InputError("A run has its own prompts and references. Drop --ref and --prompts.")
    if any(files) and (split or evaluation):
        raise InputError("--split and --evaluation choose among a run's texts. Drop them.")
    found = (
        _of_files([f for f in files if f], ref, prompts, layout)
        if any(files)
        else _of_runs(arguments, split, evaluation)
    )
    if len(found.texts) < 2:
        raise InputError("A study compares the first system with each of the others. Give two or more.")
    return found


def _named_file(argument: str) -> tuple[str, Path] | None:
    for name, reference in name_splits(argument):
        path = os.path.expanduser(reference)  # noqa: PTH111  (Unlike those of `Path`, these never raise.)
        if os.path.isfile(path):  # noqa: PTH113
            return name or Path(path).stem, Path(path)
    return None


def _of_runs(arguments: Sequence[str], split: str | None, evaluation: Sequence[str]) -> Systems:
    found = Systems()
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        sources, _ = find_systems(arguments, Path(scratch))
        runs = [source for source in sources if isinstance(source, NamedRun)]
        if len(runs) < len(sources):
            raise InputError("A study reads runs, or files on this machine. Give the path of each.")
        for source in choose_evaluations(runs, split, evaluation, None):
            findings = Findings.read(source.run, source.evaluation)
            if not findings.samples or "prompt" not in findings.samples[0]:
                raise InputError(
                    f"The evaluation {source.evaluation} of '{source.name}' holds no stories. "
                    "Run `longloom evaluate` on a story model, with a metric that samples, such as d-4."
                )
            found.add(source.name, [story["text"] for story in findings.samples])
            found.prompts, found.references = (
                [s[key] for s in findings.samples] for key in ("prompt", "reference")
            )
            if not str(source.run.path).startswith(scratch):
                found.origins[source.name] = {
                    "run": public(str(source.run.path)),
                    "step": findings.step,
                    "evaluation": source.evaluation,
                    "texts": _digest(findings),
                }
    return found


def _digest(findings: Findings) -> str:
    return digest_of_texts(story.get("text") for story in findings.samples)


def rated_run(origin: Mapping[str, Any]) -> str | None:
    """The folder of the run that wrote a study's texts. By now, another run may lie at its path."""
    if "texts" not in origin:  # Files have no run, and the first release's keys no digest.
        return origin.get("run")
    with suppress(InputError):
        if _digest(Findings.read(RunFolder(origin["run"]), origin["evaluation"])) == origin["texts"]:
            return origin["run"]
    log.warning("%s no longer holds the stories that were rated.", origin["run"])
    return None


def _of_files(
    files: Sequence[tuple[str, Path]], ref: Path | None, prompts: Path | None, layout: str | None
) -> Systems:
    reading = Reading(allow=CHECKS)  # Raters are to see whatever a system wrote.
    outputs = {path: read_entries(File(path, Reading(layout, allow=CHECKS))) for _, path in files}
    human = read_entries(File(ref, reading), "reference") if ref else []
    asked = read_entries(File(prompts, reading), "prompts") if prompts else []
    first = files[0][1]
    size = len(outputs[first])
    for path, entries in (*outputs.items(), (ref, human), (prompts, asked)):
        if path and len(entries) != size:
            raise InputError(
                f"{path} has {len(entries)} texts, and {first} has {size}. Give files of one test set."
            )
    found = Systems()
    kept = []
    for i, row in enumerate(zip(*filter(None, (asked, human, *outputs.values())), strict=True)):
        own = [entry.prompt for entry in row if entry.prompt is not None]
        references = [human[i].text] if human else [text for entry in row for text in entry.references]
        if not own or not references:
            lacking, option = ("human texts", "--ref") if own else ("prompts", "--prompts")
            raise InputError(f"{first} has no {lacking}, which a study needs. Give {option} FILE.")
        if len(set(map(text_key, own))) == 1:
            kept.append(i)
            found.prompts.append(own[0])
            found.references.append(references[0])
    for name, path in files:
        found.add(name, [outputs[path][i].text for i in kept])
    found.left_out = size - len(kept)
    return found
