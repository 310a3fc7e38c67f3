import os
import signal
import sys

import pytest

from longloom.data_shards.errors import RunError
from longloom.launch.ray_training import Placement, run_workers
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


def test_the_wait_for_a_place_ends(shared_ray, tmp_path):
    with pytest.raises(RunError, match="no place free within 1 s"):
        run_workers(print, Placement(1, 10_000, "cpu", start_seconds=1), tmp_path / "error.log")
