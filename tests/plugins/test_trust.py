"""Only what the user names is imported, whatever a stored file names."""

import json
import shutil
import sys
from pathlib import Path

import mlflow
import pytest

import longloom
from longloom.errors import InputError

MODULE = "their_code"
SOURCE = """
import longloom
from tests.plugins.own_code import cross_entropy, letters, only_a


class Theirs(longloom.TextTask):
    class Keys:
        size: int = 1
"""
KEYS = {
    "task": {"task": f"{MODULE}:Theirs", "size": 2},
    "others": {"objectives": f"{MODULE}:cross_entropy", "sampling.rules": f"{MODULE}:only_a"},
}


@pytest.fixture(scope="module")
def received(corpus, tmp_path_factory):
    """A folder with two runs, and the code that they name."""
    folder = tmp_path_factory.mktemp("received")
    (folder / f"{MODULE}.py").write_text(SOURCE)
    common = {"steps": 1, "cluster": "none", "sampling.max_tokens": 8, "tracking.enabled": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("sys.path", list(sys.path))
        for name, keys in KEYS.items():
            metrics = {"evaluation.metrics": f"ppl,{MODULE}:letters"}
            longloom.train("tiny/hint", data=corpus, out=name, progress=False, **keys, **metrics, **common)
    del sys.modules[MODULE]
    return folder


@pytest.fixture(autouse=True)
def _in_reach(received, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(received, tmp_path / "copy"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    yield
    sys.modules.pop(MODULE, None)


@pytest.mark.parametrize(
    "command",
    [
        "generate task Go.",
        "generate others Go.",
        "evaluate task CORPUS --cluster none",
        "evaluate others CORPUS --cluster none --metrics d-1",
        "evaluate --follow task --cluster none",
        "evaluate --follow others --cluster none",
        "analyse task CORPUS",
    ],
)
def test_what_needs_the_code_is_refused_until_it_is_named(cli, corpus, command):
    words = [corpus.path if word == "CORPUS" else word for word in command.split()]
    for more in ([], ["--plugin", "another_module"]):
        refused = cli(*words, *more)
        assert refused.code == 2 and f"--plugin {MODULE}" in refused.err and MODULE not in sys.modules
    allowed = cli(*words, "--plugin", MODULE)
    assert allowed.code == 0, allowed.err
    assert MODULE in sys.modules


@pytest.mark.parametrize(
    "command",
    [
        "compare task --split val --out report",
        "compare others --split val --metrics letters",
        "sync task",
        "recipes task/recipe.yaml",
        "generate others Go. --rule none",
        "evaluate others CORPUS --cluster none",
        "train tiny/hint init=task data=CORPUS out=next steps=1 cluster=none evaluation.actors=0",
    ],
)
def test_what_does_not_need_the_code_imports_none(cli, corpus, command):
    outcome = cli(*command.replace("CORPUS", str(corpus.path)).split())
    assert outcome.code == 0, outcome.err
    assert MODULE not in sys.modules


def test_a_stored_metric_is_left_out_aloud_or_else_named(cli, corpus):
    command = "evaluate", "others", corpus.path, "--cluster", "none", "--json"
    without = cli(*command)
    assert list(without.json["metrics"]) == ["ppl"] and f"--plugin {MODULE}" in without.err
    assert cli(*command, "--plugin", MODULE).json["metrics"]["letters"] == 5


def test_a_comparison_says_that_only_one_system_has_a_rule(cli):
    notes = cli("compare", "task", "others", "--split", "val", "--json").json["notes"]
    assert any(f"sampling.rules differs (none for task; {MODULE}:only_a@" in n for n in notes)


def test_python_and_mlflow_refuse_too():
    for load in (longloom.load, mlflow.pyfunc.load_model):
        with pytest.raises(InputError, match=MODULE):
            load("task/model")
    assert MODULE not in sys.modules
    assert isinstance(longloom.load("task", plugins=MODULE).generate("Go."), str)


def test_a_card_with_a_value_of_the_wrong_type_names_the_key():
    card = Path("others/model/longloom.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"sampling": {"top_p": "high"}}))
    with pytest.raises(InputError, match=r"damaged \(sampling.top_p: .* number"):
        longloom.load("others")


def test_a_cards_base_is_one_of_our_names_and_no_import_path():
    card = Path("task/model/longloom.json")
    card.write_text(json.dumps(json.loads(card.read_text()) | {"base": f"{MODULE}:Theirs"}))
    with pytest.raises(InputError, match="damaged"):
        longloom.load("task")
    assert MODULE not in sys.modules
