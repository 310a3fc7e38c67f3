"""What a private Ray starts, and what waits until the first step is done."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray

from longloom.launch import job
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import training
from tests.processes import ROOT, running, titled
from tests.samples import begun, tiny_recipe


def test_it_has_no_dashboard_autoscaler_or_log_monitor(shared_ray):
    programs = {Path(word).name for process in psutil.Process().children() for word in process.cmdline()[:3]}
    assert {"gcs_server", "raylet"} <= programs
    assert not {"dashboard.py", "monitor.py", "log_monitor.py"} & programs
    assert ray._private.node.Node.__name__ == "Node"


def test_its_workers_have_the_users_home_and_priority_and_keep_to_loopback(shared_ray):
    variables, niceness = ray.get(ray.remote(lambda: (dict(os.environ), os.nice(0))).remote())
    assert niceness == os.nice(0)
    assert variables["HOME"] == str(Path.home()) and variables["GLOO_SOCKET_IFNAME"] in ("lo", "lo0")


def test_a_worker_imports_torch_late_and_nothing_of_the_drivers():
    program = """
import gc, sys
from longloom.launch.ray.lone_worker import LoneWorker
assert "torch" not in sys.modules
LoneWorker()
assert "torch" in sys.modules and gc.isenabled() and not gc.get_freeze_count()
from longloom.launch.ray.worker_group import train_in_worker
print({"longloom.eval", "mlflow", "ray.train", "scipy", "transformers"} & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr


def test_only_a_step_of_this_job_counts_as_its_first(corpus, tmp_path):
    plan = begun(tiny_recipe(corpus, tmp_path))
    plan.start = Progress(10, 10)
    assert not job.has_stepped(plan)
    plan.run.set_status(10, "loading")
    assert not job.has_stepped(plan)
    plan.run.set_status(11, "loss 1.0")
    assert job.has_stepped(plan)


@pytest.mark.slow
def test_the_evaluation_actor_starts_after_the_first_step(corpus, tmp_path):
    keys = "out=run", "steps=100000", "checkpoint_every=100000"
    with running(training(corpus, *keys), tmp_path) as command:
        command.wait_until(lambda: titled(command, "actor"))
        step, _ = RunFolder(tmp_path / "run").status() or (None, "being rewritten")
        assert step != 0 and RunFolder(tmp_path / "run").worker_status.exists()


@pytest.mark.slow
@pytest.mark.parametrize("starting", ["gcs_server", "raylet", "ray::LoneWorker"])
def test_ctrl_c_during_the_start_leaves_no_process(corpus, tmp_path, starting):
    def has_started():
        with suppress(psutil.NoSuchProcess):
            return any(starting in "".join(process.cmdline()[:1]) for process in command.processes())

    with running(training(corpus, "out=run", "steps=100000"), tmp_path) as command:
        command.wait_until(has_started)
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.process.wait(120) == 130, command.err
        assert command.processes() == [] and "Traceback" not in command.err
