"""The run folder, which is the record of a run. Each file has one writer at a time."""

import logging
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from longloom.data_shards.errors import InputError, RunError, reason_of
from longloom.data_shards.lease import check_leases, lease
from longloom.data_shards.locations import Location, copy_file, locate, move_folder, read_from, remove_folder
from longloom.data_shards.retries import without_waiting
from longloom.data_shards.stored import Format, filling
from longloom.trainer.checkpoint import MANIFEST, OPTIMIZER, Checkpoints, Progress
from longloom.trainer.export_description import describe_export
from longloom.trainer.metrics_log import MetricsLog
from longloom.trainer.models.card import CARD, Card

log = logging.getLogger(__name__)

RUN_FORMAT = Format("longloom-run", 1)
EVALUATION_FORMAT = Format("longloom-evaluation", 2)  # Version 2 has metrics that are missing.
ANALYSIS_FORMAT = Format("longloom-analysis", 1)
SECONDS_FOR_ORPHANS_TO_END = 120  # The workers of a job that was killed take a while to notice.
_SECONDS_FOR_A_FILE_TO_SHOW = 5


def _stored(
    folder: Location, kind: Format, apart_from: Container[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in sorted(path.stem for path in folder.glob("step-*.json")):
        if name not in apart_from:
            yield name, kind.read(folder / f"{name}.json")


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
        self._stop_request = self.path / ".stop"
        self.poll_seconds = 0.5 if isinstance(self.path, Path) else 3.0
        self._warnings_taken = 0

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

    def recover(self) -> Progress:
        """The same for workers that take over from dead ones, within a job."""
        start = self.checkpoints.newest_whole()
        self._forget_after(start.step)
        self.export_best(start)
        return start

    def _forget_after(self, step: int) -> None:
        self.checkpoints.set_aside_after(step)
        self.metrics.rewind(step)
        folders = self.evaluations, self.samples, self.analyses
        for file in [file for folder in folders for file in folder.glob("step-*")]:
            if int(file.stem.split("-")[1]) > step:
                file.unlink()

    def export_best(self, progress: Progress) -> None:
        """Unless it is exported already."""
        exported = Card.read(self.model).step if (self.model / CARD).exists() else 0
        if progress.best_step not in (0, exported):
            self.export(progress.best_step)

    def export(self, step: int) -> None:
        """Make `model/` a copy of a checkpoint, without its optimizer."""
        self._copy_to_model(step)
        self.describe_model()

    def describe_model(self) -> None:
        """With the figures so far. No run must end because this fails."""
        try:
            if (self.model / CARD).exists():
                figures = list(self._figures(Card.read(self.model).step))
                describe_export(self.model, read_from(self.recipe).decode(), figures)
        except (OSError, InputError) as error:
            log.warning("Cannot write the card in %s: %s", self.model, reason_of(error))

    def _figures(self, step: int) -> Iterator[tuple[str, str, float, str]]:
        for line in (line for line in self.metrics.read() if line["step"] == step):
            yield from (
                ("validation", key, value, "") for key, value in line.items() if key.startswith("val_")
            )
        for name in sorted(file.name for file in self.evaluations.glob(f"step-{step:08d}*.json")):
            found = EVALUATION_FORMAT.read(self.evaluations / name)
            place = found["label"] or found["settings"].get("split", "")
            yield from (
                (place, key, value, found["signatures"].get(key, ""))
                for key, value in found["metrics"].items()
            )

    def _copy_to_model(self, step: int) -> None:
        check_leases(self.path)
        files = [
            file for file in self.checkpoints.folder(step).iterdir() if file.name not in (OPTIMIZER, MANIFEST)
        ]
        if not isinstance(self.model, Path):
            # An object store cannot rename, but a folder without its card is no model.
            (self.model / CARD).unlink()
            for file in sorted(files, key=lambda file: file.name == CARD):
                copy_file(file, self.model / file.name)
            return
        new, old = self.path / ".model.new", self.path / ".model.old"
        for leftover in (new, old):
            remove_folder(leftover)
        try:
            with filling(new) as folder:
                for file in files:
                    copy_file(file, folder / file.name)
        except OSError as error:
            remove_folder(new)
            raise self.checkpoints.out_of_room(f"export the model to {self.model}", error) from None
        if self.model.exists():
            move_folder(self.model, old)
        move_folder(new, self.model)
        remove_folder(old)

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
            if (line := {"step": step, **found["metrics"]}) not in logged:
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
