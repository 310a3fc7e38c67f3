import os
import signal
import sys

import pytest
from ray.exceptions import RayActorError

from longloom.errors import RunError
from longloom.launch.ray.lone_worker import run_alone
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from tests.samples import begun, losses, tiny_recipe


def test_it_starts_again_after_a_kill_and_imports_no_mlflow(shared_ray, corpus, tmp_path):
    recipe = begun(tiny_recipe(corpus, tmp_path / "run", steps=2)).recipe

    def work():
        if not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        run_worker(recipe, 1)
        assert "deepspeed" in sys.modules and "mlflow" not in sys.modules

    run_workers(work, Placement(1, 1, "cpu", restarts=1), tmp_path / "error.log")
    assert list(losses(tmp_path / "run")) == [1, 2]


def test_it_is_given_up_after_its_restarts_with_the_cause(shared_ray, tmp_path):
    def work():
        (tmp_path / f"attempt-{os.getpid()}").touch()
        raise ValueError("no luck")

    with pytest.raises(RunError, match=r"failed \(restarts=1\): no luck"):
        run_workers(work, Placement(1, 1, "cpu", restarts=1), tmp_path / "error.log")
    assert len(list(tmp_path.glob("attempt-*"))) == 2 and "ValueError" in (tmp_path / "error.log").read_text()


def test_every_start_waits_for_a_place_and_a_drained_node_costs_no_restart(shared_ray, tmp_path, monkeypatch):
    starts = []

    def drained_twice(*arguments):
        starts.append(arguments)
        if len(starts) <= 2:
            raise RayActorError(preempted=True)
        return run_alone(*arguments)

    monkeypatch.setattr("longloom.launch.ray.worker_group.run_alone", drained_twice)
    with pytest.raises(RunError, match="no place free within 1 s"):
        run_workers(print, Placement(1, 10_000, "cpu", restarts=1, start_seconds=1), tmp_path / "error.log")
    assert len(starts) == 4
