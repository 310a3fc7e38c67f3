"""`bench stack`: a steady step of `longloom train` beside the bare loop on the same batches."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from longloom.benchmarks import texts
from longloom.benchmarks.race import OURS, STOCK, Lap, Race, Report, Track, resident_peak
from longloom.benchmarks.stepping import BareLoop
from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import RunError
from longloom.trainer.plan import plan_run, shards_reached
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import make_task, training_stream

_WARM_STEPS = 2


class Bare:
    def __init__(self, recipe: Recipe) -> None:
        corpus = Corpus(recipe.data)
        self._task, self._stream = make_task(recipe, corpus), training_stream(recipe, corpus)
        self._loop, self._steps = (
            BareLoop(self._task.build_model(), recipe, self._task.terms),
            recipe.last_step,
        )

    def lap(self, work: None) -> Lap:
        tokens, started = 0, 0.0
        for step in range(1, self._steps + 1):
            if step == _WARM_STEPS + 1:
                tokens, started = 0, self._loop.now()
            batches = self._task.micro_batches(self._stream.draws(step))
            self._loop.step(batches)
            tokens += sum(batch.counts["tokens"] for batch in batches)
        return Lap(tokens, seconds=self._loop.now() - started)


class Launched:
    """Each lap is a whole run of the command, of which the steady steps count."""

    def __init__(self, recipe: Recipe, command: list[str]) -> None:
        corpus = Corpus(recipe.data)
        task, stream = make_task(recipe, corpus), training_stream(recipe, corpus)
        self._command, self._waits = command, list[float]()
        self._tokens = {
            step: sum(batch.counts["tokens"] for batch in task.micro_batches(stream.draws(step)))
            for step in range(_WARM_STEPS + 1, recipe.last_step + 1)
        }

    def lap(self, work: None) -> Lap:
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(Path(scratch, "run"))
            peak = self._train(run, Path(scratch))
            rates = {line["step"]: line["tokens_per_second"] for line in run.metrics.read() if "lr" in line}
        seconds = sum(tokens / rates[step] for step, tokens in self._tokens.items())
        return Lap(sum(self._tokens.values()), seconds=seconds, peak_bytes=peak)

    def seconds_to_first_step(self) -> float:
        return statistics.median(self._waits)

    def _train(self, run: RunFolder, scratch: Path) -> int:
        """Returns the largest process's peak. The run stays out of the user's cluster and MLflow store."""
        environment = {k: v for k, v in os.environ.items() if k != "RAY_ADDRESS"}
        environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch / 'mlflow.db'}"
        command, started, waited, peak = [*self._command, f"out={run.path}"], time.perf_counter(), None, 0
        with (
            (scratch / "log").open("w") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
        ):
            while process.poll() is None:
                if waited is None and (run.status() or [0])[0]:
                    waited = time.perf_counter() - started
                with suppress(psutil.Error, OSError):  # A process may end while it is looked at.
                    family = [
                        process.pid,
                        *(child.pid for child in psutil.Process(process.pid).children(True)),
                    ]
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
    report: Report,
) -> dict[str, Any]:
    track = Track.of(device, precision)
    keys = [
        *track.keys,
        f"threads={track.threads}",
        f"steps={_WARM_STEPS + steps}",
        "workers=1",
        "log_every=1",
    ]
    keys += [f"checkpoint_every={_WARM_STEPS + steps}", "validation_limit=1", "evaluation.actors=0"]
    keys += ["tuning.end_penalties=[]", *["tracking.enabled=false"] * (not ray)]
    launcher = [] if ray else ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    with tempfile.TemporaryDirectory() as scratch:
        keys.append(f"data={(corpus or texts.generated_corpus(Path(scratch, 'corpus'))).path}")
        if not corpus and load_recipe(recipe_name, []).backbone != "random":
            keys.append(f"backbone={texts.random_bart_base(Path(scratch))}")
        plan = plan_run(load_recipe(recipe_name, [*keys, f"out={scratch}/unused"]))
        plan.task.fill_caches(shards_reached(plan.recipe, plan.corpus), lambda done, total: report(0, 1))
        command = [sys.executable, *launcher, "-m", "longloom", "train", recipe_name, *keys]
        with Race(
            track, {OURS: partial(Launched, plan.recipe, command), STOCK: partial(Bare, plan.recipe)}
        ) as race:
            found = race.run([None] * runs, "tokens", report, warm_up=0)
            found["seconds_to_first_step"] = race.ask(OURS, "seconds_to_first_step")
    found["seconds_per_step"] = {side: seconds / steps for side, seconds in found["seconds_per_step"].items()}
    cases = {"overhead": {"texts": str(corpus.path) if corpus else "generated", **found}}
    return track.summary(cases, backbone=recipe_name, steps=steps, runs=runs, ray=ray)
