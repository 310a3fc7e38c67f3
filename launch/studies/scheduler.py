"""Running stages as Ray tasks, each as soon as what it needs is done and there is room."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from typing import Any

import torch

from longloom.errors import InputError, Preempted, RunError, first_line
from longloom.launch.preemption import Preemption
from longloom.launch.studies.preparing import Prepare
from longloom.launch.studies.room import Room
from longloom.launch.studies.runs import Train
from longloom.launch.studies.stage import Place, Stage
from longloom.progress import progress
from longloom.storage.lease import is_held
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


Tell = Callable[[Stage, str], None]
"""Hears again and again that a stage is RUNNING, and once how it ended."""


@dataclass(frozen=True)
class _Outcome:
    result: str | None
    error: InputError | RunError | None
    warnings: list[str]


def _perform(stage: Stage, place: Place, mark: str) -> _Outcome:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    torch.set_num_threads(place.threads)
    if place.device == "cpu" and not isinstance(stage, Train):  # A worker decides for itself.
        keep_freed_memory()
    handler = BufferingHandler(capacity=2**62)
    handler.setLevel(logging.WARNING)
    logging.getLogger("longloom").addHandler(handler)
    result, error = None, None
    try:
        RunFolder(stage.out).require_mark(mark)
        result = stage.perform(place)
    except (InputError, RunError) as failure:
        error = failure
    except OSError as failure:
        error = RunError(str(failure))
    return _Outcome(result, error, [record.getMessage() for record in handler.buffer])


def longest_way_first(stages: Sequence[Stage], seconds: Callable[[Stage], float]) -> list[Stage]:
    """By the longest chain of work that each begins. They are given with each after those that it needs."""
    ahead = dict.fromkeys((stage.fingerprint for stage in stages), 0.0)
    for stage in reversed(stages):
        ahead[stage.fingerprint] += seconds(stage)
        for mark in ahead.keys() & {need.fingerprint for need in stage.needs}:
            ahead[mark] = max(ahead[mark], ahead[stage.fingerprint])
    return sorted(stages, key=lambda stage: -ahead[stage.fingerprint])


class Scheduler:
    """A stage that fails holds back only those that need it."""

    def __init__(self, stages: Sequence[Stage], room: Room, tell: Tell) -> None:
        self._waiting, self._room, self._tell = list(stages), room, tell
        self._unfinished = {stage.fingerprint for stage in stages}
        self._running: dict[Any, tuple[Stage, float]] = {}
        self._failures: list[tuple[Stage, Exception]] = []

    def run(self, preemption: Preemption, mark: str) -> None:
        """By `mark`, from `RunFolder.marked`, a node knows that it sees the study's own folder."""
        import ray

        total = len(self._waiting)
        try:
            with progress("Stages", total) as update, preemption.deferring(self._ask_to_save):
                while (not preemption.received and self._start_ready(mark)) or self._running:
                    for call in ray.wait(list(self._running), timeout=2)[0]:
                        self._collect(call)
                    notes = [self._note(stage) for stage, _ in self._running.values()]
                    update(total - len(self._unfinished), note="; ".join(notes))
        finally:
            for call, (stage, _) in self._running.items():
                ray.cancel(call, force=True)
                self._tell(stage, "KILLED")
        if preemption.received:
            raise Preempted("Stopped by SIGTERM. The same command goes on from here.")
        if self._failures:
            raise self._summary()

    def _start_ready(self, mark: str) -> bool:
        """Whether any stage was started."""
        before = len(self._waiting)
        for stage in list(self._waiting):
            taken = sum(max(other.processes, 1) for other, _ in self._running.values())
            has_slots = taken + max(stage.processes, 1) <= self._room.slots
            fits = has_slots and len(self._running) < self._room.stages
            is_ready = not any(need.fingerprint in self._unfinished for need in stage.needs)
            if is_ready and (fits or not self._running):
                self._waiting.remove(stage)
                log.info("Starting: %s.", stage.name)
                stage.begin()
                self._running[self._submit(stage, mark)] = stage, time.monotonic()
        return len(self._waiting) < before

    def _submit(self, stage: Stage, mark: str) -> Any:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        place = self._room.place
        # A process serves once, which gives its memory back. One that dies is replaced, and resumes.
        task = ray.remote(max_calls=1, max_retries=self._room.restarts)(_perform)
        if isinstance(stage, Prepare):  # Its files are on this machine.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            return task.options(num_cpus=0, scheduling_strategy=here).remote(
                stage, replace(place, device="cpu"), mark
            )
        own = {"num_cpus": place.threads, "num_gpus": int(place.device == "cuda")}
        return task.options(**({"num_cpus": 0} if stage.processes else own)).remote(stage, place, mark)

    def _collect(self, call: Any) -> None:
        import ray

        stage, started = self._running.pop(call)
        try:
            outcome = ray.get(call)
        except ray.exceptions.RayError as failure:
            cause = getattr(failure, "cause", failure)
            outcome = _Outcome(None, RunError(f"{type(cause).__name__}: {first_line(cause)}"), [])
        for warning in dict.fromkeys(outcome.warnings):
            log.warning("%s: %s", stage.name, warning)
        if outcome.error:
            self._failures.append((stage, outcome.error))
            log.info("Not finished: %s. %s", stage.name, outcome.error)
            self._tell(stage, "KILLED" if isinstance(outcome.error, Preempted) else "FAILED")
            return
        stage.finish(outcome.result, seconds := time.monotonic() - started)
        self._unfinished.discard(stage.fingerprint)
        log.info("Finished in %.0f s: %s.", seconds, stage.name)
        self._tell(stage, "FINISHED")

    def _note(self, stage: Stage) -> str:
        self._tell(stage, "RUNNING")
        with without_waiting(), suppress(Unreachable, OSError):
            if isinstance(stage, Train) and (status := stage.run.status()):
                return f"{stage.name}: step {status[0]}"
        return stage.name

    def _ask_to_save(self) -> bool:
        """Whether any run has steps that are worth the wait."""
        runs = [stage.run for stage, _ in self._running.values() if isinstance(stage, Train)]
        training = [run for run in runs if is_held(run.lock("worker"))]
        for run in training:
            run.ask_to_stop()
        return bool(training)

    def _summary(self) -> Exception:
        lines = [f"{stage.name}: {error}" for stage, error in self._failures]
        held = f", and {len(self._waiting)} wait for them" if self._waiting else ""
        kind = InputError if all(isinstance(error, InputError) for _, error in self._failures) else RunError
        first = (
            f"{len(lines)} of the study's stages failed{held}. The same command goes on with what is left."
        )
        return kind("\n".join([first, *lines]))
