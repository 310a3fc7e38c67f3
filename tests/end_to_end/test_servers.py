"""A run whose corpus and folder are in MinIO and whose record is in an `mlflow server`."""

import time

import pytest

from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import assert_mirrored, assert_same_run, training
from tests.mlflow_server import MlflowServer, compared_curves
from tests.processes import LONGLOOM, running
from tests.samples import losses
from tests.servers import SECRET, upload

pytestmark = pytest.mark.slow

STEPS = 400
KEYS = [f"steps={STEPS}", "checkpoint_every=40", "evaluation.limit=4", "threads=1"]


def test_training_outlasts_an_outage_of_each_server(corpus, s3_server, s3, tmp_path):
    data, run = upload(corpus.path, s3 / "corpus"), RunFolder(s3 / "remote")
    with MlflowServer(tmp_path / "mlflow") as mlflow:
        with_login = mlflow.url.replace("//", f"//me:{SECRET}@")
        settings = {"MLFLOW_TRACKING_URI": with_login, "LONGLOOM_NODE_CACHE": str(tmp_path / "cache")}
        command = training(corpus, f"data={data}", f"out={run.path}", *KEYS)
        with running(command, tmp_path, **settings) as job:
            job.wait_until(run.checkpoints.steps)
            mlflow.stop()
            step = max(losses(run.path))
            job.wait_until(lambda: max(losses(run.path)) > step + 20 and "longloom sync" in job.err)

            assert run.checkpoints.latest().step < STEPS
            s3_server.stop()
            try:
                time.sleep(20)
                mlflow.start()
                assert job.process.poll() is None, job.err
            finally:
                s3_server.start()
            result = job.result()
        assert "s3://tests does not answer" in job.err and "restarted" not in job.err
        output = job.err + job.out
        assert result["metrics"]["ppl"] > 1 and result["model"] == f"{run.path}/model"
        assert_mirrored(run.path, mlflow.url, result["mlflow_run"])

        with running(
            [*LONGLOOM, "evaluate", str(run.path), str(data), "--actors=0", "--json"], tmp_path, **settings
        ) as job:
            assert job.result()["step"] == result["best_step"]
        with running(
            training(corpus, "out=local", *KEYS, "evaluation.actors=0"), tmp_path, **settings
        ) as job:
            local = job.result()["mlflow_run"]
        assert_same_run(run.path, tmp_path / "local")

        client, _ = open_store(mlflow.url, "longloom")
        assert "test-9/ppl" in client.get_run(result["mlflow_run"]).data.metrics
        stored = [file.read_bytes() for file in (tmp_path / "mlflow").rglob("*") if file.is_file()]
        stored += [file.read_bytes() for file in run.path.iterdir() if file.is_file()]
        assert not any(SECRET.encode() in content for content in (*stored, output.encode()))
        drawn = compared_curves(mlflow.url, [result["mlflow_run"], local], "loss", tmp_path / "compared.png")
    assert set(drawn) == {"remote", "local"} and min(drawn.values()) > 100
