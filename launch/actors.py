"""Evaluation actors: Ray processes apart from the workers, which share a request's records among them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from longloom.data_shards.errors import InputError, RunError, first_line
from longloom.eval.request import Evaluator, Findings, Request
from longloom.trainer.hardware import gpu_count

_RETRIES = 3


class _Actor:
    """Every call carries its request, so an actor that died and was restarted needs no catching up."""

    def __init__(self, index: int) -> None:
        if gpus := gpu_count():
            torch.cuda.set_device(index % gpus)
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
    def __init__(self, count: int, threads: int = 1) -> None:
        import ray

        # They reserve no CPU: on a small machine the workers would wait for it for ever.
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=_RETRIES)(_Actor)
        self.handles = [actor.remote(index) for index in range(count)]
        self.threads = threads
        self._requests = 0

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings:
        """Calls `report(records done)` twice a second or more. An exception from it ends the wait."""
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
        return _first_result([call], lambda: report(len(found)))[1]

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in self.handles:
            ray.kill(handle)


def _first_result(calls: list[Any], tick: Callable[[], None]) -> tuple[Any, Any]:
    import ray

    ready: list[Any] = []
    while not ready:
        tick()
        ready, _ = ray.wait(calls, timeout=0.5)
    try:
        return ready[0], ray.get(ready[0])
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, InputError | RunError):
            raise cause from None
        reason = first_line(cause)
        raise RunError(f"An evaluation actor failed: {type(cause).__name__}: {reason}") from None
