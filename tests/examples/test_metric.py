import json
import runpy
import shutil
import subprocess
import sys

import pytest

STORIES = [
    {"prompt": "Ann had a cat.", "text": "The cat ran off. Ann found it."},
    {"prompt": "Bo baked a cake.", "text": "Bo ate the cake."},
    {"prompt": "It was late.", "text": ""},
]
BY_HAND = {"sentence_length": (7 / 2 + 4) / 2, "prompt-copying": (2 + 2) / (7 + 4)}


@pytest.fixture
def example(pytestconfig):
    return pytestconfig.rootpath / "examples" / "metric.py"


@pytest.fixture
def stories(tmp_path):
    path = tmp_path / "stories.jsonl"
    path.write_text("".join(json.dumps(story) + "\n" for story in STORIES))
    return path


def test_it_is_named_from_the_repository(cli, stories, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)
    metrics = "lr-2,examples.metric:sentence_length,examples.metric:PromptCopying"
    found = cli("score", stories, "--metrics", metrics, "--json").json
    assert found["metrics"] == pytest.approx({"lr-2": 0, **BY_HAND})
    assert list(found["intervals"]) == list(found["signatures"]) == ["lr-2", *BY_HAND]


def test_a_copy_is_named_from_the_working_folder(example, stories, tmp_path):
    shutil.copy(example, tmp_path)
    metrics = "metric:sentence_length,metric:PromptCopying"
    command = [sys.executable, "-P", "-m", "longloom", "score", stories, "--metrics", metrics, "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["metrics"] == pytest.approx(BY_HAND)


def test_it_runs_and_is_short(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert f"prompt-copying   {5 / 19:.4f}" in capsys.readouterr().out
    assert len(example.read_text().splitlines()) < 60
