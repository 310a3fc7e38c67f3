"""Evaluation actors: Ray processes apart from the workers, which share a request's records among them."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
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
_TICK_SECONDS = 0.5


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
        actor = ray.remote(num_cpus=0, num_gpus=self._gpus, max_restarts=-1)(_Actor)
        return [actor.remote(index) for index in range(self._count)]

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings:
        """Calls `report(records done)` twice a second or more. An exception from it ends the wait."""
        found: dict[int, Any] = {}

        def tick() -> None:
            report(len(found))

        for actor in self.handles if self._gpus else ():
            self._await_place(actor, tick)
        self._requests += 1
        for share, measured in self._answers("measure", request, request.shares(len(self.handles)), tick):
            found.update(zip(share, measured, strict=True))
        in_order = [found[index] for index in range(len(found))]
        ((_, findings),) = self._answers("summarise", request, [in_order], tick)
        return findings.with_warnings()

    def _answers(
        self, method: str, request: Request, parts: Sequence[Any], tick: Callable[[], None]
    ) -> Iterator[tuple[Any, Any]]:
        """Each part with its answer. Ray's own retries would be spent before it notices a dead node."""
        waiting = [(part, _RETRIES) for part in reversed(parts)]
        idle, running = list(self.handles), dict[Any, tuple[Any, Any, int]]()
        while waiting or running:
            while waiting and idle:
                actor, (part, retries) = idle.pop(), waiting.pop()
                call = getattr(actor, method).remote(self._requests, request, self.threads, part)
                running[call] = actor, part, retries
            actor, part, retries = running.pop(call := _first_ready(list(running), tick))
            idle.append(actor)
            try:
                yield part, _result(call)
            except _ActorLost:
                if not retries:
                    raise
                waiting.append((part, retries - 1))
                self._await_place(actor, tick)

    def _await_place(self, actor: Any, tick: Callable[[], None]) -> None:
        deadline = time.monotonic() + START_SECONDS

        def impatient_tick() -> None:
            tick()
            if time.monotonic() > deadline:
                place = "GPU" if self._gpus else "place"
                raise RunError(
                    f"No {place} came free for an actor within {START_SECONDS} s. Try again later."
                )

        while True:
            with suppress(_ActorLost):
                _result(_first_ready([actor.__ray_ready__.remote()], impatient_tick))
                return
            time.sleep(_TICK_SECONDS)

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in vars(self).get("handles", ()):
            ray.kill(handle)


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
        is_lost = isinstance(error, ray.exceptions.RayActorError) and not error.actor_init_failed
        kind = _ActorLost if is_lost else RunError
        raise kind(f"An evaluation actor failed: {type(cause).__name__}: {first_line(cause)}") from None
