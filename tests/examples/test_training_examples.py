import ast
import math
import runpy
import sys

import pytest
import torch

import longloom
from examples.objective import Unlikelihood
from examples.summarise import word_f1
from tests.processes import ROOT
from tests.samples import losses

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_short_and_uses_public_names_only(example):
    assert len(example.read_text().splitlines()) < 60
    nodes = list(ast.walk(ast.parse(example.read_text())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert [name for name in imported if name.startswith("longloom")] == ["longloom"]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "longloom"} <= set(
        longloom.__all__
    )


def test_unlikelihood_is_the_papers_equation():
    random = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(30, 5, generator=random), torch.randint(5, (30,), generator=random)
    texts = torch.tensor([0] * 4 + [1] * 17 + [2] * 9)
    objective = Unlikelihood(type("Keys", (), {"window": 3}), width=5)
    expected = []
    for row in range(30):
        before = {int(labels[i]) for i in range(max(0, row - 3), row) if texts[i] == texts[row]}
        p = logits[row].softmax(-1)
        expected.append(-sum(math.log(1 - p[token]) for token in before - {int(labels[row])}))
    found = objective(longloom.Predictions(logits, labels, texts, lambda states: states))
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


def test_word_f1_by_hand():
    assert word_f1(longloom.Sample("", "The cat the dog", ["the cat sat"])) == pytest.approx(2 * 2 / 7)


def run_example(name, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, str(corpus.path), "run"])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_objective_runs(corpus, tmp_path, monkeypatch, capsys):
    run_example("objective.py", corpus, tmp_path, monkeypatch)
    assert "loss_unlikelihood" in capsys.readouterr().out
    assert len(losses(tmp_path / "run", "loss_unlikelihood")) == 20


def test_the_task_runs_on_two_ray_workers(shared_ray, corpus, tmp_path, monkeypatch, capsys):
    run_example("summarise.py", corpus, tmp_path, monkeypatch)
    assert "word_f1" in capsys.readouterr().out
    curve = losses(tmp_path / "run")
    assert curve[20] < curve[1] - 0.2 and len(losses(tmp_path / "run", "word_f1")) >= 1
