"""`bench stack`: a steady step of `longloom train` beside the bare loop on the same batches."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from longloom.benchmarks import workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.timing import OURS, STOCK, Measurement, OnProgress, Setup, Timer, resident_peak
from longloom.data_shards.corpus import Corpus
from longloom.errors import RunError
from longloom.trainer.plan import plan_run, shards_reached
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import Batch, Task, make_task, training_stream

_WARM_STEPS = 2
_KEYS = "cluster=local", "workers=1", "log_every=1", "validation_limit=1", "evaluation.actors=0"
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
    """Each measurement is a whole run of the command, of which the steady steps count."""

    def __init__(self, recipe: Recipe, command: list[str]) -> None:
        self._command = command
        self._waits: list[float] = []
        self._tokens = _timed_tokens(_steps(recipe)[1])
        self._is_on_cpu = recipe.device == "cpu"

    def measure(self, work: None) -> Measurement:
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(Path(scratch, "run"))
            peak = self._train(run, Path(scratch))
            rates = {line["step"]: line["tokens_per_second"] for line in run.metrics.read() if "lr" in line}
        seconds = sum(tokens / rates[step] for step, tokens in self._tokens.items())
        return Measurement(
            sum(self._tokens.values()), seconds=seconds, peak_bytes=peak if self._is_on_cpu else 0
        )

    def seconds_to_first_step(self) -> float:
        return statistics.median(self._waits)

    def _train(self, run: RunFolder, scratch: Path) -> int:
        """Returns the largest process's peak. The run stays out of the user's cluster and MLflow store."""
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch / 'mlflow.db'}"}
        command = [*self._command, f"out={run.path}"]
        started = time.perf_counter()
        waited = None
        peak = 0
        with (
            (scratch / "log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        ):
            while process.poll() is None:
                if waited is None and (run.status() or [0])[0]:
                    waited = time.perf_counter() - started
                with suppress(psutil.Error, OSError):  # A process may end while it is looked at.
                    children = psutil.Process(process.pid).children(recursive=True)
                    family = [process.pid, *(child.pid for child in children)]
                    peak = max(peak, *map(resident_peak, family))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.25 if waited is None else 2)
        if process.returncode:
            raise RunError(f"The benchmark's run failed:\n{(scratch / 'log').read_text()[-2000:]}")
        self._waits.append(waited or time.perf_counter() - started)
        return peak


def bench_stack(
    corpus: Corpus | None,
    *,
    recipe_name: str,
    ray: bool,
    steps: int,
    runs: int,
    device: str,
    precision: str,
    on_progress: OnProgress,
) -> dict[str, Any]:
    setup = Setup.of(device, precision)
    last = _WARM_STEPS + steps
    backbone = load_recipe(recipe_name, []).backbone
    keys = [*setup.keys, f"threads={setup.threads}", f"steps={last}", f"checkpoint_every={last}"]
    keys += [*_KEYS, "tuning.end_penalties=[]"]
    if not ray:
        keys.append("tracking.enabled=false")
    with tempfile.TemporaryDirectory() as scratch:
        keys.append(f"data={(corpus or workloads.generated_corpus(Path(scratch, 'corpus'))).path}")
        if not corpus and backbone == Recipe.backbone:
            keys.append(f"backbone={workloads.random_bart_base(Path(scratch))}")
            backbone = workloads.RANDOM_BART_BASE
        plan = plan_run(load_recipe(recipe_name, [*keys, f"out={scratch}/unused"]))
        plan.task.fill_caches(shards_reached(plan.recipe, plan.corpus), lambda done, total: on_progress(0, 1))
        command = [*(() if ray else _ALONE), sys.executable, "-m", "longloom", "train", recipe_name, *keys]
        with Timer(
            setup, {OURS: partial(CommandSteps, plan.recipe, command), STOCK: partial(BareSteps, plan.recipe)}
        ) as timer:
            found = timer.run([None] * runs, "tokens", on_progress, warm_up=0)
            found["seconds_to_first_step"] = timer.ask(OURS, "seconds_to_first_step")
    found["seconds_per_step"] = {side: seconds / steps for side, seconds in found["seconds_per_step"].items()}
    cases = {"overhead": {"texts": str(corpus.path) if corpus else "generated", **found}}
    return setup.summary(cases, backbone=f"{recipe_name}: {backbone}", steps=steps, runs=runs, ray=ray)
