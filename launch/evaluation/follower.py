"""Evaluating a run's checkpoints as they are committed."""

import logging
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from longloom.background import repeating
from longloom.errors import InputError, RunError
from longloom.eval.compare.comparability import same_setting
from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.evaluators.request import Request
from longloom.eval.findings import digest
from longloom.launch.ray.actors import Actors
from longloom.progress import progress
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.plan import Run

log = logging.getLogger(__name__)


class _Abandoned(Exception):
    """The evaluation in progress is no longer waited for."""


def _has_settings(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(key in stored and same_setting(key, value, stored[key]) for key, value in wanted.items())


class Follower:
    def __init__(self, plan: Run, actors: Actors) -> None:
        self._plan, self._run, self._actors = plan, plan.run, actors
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
                self._actors.start(self._request(0))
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
                self._evaluate(steps[-1], self._actors, lambda done: tick())
            except (InputError, RunError, OSError) as error:
                log.warning("Step %d was not evaluated, and training goes on. %s", steps[-1], error)

    def finish(self, actors: Actors | None = None) -> dict[str, Any]:
        """After training: the best checkpoint and the last, whatever else was skipped. `actors` take over.

        Returns the stored evaluation of the best one under the recipe's present settings.
        """
        last, done = self._run.checkpoints.latest(), self._run.own_evaluations()
        self._mention_skipped(last.step, sparing=(last.best_step, *done))

        def evaluate(step: int, label: str = "") -> str:
            with progress(f"Evaluating step {step}", self._request(step).size) as update:
                return self._evaluate(step, actors or self._actors, update, label)

        for step in sorted({last.best_step, last.step} - set(done)):
            evaluate(step)
        best = self._request(last.best_step)
        settings = best.settings()
        if last.best_step not in done:
            return self._run.own_evaluations()[last.best_step]
        for _, found in self._run.stored_evaluations():
            if found["step"] == last.best_step and _has_settings(found["settings"], settings):
                return found
        # The settings have changed since. It needs a label, as MLflow takes no second value for a step.
        name = evaluate(last.best_step, f"{best.split}-{best.size}-{digest(settings)}")
        return dict(self._run.stored_evaluations())[name]

    def _mention_skipped(self, newest: int, sparing: Container[int]) -> None:
        every = self._plan.recipe.checkpoint_every
        between = range((self._seen // every + 1) * every, newest, every)
        if skipped := [step for step in between if step not in sparing]:
            steps = ", ".join(map(str, skipped))
            log.info("Evaluation is behind training: it skips step %s and goes to step %d.", steps, newest)
        self._seen = newest

    def _evaluate(self, step: int, actors: Actors, report: Callable[[float], Any], label: str = "") -> str:
        pin = self._run.checkpoints.pin(step)
        pin.touch()
        try:
            findings = actors.evaluate(self._request(step), report)
        finally:
            pin.unlink(missing_ok=True)
        stored = findings.store(self._run, label)
        figures = [
            f"{name} n/a" if value is None else f"{name} {value:.4g}"
            for name, value in findings.metrics.items()
        ]
        log.info("Step %d: %s", step, ", ".join(figures))
        return stored

    def _request(self, step: int) -> Request:
        return request_of_run(self._plan, self._run.checkpoints.folder(step), step)
