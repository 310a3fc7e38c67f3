"""Evaluating a run's checkpoints as they are committed."""

import logging
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from longloom.background import repeating
from longloom.errors import InputError, RunError
from longloom.eval.compare.comparability import same_setting
from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.evaluators.request import Request, evaluate_here
from longloom.eval.findings import Findings, digest
from longloom.progress import progress
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.plan import Run

log = logging.getLogger(__name__)

Evaluate = Callable[[Request, Callable[[float], None]], Findings]


class _Abandoned(Exception):
    """The evaluation in progress is no longer waited for."""


class Evaluators(Protocol):
    """Ray's actors, or `ThisProcess`."""

    def start(self, request: Request) -> None: ...

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings: ...


class ThisProcess:
    def start(self, request: Request) -> None:
        """It is running already."""

    def evaluate(self, request: Request, report: Callable[[float], None]) -> Findings:
        return evaluate_here(request, report)


class Follower:
    def __init__(self, plan: Run, actors: Evaluators) -> None:
        self._plan = plan
        self._run = plan.run
        self._actors = actors
        self._seen = max(plan.run.checkpoints.latest().step - 1, 0)

    @contextmanager
    def following(self, is_ready: Callable[[], bool] = lambda: True, abandon: bool = False) -> Iterator[None]:
        """Evaluate new checkpoints while the block trains, and then wait for the one in progress.

        The actors start once `is_ready()`. With `abandon`, the evaluation in progress is not waited for.
        """
        abandoned = threading.Event()

        def tick() -> None:
            if abandoned.is_set():
                raise _Abandoned

        def look() -> None:
            if is_ready():
                self._actors.start(_request(self._plan, 0))
                with suppress(_Abandoned):
                    self.evaluate_newest(tick)

        try:
            with repeating(look, seconds=self._run.poll_seconds):
                try:
                    yield
                except BaseException:
                    abandoned.set()
                    raise
                if abandon:
                    abandoned.set()
        finally:
            abandoned.set()  # Also after Ctrl-C during the wait.

    def evaluate_newest(self, tick: Callable[[], None]) -> None:
        """While training goes on. A failure here is a warning, as it must not stop the training."""
        try:
            with without_waiting():
                steps = [step for step in self._run.checkpoints.steps() if step > self._seen]
                if not steps:
                    return
                done = self._run.own_evaluations()
        except (Unreachable, OSError):
            return  # The next look will do as well.
        self._mention_skipped(steps[-1], sparing=done)
        if steps[-1] not in done:
            try:
                _evaluate_and_store(self._plan, steps[-1], self._actors.evaluate, lambda done: tick())
            except (InputError, RunError, OSError) as error:
                log.warning("Step %d was not evaluated, and training goes on. %s", steps[-1], error)

    def finish(self, actors: Evaluators | None = None) -> Findings:
        """`evaluate_best_and_last`, whatever else was skipped. `actors` take over."""
        last = self._run.checkpoints.latest()
        self._mention_skipped(last.step, sparing=(last.best_step, *self._run.own_evaluations()))
        return evaluate_best_and_last(self._plan, (actors or self._actors).evaluate)

    def _mention_skipped(self, newest: int, sparing: Container[int]) -> None:
        every = self._plan.recipe.checkpoint_every
        between = range((self._seen // every + 1) * every, newest, every)
        skipped = [step for step in between if step not in sparing]
        if skipped:
            steps = ", ".join(map(str, skipped))
            log.info("Evaluation is behind training: it skips step %s and goes to step %d.", steps, newest)
        self._seen = newest


def evaluate_best_and_last(plan: Run, evaluate: Evaluate) -> Findings:
    """After training. Returns the best checkpoint's stored evaluation under the recipe's present settings."""
    run = plan.run
    last = run.checkpoints.latest()

    def with_progress(step: int, label: str = "") -> str:
        with progress(f"Evaluating step {step}", _request(plan, step).size) as update:
            return _evaluate_and_store(plan, step, evaluate, update, label)

    missing = {last.best_step, last.step} - run.own_evaluations().keys()
    names = {step: with_progress(step) for step in sorted(missing)}
    if last.best_step in names:
        return Findings.read(run, names[last.best_step])
    best = _request(plan, last.best_step)
    settings = best.settings()
    for name, found in run.stored_evaluations():
        if found["step"] == last.best_step and _has_settings(found["settings"], settings):
            return Findings.read(run, name)
    # The settings have changed since. It needs a label, as MLflow takes no second value for a step.
    return Findings.read(run, with_progress(last.best_step, f"{best.split}-{best.size}-{digest(settings)}"))


def _has_settings(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(key in stored and same_setting(key, value, stored[key]) for key, value in wanted.items())


def _evaluate_and_store(
    plan: Run, step: int, evaluate: Evaluate, report: Callable[[float], Any], label: str = ""
) -> str:
    """Returns the evaluation's name in the run folder."""
    pin = plan.run.checkpoints.pin(step)
    pin.touch()
    try:
        findings = evaluate(_request(plan, step), report)
    finally:
        pin.unlink(missing_ok=True)
    stored = findings.store(plan.run, label)
    figures = [
        f"{name} n/a" if value is None else f"{name} {value:.4g}" for name, value in findings.metrics.items()
    ]
    log.info("Step %d: %s", step, ", ".join(figures))
    return stored


def _request(plan: Run, step: int) -> Request:
    return request_of_run(plan, plan.run.checkpoints.folder(step), step)
