"""From a CSV to stories, through the commands, on the tests' shared Ray."""

import csv
import json

from mlflow import MlflowClient

import longloom
from longloom.trainer.run_folder import RunFolder
from tests.samples import losses, stories

METRICS = {"ppl", "b-1", "b-2", "lr-2", "sr-1", "d-4"}


def test_prepare_train_evaluate_and_generate(shared_ray, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "stories.csv").open("w", newline="") as file:
        rows = [[story["prompt"], *story["sentences"]] for story in stories(60, sizes=(4,))]
        csv.writer(file).writerows([[f"sentence{n}" for n in range(1, 6)], *rows])
    prepared = cli("prepare", "stories", "stories.csv", "--split=80/10/10", "--out=corpus", "--json").json

    command = [
        "train",
        "tiny/hint",
        "data=corpus",
        "out=run",
        "steps=150",
        "lr=1e-2",
        "checkpoint_every=75",
        "--json",
    ]
    trained = cli(*command).json
    assert trained["step"] == 150 and set(trained["metrics"]) >= METRICS | {"loss", "val_loss"}
    assert trained["metrics"]["ppl"] < 4, "Untrained, it is about 260."
    assert 150 in losses("run", "ppl") and list(losses("run")) == list(range(1, 151))
    assert cli(*command).json == trained

    teller = longloom.load("run/model", precision="fp32")
    texts = cli("generate", "run", "Day 9 began.", "--precision=fp32", "--json").json["texts"]
    assert texts == [teller.generate("Day 9 began.")]
    assert " ".join(teller.generate(["Day 9 began."] * 10)).count(".") >= 20  # One story may end early.
    options = ["--limit=5", "--metrics=ppl,b-1", "--out=test.jsonl", "--json"]
    evaluated = cli("evaluate", "run", "corpus", *options).json
    assert evaluated["metrics"]["b-1"] > 0.2 and len((tmp_path / "test.jsonl").read_text().splitlines()) == 5

    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("longloom").experiment_id])
    assert (run.info.run_id, run.info.status) == (trained["mlflow_run"], "FINISHED")
    assert (
        run.data.params["corpus_fingerprint"] == prepared["fingerprint"] and run.data.params["lr"] == "0.01"
    )
    assert run.data.params["code_version"].startswith(longloom.__version__)
    assert run.data.metrics["test-5/ppl"] == evaluated["metrics"]["ppl"]
    for key in ("loss", "loss_lm", "loss_order", "loss_similarity", "tokens_per_second", *METRICS):
        points = sorted(
            (point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)
        )
        assert points == sorted(losses("run", key).items()) != []
    assert "samples/step-00000150.jsonl" in [
        file.path for file in client.list_artifacts(run.info.run_id, "samples")
    ]
    sample = (RunFolder("run").samples / "step-00000150.jsonl").read_text().splitlines()[0]
    assert json.loads(sample)["prompt"].startswith("Day")


def test_a_request_that_the_cluster_can_never_meet_fails_at_once(shared_ray, cli, corpus, tmp_path):
    keys = [
        f"data={corpus.path}",
        f"out={tmp_path}/run",
        "tracking.enabled=false",
        "threads=100000",
        "cluster=auto",
    ]
    outcome = cli("train", "tiny/hint", *keys)
    assert outcome.code == 2 and "has room for 0" in outcome.err
    assert not list(tmp_path.iterdir())
