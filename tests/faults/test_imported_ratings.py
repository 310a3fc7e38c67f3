"""No rating is lost at import, and no figure is made up. All ratings are synthetic."""

import csv
import shutil
from itertools import permutations
from pathlib import Path

import pytest
from statsmodels.stats import inter_rater

from longloom.eval.human.study import HumanStudy
from longloom.eval.human.tables import human_section
from tests.analysed import story_run

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
KEY = RELEASED / "study.key.json"
# On the key's first task, where text B of the first pair is human, and text A of the second is system a's.
ROW = {
    "task": "tcd487bb4",
    **{"fluency_1": "tie", "coherence_1": "B", "errors_1a": "repetition", "errors_1b": "none"},
    **{"fluency_2": "tie", "coherence_2": "A", "errors_2a": "none", "errors_2b": "none"},
}
OTHERS = [ROW | {"rater": f"synthetic-{n}", "coherence_2": better} for n, better in enumerate("AB")]


@pytest.fixture
def imported(cli, tmp_path):
    def run(rows, *options):
        with (tmp_path / "answers.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, sorted({name for row in rows for name in row}))
            writer.writeheader()
            writer.writerows(rows)
        return cli("human", "import", KEY, tmp_path / "answers.csv", *options)

    return run


def test_the_first_releases_answers_import_whole(cli):
    """Two files that its page saved, and its tasks.csv filled in."""
    found = cli("human", "import", KEY, RELEASED / "answers", "--json").json
    assert (found["counts"]["ratings"], found["counts"]["complete"], found["rejected"]) == (9, 3, [])
    kappa = inter_rater.fleiss_kappa([[3, 0, 0], [2, 0, 1], [1, 2, 0]])
    assert found["comparisons"]["b"]["coherence"] == pytest.approx(
        {"win": 2 / 3, "lose": 1 / 3, "tie": 0, "kappa": kappa, "p": 1}
    )
    assert found["errors"]["b"]["order"] == 1 / 3


def test_the_latest_answer_counts_in_any_order_of_the_rows(imported):
    changes = [
        ROW | {"rater": "synthetic", "answered": f"2020-01-0{day}", "coherence_2": better}
        for day, better in enumerate("ABA", 1)
    ]
    for rows in permutations(changes):
        found = imported([*OTHERS, *rows], "--json").json
        assert found["comparisons"]["b"]["coherence"]["win"] == 1
        assert (found["counts"]["repeated"], found["counts"]["revised"]) == (1, 1)


def test_one_name_in_two_browsers_is_refused_even_if_the_answers_agree(imported):
    rows = [ROW | {"rater": "synthetic", "answered": "2020-01-01", "browser_id": id} for id in ("b1", "b2")]
    refused = imported(rows)
    assert refused.code == 2 and "two browsers" in " ".join(refused.err.split())
    assert imported([row | {"browser_id": ""} for row in rows], "--json").json["counts"]["ratings"] == 1


def test_a_result_is_not_recorded_in_another_run_at_the_same_path(cli, corpus, tmp_path):
    runs = [story_run(corpus, tmp_path / name, n, tracking__enabled=False) for n, name in enumerate("ab")]
    cli("human", "export", *(run.path for run in runs), "--pairs=2", "--raters=1", "--out", tmp_path / "s")
    shutil.rmtree(runs[1].path)
    story_run(corpus, runs[1].path, 2, tracking__enabled=False)
    lines = [",".join(["rater", *ROW])]
    for task in HumanStudy.read(tmp_path / "s.key.json").tasks:
        better = "AB"[task.pairs[task.control].writers.index("human")]
        lines.append(",".join(["synthetic", task.id, *["tie", better, "other", "other"] * 2]))
    (tmp_path / "answers.csv").write_text("\n".join(lines))
    assert cli("human", "import", tmp_path / "s.key.json", tmp_path / "answers.csv").code == 0
    assert [len(list(run.analyses.glob("*.json"))) for run in runs] == [1, 0]


def test_answers_of_a_newer_format_are_refused(imported):
    refused = imported([OTHERS[0] | {"format_version": "3"}])
    assert refused.code == 2 and "version 3 of the longloom-answers" in " ".join(refused.err.split())


def test_with_ties_alone_kappa_and_the_sign_test_are_missing(imported):
    rows = [*OTHERS, ROW | {"rater": "synthetic"}]
    found = imported(rows, "--json").json
    fluency = found["comparisons"]["b"]["fluency"]
    assert fluency == {"win": 0, "lose": 0, "tie": 1, "kappa": None, "p": None}
    assert set(found["unmeasured"]["b"]["fluency"]) == {"kappa", "p"}
    assert found["unmeasured"]["b"]["coherence"] == {}
    shown = imported(rows).out
    assert "all votes are alike" in shown and "every pair is a tie" in shown
    fluency["p"] = 1.0  # As the first release stored it in a run's record.
    section = human_section(found)
    assert section.tables[0].rows[0][-2:] == ["n/a", "n/a"]
    assert section.figures["comparisons"]["b"]["fluency"]["p"] is None
    assert "no pair has all its valid ratings" in imported(OTHERS).out


@pytest.mark.parametrize(("win", "lose", "word"), [(0.9, 0.1, "better"), (0.1, 0.9, "worse")])
def test_a_significant_study_says_which_way(cli, win, lose, word):
    found = cli("human", "import", KEY, RELEASED / "answers", "--json").json
    found["comparisons"]["b"]["fluency"] |= {"win": win, "lose": lose, "p": 0.021}
    assert human_section(found).tables[0].rows[0][-1] == f"0.021* {word}"
