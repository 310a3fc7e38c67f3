"""Bad input: exit code 2 and one message, before any cluster starts, with nothing left behind."""

import shutil
import socket
import subprocess
import sys

import pytest

from longloom.launch.evaluation import stored_model
from longloom.launch.ray import training
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, tiny_recipe


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    def no_cluster(address):
        pytest.fail("A cluster was started.")

    monkeypatch.setattr(training, "ray_cluster", no_cluster)
    monkeypatch.setattr(stored_model, "ray_cluster", no_cluster)
    monkeypatch.chdir(tmp_path)


def refused(outcome, message):
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.count("Error: ") == 1 and message in outcome.err and "hush" not in outcome.err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=2", "'steps'"),
        ("data=nowhere", "nowhere"),
        ("data=", "no 'data'"),
        ("out=", "no 'out'"),
        ("init=nowhere", "no Longloom model"),
        ("backbone=.", "config.json"),
        ("backbone=./no/such/folder", "is no folder"),
        ("teacher=.", "teacher"),
        ("workers=100000", "workers is 100000"),
        ("threads=100000", "threads is 100000"),
        ("evaluation.actors=100000", "actors is 100000"),
        ("init=", "init is empty"),
        ("evaluation.gpus=1 evaluation.actors=100", "with the actors' own"),
        ("deepspeed=nowhere.json", "nowhere.json"),
        ("out=http://127.0.0.1/run", "can only be read"),
        ("init=http://127.0.0.1/run", "A model cannot be read from"),
        ("data=ftp://me:hush@127.0.0.1/corpus", "Cannot use ftp://127.0.0.1/corpus"),
        ("out=s3://key:hush@bucket/run", "takes no credentials"),
        ("lanes=1 workers=2", "at most lanes"),
        ("random_model.heads=5", "multiple"),
        ("evaluation.metrics=pple", "'ppl'"),
        ("out=session/runtime_resources/working_dir_files/_ray_pkg_1/run", "Ray deletes"),
    ],
)
def test_train(cli, corpus, tmp_path, override, message):
    refused(cli("train", "tiny/hint", f"data={corpus.path}", "out=runs/a", *override.split()), message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("uri", "message"),
    [("./mlruns", "no server or database"), ("sqlite:///working_dir_files/x/mlflow.db", "Ray deletes")],
)
def test_a_tracking_store_that_cannot_serve(cli, corpus, tmp_path, monkeypatch, uri, message):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    refused(cli("train", "tiny/hint", f"data={corpus.path}", "out=run"), message)
    assert not list(tmp_path.iterdir())


def test_a_bucket_that_is_missing_and_a_run_in_one_that_comes_to_nothing(cli, corpus, s3):
    refused(cli("train", "tiny/hint", f"data={corpus.path}", "out=s3://no-such-bucket/run"), "no such bucket")
    refused(cli("train", "tiny/hint", "data=nowhere", f"out={s3}"), "nowhere")
    assert not s3.exists()


def test_a_damaged_shard_is_named(cli, corpus, exported, tmp_path):
    for shard in shutil.copytree(corpus.path, tmp_path / "corpus").glob("*-000001.tar"):
        shard.write_bytes(shard.read_bytes()[:1024])
    refused(cli("train", "tiny/hint", "data=corpus", "out=run"), "train-000001.tar")
    refused(cli("evaluate", exported, "corpus"), "test-000001.tar")


def test_a_folder_of_other_files_is_not_taken_over(cli, corpus, tmp_path):
    (tmp_path / "recipe.yaml").write_text("extends: tiny/hint")
    refused(cli("train", "recipe.yaml", f"data={corpus.path}", "out=."), "is no run folder")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("recipe.yaml", "extends: tiny/hint")
    ]


def test_two_jobs_cannot_write_one_run(cli, corpus, tmp_path):
    begun(tiny_recipe(corpus, tmp_path / "run"))
    with RunFolder(tmp_path / "run").lease("driver"):
        refused(cli("train", "tiny/hint", f"data={corpus.path}", "out=run"), "Another job")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split tset", "'test'"),
        ("--metrics blue", "blue"),
        ("--top-p 2", "top_p"),
        ("--precision half", "precision"),
        ("--out no/such/folder.jsonl", "--out"),
    ],
)
def test_evaluate(cli, corpus, exported, options, message):
    refused(cli("evaluate", exported, corpus.path, *options.split()), message)


def test_evaluate_checks_the_tracking_store_before_it_works(cli, corpus, exported, tmp_path, monkeypatch):
    shutil.copytree(exported, begun(tiny_recipe(corpus, tmp_path / "run")).run.model)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "file:./mlruns")
    refused(cli("evaluate", "run", corpus.path), "MLFLOW_TRACKING_URI")


def test_generate(cli, exported, tmp_path):
    (tmp_path / "prompts.txt").write_text("One.\n\nThree.\n")
    refused(cli("generate", exported), "either")
    refused(cli("generate", exported, "caf\udce9"), "UTF-8")
    refused(cli("generate", exported, " "), "empty")
    refused(cli("generate", exported, "--input", "prompts.txt"), "line 2")
    refused(cli("generate", "nowhere", "One."), "no such folder")


def test_ui_sync_and_bench(cli, tmp_path):
    refused(cli("ui"), "no MLflow store")
    refused(cli("sync", "."), "no run folder")
    refused(cli("bench", "train", "--cases", "finetune"), "'fine-tune'")
    (tmp_path / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused(cli("ui", "--port", taken.getsockname()[1]), "--port")


@pytest.mark.parametrize(
    ("code", "also_heavy"),
    [("cli.main(['--help'])", {"numpy", "rich"}), ("cli.full_app()(['--help'])", set())],
)
def test_help_lists_the_commands_and_imports_no_heavy_library(code, also_heavy):
    heavy = {"torch", "ray", "mlflow", "nltk", "transformers", *also_heavy}
    setup = f"import atexit, sys; atexit.register(lambda: print({heavy} & set(sys.modules)))"
    program = f"{setup}; from longloom.launch.cli import main as cli; {code}"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert said.endswith("set()\n") and all(f"  {name} " in said for name in ("prepare", "train", "bench"))
