"""Evaluation actors: Ray processes apart from the workers, which share a request's records among them."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from longloom.errors import InputError, RunError, first_line
from longloom.eval.evaluators.request import Evaluator, Request
from longloom.eval.findings import Findings
from longloom.launch.ray.worker_gpus import Gpu, WorkerGpus
from longloom.launch.resources import START_SECONDS
from longloom.storage.retries import expect_answers
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.hardware import gpu_count
from longloom.trainer.ranks import is_out_of_gpu_memory

_RETRIES = 3
_TICK_SECONDS = 0.5


class _Actor:
    """Every call carries its request, so an actor that died and was restarted needs no catching up."""

    def __init__(self, visible_gpus: str | None) -> None:
        """None keeps what Ray has reserved. Ray shows all of a node's GPUs to an actor that reserves none."""
        if visible_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
        expect_answers()
        if not gpu_count():
            keep_freed_memory()
        self._loaded: tuple[int, Evaluator] | None = None

    def measure(self, number: int, request: Request, threads: int, indices: Sequence[int]) -> Sequence[Any]:
        return self._evaluator(number, request, threads).measure(indices)

    def summarise(self, number: int, request: Request, threads: int, found: Sequence[Any]) -> Findings:
        return self._evaluator(number, request, threads).summarise(found)

    def _evaluator(self, number: int, request: Request, threads: int) -> Evaluator:
        torch.set_num_threads(threads)
        if self._loaded is None or self._loaded[0] != number:
            self._loaded = None  # Frees one model before the next is read.
            self._loaded = number, request.evaluator()
        return self._loaded[1]


class Actors(AbstractContextManager["Actors"]):
    """An actor sees only a GPU that Ray has reserved for it, or one that its own job's workers hold."""

    def __init__(
        self,
        count: int,
        threads: int = 1,
        gpus: float = 0,
        *,
        cpus: int = 0,
        wait: int = 0,
        sharing: WorkerGpus | None = None,
    ) -> None:
        """Each actor reserves `cpus` and `gpus`. Beside training it must be no CPU, which a worker may need.

        With no `gpus`, they share the workers' if `sharing` is given, and else divide the cluster's.
        `wait` is the recipe's `wait_for_nodes`.
        """
        self.threads = threads
        self._count = count
        self._gpus = gpus
        self._cpus = cpus
        self._wait = wait
        self._sharing = sharing
        self._shared: list[Gpu] = []
        self._requests = 0
        self.handles: list[Any] = []

    def start(self, request: Request) -> None:
        """Unless they run already. From now on an autoscaler sees what they need, and keeps their node."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        held = self._sharing.current() if self._sharing else []
        if held != self._shared:
            self.stop()
            self._shared = held
        if self.handles:
            return
        available = ray.cluster_resources().get("GPU", 0)
        if available and not self._gpus and not self._sharing and request.device != "cpu":
            self._gpus = 1 / math.ceil(self._count / available)
        actor = ray.remote(num_cpus=self._cpus, num_gpus=self._gpus, max_restarts=-1)(_Actor)
        for index in range(self._count):
            if self._shared:
                gpu = self._shared[index % len(self._shared)]
                beside = NodeAffinitySchedulingStrategy(gpu.node, soft=False)
                self.handles.append(actor.options(scheduling_strategy=beside).remote(gpu.name))
            else:
                self.handles.append(actor.remote(None if self._gpus else ""))

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings:
        """Calls `report(records done)` twice a second or more. An exception from it ends the wait."""
        found: dict[int, Any] = {}

        def tick() -> None:
            report(len(found))

        self.start(request)
        self._requests += 1
        for share, measured in self._answers("measure", request, request.shares(len(self.handles)), tick):
            found.update(zip(share, measured, strict=True))
        in_order = [found[index] for index in sorted(found)]
        ((_, findings),) = self._answers("summarise", request, [in_order], tick)
        return request.marked(findings)

    def _answers(
        self, method: str, request: Request, parts: Sequence[Any], tick: Callable[[], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Each part with its answer, from whichever actors have a place.

        Ray's own retries would be spent before it notices a dead node.
        """
        waiting = [(part, _RETRIES) for part in reversed(parts)]
        starting = {actor.__ray_ready__.remote(): actor for actor in self.handles}
        idle: list[Any] = []
        running: dict[Any, tuple[Any, Any, int]] = {}  # By call: its actor, its part and the retries left.
        last_answer = time.monotonic()

        def impatient_tick() -> None:
            tick()
            seconds = max(START_SECONDS, self._wait)
            if not running and time.monotonic() - last_answer > seconds:
                place = "GPU" if self._gpus else "place"
                raise RunError(f"No {place} came free for an actor within {seconds} s. Try again later.")

        while waiting or running:
            while waiting and idle:
                actor = idle.pop()
                part, retries = waiting.pop()
                call = getattr(actor, method).remote(self._requests, request, self.threads, part)
                running[call] = actor, part, retries
            call = _first_ready([*running, *starting], impatient_tick)
            if call in starting:
                actor = starting.pop(call)
                try:
                    _result(call)
                    idle.append(actor)
                except _ActorLost:
                    time.sleep(_TICK_SECONDS)
                    starting[actor.__ray_ready__.remote()] = actor
                continue
            actor, part, retries = running.pop(call)
            last_answer = time.monotonic()
            try:
                yield part, _result(call)
                idle.append(actor)
            except _ActorLost:
                if not retries:
                    raise
                waiting.append((part, retries - 1))
                starting[actor.__ray_ready__.remote()] = actor

    def stop(self) -> None:
        import ray

        while self.handles:
            ray.kill(self.handles.pop())

    def __exit__(self, *_: object) -> None:
        self.stop()


class _ActorLost(RunError):
    """It died or cannot be reached, and Ray will start it again."""


def _first_ready(calls: list[Any], tick: Callable[[], None]) -> Any:
    import ray

    ready: list[Any] = []
    while not ready:
        tick()
        ready, _ = ray.wait(calls, timeout=_TICK_SECONDS)
    return ready[0]


def _result(call: Any) -> Any:
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, InputError | RunError):
            raise cause from None
        if is_out_of_gpu_memory(cause):
            raise RunError(
                "An evaluation actor ran out of GPU memory. Lower evaluation.batch, or give each actor a GPU "
                "of its own with evaluation.gpus=1. `evaluate` has --batch and --gpus for the same."
            ) from None
        is_lost = isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed
        kind = _ActorLost if is_lost else RunError
        raise kind(f"An evaluation actor failed: {type(cause).__name__}: {first_line(cause)}") from None
