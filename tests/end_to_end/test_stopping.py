"""SIGTERM and a full disk, under a private Ray and under the `deepspeed` launcher on one host."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import assert_mirrored, assert_same_run, training
from tests.processes import LONGLOOM, LOOPBACK_ONLY, running, titled
from tests.samples import losses

pytestmark = pytest.mark.slow

KEYS = ["workers=2", "zero=2", "threads=1", "steps=150", "checkpoint_every=100", "evaluation.limit=4"]


def under_deepspeed(command):
    launcher = [str(Path(sys.executable).with_name("deepspeed")), "--num_gpus", "2", "--module", "longloom"]
    return [*LOOPBACK_ONLY, *launcher, *command[len(LONGLOOM) :]]


def listening(pid):
    """In the network namespace of a process."""
    enter = ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", "--net"]
    lines = subprocess.run([*enter, "ss", "-Hltn"], capture_output=True, text=True, check=True).stdout
    return {line.split()[3] for line in lines.splitlines()}


@pytest.fixture(scope="module", autouse=True)
def _namespaces():
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("Namespaces are not available.")


def test_a_run_is_preempted_on_ray_and_under_the_launcher_and_ends_as_if_unbroken(corpus, tmp_path):
    with running(training(corpus, "out=unbroken", *KEYS, "evaluation.actors=0"), tmp_path) as job:
        job.result()
    run, command = RunFolder(tmp_path / "run"), training(corpus, "out=run", *KEYS)
    store = f"sqlite:///{tmp_path}/mlflow.db"

    def assert_saved(job):
        step = run.checkpoints.latest().step
        assert step == max(losses(run.path)) and step % 100 and f"checkpoint of step {step}" in job.err
        assert "Traceback" not in job.err and "Error" not in job.err
        client, experiment = open_store(store, "longloom")
        assert client.search_runs([experiment], "run_name = 'run'")[0].info.status == "KILLED"
        return step

    with running(command, tmp_path) as job:
        job.wait_until(lambda: losses(run.path))
        titled(job, "worker")[-1].terminate()
        job.wait_until(lambda: "restarted" in job.err)
        saved = run.checkpoints.latest().step
        assert 0 < saved < 100 and f"go on from step {saved}" in job.err
        job.wait_until(lambda: max(losses(run.path)) > saved)
        for process in job.processes():  # As Slurm does it.
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        assert job.process.wait(300) == 143, job.err
        assert job.processes() == []
        step = assert_saved(job)

    with running(under_deepspeed(command), tmp_path) as job:
        job.wait_until(lambda: max(losses(run.path), default=0) > step)
        addresses = listening(job.process.pid)
        assert {address.rpartition(":")[0] for address in addresses} == {"127.0.0.1"}
        assert "127.0.0.1:29500" in addresses  # torch's rendezvous.
        os.killpg(job.process.pid, signal.SIGTERM)
        job.process.wait(300)
        assert psutil.wait_procs(job.processes(), timeout=120)[1] == []
        assert assert_saved(job) > step

    (beside := tmp_path / "beside").mkdir()
    with (
        running([*LONGLOOM, "evaluate", "--follow", str(run.path), "--json"], beside) as follower,
        running(under_deepspeed(command), tmp_path) as job,
    ):
        result, figures = job.result(launcher=True), follower.result()
    assert figures["step"] == result["best_step"] and figures["metrics"]["ppl"] > 1
    assert {"step": 150, **run.own_evaluations()[150]["metrics"]} in run.metrics.read()
    assert_same_run(run.path, tmp_path / "unbroken")
    assert_mirrored(run.path, store, result["mlflow_run"])


def test_a_lone_worker_outlasts_sigterm_and_ends_with_its_driver(corpus, tmp_path):
    run, command = (
        RunFolder(tmp_path / "run"),
        training(corpus, "out=run", "steps=9999"),
    )
    with running(command, tmp_path) as job:
        job.wait_until(lambda: losses(run.path))
        titled(job, "worker")[0].terminate()
        job.wait_until(lambda: "restarted" in job.err)
        reached = max(losses(run.path))
        job.wait_until(lambda: max(losses(run.path)) > reached)
        for process in job.processes():
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        assert job.process.wait(300) == 143 and job.processes() == [], job.err
        step = run.checkpoints.latest().step
        assert step == max(losses(run.path)) and f"checkpoint of step {step}" in job.err
    with running(command, tmp_path) as job:
        job.wait_until(lambda: max(losses(run.path), default=0) > step)
        job.process.kill()
        assert psutil.wait_procs(titled(job, "worker"), timeout=120)[1] == []


def test_a_disk_that_really_fills_up_ends_the_run_with_its_checkpoints_whole(corpus, tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs disk && "$@"; code=$?; cp -r disk/run kept; exit $code'
    keys = ["out=disk/run", "checkpoint_every=1", "keep_checkpoints=99", "tracking.enabled=false"]
    small_disk = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    with running([*small_disk, *training(corpus, *keys, "evaluation.actors=0")], tmp_path) as job:
        assert job.process.wait(600) == 1, job.err
    checkpoints = RunFolder(tmp_path / "kept").checkpoints
    step = checkpoints.newest_whole().step
    assert "No space left" in job.err and f"step {step} is kept" in job.err and "Traceback" not in job.err
    assert step > 1 and len(list(checkpoints.root.iterdir())) == step and "restarted" not in job.err
