"""Evaluation actors: Ray processes apart from the workers, which share a request's records among them."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch

from longloom.data_shards.errors import InputError, RunError, first_line
from longloom.data_shards.retries import expect_answers
from longloom.eval.findings import Findings
from longloom.eval.request import Evaluator, Request
from longloom.launch.cluster import START_SECONDS
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.hardware import gpu_count

_RETRIES = 3


class _Actor:
    """Every call carries its request, so an actor that died and was restarted needs no catching up."""

    def __init__(self, index: int) -> None:
        expect_answers()
        if gpus := gpu_count():
            torch.cuda.set_device(index % gpus)
        else:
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
    def __init__(self, count: int, threads: int = 1, gpus: float = 0) -> None:
        self._count, self.threads, self._gpus = count, threads, gpus
        self._requests = 0
        if not gpus:  # Others start with their first request, so that the workers have first pick.
            _ = self.handles

    @cached_property
    def handles(self) -> list[Any]:
        import ray

        # They reserve no CPU: on a small machine the workers would wait for it for ever.
        as_actor = ray.remote(num_cpus=0, num_gpus=self._gpus, max_restarts=-1, max_task_retries=_RETRIES)
        actor = as_actor(_Actor)
        return [actor.remote(index) for index in range(self._count)]

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings:
        """Calls `report(records done)` twice a second or more. An exception from it ends the wait."""
        if self._gpus:
            self._await_places(lambda: report(0))
        self._requests += 1
        waiting = request.shares(len(self.handles))[::-1]
        idle, running, found = list(self.handles), dict[Any, tuple[Any, range]](), dict[int, Any]()
        while waiting or running:
            while waiting and idle:
                actor, share = idle.pop(), waiting.pop()
                running[actor.measure.remote(self._requests, request, self.threads, share)] = actor, share
            call, measured = _first_result(list(running), lambda: report(len(found)))
            actor, share = running.pop(call)
            idle.append(actor)
            found.update(zip(share, measured, strict=True))
        in_order = [found[index] for index in range(len(found))]
        call = idle[-1].summarise.remote(self._requests, request, self.threads, in_order)
        return _first_result([call], lambda: report(len(found)))[1].with_warnings()

    def _await_places(self, tick: Callable[[], None]) -> None:
        deadline = time.monotonic() + START_SECONDS

        def impatient_tick() -> None:
            tick()
            if time.monotonic() > deadline:
                raise RunError(f"No GPU came free for an actor within {START_SECONDS} s. Try again later.")

        for handle in self.handles:
            _first_result([handle.__ray_ready__.remote()], impatient_tick)

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in vars(self).get("handles", ()):
            ray.kill(handle)


def _first_result(calls: list[Any], tick: Callable[[], None]) -> tuple[Any, Any]:
    import ray

    ready: list[Any] = []
    try:
        while not ready:
            tick()
            ready, _ = ray.wait(calls, timeout=0.5)
    except BaseException:
        for call in calls:  # Else Ray announces that it will retry them when their actors are ended.
            ray.cancel(call)
        raise
    try:
        return ready[0], ray.get(ready[0])
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, InputError | RunError):
            raise cause from None
        reason = first_line(cause)
        raise RunError(f"An evaluation actor failed: {type(cause).__name__}: {reason}") from None
