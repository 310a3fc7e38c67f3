"""Programs keep working, and what a release stored keeps opening. Never edit a release's folder."""

import json
import shutil
from pathlib import Path

import pytest

import longloom
from longloom.eval.analyses import read_analyses
from longloom.eval.findings import Findings
from longloom.eval.human.study import HumanStudy
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from tests.released.surface import surface
from tests.samples import losses, stories
from tests.training import train_all

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.name for path in HERE.glob("[0-9]*")))
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / request.param, tmp_path / "stored"))
    return RunFolder(Path("run").resolve())


def test_every_command_flag_key_and_function_of_a_release_is_still_there():
    recorded, present = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert not recorded - present, "A program that uses these would break."


def test_stored_files_open_and_give_their_stored_figures(cli, run):
    assert cli("inspect", "corpus", "--dump=train", "--json").json["records"] == stories(8)
    stored, probed = Findings.read(run, next(run.stored_evaluations())[0]), read_analyses(run, 2)[0]
    for model in (run.model, run.checkpoints.folder(2)):
        written = longloom.load(model, precision="fp32").generate([s["prompt"] for s in stored.samples])
        assert written == [story["text"] for story in stored.samples]
    apart, exact = shutil.copytree(run.model, "apart"), "--precision=fp32"
    found = cli("evaluate", apart, "corpus", "--metrics=ppl", "--actors=0", exact, "--json").json
    assert found["metrics"]["ppl"] == pytest.approx(stored.metrics["ppl"], rel=1e-5)
    found = cli("probe", apart, "corpus", "--set=probes.jsonl", exact, "--json").json
    assert found["aspects"]["negation"]["incoherent_ppl"] == pytest.approx(
        probed.metrics["negation/incoherent_ppl"], rel=1e-5
    )
    assert cli("compare", "run", "--json").json["analyses"]["probes"]["set"] == found["set"]
    assert [sorted(task.compared.writers) for task in HumanStudy.read(Path("study.key.json")).tasks] == [
        ["a", "b"]
    ] * 3


def test_a_stored_run_goes_on_training(shared_ray, run, tmp_path):
    before = losses(run.path)
    train_all([load_recipe(run.recipe, ["steps=3"])], 1, tmp_path)
    assert losses(run.path) == before | {3: pytest.approx(before[2], abs=0.2)}
    assert run.checkpoints.steps() == [2, 3]


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("corpus/manifest.json", ["inspect", "corpus"]),
        ("run/model/longloom.json", ["generate", "run", "Go."]),
        ("run/run.json", ["train", "run/recipe.yaml"]),
        ("run/checkpoints/*/checkpoint.json", ["train", "run/recipe.yaml"]),
        ("run/evaluations/*.json", ["compare", "run"]),
        ("run/analyses/*.json", ["compare", "run"]),
        ("study.key.json", ["human", "import", "study.key.json", "study.key.json"]),
    ],
)
def test_a_newer_format_is_refused_by_name(cli, run, pattern, command):
    content = json.loads((file := next(Path().glob(pattern))).read_text())
    file.write_text(json.dumps(content | {"format_version": 99}))
    outcome = cli(*command)
    assert (
        outcome.code == 2 and f"{file.name} has version 99 of the {content['format']} format" in outcome.err
    )
