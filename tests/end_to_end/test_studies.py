"""Studies from files to tables, on Ray and with MLflow."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from longloom import configs
from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.samples import losses

SAMPLE = Path(configs.__file__).parent / "demo" / "sample"
TINY = ["scale=tiny", f"data={SAMPLE / 'stories.csv'}", "data.split=80/10/10", f"books={SAMPLE / 'books'}"]


def states(summary, state):
    return [stage["name"] for stage in summary["stages"] if stage["state"] == state]


def outputs(summary):
    return {stage["name"]: Path(stage["output"]) for stage in summary["stages"]}


def test_a_study_of_two_systems_runs_once(cli, shared_ray, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "hint/table-2", "scale=tiny", f"data={corpus.path}", f"books={corpus.path}"]
    command += ["systems=BART,HINT,Golden", "metrics=ppl,b-1,lr-2,d-4", "--json"]
    first = cli(*command).json
    assert len(states(first, "done")) == 7 and first["systems"] == ["BART", "HINT", "Golden"]
    runs = outputs(first)
    assert losses(runs["post-train HINT, seed 0"], "loss_order")
    assert losses(runs["fine-tune HINT, seed 0"])[1] != losses(runs["fine-tune BART, seed 0"])[1]
    assert all(Path(path).stat().st_size for path in first["reports"].values())

    client, experiment = open_store(f"sqlite:///{tmp_path}/mlflow.db", "longloom")
    children = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{first['mlflow_run']}'")
    named = {(run.data.tags["phase"], run.data.tags["study.hint-table-2-tiny"]): run for run in children}
    assert set(named) == {("fine-tune", "BART"), ("post-train", "HINT"), ("fine-tune", "HINT")}
    assert {run.info.status for run in (*children, client.get_run(first["mlflow_run"]))} == {"FINISHED"}
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(first["mlflow_run"])]

    by_id = [f"{system}={named['fine-tune', system].info.run_id}" for system in ("BART", "HINT")]
    by_folder = [f"{system}={runs[f'fine-tune {system}, seed 0']}" for system in ("BART", "HINT")]
    assert cli("compare", *by_id, "--json").json == cli("compare", *by_folder, "--json").json
    assert cli("compare", first["results"], "--json").json.items() >= first["comparison"].items()

    shutil.rmtree(runs["post-train HINT, seed 0"])  # No finished stage needs it any more.
    weights = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    second = cli(*command).json
    assert not states(second, "done") and states(second, "not needed") == ["post-train HINT, seed 0"]
    assert weights == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert (second["comparison"], second["mlflow_run"]) == (first["comparison"], first["mlflow_run"])


OWN_CODE = """
import longloom

def letters(sample):
    return len(sample.text)

class Small(longloom.Objective):
    def forward(self, predictions):
        return predictions.states.pow(2).mean(-1)

class Retell(longloom.TextTask):
    class Keys:
        repeats: int = 3

    @staticmethod
    def texts(record, keys):
        return record["prompt"], record["sentences"] * keys.repeats
"""
OWN_STUDY = """
extends: hint/table-2
paper: ""
settings: {baseline: plain, metrics: [d-4, "in_a_study:letters"], small.weight: 0.5}
systems:
  plain: {fine-tune: hint/roc}
  with objective: {fine-tune: hint/roc objectives=in_a_study:Small}
  own task: {fine-tune: hint/roc task=in_a_study:Retell repeats=1}
  Golden: {}
"""


@pytest.mark.slow
def test_a_study_runs_a_users_code_and_its_results_open_without_it(
    cli, shared_ray, corpus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    code = tmp_path / "in_a_study.py"
    code.write_text(OWN_CODE)
    Path("own.yaml").write_text(OWN_STUDY)
    command = ["reproduce", "own.yaml", "scale=tiny", f"data={corpus.path}", "--json"]
    outcome = cli(*command, "own-task.fine-tune.repeats=2")
    assert outcome.code == 2 and "different references" in outcome.err
    assert not (tmp_path / "studies" / "runs").exists()

    summary = cli(*command).json
    runs = outputs(summary)
    assert losses(runs["fine-tune with objective, seed 0"], "loss_small")
    assert "weight: 0.5" in (runs["fine-tune with objective, seed 0"] / "recipe.yaml").read_text()
    assert "task: in_a_study:Retell" in (runs["fine-tune own task, seed 0"] / "recipe.yaml").read_text()
    table = Path(summary["reports"]["markdown"]).read_text()
    assert "letters" in table and "own task" in table

    def in_a_new_process(*arguments):
        done = subprocess.run([sys.executable, "-m", "longloom", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    code.write_text(OWN_CODE.replace("len(sample.text)", "len(sample.text.strip('.'))"))
    again = states(in_a_new_process(*command, "--dry-run"), "to do")
    assert len(again) == 4 and all(name.startswith("evaluate") for name in again)

    code.write_text("open('imported', 'w').close()")
    assert in_a_new_process("compare", summary["results"], "--json").items() >= summary["comparison"].items()
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ("metrics=ppl,b1", "Did you mean 'b-1'"),
        ("backbone=no/such", "no/such"),
        ("deepspeed=none.json", "none.json"),
        ("evaluation.actors=1 evaluation.metrics=lr2", "Did you mean 'lr-2'"),
    ],
)
def test_bad_input_is_found_before_any_stage(cli, corpus, tmp_path, monkeypatch, wrong, said):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    given = ["scale=tiny", f"data={corpus.path}", "systems=BART", "metrics=ppl", *wrong.split()]
    outcome = cli("reproduce", "hint/table-2", *given)
    assert outcome.code == 2 and said in outcome.err
    assert not (tmp_path / "studies" / "runs").exists()


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_every_study_runs_to_its_table(cli, shared_ray, parallel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for study, rows, stages in (
        ("table-2", 13, 36),
        ("table-6", 3, 3),
        ("table-7", 6, 15),
        ("table-3", 11, 22),
    ):
        other_corpus = ["data.split=70/15/15"] * (study == "table-3")
        summary = cli("reproduce", f"hint/{study}", *TINY, *other_corpus, "--json").json
        table = Path(summary["reports"]["markdown"]).read_text()
        assert len(summary["systems"]) == rows and len(states(summary, "done")) == stages
        assert all(name.partition("&")[0] in table for name in summary["systems"])
    summary = cli("reproduce", "big-bird/table-1", "scale=tiny", f"data={parallel.path}", "--json").json
    assert "29.6" in Path(summary["reports"]["markdown"]).read_text()


@pytest.mark.slow
def test_several_workers_and_actors_give_the_same_scores(cli, shared_ray, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "hint/table-2", "scale=tiny", f"data={corpus.path}", "systems=BART", "dropout=0"]
    command += ["metrics=ppl,b-1", "evaluation.metrics=ppl", "--json"]
    found = []
    for more in (["out=alone"], ["out=spread", "workers=2", "zero=2", "evaluation.actors=2"]):
        run = RunFolder(outputs(cli(*command, *more).json)["fine-tune BART, seed 0"])
        found += [stored["metrics"] for _, stored in run.stored_evaluations() if stored["label"]]
    assert found[0] == pytest.approx(found[1], rel=1e-4) and run.own_evaluations()


@pytest.mark.slow
def test_a_failed_stage_holds_back_only_what_needs_it(cli, shared_ray, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["reproduce", "hint/table-2", "scale=tiny", f"data={corpus.path}", "metrics=ppl"]
    command += ["systems=seq2seq,bart", "seq2seq.fine-tune.lr=1e30", "tracking.enabled=false"]
    outcome = cli(*command)
    assert outcome.code == 1 and "fine-tune Seq2Seq, seed 0: Training stopped at step" in outcome.err
    left = states(cli(*command, "--dry-run", "--json").json, "to do")
    assert left == ["fine-tune Seq2Seq, seed 0", "evaluate Seq2Seq, seed 0"]


@pytest.mark.slow
def test_a_study_in_object_storage_is_stopped_and_goes_on(corpus, s3, tmp_path):
    command = [sys.executable, "-m", "longloom", "reproduce", "hint/table-2", "scale=tiny", "systems=BART"]
    steps = 4000  # A worker hears of the stop at its second look at the store, which may be 1,200 steps in.
    command += [f"data={corpus.path}", f"out={s3}", "metrics=ppl", f"steps={steps}", "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        while first.poll() is None and not any(
            (RunFolder(p).status() or [0])[0] for p in (s3 / "runs").glob("*")
        ):
            time.sleep(0.2)
        os.kill(first.pid, signal.SIGTERM)
        said = first.communicate()[1]
    assert first.returncode == 143, said
    (run,) = map(RunFolder, (s3 / "runs").glob("*"))
    assert 0 < run.checkpoints.latest().step < steps
    summary = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert list(losses(run.path)) == list(range(1, steps + 1))
    compared = [sys.executable, "-m", "longloom", "compare", summary["results"], "--json"]
    again = json.loads(subprocess.run(compared, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert again.items() >= summary["comparison"].items()
