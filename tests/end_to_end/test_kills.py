"""Twenty SIGKILLs at random moments: ten in a run of each task."""

import random
import time
from contextlib import ExitStack

import psutil
import pytest

from longloom.trainer.record.checkpoint import MANIFEST
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import assert_mirrored, assert_same_run, training
from tests.processes import running, titled
from tests.samples import losses

pytestmark = pytest.mark.slow

KILLS = [
    *[("worker", "step"), ("worker", "checkpoint")] * 2,
    *[("driver", "step"), ("driver", "checkpoint"), ("driver", "start")],
    *[("actor", "step")] * 3,
]


def frozen_in_a_checkpoint(job, run):
    """The workers, stopped while a checkpoint has files and no manifest."""
    workers = titled(job, "worker")
    while True:
        assert job.process.poll() is None, job.err
        newest = max(run.checkpoints.root.glob("step-????????"), default=None)
        if newest and not (newest / MANIFEST).exists() and any(newest.glob("*")):
            for worker in workers:
                worker.suspend()
            if not (newest / MANIFEST).exists():
                return workers
            for worker in workers:
                worker.resume()
        time.sleep(0.001)


def await_new_steps(job, run, count):
    """Two more than `count`, as the first may be the last word of workers that have died."""
    seen = set()

    def enough():
        seen.add((run.status() or (None,))[0])
        return len(seen - {None}) > count + 2

    job.wait_until(enough)


@pytest.mark.parametrize(
    ("fixture", "keys"),
    [
        ("corpus", ["zero=2", "evaluation.metrics=ppl,b-1,d-4"]),
        ("parallel", ["zero=1", "optimizer=sm3", "dropout=0.1", "tuning.end_penalties=[]"]),
    ],
)
def test_ten_kills_change_nothing(fixture, keys, request, tmp_path):
    corpus, chance = request.getfixturevalue(fixture), random.Random(fixture)
    keys = [*keys, "workers=2", "steps=240", "checkpoint_every=4", "restarts=9", "evaluation.limit=4"]
    with running(training(corpus, "out=unbroken", *keys, "evaluation.actors=0"), tmp_path) as job:
        job.result()

    run, command, jobs = RunFolder(tmp_path / "broken"), training(corpus, "out=broken", *keys), []
    with ExitStack() as stack:
        jobs.append(job := stack.enter_context(running(command, tmp_path)))
        for role, moment in chance.sample(KILLS, len(KILLS)):
            frozen = []
            if moment == "start":
                job.wait_until(lambda job=job: titled(job, "worker"))
                job.process.kill()  # So that there is a start to interrupt.
                jobs.append(job := stack.enter_context(running(command, tmp_path)))
                time.sleep(chance.uniform(2, 20))
            else:
                await_new_steps(job, run, chance.randrange(20))
                time.sleep(chance.uniform(0, 0.2))
                frozen = frozen_in_a_checkpoint(job, run) if moment == "checkpoint" else []
            if role == "driver":
                job.process.kill()
            else:
                job.wait_until(lambda job=job, role=role: titled(job, role))
            for victim in frozen or ([] if role == "driver" else [chance.choice(titled(job, role))]):
                victim.kill()
            print(f"Killed {role} ({moment}) at step {max(losses(run.path), default=0)}.")
            if role == "driver":
                jobs.append(job := stack.enter_context(running(command, tmp_path)))
        result = job.result()
        assert "Traceback" not in job.err
        assert job.processes() == []
        # The agents of a Ray whose driver was killed try for a minute to tell it so, and then end.
        assert psutil.wait_procs([p for earlier in jobs for p in earlier.processes()], timeout=90)[1] == []

    assert_same_run(run.path, tmp_path / "unbroken")
    assert {result["best_step"], 240} <= set(run.own_evaluations())
    assert_mirrored(run.path, f"sqlite:///{tmp_path}/mlflow.db", result["mlflow_run"])
