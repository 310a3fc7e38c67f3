"""Running stages as Ray tasks, each as soon as what it needs is done and there is room."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from typing import Any

import psutil
import torch

from longloom.errors import InputError, Preempted, RunError, first_line
from longloom.launch.preemption import Preemption
from longloom.launch.ray.cluster import Cluster
from longloom.launch.ray.worker_group import place_workers
from longloom.launch.resources import cluster_address, cores
from longloom.launch.studies.config import StudyConfig
from longloom.launch.studies.data_stages import Prepare
from longloom.launch.studies.estimates import Machine
from longloom.launch.studies.runs import Train
from longloom.launch.studies.stage import Resources, Stage
from longloom.progress import progress
from longloom.storage.lease import is_held
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capacity:
    """How many of a study's stages can run side by side, and with what."""

    resources: Resources
    slots: int
    """How many workers fit at once. Each has those resources: threads, and a GPU if the device is one."""
    stages: int
    restarts: int


def find_capacity(config: StudyConfig, recipe: Recipe, cluster: Cluster, stages: Sequence[Stage]) -> Capacity:
    """A worker for each GPU or, on CPUs, as many as the cores and the memory allow."""
    import ray

    device = place_workers(recipe, cluster).device
    in_cluster = ray.cluster_resources()
    is_local = cluster_address(config.cluster) is None
    machine = Machine.of(recipe)
    cpus = cores() if is_local else int(in_cluster["CPU"])
    memory = psutil.virtual_memory().available if is_local else in_cluster["memory"]
    by_memory = int(memory // max(stage.cost(machine).memory for stage in stages))
    slots = min(cpus // (recipe.threads or 1), int(in_cluster["GPU"]) if device == "cuda" else by_memory)
    is_growing = recipe.wait_for_nodes and config.parallel and not is_local
    slots = max(slots, recipe.workers * (config.parallel or 1) if is_growing else recipe.workers)
    at_once = min(config.parallel or slots, len(stages))
    threads = recipe.threads or (max(1, cpus // min(slots, at_once * recipe.workers)) if is_local else 1)
    return Capacity(Resources(device, threads, None if is_local else "auto"), slots, at_once, recipe.restarts)


OnStatus = Callable[[Stage, str], None]
"""Hears again and again that a stage is RUNNING, and once how it ended."""


@dataclass(frozen=True)
class _Outcome:
    result: str | None
    error: InputError | RunError | None
    warnings: list[str]


def _perform(stage: Stage, resources: Resources, mark: str) -> _Outcome:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    torch.set_num_threads(resources.threads)
    if resources.device == "cpu" and not isinstance(stage, Train):  # A worker decides for itself.
        keep_freed_memory()
    handler = BufferingHandler(capacity=2**62)
    handler.setLevel(logging.WARNING)
    logging.getLogger("longloom").addHandler(handler)
    result, error = None, None
    try:
        RunFolder(stage.out).require_mark(mark)
        result = stage.perform(resources)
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

    def __init__(self, stages: Sequence[Stage], capacity: Capacity, on_status: OnStatus) -> None:
        self._waiting = list(stages)
        self._capacity = capacity
        self._on_status = on_status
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
                self._on_status(stage, "KILLED")
        if preemption.received:
            raise Preempted("Stopped by SIGTERM. The same command goes on from here.")
        if self._failures:
            raise self._summary()

    def _start_ready(self, mark: str) -> bool:
        """Whether any stage was started."""
        before = len(self._waiting)
        for stage in sorted(self._waiting, key=lambda stage: stage.runs_alone):  # They hold up no other.
            taken = sum(max(other.processes, 1) for other, _ in self._running.values())
            has_slots = taken + max(stage.processes, 1) <= self._capacity.slots
            fits = has_slots and len(self._running) < self._capacity.stages
            fits &= not any(
                own.runs_alone for own in (stage, *(other for other, _ in self._running.values()))
            )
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

        resources = self._capacity.resources
        # A process serves once, which gives its memory back. One that dies is replaced, and resumes.
        task = ray.remote(max_calls=1, max_retries=self._capacity.restarts)(_perform)
        if isinstance(stage, Prepare):  # Its files are on this machine.
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            return task.options(num_cpus=0, scheduling_strategy=here).remote(
                stage, replace(resources, device="cpu"), mark
            )
        own = {"num_cpus": resources.threads, "num_gpus": int(resources.device == "cuda")}
        return task.options(**({"num_cpus": 0} if stage.processes else own)).remote(stage, resources, mark)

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
            self._on_status(stage, "KILLED" if isinstance(outcome.error, Preempted) else "FAILED")
            return
        seconds = time.monotonic() - started
        stage.finish(outcome.result, seconds)
        self._unfinished.discard(stage.fingerprint)
        log.info("Finished in %.0f s: %s.", seconds, stage.name)
        self._on_status(stage, "FINISHED")

    def _note(self, stage: Stage) -> str:
        self._on_status(stage, "RUNNING")
        with without_waiting(), suppress(Unreachable, OSError):
            status = stage.run.status() if isinstance(stage, Train) else None
            if status:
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
