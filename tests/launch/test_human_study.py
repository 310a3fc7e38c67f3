"""All ratings here are synthetic."""

import csv
import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html
from mlflow import MlflowClient
from scipy.stats import binomtest
from statsmodels.stats import inter_rater

from longloom.eval.human.sheets import ANSWERS
from longloom.eval.human.study import HumanStudy
from longloom.eval.human.votes import fleiss_kappa, sign_test
from longloom.launch.tracking.store import known_runs
from tests.analysed import story_run

NAMES = ["Zebra", "Quokka", "Yak"]
# For six pairs, the three raters' votes on the first system: win, lose or tie.
VOTES = ["www", "wwl", "wwt", "wlt", "llw", "www"]
COUNTS = [[votes.count(vote) for vote in "wlt"] for votes in VOTES]


@pytest.fixture(scope="module")
def systems(corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("rated")
    return [story_run(corpus, root / name, n, tracking__enabled=False).path for n, name in enumerate(NAMES)]


def export(cli, folder, *arguments):
    files = cli("human", "export", *arguments, "--out", folder / "study", "--json").json["files"]
    return HumanStudy.read(folder / "study.key.json"), files


def answer(task, vote, errors=""):
    """A careful rater votes so on coherence, ties on fluency, and marks `errors` in the rival's text."""
    control, compared = task.control + 1, 2 - task.control
    human, first = task.pairs[task.control].writers.index("human"), task.compared.writers.index(NAMES[0])
    return dict.fromkeys(ANSWERS, "") | {
        "fluency_1": "tie",
        "fluency_2": "tie",
        f"coherence_{control}": "AB"[human],
        f"errors_{control}{'ba'[human]}": "repetition",
        f"coherence_{compared}": {"w": "AB"[first], "l": "BA"[first], "t": "tie"}[vote],
        f"errors_{compared}{'ba'[first]}": errors,
    }


def ratings(study):
    """Two raters find the first two rival texts unrelated, and only one finds them out of order."""
    errors = ["unrelated|order", "unrelated", ""]
    return [
        {
            "task": task.id,
            "rater": f"synthetic-{rater}",
            **answer(task, votes[rater], errors[rater] * (n < 2)),
        }
        for rater in range(3)
        for n, (task, votes) in enumerate(zip(study.tasks, VOTES, strict=True))
    ]


def write(path, rows, **style):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], **style)
        writer.writeheader()
        writer.writerows(rows)
    return path


def assert_is_the_worked_table(found):
    coherence = found["comparisons"]["Quokka"]["coherence"]
    # Agreement is 9/18, and by chance (12² + 4² + 2²) / 18² = 41/81. Of 5 tosses, 12/32 are as uneven.
    assert coherence == pytest.approx(
        {"win": 4 / 6, "lose": 1 / 6, "tie": 1 / 6, "kappa": -1 / 80, "p": 12 / 32}
    )
    assert coherence["kappa"] == pytest.approx(inter_rater.fleiss_kappa(COUNTS))
    assert coherence["p"] == pytest.approx(binomtest(4, 5).pvalue)
    fluency = found["comparisons"]["Quokka"]["fluency"]
    assert fluency == {"win": 0, "lose": 0, "tie": 1, "kappa": None, "p": None}
    assert found["errors"]["Quokka"] == {
        "texts": 6,
        "repetition": 0,
        "unrelated": 2 / 6,
        "order": 0,
        "other": 0,
    }
    assert found["errors"]["Zebra"]["unrelated"] == 0


@given(st.lists(st.lists(st.sampled_from("wlt"), min_size=4, max_size=4), min_size=1, max_size=30))
def test_kappa_and_the_sign_test_equal_statsmodels_and_scipy(pairs):
    counts = [[votes.count(vote) for vote in "wlt"] for votes in pairs]
    wins, losses, ties = map(sum, zip(*counts, strict=True))
    expected = inter_rater.fleiss_kappa(counts) if max(wins, losses, ties) < 4 * len(pairs) else None
    assert fleiss_kappa(counts) == pytest.approx(expected)
    assert sign_test(wins, losses) == pytest.approx(
        binomtest(wins, wins + losses).pvalue if wins + losses else None
    )


def test_nothing_that_raters_get_tells_the_systems_apart(cli, systems, tmp_path):
    study, files = export(cli, tmp_path, *systems, "--seed=4")
    page, table = (open(files[kind], encoding="utf-8").read() for kind in ("page", "csv"))  # noqa: PTH123, SIM115
    assert {path.name for path in (tmp_path / "study").iterdir()} == {"rate.html", "tasks.csv"}
    page = re.sub("sha256-[^']+", "", page)  # The script's hash may spell a short name by chance.
    assert not re.search(
        "|".join([*NAMES, "human", "negative", "control", "seed"]), page + table, re.IGNORECASE
    )
    data = json.loads(html.fromstring(page).get_element_by_id("data").text)
    assert [task["id"] for task in data["tasks"]] == [task.id for task in study.tasks]
    assert {key for task in data["tasks"] for pair in task["pairs"] for key in (*task, *pair)} == {
        "id",
        "pairs",
        "prompt",
        "texts",
    }
    texts = [text for task in study.tasks for pair in task.pairs for text in pair.texts]
    assert len(set(texts)) == len(texts) == 4 * 24
    assert set(Counter(tuple(task.compared.writers) for task in study.tasks).values()) == {6}
    assert len({tuple(task.compared.writers) for task in study.tasks[::4]}) > 1  # They are drawn in turns.
    assert len({(task.control, task.pairs[task.control].writers[0]) for task in study.tasks}) == 4
    for task, row in zip(study.tasks, csv.DictReader(table.splitlines()), strict=True):
        for writer, side in zip(task.compared.writers, "ab", strict=True):
            assert row[f"text_{2 - task.control}{side}"].endswith(f"number {NAMES.index(writer)}.")
    assert export(cli, tmp_path / "again", *systems, "--seed=4")[0] == study
    other = export(cli, tmp_path / "other", *systems[::-1], "--seed=4")[0]
    assert not {other.id, *(task.id for task in other.tasks)} & {study.id, *(task.id for task in study.tasks)}
    assert export(cli, tmp_path / "x", *systems)[0].tasks != export(cli, tmp_path / "y", *systems)[0].tasks


def test_files_are_put_in_one_style_and_golden_texts_are_no_controls(cli, tmp_path):
    for name, story in {
        "ours": "=[MALE] did n't go {} .",
        "human": "Ann saw Paris {}. It’s <b>far</b>.",
    }.items():
        (tmp_path / name).write_text("".join(f"Day {n} began.|||{story.format(n)}\n" for n in range(8)))
    given = tmp_path / "ours", f"Golden={tmp_path / 'human'}", "--ref", tmp_path / "human", "--escape-html"
    study, _ = export(cli, tmp_path, *given)
    shown = {task.compared.prompt for task in study.tasks}, {t.pairs[t.control].prompt for t in study.tasks}
    assert len(shown[0]) == 4 and not shown[0] & shown[1]
    table = (tmp_path / "study" / "tasks.csv").read_text()
    assert table.count("\"'=John didn&#x27;t go") == 4 and "Mary saw paris" in table
    assert not re.search("<b>|Ann|Paris|’", table)


def test_ratings_import_to_the_worked_table_from_any_sheet(cli, systems, tmp_path):
    study, files = export(cli, tmp_path, *systems[:2], "--pairs=6")
    rows = ratings(study)
    crowd = [
        {"WorkerId": r["rater"], "Input.task": r["task"], "Input.fluency_1": ""}
        | {f"Answer.{k}": r[k].upper() for k in ANSWERS}
        for r in rows
    ]
    for file in (write(tmp_path / "a.csv", rows, delimiter=";"), write(tmp_path / "b.csv", crowd)):
        found = cli("human", "import", files["key"], file, files["csv"], file, "--json").json
        assert_is_the_worked_table(found)
        assert (found["counts"]["repeated"], found["counts"]["unanswered"], found["missing"]) == (18, 6, {})
    assert re.search(
        r"Zebra vs. Quokka +6 +66.7% +16.7% +16.7% +-0.01 +0.375",
        cli("human", "import", files["key"], file).out,
    )


def test_a_failed_control_leaves_its_pair_open_until_another_rater_comes(cli, systems, tmp_path):
    study, files = export(cli, tmp_path, *systems[:2], "--pairs=6")
    rows, (first, second) = ratings(study), study.tasks[:2]
    careless = [
        rows[0] | {f"coherence_{first.control + 1}": "tie"},
        rows[1] | {f"errors_{second.control + 1}{side}": "none" for side in "ab"},
    ]
    command = "human", "import", files["key"], write(tmp_path / "a.csv", [*careless, *rows[2:]])
    found = cli(*command, "--remaining", tmp_path / "rest", "--json").json
    assert found["missing"] == {first.id: 1, second.id: 1} and found["comparisons"]["Quokka"]["pairs"] == 4
    assert [rejected["task"] for rejected in found["rejected"]] == [first.id, second.id]
    assert re.findall(r"\bt[0-9a-f]{8}\b", (tmp_path / "rest" / "tasks.csv").read_text()) == [
        first.id,
        second.id,
    ]
    assert f"need 2 more rating(s): {first.id} (1)" in cli(*command).out
    late = [*rows[:2], {"task": study.tasks[5].id, **answer(study.tasks[5], "l")}]
    found = cli(
        *command,
        write(
            tmp_path / "b.csv", [row | {"rater": "" if n else "synthetic-9"} for n, row in enumerate(late)]
        ),
        "--json",
    ).json
    assert_is_the_worked_table(found)
    assert found["counts"]["surplus"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "t00"}, "line 3, is for the task 't00'"),
        ({"fluency_1": ""}, "line 3, has '' for fluency_1"),
        ({"errors_1a": "repetiton"}, "Did you mean 'repetition'"),
        ({"fluency_1": "A"}, "line 3, differ, and both are by 'synthetic-0'"),
    ],
)
def test_a_bad_rating_is_named(cli, systems, tmp_path, change, message):
    study, files = export(cli, tmp_path, *systems[:2], "--pairs=6")
    row = ratings(study)[0]
    outcome = cli("human", "import", files["key"], write(tmp_path / "a.csv", [row, row | change]))
    assert outcome.code == 2 and message in outcome.err


def test_a_revised_answer_counts_and_a_nameless_one_is_refused(cli, systems, tmp_path):
    study, files = export(cli, tmp_path, *systems, "--pairs=2", "--raters=1")
    rows = [
        {"task": t.id, "rater": "synthetic", "answered": "2020-01-02", **answer(t, "t")} for t in study.tasks
    ]
    for task, row in zip(study.tasks, rows, strict=True):  # The first system is more fluent than Yak alone.
        wins = task.compared.writers.index(NAMES[0]) ^ ("Yak" not in task.compared.writers)
        row[f"fluency_{2 - task.control}"] = "AB"[wins]
    first = [row | {"answered": "2020-01-01", "fluency_1": "tie", "fluency_2": "tie"} for row in rows]
    for order in ([*rows, *first], [*first, *rows]):
        found = cli("human", "import", files["key"], write(tmp_path / "a.csv", order), "--json").json
        fluency = {
            name: (own["fluency"]["win"], own["fluency"]["lose"])
            for name, own in found["comparisons"].items()
        }
        assert fluency == {"Quokka": (0, 1), "Yak": (1, 0)} and found["counts"]["revised"] == 4
    nameless = write(tmp_path / "b.csv", [rows[0] | {"rater": ""}])
    assert "line 2, names no rater" in cli("human", "import", files["key"], nameless).err


def test_an_export_that_would_lose_or_show_a_key_is_refused(cli, systems, tmp_path):
    export(cli, tmp_path, *systems)
    for arguments, message in (
        ([*systems, "--out", tmp_path / "study"], "is in use"),
        ([*systems, "--out", tmp_path / "new", "--key", tmp_path / "study.key.json"], "must be a new file"),
        ([*systems, "--out", tmp_path / "new", "--key", tmp_path / "new" / "key"], "outside"),
        ([*systems, "--out", tmp_path / "new", "--pairs=13"], "26 different prompts"),
        ([systems[0], "--out", tmp_path / "new"], "two or more"),
    ):
        outcome = cli("human", "export", *arguments)
        assert outcome.code == 2 and message in outcome.err and not (tmp_path / "new").exists()


def test_an_import_reaches_mlflow_and_the_report_shows_the_latest(cli, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    runs = [story_run(corpus, tmp_path / name, n) for n, name in enumerate(NAMES[:2])]
    study, files = export(cli, tmp_path, *(run.path for run in runs), "--pairs=6")
    for rows in (ratings(study)[1:], ratings(study)):
        assert cli("human", "import", files["key"], write(tmp_path / "a.csv", rows)).code == 0
    logged = MlflowClient(store).get_run(known_runs(runs[1])[store]).data.metrics
    assert sorted(value for key, value in logged.items() if key.endswith("coherence/win")) == [3 / 5, 4 / 6]
    found = cli("compare", *(run.path for run in runs), "--out", tmp_path, "--json").json
    assert_is_the_worked_table(found["analyses"][f"human-{study.id}"])
    assert "Zebra vs. Quokka" in (tmp_path / "report.html").read_text()
