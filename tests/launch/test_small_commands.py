import os
import subprocess
import sys

import pytest
import yaml

import longloom
from longloom.trainer.recipe_files import load_recipe


def test_the_version(cli):
    assert cli("--version").out == f"longloom {longloom.__version__}\n"


def test_every_recipe_is_listed_with_its_purpose(cli):
    listed = cli("recipes", "--json").json["recipes"]
    assert listed["hint/roc-gpt-2"] == "On ROCStories. The GPT-2 baseline." and "cluster/ray" not in listed
    assert all(purpose.endswith(".") for purpose in listed.values())
    assert "tiny/big-bird" in cli("recipes").out


def test_a_recipe_is_shown_resolved_and_can_be_saved(cli, tmp_path):
    shown = cli("recipes", "tiny/big-bird", "steps=7").out
    values = yaml.safe_load(shown)
    assert (values["steps"], values["task"], values["random_model"]["width"]) == (7, "big-bird", 32)
    assert "hint" not in values and "bleu" in values["evaluation"]["metrics"]
    (tmp_path / "mine.yaml").write_text(shown)
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe("tiny/big-bird", ["steps=7"])
    own = cli("recipes", "tiny/hint", "task=tests.plugins.own_code:NextByte", "--json").json["recipe"]
    assert own["width"] == 8


@pytest.mark.parametrize(
    ("words", "offer"),
    [
        (["recipes", "hint/rok"], "'hint/roc'"),
        (["recipes", "hint/roc", "stpes=3"], "'steps'"),
        (["trian"], "'train'"),
    ],
)
def test_a_slip_gets_the_nearest_name(cli, words, offer):
    outcome = cli(*words)
    assert outcome.code == 2 and f"Did you mean {offer}" in outcome.err


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("tra", ["train", "translate"]),
        ("train tiny/j", ["tiny/judge"]),
        ("train tiny/hint evaluation.ac", ["evaluation.actors="]),
        ("evaluate --plu", ["--plugin"]),
    ],
)
def test_the_shell_completes_commands_recipes_keys_and_options(typed, offered):
    asked = {"COMP_WORDS": f"longloom {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | asked | {"_LONGLOOM_COMPLETE": "complete_bash"}
    done = subprocess.run([sys.executable, "-m", "longloom"], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == offered, done.stderr
