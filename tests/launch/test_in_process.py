"""`cluster=none`: the job runs in the caller's process, and leaves that as it was."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist

import longloom
from longloom.errors import Preempted
from longloom.launch import worker
from longloom.launch.ray.cluster import ray_cluster
from longloom.trainer import allocator
from longloom.trainer.loop import Loop
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.stepper import Stepper
from tests.end_to_end.records import assert_mirrored, assert_same_run
from tests.processes import ROOT

KEYS = {"steps": 4, "checkpoint_every": 2, "dropout": 0.1, "device": "cpu", "threads": 1}
QUIET = {"evaluation": {"actors": 0}, "tracking": {"enabled": False}}


def train(corpus, out, **keys):
    return longloom.train(
        "tiny/hint", **{"data": corpus, "out": out, "cluster": "none", **KEYS, **QUIET, **keys}
    )


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory):
    return train(corpus, tmp_path_factory.mktemp("unbroken") / "run").out


def before_step(monkeypatch, step, action):
    take_step = Stepper.train

    def acting(stepper, share, agreed, number, rate):
        if number == step:
            action()
        return take_step(stepper, share, agreed, number, rate)

    monkeypatch.setattr(Stepper, "train", acting)


def process_state():
    groups = sys.modules["deepspeed"].utils.groups
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "threads": torch.get_num_threads(),
        "random": (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
        "filters": list(warnings.filters),
        "streams and hook": (sys.stdout, sys.stderr, sys.excepthook),
        "groups": (dist.is_initialized(), groups._WORLD_GROUP),
        "ports": {c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN},
    }


def test_the_losses_and_weights_are_those_of_a_ray_worker(shared_ray, corpus, unbroken, tmp_path):
    before = process_state()
    assert_same_run(train(corpus, tmp_path / "run", cluster=None).out, unbroken)
    assert process_state() == before


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_it_runs_on_the_calling_thread_and_leaves_nothing_behind(
    zero, corpus, unbroken, tmp_path, monkeypatch
):
    threads, settings = [], []
    before_step(monkeypatch, 1, lambda: threads.append((threading.current_thread(), torch.get_num_threads())))
    monkeypatch.setattr(allocator, "_glibc", lambda: Libc(settings))
    before = process_state()
    result = train(corpus, tmp_path / "run", zero=zero, threads=2, steps=2)
    assert torch.nn.functional.linear is torch._C._nn.linear
    longloom.evaluate(result, corpus, metrics=["ppl", "d-1"], limit=2, max_tokens=4, cluster="none")
    assert process_state() == before
    assert threads == [(threading.current_thread(), 2)] and not settings


class Libc:
    def __init__(self, settings):
        self.mallopt = lambda *setting: settings.append(setting)
        self.malloc_trim = lambda pad: None


def fail():
    raise longloom.RunError("It failed.")


@pytest.mark.parametrize(
    ("action", "raised", "saved"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, 2),
        (lambda: signal.raise_signal(signal.SIGTERM), Preempted, 4),
        (fail, longloom.RunError, 2),
    ],
    ids=["Ctrl-C", "SIGTERM", "failure"],
)
def test_a_run_that_is_cut_short_leaves_nothing_behind_and_goes_on(
    action, raised, saved, corpus, unbroken, tmp_path, monkeypatch, request
):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores Ctrl-C.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    before = process_state()
    with monkeypatch.context() as patch, pytest.raises(raised) as kept_as_by_a_notebook:
        before_step(patch, 3, action)
        train(corpus, tmp_path / "run")
    assert process_state() == before and kept_as_by_a_notebook.tb
    assert RunFolder(tmp_path / "run").checkpoints.latest().step == saved
    assert_same_run(train(corpus, tmp_path / "run").out, unbroken)


def test_an_error_in_code_keeps_its_frames_for_the_debugger(corpus, unbroken, tmp_path, monkeypatch):
    def divide():
        nothing = 0
        return 1 / nothing

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError) as caught:
        before_step(patch, 1, divide)
        train(corpus, tmp_path / "run")
    assert caught.traceback[-1].locals == {"nothing": 0}
    assert_same_run(train(corpus, tmp_path / "run").out, unbroken)


def test_the_best_and_the_last_checkpoint_are_evaluated_and_mirrored(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    losses = iter([2.0, 1.0, 3.0])
    monkeypatch.setattr(
        Loop, "validate", lambda loop: dict.fromkeys(["loss", *loop.task.terms], next(losses))
    )
    keys = {"evaluation": {"metrics": ["ppl"]}, "tracking": {"enabled": True}}
    result = train(corpus, tmp_path / "run", steps=3, checkpoint_every=1, **keys)
    evaluated = RunFolder(result.out).own_evaluations()
    assert (result.best_step, list(evaluated)) == (2, [2, 3])
    assert result.metrics["ppl"] == evaluated[2]["metrics"]["ppl"] != evaluated[3]["metrics"]["ppl"]
    assert_mirrored(result.out, store, result.mlflow_run)


def test_no_actors_means_no_evaluation(unbroken):
    assert RunFolder(unbroken).own_evaluations() == {}


def test_the_command_sets_the_allocator(cli, corpus, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(worker, "keep_freed_memory", lambda: calls.append("kept"))
    keys = ["steps=1", "device=cpu", "evaluation.actors=0", "tracking.enabled=false", "cluster=none"]
    outcome = cli("train", "tiny/hint", f"data={corpus.path}", f"out={tmp_path}/run", *keys)
    assert calls == ["kept"] and f"The model of step 1 of 1 is in {tmp_path}/run/model." in outcome.out


def test_what_needs_more_than_this_process_is_refused(corpus, exported, tmp_path, monkeypatch):
    with pytest.raises(longloom.InputError, match="Give workers=1, or leave out cluster=none"):
        train(corpus, tmp_path / "run", workers=2)
    with pytest.raises(longloom.InputError, match="cannot be 2 actors"):
        longloom.evaluate(exported, corpus, metrics=["ppl"], cluster="none", actors=2)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    with pytest.raises(longloom.InputError, match="destroy_process_group"):
        train(corpus, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_work_that_needs_ray_refuses_it():
    with pytest.raises(longloom.InputError, match="needs Ray"), ray_cluster("none"):
        pytest.fail("It yielded a cluster.")


WITHOUT_RAY = """
import json, os, sys
import longloom, psutil

variables = dict(os.environ)
result = longloom.train(
    "tiny/hint", data=sys.argv[1], out="run", steps=1, cluster="none", evaluation={"metrics": ["ppl"]}
)
scores = longloom.evaluate(result, sys.argv[1], metrics=["ppl"], cluster="none", progress=False)
changed = sorted(name for name, _ in variables.items() ^ dict(os.environ).items())
libraries = sorted({"ray", "deepspeed", "mlflow"} & set(sys.modules))
print(json.dumps([libraries, changed, psutil.Process().net_connections()]))
"""


def test_a_first_run_imports_no_ray_prints_no_result_and_leaves_no_variable_or_port(corpus, tmp_path):
    command = [sys.executable, "-c", WITHOUT_RAY, corpus.path]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [["deepspeed", "mlflow"], [], []]
    assert "Step 1: ppl" in done.stderr and "Warning" not in done.stderr
