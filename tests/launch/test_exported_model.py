import shutil

import mlflow.pyfunc
import pytest
import yaml
from markdown_it import MarkdownIt

import longloom
from longloom.eval.judges import load_judge
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.record.model_readme import describe_export
from tests.analysed import story_run
from tests.judges import lively_judge
from tests.samples import save_model, translation_task


def test_an_export_has_a_card_that_follows_its_evaluations_and_loads_in_mlflow(cli, corpus, tmp_path):
    run = story_run(corpus, tmp_path / "run", 0, tracking__enabled=False, tracking__experiment="<b>\n```\n")
    weights = shutil.move(run.model, tmp_path / "weights")
    run.checkpoints.commit(Progress(1, 1), lambda to: shutil.copytree(weights, to, dirs_exist_ok=True))
    run.metrics.append({"step": 1, "val_loss": 2.125})
    run.export(1)
    card = run.model / "README.md"
    assert "2.125" in card.read_text() and corpus.fingerprint in card.read_text()
    found = cli("evaluate", run.path, corpus.path, "--metrics=ppl", "--actors=0", "--json").json
    *_, figures, recipe = (t.content for t in MarkdownIt().parse(card.read_text()) if t.type == "fence")
    assert figures.split()[-4:] == [
        "test-9",
        "ppl",
        f"{found['metrics']['ppl']:.4g}",
        found["signatures"]["ppl"],
    ]
    stored = yaml.safe_load(run.recipe.read_text())
    assert yaml.safe_load(recipe) == stored | {"data": corpus.path.name, "out": "run"}

    served = mlflow.pyfunc.load_model(str(shutil.copytree(run.model, tmp_path / "moved")))
    settings, prompts = {"seed": 3, "max_tokens": 12}, ["Go.", "Stay."]
    assert served.predict(prompts, params=settings) == longloom.load(run.path).generate(prompts, **settings)


def test_a_translator_and_a_judge_load_in_mlflow(parallel, corpus, tmp_path):
    task = translation_task(parallel, decoding__max_iterations=2)
    translator, judge = save_model(task, task.build_model(), tmp_path / "translator"), tmp_path / "judge"
    lively_judge(corpus, judge)
    for folder in (translator, judge):
        describe_export(folder, {}, {}, [])
    text = "One cat. Two hats."
    assert mlflow.pyfunc.load_model(str(translator)).predict([text]) == [
        longloom.load(translator).translate(text)
    ]
    expected = load_judge(judge, "relatedness").scores(["One cat."], ["Two hats."])
    assert mlflow.pyfunc.load_model(str(judge)).predict([text]) == pytest.approx(expected)
