"""`bench stack`: what Ray, DeepSpeed and MLflow cost, in a steady step and before the first."""

import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from longloom.benchmarks import first_step, workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.commands import first_step_of, run_until
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
    check_cases,
    share_of,
)
from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.trainer.plan import plan_run, shards_reached
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import Batch, Task, make_task, training_stream

CASES = ("overhead", "first-step")
_WARM_STEPS = 4  # MLflow is imported, and its store made, just after the first.
_KEYS = "cluster=local", "workers=1", "log_every=1", "tuning.end_penalties=[]"
_STEADY_KEYS = "validation_limit=1", "evaluation.actors=0"
# What a launcher would set. torchrun itself listens on all interfaces.
_ALONE = "env", "RANK=0", "LOCAL_RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=0"


def _steps(recipe: Recipe) -> tuple[Task, dict[int, Sequence[Batch]]]:
    corpus = Corpus(recipe.data)
    task, stream = make_task(recipe, corpus), training_stream(recipe, corpus)
    return task, {step: task.micro_batches(stream.draws(step)) for step in range(1, recipe.last_step + 1)}


def _timed_tokens(steps: Mapping[int, Sequence[Batch]]) -> dict[int, int]:
    return {step: sum(b.counts["tokens"] for b in own) for step, own in steps.items() if step > _WARM_STEPS}


class BareSteps:
    """Its batches are made beforehand, as `train` makes them in the background."""

    def __init__(self, recipe: Recipe) -> None:
        task, self._steps = _steps(recipe)
        self._loop = BareLoop(task.build_model(), recipe, task.terms)

    def measure(self, work: None) -> Measurement:
        for step, batches in self._steps.items():
            if step == _WARM_STEPS + 1:
                started = self._loop.now()
            self._loop.step(batches)
        return Measurement(sum(_timed_tokens(self._steps).values()), seconds=self._loop.now() - started)


class CommandSteps:
    """Each measurement is a new run of the command, of which the steady steps count."""

    def __init__(self, recipe: Recipe, command: list[str]) -> None:
        self._command = command
        self._waits: list[float] = []
        self._tokens = _timed_tokens(_steps(recipe)[1])
        self._is_on_cpu = recipe.device == "cpu"

    def measure(self, work: None) -> Measurement:
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(Path(scratch, "run"))
            rates: dict[int, float] = {}

            def has_logged_all() -> bool:
                rates.update(
                    {line["step"]: line["tokens_per_second"] for line in run.metrics.read() if "lr" in line}
                )
                return rates.keys() >= self._tokens.keys()

            command = [*self._command, f"out={run.path}"]
            first, last = run_until(command, Path(scratch), first_step_of(run), (has_logged_all, 0.5))
        self._waits.append(first.seconds)
        seconds = sum(tokens / rates[step] for step, tokens in self._tokens.items())
        peak = max(first.peak_bytes, last.peak_bytes) if self._is_on_cpu else 0
        return Measurement(sum(self._tokens.values()), seconds=seconds, peak_bytes=peak)

    def seconds_to_first_step(self) -> float:
        return statistics.median(self._waits)


def _bench_overhead(
    recipe: Recipe, command: list[str], setup: Setup, runs: int, on_progress: OnProgress
) -> dict[str, Any]:
    ours = partial(CommandSteps, recipe, [*command, *_STEADY_KEYS])
    with Timer(setup, {OURS: ours, STOCK: partial(BareSteps, recipe)}) as timer:
        found = timer.run([None] * runs, "tokens", on_progress, warm_up=0)
        found["seconds_to_first_step"] = timer.ask(OURS, "seconds_to_first_step")
    steps = recipe.last_step - _WARM_STEPS
    found["seconds_per_step"] = {side: seconds / steps for side, seconds in found["seconds_per_step"].items()}
    return found


def bench_stack(
    corpus: Corpus | None,
    cases: Sequence[str],
    *,
    recipe_name: str,
    ray: bool,
    steps: int,
    runs: int,
    device: str,
    precision: str,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Without `cases`, all that can run here."""
    check_cases(cases, CASES)
    setup = Setup.of(device, precision)
    last = _WARM_STEPS + steps
    backbone = load_recipe(recipe_name, []).backbone
    keys = [*setup.keys, f"threads={setup.threads}", f"steps={last}", f"checkpoint_every={last}", *_KEYS]
    if not ray:
        keys.append("tracking.enabled=false")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        keys.append(f"data={(corpus or workloads.generated_corpus(Path(scratch, 'corpus'))).path}")
        if not corpus and backbone == Recipe.backbone:
            keys.append(f"backbone={workloads.random_bart_base(Path(scratch))}")
            backbone = workloads.RANDOM_BART_BASE
        plan = plan_run(load_recipe(recipe_name, [*keys, f"out={scratch}/unused"]))
        obstacle = first_step.obstacle(plan)
        if obstacle and "first-step" in cases:
            raise InputError(obstacle)
        skipped = {"first-step": obstacle} if obstacle and not cases else {}
        cases = cases or [case for case in CASES if case not in skipped]
        plan.task.fill_caches(shards_reached(plan.recipe, plan.corpus), lambda done, total: on_progress(0, 1))
        command = [*(() if ray else _ALONE), sys.executable, "-m", "longloom", "train", recipe_name, *keys]
        for done, case in enumerate(cases):
            report = share_of(on_progress, done, len(cases))
            if case == "overhead":
                found = _bench_overhead(plan.recipe, command, setup, runs, report)
            else:
                found = first_step.bench_first_step(plan, command, setup, Path(scratch), runs, report)
            results[case] = {"texts": str(corpus.path) if corpus else "generated", **found}
    return setup.summary(
        results, backbone=f"{recipe_name}: {backbone}", steps=steps, runs=runs, ray=ray, skipped=skipped
    )
