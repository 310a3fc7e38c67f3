"""The run folder, which is the record of a run. Each file has one writer at a time."""

import logging
import re
import time
import uuid
from collections.abc import Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from longloom.errors import InputError, RunError, reason_of
from longloom.storage.formats import Format, write_text
from longloom.storage.lease import check_leases, lease
from longloom.storage.locations import Location, copy_file, locate, read_from
from longloom.storage.retries import without_waiting
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import CARD, Card
from longloom.trainer.record.checkpoint import Checkpoints, Progress
from longloom.trainer.record.export import export, has_weights_of
from longloom.trainer.record.metrics_log import MetricsLog
from longloom.trainer.record.model_readme import Figure, describe_export

log = logging.getLogger(__name__)

RUN_FORMAT = Format("longloom-run", 2)  # Version 2 adds the recipe and the identities of its models.
# Version 2 has metrics that are missing. Version 3 has metrics with a model of their own, and steering.
EVALUATION_FORMAT = Format("longloom-evaluation", 3)
ANALYSIS_FORMAT = Format("longloom-analysis", 1)
SECONDS_FOR_ORPHANS_TO_END = 120  # The workers of a job that was killed take a while to notice.
_SECONDS_FOR_A_FILE_TO_SHOW = 5


def _stored(
    folder: Location, kind: Format, apart_from: Container[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in sorted(path.stem for path in folder.glob("step-*.json")):
        if name not in apart_from:
            yield name, kind.read(folder / f"{name}.json")


def _step_in_name(name: str) -> int:
    found = re.match(r"step-(\d+)", name)
    return int(found[1]) if found else 0


class RunFolder:
    def __init__(self, path: str | Location) -> None:
        self.path = locate(path)
        self.identity = self.path / "run.json"
        self.recipe = self.path / "recipe.yaml"
        self.deepspeed = self.path / "deepspeed.json"
        self.model = self.path / "model"
        self.cache = self.path / "cache"
        self.samples = self.path / "samples"
        self.evaluations = self.path / "evaluations"
        self.analyses = self.path / "analyses"
        self.metrics = MetricsLog(self.path / "metrics.jsonl")
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.tracking = self.path / "tracking.json"
        self.worker_warnings = self.path / ".warnings"
        self.worker_status = self.path / ".status"
        self.starting = self.path / ".starting"
        """There while `recipe.yaml` is ours and `run.json` is yet to say so."""
        self._stop_request = self.path / ".stop"
        self.poll_seconds = 0.5 if isinstance(self.path, Path) else 3.0
        self._warnings_taken = 0

    @classmethod
    def of_model(cls, model: Location) -> "RunFolder | None":
        """The run whose export or checkpoint this is. None for any other folder, even in a run's."""
        is_checkpoint = model.parent.name == "checkpoints" and re.fullmatch(r"step-\d+", model.name)
        run = cls(model.parent.parent if is_checkpoint else model.parent)
        return run if (is_checkpoint or model.name == "model") and run.identity.exists() else None

    def lock(self, role: str) -> Location:
        return self.path / f".{role}.lock"

    def lease(self, role: str, wait: float = 0) -> AbstractContextManager[None]:
        """Be the only process in a role. A process that dies loses the lease."""
        return lease(self.lock(role), wait)

    @contextmanager
    def marked(self) -> Iterator[str]:
        """Put a new file here, by which a worker can tell this folder from another of the same name."""
        for stale in self.path.glob(".job-*"):
            stale.unlink(missing_ok=True)
        mark = self.path / f".job-{uuid.uuid4().hex}"
        mark.touch()
        try:
            yield mark.name
        finally:
            with without_waiting(), suppress(RunError, OSError):
                mark.unlink()

    def require_mark(self, mark: str) -> None:
        # By listing, which a network file system does not answer from its memory of missing names.
        for _ in range(_SECONDS_FOR_A_FILE_TO_SHOW):
            if any(self.path.glob(mark)):
                return
            time.sleep(1)
        raise InputError(
            f"A worker cannot reach the run folder {self.path}: it sees none, or another of that name. "
            "Give out on a file system that every node mounts, or as s3://BUCKET/FOLDER."
        )

    def rewind(self, step: int) -> None:
        """Forget what happened after the checkpoint that a new job goes on from."""
        self._forget_after(step)
        notes = (self.worker_status, self.worker_warnings)
        for file in (*self.checkpoints.root.glob("*.pin"), *notes):
            file.unlink(missing_ok=True)
        # There from the start, because a network file system remembers for long that a name was missing.
        self._stop_request.write_text("", encoding="utf-8")

    def ask_to_stop(self) -> None:
        self._stop_request.write_text("stop\n", encoding="utf-8")

    def is_asked_to_stop(self) -> bool:
        return bool(read_from(self._stop_request))

    def recover(self, faults: Mapping[int, str] | None = None) -> Progress:
        """The same within a job: for workers that take over from dead ones, or that have found `faults`."""
        start = self.checkpoints.newest_whole(known=faults)
        self._forget_after(start.step)
        self.export_best(start)
        return start

    def _forget_after(self, step: int) -> None:
        self._set_aside_results_after(step)
        self.checkpoints.set_aside_after(step)
        self.metrics.rewind(step)

    def _set_aside_results_after(self, step: int) -> None:
        """They are of checkpoints that are damaged or gone. The steps taken again may give other weights."""
        later = [
            file
            for folder in (self.evaluations, self.samples, self.analyses)
            for file in folder.glob("step-*")
            if _step_in_name(file.name) > step and file.is_file()
        ]
        model = (
            [file for file in self.model.glob("*") if file.is_file()] if self._exported_step() > step else []
        )
        if not later and not model:
            return
        places = (self.path / f"set-aside-{number}" for number in count(1))
        aside = next(place for place in places if not place.exists())
        for file in (*later, *model):
            (aside / file.parent.name).mkdir(parents=True, exist_ok=True)
            copy_file(file, aside / file.parent.name / file.name)
        write_text(aside / self.metrics.path.name, read_from(self.metrics.path).decode(errors="replace"))
        for file in later:
            file.unlink()
        log.warning("What the run had made after step %d is kept in %s.", step, aside)

    def has_ended(self, recipe: Recipe) -> bool:
        """Whether training has reached its last step, or has run out of patience."""
        return self.checkpoints.latest().has_ended(recipe)

    def _exported_step(self) -> int:
        return Card.read(self.model).step if (self.model / CARD).exists() else 0

    def export_best(self, progress: Progress) -> None:
        """Unless it is exported already, or has a damaged shard, which the workers will find too."""
        step, checkpoints = progress.best_step, self.checkpoints
        if not step or (self._exported_step() == step and has_weights_of(checkpoints, step, self.model)):
            return
        if checkpoints.has_whole_model(step):
            self.export(step)

    def export(self, step: int) -> None:
        check_leases(self.path)
        export(self.checkpoints, step, self.model)
        self.describe_model()

    def apply_settings(self, recipe: Recipe) -> None:
        """Give the exported model the keys that may have changed since it was saved, such as `sampling`."""
        if self._exported_step():
            Card.read(self.model).with_settings_of(recipe).write(self.model)
            self.describe_model()

    def describe_model(self) -> None:
        """With the figures so far. No run must end because this fails."""
        try:
            if (self.model / CARD).exists():
                recipe = yaml.safe_load(read_from(self.recipe)) or {}
                record = RUN_FORMAT.read(self.identity) if self.identity.exists() else {}
                figures = list(self._figures(Card.read(self.model)))
                describe_export(self.model, recipe, record.get("models", {}), figures)
        except (OSError, InputError, yaml.YAMLError) as error:
            log.warning("Cannot write the card in %s: %s", self.model, reason_of(error))

    def _figures(self, card: Card) -> Iterator[Figure]:
        for line in (line for line in self.metrics.read() if line["step"] == card.step):
            yield from (Figure("validation", key, line[key]) for key in line if key.startswith("val_"))
        for name in sorted(file.name for file in self.evaluations.glob(f"step-{card.step:08d}*.json")):
            found = EVALUATION_FORMAT.read(self.evaluations / name)
            place = found["label"] or found["settings"].get("split", "")
            place = " ".join([place, *card.other_settings(found["settings"])])
            trained_on = found.get("counts", {}).get("trained_on")
            if trained_on:
                place += f" ({trained_on} trained on)"
            notes = found["signatures"] | found.get("missing", {})
            yield from (
                Figure(place, key, value, notes.get(key, "")) for key, value in found["metrics"].items()
            )
        for name in sorted(file.name for file in self.analyses.glob(f"step-{card.step:08d}-contrast-*.json")):
            found = ANALYSIS_FORMAT.read(self.analyses / name)
            place = f"contrast context={found['content']['context']}"
            yield Figure(place, "accuracy", found["metrics"]["accuracy"], found["content"]["signature"])

    def stored_evaluations(self, apart_from: Container[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
        return _stored(self.evaluations, EVALUATION_FORMAT, apart_from)

    def stored_analyses(self, apart_from: Container[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
        return _stored(self.analyses, ANALYSIS_FORMAT, apart_from)

    def own_evaluations(self) -> dict[int, dict[str, Any]]:
        """By step, those that the recipe asks for. Others come from `longloom evaluate`, and have a label."""
        return {found["step"]: found for _, found in self.stored_evaluations() if not found["label"]}

    def log_evaluations(self) -> None:
        """Copy their figures into `metrics.jsonl`, which is possible once the workers have left it."""
        logged = self.metrics.read()
        for step, found in self.own_evaluations().items():
            figures = {name: value for name, value in found["metrics"].items() if value is not None}
            line = {"step": step, **figures}
            if figures and line not in logged:
                self.metrics.append(line)

    def take_worker_warnings(self) -> list[str]:
        """Those that are new since the last call."""
        lines = read_from(self.worker_warnings).decode(errors="replace").split("\n")[:-1]
        news, self._warnings_taken = lines[self._warnings_taken :], len(lines)
        return news

    def set_status(self, step: int, note: str) -> None:
        self.worker_status.write_text(f"{step} {note}\n", encoding="utf-8")

    def status(self) -> tuple[int, str] | None:
        """The workers' latest word for the progress bar. None before the first, or while it is rewritten."""
        text = read_from(self.worker_status).decode()
        step, _, note = text.partition(" ")
        return (int(step), note.strip()) if text.endswith("\n") else None
