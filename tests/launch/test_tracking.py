import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient

from longloom.launch.tracking.mirror import Mirror
from longloom.trainer.recipe_files import save_recipe
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, tiny_recipe


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def plan(corpus, tmp_path, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    return begun(tiny_recipe(corpus, tmp_path / "run", cache=corpus.path / "cache"))


def mirrored(run, *steps):
    for step in steps:
        run.metrics.append({"step": step, "loss": 1 / step})
    mirror = Mirror(run, "tests")
    with mirror.following():
        pass
    return mirror.run_id


def history(store, run_id):
    return sorted(point.step for point in MlflowClient(store).get_metric_history(run_id, "loss"))


def test_a_resumed_run_with_more_steps_goes_on_in_the_same_run_and_repeats_no_point(plan, store):
    first = mirrored(plan.run, 1, 2, 3)
    plan.run.rewind(1)
    plan.recipe.steps = 40
    save_recipe(plan.recipe, plan.run.recipe)
    assert mirrored(plan.run, 2, 3, 4) == first
    assert history(store, first) == [1, 2, 3, 4]
    data = MlflowClient(store).get_run(first).data
    assert (data.params["steps"], data.tags["resumed.steps"]) == ("20", "40")


def test_workers_that_restart_rewind_the_log_under_a_mirror_that_stays(plan, store):
    mirror = Mirror(plan.run, "tests")
    for step in (1, 2, 3):
        plan.run.metrics.append({"step": step, "loss": 1.0})
    mirror.sync()
    plan.run.metrics.rewind(1)
    for step in (2, 3, 4, 5):
        plan.run.metrics.append({"step": step, "loss": 1.000001})
    mirror.sync()
    assert history(store, mirror.run_id) == [1, 2, 3, 4, 5]


def test_a_call_that_timed_out_and_lands_later_repeats_no_point(plan, store, monkeypatch):
    mirror, late, log_batch = Mirror(plan.run, "tests"), [], MlflowClient.log_batch
    mirror.sync()
    plan.run.metrics.append({"step": 1, "loss": 1.0})

    def time_out(client, *arguments, **options):
        late.append(lambda: log_batch(client, *arguments, **options))
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_batch", time_out)
        mirror.try_sync()
    mirror.sync()
    late[0]()
    assert history(store, mirror.run_id) == [1]


def test_a_very_long_parameter_is_whole_in_the_recipe_artifact(plan, store, tmp_path):
    plan.recipe.init = "x" * 9000
    save_recipe(plan.recipe, plan.run.recipe)
    client, run_id = MlflowClient(store), mirrored(plan.run, 1)
    assert client.get_run(run_id).data.params["init"].endswith("(whole in recipe.yaml)")
    assert "x" * 9000 in Path(client.download_artifacts(run_id, "recipe.yaml", str(tmp_path))).read_text()


def test_a_server_that_is_down_stops_nothing_and_the_metrics_are_sent_later(
    plan, store, cli, monkeypatch, caplog
):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}")
        assert mirrored(plan.run, 1, 2) is None
    assert "longloom sync" in caplog.text and "secret" not in caplog.text
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    assert history(store, cli("sync", plan.run.path, "--json").json["mlflow_run"]) == [1, 2]


@pytest.mark.parametrize(("ending", "status"), [(ValueError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_mlflow_learns_how_a_run_ended(plan, store, ending, status):
    mirror = Mirror(plan.run, "tests")
    with pytest.raises(ending), mirror.following():
        raise ending
    assert MlflowClient(store).get_run(mirror.run_id).info.status == status


@pytest.mark.slow
def test_several_processes_open_a_new_store_at_once(tmp_path):
    uri = f"sqlite:///{tmp_path}/new.db"
    code = f"from longloom.launch.tracking.store import open_store; print(open_store({uri!r}, 'e')[1])"
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == [b"1\n"] * 3


def test_a_moved_folder_keeps_its_run_and_a_copy_gets_its_own(plan, store, tmp_path):
    original = mirrored(plan.run, 1)
    copy = mirrored(RunFolder(shutil.copytree(plan.run.path, tmp_path / "copy")), 2, 3)
    assert mirrored(RunFolder(plan.run.path.rename(tmp_path / "moved")), 2) == original
    assert (history(store, original), history(store, copy)) == ([1, 2], [1, 2, 3])
