"""A released parallel corpus, translator, judge, GPT-2 run and study open, resume and give the same output.

`outputs.json` holds what the release itself gave. The runs were made in /srv/lab, and so have been moved.
"""

import json
import shutil
from pathlib import Path

import pytest

import longloom
from longloom.data_shards.corpus import Corpus
from longloom.eval.findings import Findings
from longloom.eval.judges import load_judge
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from tests.samples import losses, toy_documents
from tests.training import train_all

STORED = Path(__file__).parent / "0.1.0"
OUTPUTS = json.loads((STORED / "outputs.json").read_text())
CORPORA = {"translator": "parallel", "judge": "corpus", "causal": "corpus"}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def on_test_split(name):
    run = RunFolder(name)
    return Findings.read(run, next(run.evaluations.glob("*-test-*")).stem)


def test_a_parallel_corpus_opens():
    corpus = Corpus("parallel")
    assert list(corpus.records("test")) == toy_documents(3, 3, sizes=(2, 3))
    assert sorted(map(str, corpus.records("train"))) == sorted(map(str, toy_documents(10, sizes=(2, 3))))
    assert corpus.languages == ["en", "de"]


def test_a_translator_translates_the_same():
    sources = [record["source"] for record in Corpus("parallel").records("test")]
    translator = longloom.load("translator", precision="fp32")
    translated = translator.translate_documents(sources, end_penalty=4, max_iterations=3)
    assert [document.sentences for document in translated] == OUTPUTS["translations"]


def test_a_judge_judges_the_same():
    records = list(Corpus("corpus").records("test"))
    prompts, texts = [r["prompt"] for r in records], [" ".join(r["sentences"]) for r in records]
    assert load_judge("judge", "order").scores(prompts, texts) == pytest.approx(OUTPUTS["judge"], abs=3e-6)


def test_another_backbone_writes_the_same():
    samples = on_test_split("causal").samples
    written = longloom.load("causal", precision="fp32").generate([story["prompt"] for story in samples])
    assert written == [story["text"] for story in samples]


@pytest.mark.parametrize("name", CORPORA)
def test_an_evaluation_gives_its_stored_figures_again(cli, name):
    stored, judge = on_test_split(name), ["--order=judge"] * (name == "causal")
    found = cli("evaluate", name, CORPORA[name], *judge, "--actors=0", "--precision=fp32", "--json").json
    assert "end_penalty" in Path(name, "model", "MLmodel").read_text()
    assert found["metrics"].keys() == stored.metrics.keys()
    for metric, value in stored.metrics.items():
        assert found["metrics"][metric] == (None if value is None else pytest.approx(value, rel=1e-4))


def test_each_run_goes_on_with_the_losses_that_the_release_gives(shared_ray, tmp_path):
    before, resumed = {name: losses(name) for name in CORPORA}, OUTPUTS["resumed"]
    recipes = [
        load_recipe(f"{name}/recipe.yaml", [f"data={corpus}", f"steps={max(resumed[name])}"])
        for name, corpus in CORPORA.items()
    ]
    train_all(recipes, 1, tmp_path)
    for name in CORPORA:
        expected = before[name] | {int(step): loss for step, loss in resumed[name].items()}
        assert losses(name) == pytest.approx(expected, rel=1e-3)


def test_a_study_keeps_its_table_and_does_only_the_stage_that_is_missing(cli, shared_ray):
    command = ["reproduce", "hint/table-2", "scale=tiny", "data=corpus", "books=corpus", "out=study"]
    command += ["systems=BART,HINT,Golden", "metrics=ppl,b-1,lr-2,d-4", "max_tokens=96", "dropout=0"]
    command += ["random_model.width=8", "random_model.layers=1", "tracking.enabled=false", "--json"]
    runs = {name: next(Path("study/runs").glob(f"fine-tune-{name.lower()}-*")) for name in ("BART", "HINT")}
    stored = {name: on_test_split(run).metrics["ppl"] for name, run in runs.items()}
    table = cli("compare", "study/results/hint-table-2-tiny", "--json").out
    assert all(repr(ppl) in table for ppl in stored.values())

    assert [stage for stage in cli(*command).json["stages"] if stage["state"] == "done"] == []
    shutil.rmtree(runs["HINT"] / "evaluations")
    done = [stage["name"] for stage in cli(*command).json["stages"] if stage["state"] == "done"]
    assert done == ["evaluate HINT, seed 0"]
    assert on_test_split(runs["HINT"]).metrics["ppl"] == pytest.approx(stored["HINT"], rel=1e-4)
