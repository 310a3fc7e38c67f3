"""`evaluate --follow`, beside a stand-in for a job that commits checkpoints."""

import threading
import time

import pytest
from mlflow import MlflowClient

from longloom.launch.evaluation import sidecar
from longloom.launch.tracking.mirror import Mirror
from longloom.trainer.record.checkpoint import Progress
from tests.samples import begun, tiny_recipe


@pytest.mark.parametrize("cluster", ["local", "none"])
def test_it_evaluates_as_checkpoints_come_and_logs_to_the_jobs_mlflow_run(
    cluster, shared_ray, corpus, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    plan = begun(tiny_recipe(corpus, tmp_path / "run", evaluation__metrics="ppl"))
    run, weights, mirror = plan.run, plan.task.build_model().state_dict(), Mirror(plan.run, "longloom")
    ended = threading.Event()

    def job():
        with run.lease("driver"), mirror.following():
            run.checkpoints.commit(Progress(10, 10), lambda to: plan.task.save_model(weights, 10, to))
            while not run.own_evaluations() and not ended.is_set():
                time.sleep(0.1)
        run.checkpoints.commit(Progress(20, 10), lambda to: plan.task.save_model(weights, 20, to))

    (thread := threading.Thread(target=job)).start()
    try:
        figures = cli("evaluate", "--follow", run.path, "--cluster", cluster, "--json").json
    finally:
        ended.set()
        thread.join()
    points = MlflowClient(store).get_metric_history(mirror.run_id, "ppl")
    assert sorted(point.step for point in points) == [10, 20] == [line["step"] for line in run.metrics.read()]
    assert figures["step"] == 10 and figures["metrics"]["ppl"] == pytest.approx(points[0].value)


def test_it_gives_up_on_a_run_that_never_begins_or_that_no_job_trains(
    shared_ray, corpus, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(sidecar, "_SECONDS_FOR_A_JOB_TO_START", 0)
    monkeypatch.setattr(sidecar, "_SECONDS_FOR_A_JOB_TO_RETURN", 0)
    outcome = cli("evaluate", "--follow", tmp_path / "run")
    assert outcome.code == 2 and "No run has begun" in outcome.err and not (tmp_path / "run").exists()
    outcome = cli("evaluate", "--follow", begun(tiny_recipe(corpus, tmp_path / "run")).run.path)
    assert outcome.code == 1 and "No job has trained" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--follow", "run", "--limit", 3], "from the run's recipe"),
        (["--follow", "run", "--split", "val"], "from the run's recipe"),
        (["--follow", "run", "--actors", 0], "needs an actor"),
        (["model"], "MODEL and a CORPUS"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(cli, arguments, words):
    outcome = cli("evaluate", *arguments)
    assert outcome.code == 2 and words in outcome.err
