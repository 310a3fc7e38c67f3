import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out.txt").write_text("a b c d a b c d\n\nw x y z\n")
    Path("ref.txt").write_text("a b c d\ne\nw x\n")
    Path("more.txt").write_text("q\nq\ny z\n")
    Path("prompts.txt").write_text("First.\nSecond.\nThird.\n")


pytestmark = pytest.mark.usefixtures("files")


def test_json_has_metrics_signatures_and_counts(cli):
    result = cli("score", "out.txt", "--ref", "ref.txt", "--metrics", "B-1, lr-2,d-4", "--json").json
    assert result["metrics"] == pytest.approx({"b-1": 6 / 13, "lr-2": 1 / 2, "d-4": 5 / 6})
    assert list(result["signatures"]) == ["b-1", "lr-2", "d-4"]
    assert result["counts"] == {"texts": 3, "empty": 1, "under_four_tokens": 1}


def test_several_references(cli):
    result = cli("score", "out.txt", "--ref", "ref.txt", "--ref", "more.txt", "--json").json
    assert result["metrics"]["b-1"] == pytest.approx(8 / 13)
    assert "references:2" in result["signatures"]["b-1"]


def test_the_default_metrics_are_those_that_the_files_allow(cli):
    assert list(cli("score", "out.txt", "--json").json["metrics"]) == ["lr-2", "lr-5", "d-4"]
    Path("run.jsonl").write_text('{"prompt": "p", "text": "a b", "reference": "a b"}\n')
    metrics = cli("score", "run.jsonl", "--json").json["metrics"]
    assert metrics == {"b-1": 1, "b-2": 1, "lr-2": None, "lr-5": None, "d-4": None}


def test_the_table_shows_values_and_counts(cli):
    outcome = cli("score", "out.txt")
    assert outcome.code == 0
    assert "0.8333" in outcome.out
    assert "texts: 3, empty: 1" in outcome.out


def test_format_keeps_a_separator_as_text(cli):
    Path("bars.txt").write_text("a b|||c\n")
    assert cli("score", "bars.txt", "--json").json["metrics"]["d-4"] is None
    assert cli("score", "bars.txt", "--format", "lines", "--json").json["metrics"]["d-4"] == 1


def test_other_prompts_are_reported(cli):
    Path("own.txt").write_text("First.|||a\nOther.|||b\nThird.|||c\n")
    arguments = ("score", "own.txt", "--prompts", "prompts.txt", "--json")
    assert cli(*arguments).code == 2
    outcome = cli(*arguments, "--allow-other-prompts")
    assert outcome.json["counts"]["other_prompts"] == 1
    assert "line 2" in outcome.err


@pytest.mark.parametrize(
    ("text", "reference", "warning"),
    [
        ("\x1b[32ma story", "a story", "line 1: a colour code"),
        ("a story", "", "empty references"),
        ("it's a story", "a story", ""),
    ],
)
def test_what_distorts_a_score_gets_a_warning(cli, text, reference, warning):
    Path("out.txt").write_text(text + "\n", encoding="utf-8")
    Path("ref.txt").write_text(reference + "\n", encoding="utf-8")
    outcome = cli("score", "out.txt", "--ref", "ref.txt")
    assert outcome.code == 0
    assert warning in outcome.err if warning else "Warning" not in outcome.err


def test_semantic_repetition_says_whether_it_had_prompts(cli):
    prompted = cli("score", "out.txt", "--prompts", "prompts.txt", "--metrics", "sr-1", "--json").json
    assert prompted["signatures"]["sr-1"].endswith("prompts:yes")
    assert prompted["counts"]["under_two_sentences"] == 1
    bare = cli("score", "out.txt", "--metrics", "sr-1", "--json")
    assert bare.json["signatures"]["sr-1"].endswith("prompts:no")
    assert "--prompts" in bare.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.txt", "--metrics", "ppl"], "longloom evaluate"),
        (["out.txt", "--metrics", "lr2"], "Did you mean 'lr-2'?"),
        (["out.txt", "--metrics", ","], "names no metric"),
        (["out.txt", "--metrics", "b-1"], "--ref"),
        (["out.txt", "--encoding", "no-such"], "no-such"),
        (["out.txt", "--ref", "ref.txt", "--ref-format", "prompted"], "--ref-format lines"),
        (["missing.txt"], "missing.txt"),
        (["out.txt", "--ref", "."], "."),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2(cli, arguments, message):
    outcome = cli("score", *arguments, "--json")
    assert (outcome.code, outcome.out) == (2, "")
    assert outcome.err.startswith("Error: ")
    assert message in outcome.err


def test_heavy_libraries_load_only_when_needed(tmp_path, pytestconfig):
    script = """
import sys
from longloom.eval.scoring import check_metrics
from longloom.launch.cli.score import score
check_metrics(["b-1", "sr-1"])
assert not {"nltk", "torch"} & set(sys.modules)
from pathlib import Path
score(Path(sys.argv[1]), ref=[Path(sys.argv[1])])
assert "torch" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "out.txt"], cwd=pytestconfig.rootpath, check=True
    )
