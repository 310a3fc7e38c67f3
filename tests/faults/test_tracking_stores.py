"""MLflow's stores as they really behave: plug-ins, deleted experiments, Databricks and the host check."""

import json
import logging
import shutil
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

from longloom.launch.follower import Follower
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.tracking.parent import ParentRun
from longloom.launch.tracking.store import open_store
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.run_folder import EVALUATION_FORMAT, RunFolder
from tests.mlflow_server import MlflowServer
from tests.samples import begun, tiny_recipe

AZURE = "azureml://region.example.invalid/mlflow/v1.0/subscriptions/0/workspaces/lab"
SAGEMAKER = "arn:aws:sagemaker:us-west-2:000000000000:mlflow-tracking-server/lab"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def plan(corpus, tmp_path, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    return begun(tiny_recipe(corpus, tmp_path / "run", tracking__experiment=tmp_path.name))


def synced(run, *steps, experiment="tests"):
    for step in steps:
        run.metrics.append({"step": step, "loss": 1 / step})
    mirror = Mirror(run, experiment)
    mirror.sync()
    return mirror.run_id


def history(store, run_id, key="loss"):
    return sorted(point.step for point in MlflowClient(store).get_metric_history(run_id, key))


@pytest.mark.parametrize(("uri", "package"), [(AZURE, "azureml-mlflow"), (SAGEMAKER, "sagemaker-mlflow")])
def test_a_clouds_store_without_its_plugin_stops_no_training(plan, monkeypatch, caplog, uri, package):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with Mirror(plan.run, "tests").following():
        pass
    assert f"pip install {package}" in caplog.text and "longloom sync" in caplog.text


@pytest.mark.parametrize("uri", [AZURE, SAGEMAKER, "labstore://runs"])
def test_a_store_that_a_plugin_provides_gets_the_figures(plan, store, tmp_path, monkeypatch, uri):
    """The plug-in is installed as MLflow's are, by an entry point, and keeps its runs in SQLite."""
    from mlflow.tracking._tracking_service.utils import _tracking_store_registry as registry

    open_store(store, "tests")
    (tmp_path / "lab_plugin.py").write_text(
        "from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore\n"
        f"def build(store_uri, artifact_uri): return SqlAlchemyStore({store!r}, {tmp_path.as_uri()!r})\n"
    )
    (installed := tmp_path / "lab_plugin-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: lab-plugin\nVersion: 1\n")
    scheme = uri.partition(":")[0]
    (installed / "entry_points.txt").write_text(f"[mlflow.tracking_store]\n{scheme} = lab_plugin:build\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registry", dict(registry._registry))
    registry.register_entrypoints()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert history(store, synced(plan.run, 1, 2)) == [1, 2]


def test_sync_goes_round_a_deleted_experiment_and_leaves_it_deleted(plan, store, cli):
    client, name = MlflowClient(store), plan.recipe.tracking.experiment
    deleted = client.get_run(synced(plan.run, 1, 2, experiment=name)).info.experiment_id
    client.delete_experiment(deleted)
    run_id = cli("sync", plan.run.path, "--json").json["mlflow_run"]
    assert history(store, run_id) == [1, 2]
    assert client.get_experiment(client.get_run(run_id).info.experiment_id).name == f"{name}-2"
    assert client.get_experiment(deleted).lifecycle_stage == "deleted"


def test_an_experiment_deleted_during_training_costs_no_point(plan, store):
    client, mirror = MlflowClient(store), Mirror(plan.run, plan.recipe.tracking.experiment)
    plan.run.metrics.append({"step": 1, "loss": 1.0})
    mirror.sync()
    client.delete_experiment(client.get_run(mirror.run_id).info.experiment_id)
    plan.run.metrics.append({"step": 2, "loss": 0.5})
    mirror.try_sync()
    mirror.sync()
    assert history(store, mirror.run_id) == [1, 2]


@contextmanager
def workspace():
    """On loopback, the calls of Databricks' API that name a user and create an experiment."""
    created = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, code, **content):
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def do_GET(self):
            if self.path.startswith("/api/2.0/preview/scim/v2/Me"):
                self.answer(200, userName="user@example.invalid")
            else:
                self.answer(404, error_code="RESOURCE_DOES_NOT_EXIST", message="Not found.")

        def do_POST(self):
            created.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["name"])
            self.answer(200, experiment_id="7")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", created
        finally:
            server.shutdown()


def test_databricks_is_given_an_absolute_experiment_name(monkeypatch, tmp_path):
    with workspace() as (url, created):
        monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "none"))
        monkeypatch.setenv("DATABRICKS_HOST", url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "made-up")
        monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")
        open_store("databricks", "longloom")
        open_store("databricks", "/Shared/lab")
    assert created == ["/Users/user@example.invalid/longloom", "/Shared/lab"]


@pytest.mark.slow
def test_a_server_that_refuses_its_name_is_explained_by_doctor_and_sync(plan, tmp_path, cli, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more)
    )
    monkeypatch.setenv("no_proxy", "*")
    with MlflowServer(tmp_path / "server") as server:
        url = server.url.replace("127.0.0.1", "mlflow")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        findings = {found["name"]: found for found in json.loads(cli("doctor", "--json").out)["findings"]}
        refusal = cli("sync", plan.run.path)
    remedy = f"--allowed-hosts {url.removeprefix('http://')}"
    assert findings["tracking"]["status"] == "failed" and remedy in findings["tracking"]["remedy"]
    assert refusal.code == 2 and remedy in " ".join(refusal.err.split())


def test_a_moved_folder_keeps_its_run_though_a_new_run_has_its_old_place(plan, corpus, store, tmp_path):
    original = synced(plan.run, 1)
    moved = RunFolder(plan.run.path.rename(tmp_path / "moved"))
    newcomer = synced(begun(tiny_recipe(corpus, tmp_path / "run")).run, 7)
    assert synced(moved, 2) == original != newcomer
    assert history(store, original) == [1, 2]


def test_a_copy_gets_its_own_run_though_the_original_went_on_and_is_gone(plan, store, tmp_path):
    original = synced(plan.run, 1)
    copy = RunFolder(shutil.copytree(plan.run.path, tmp_path / "copy"))
    synced(plan.run, 2, 3)
    shutil.rmtree(plan.run.path)
    assert history(store, synced(copy, 4)) == [1, 4]
    assert history(store, original) == [1, 2, 3]


def test_a_copied_study_gets_its_own_parent_run(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    (study := tmp_path / "study").mkdir()

    def run_of(folder):
        return ParentRun(folder, "tests", "study", {}).connect()

    original = run_of(study)
    assert run_of(shutil.copytree(study, tmp_path / "copy")) != original
    assert run_of(study.rename(tmp_path / "moved")) == original


def test_a_missing_metric_has_no_point_and_is_printed_as_such(plan, store, caplog):
    caplog.set_level(logging.INFO)
    metrics = {"ppl": 9.0, "order-auc": None}

    def keep(run, label=""):
        run.evaluations.mkdir()
        content = {"label": "", "step": 10, "settings": {}, "metrics": metrics}
        EVALUATION_FORMAT.write(run.evaluations / "step-00000010.json", content)

    findings = SimpleNamespace(metrics=metrics, store=keep)
    plan.run.checkpoints.commit(Progress(10, 10), lambda folder: None)
    Follower(plan, SimpleNamespace(evaluate=lambda request, report: findings)).evaluate_newest(lambda: None)
    assert "Step 10: ppl 9, order-auc n/a" in caplog.text
    assert MlflowClient(store).get_run(synced(plan.run)).data.metrics == {"ppl": 9.0}
