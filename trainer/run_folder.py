"""The run folder, which is the record of a run. Each file has one writer at a time."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from longloom.data_shards.errors import InputError
from longloom.data_shards.stored import Format, finish_file, write_text
from longloom.trainer.checkpoint import MANIFEST, OPTIMIZER, Checkpoints

RUN_FORMAT = Format("longloom-run", 1)
EVALUATION_FORMAT = Format("longloom-evaluation", 1)


class MetricsLog:
    """`metrics.jsonl`: a JSON object a line, each with its `step`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, line: Mapping[str, float]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line, allow_nan=False) + "\n")

    def read_from(self, offset: int) -> tuple[list[dict[str, Any]], int]:
        """The finished lines after a byte offset, and the offset after them."""
        try:
            with self.path.open("rb") as file:
                file.seek(offset)
                data = file.read()
        except FileNotFoundError:
            return [], offset
        finished = data[: data.rfind(b"\n") + 1]
        lines = []
        for text in filter(bytes.strip, finished.splitlines()):
            try:
                line = json.loads(text)
                lines.append(line | {"step": int(line["step"])})
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"{self.path} has a damaged line, {text[:60]!r}. Delete that line."
                ) from None
        return lines, offset + len(finished)

    def read(self) -> list[dict[str, Any]]:
        return self.read_from(0)[0]

    def rewind(self, step: int) -> None:
        write_text(
            self.path, "".join(json.dumps(line) + "\n" for line in self.read() if line["step"] <= step)
        )


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.identity = self.path / "run.json"
        self.recipe = self.path / "recipe.yaml"
        self.model = self.path / "model"
        self.samples = self.path / "samples"
        self.evaluations = self.path / "evaluations"
        self.metrics = MetricsLog(self.path / "metrics.jsonl")
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.tracking = self.path / "tracking.json"
        self.worker_warnings = self.path / ".warnings"
        self._warnings_taken = 0
        self._status = self.path / ".status"

    def lock(self, role: str) -> Path:
        return self.path / f".{role}.lock"

    @contextmanager
    def lease(self, role: str, wait: float = 0) -> Iterator[None]:
        """Be the only process in a role. The operating system takes the lease from a process that dies."""
        lock = FileLock(self.lock(role))
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise InputError(
                f"Another job is writing to {self.path}. Wait for it, or choose another out."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def rewind(self, step: int) -> None:
        """Forget what happened after the checkpoint that the run goes on from."""
        self.checkpoints.set_aside_after(step)
        self.metrics.rewind(step)
        for pin in self.checkpoints.root.glob("*.pin"):
            pin.unlink()
        for file in (*self.evaluations.glob("step-*"), *self.samples.glob("step-*")):
            if int(file.stem.split("-")[1]) > step:
                file.unlink()
        self._status.unlink(missing_ok=True)
        self.worker_warnings.unlink(missing_ok=True)

    def export(self, step: int) -> None:
        """Make `model/` a copy of a checkpoint, without its optimizer."""
        new, old = self.path / ".model.new", self.path / ".model.old"
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree(
            self.checkpoints.folder(step), new, ignore=shutil.ignore_patterns(OPTIMIZER, MANIFEST)
        )
        for file in new.iterdir():
            finish_file(file)
        if self.model.exists():
            self.model.rename(old)
        new.rename(self.model)
        shutil.rmtree(old, ignore_errors=True)

    def stored_evaluations(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for path in sorted(self.evaluations.glob("step-*.json")):
            yield path.stem, EVALUATION_FORMAT.read(path)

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
        lines = self.worker_warnings.read_text("utf-8").splitlines() if self.worker_warnings.exists() else []
        news, self._warnings_taken = lines[self._warnings_taken :], len(lines)
        return news

    def set_status(self, step: int, note: str) -> None:
        self._status.write_text(f"{step} {note}\n", encoding="utf-8")

    def status(self) -> tuple[int, str] | None:
        """The workers' latest word for the progress bar. None before the first, or while it is rewritten."""
        text = self._status.read_text(encoding="utf-8") if self._status.exists() else ""
        step, _, note = text.partition(" ")
        return (int(step), note.strip()) if text.endswith("\n") else None
