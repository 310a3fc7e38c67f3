import shutil
from pathlib import Path

import pytest

from longloom.launch.compare.reports import RESULTS_FORMAT
from longloom.trainer.run_folder import RunFolder
from tests.compared import HOSTILE, curve, run_folder, story_findings, translation_findings
from tests.samples import begun, tiny_recipe


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [run_folder(Path(name), seed) for seed, name in enumerate(("a", "b", "other/a", "lr=3e-5"))]


def value(result, system, metric="b-1"):
    return result["scores"][system][metric]["value"]


def test_it_prints_the_table_and_writes_four_files(cli):
    done = cli("compare", "a", "b", "--metrics", "ppl,b-1", "--out", "new/folder")
    metrics = story_findings(0).metrics
    assert done.code == 0 and "'b': step-00000020-test-30" in done.err
    assert ["a", f"{metrics['ppl']:.2f}", f"{metrics['b-1']:.3f}"] in map(str.split, done.out.splitlines())
    assert "Holm p" in done.out and "ppl|vocabulary:" in done.out
    names = {path.name for path in Path("new/folder").iterdir()}
    assert names == {"table.md", "table.csv", "table.tex", "report.html"}


def test_names_stay_text_in_the_terminal(cli):
    out = cli("compare", *(f"{name}=a" for name in HOSTILE), "--metrics", "b-1").out
    assert "\x1b" not in out and "_first second [31m" in out
    assert all(f"\n{name} " in out for name in HOSTILE if "\n" not in name)


def test_names_and_seeds(cli):
    result = cli("compare", "Δ=0.1=lr=3e-5", "lr=3e-5", "S=a", "S=b", "--baseline", "S", "--json").json
    assert (result["systems"], result["baseline"]) == (["Δ=0.1", "lr=3e-5", "S"], "S")
    assert result["scores"]["S"]["ppl"]["seeds"] == 2


def test_folders_of_one_name_are_not_merged(cli):
    done = cli("compare", "a", "other/a", "--json")
    assert done.json["systems"] == [str(Path("a").resolve()), "other/a"] and "NAME=RUN" in done.err
    assert len(cli("compare", "a=b", "a", "--json").json["systems"]) == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["a", "./a"], "given twice"),
        (["S=a", "S=other/../a"], "given twice"),
        (["S=a", "S=copy"], "a copy of itself"),
        (["a", "nowhere"], "nowhere is no run"),
        (["a", "S="], "S= is no run"),
        (["a", "other"], "has no evaluation yet"),
        (["a", "b", "--split", "val"], "longloom evaluate RUN CORPUS --split val"),
        (["a", "b", "--evaluation", "test-9"], "It has step-00000020-test-30"),
        (["a", "--metrics", "b-1", "--out", "a/metrics.jsonl"], "Cannot write to"),
    ],
)
def test_bad_input(cli, arguments, told):
    shutil.copytree("a", "copy")
    done = cli("compare", *arguments)
    assert done.code == 2 and told in done.err, done.err


def test_it_takes_the_largest_shared_test_set_of_the_best_step(cli):
    for seed, name in enumerate("xy"):
        sizes = (10, 20, 25 + seed)
        run_folder(
            Path(name),
            own=story_findings(seed, split="val", size=40),
            own_last=story_findings(seed, size=50, step=30),
            **{f"test-{size}": story_findings(seed, size=size) for size in sizes},
        )

    def taken(*options):
        result = cli("compare", "x", "y", "--metrics", "b-1", "--json", *options).json
        return result["test_set"]["split"], result["test_set"]["size"], *result["steps"]["y"]

    assert taken() == ("test", 20, 20)
    assert taken("--split", "val") == ("val", 40, 20)
    assert taken("--evaluation", "test-10") == ("test", 10, 20)
    assert taken("--evaluation", "step-00000030") == ("test", 50, 30)
    done = cli("compare", "a", "x")
    assert done.code == 2 and "share no test set" in done.err and "25 records" in done.err


def test_the_exported_model_names_the_step(cli, exported):
    from longloom.trainer.record.card import CARD, Card

    step = Card.read(exported).step
    run = run_folder(Path("x"), own=story_findings(step=step), own_other=story_findings(1))
    run.model.mkdir()
    shutil.copy(exported / CARD, run.model)
    assert step != 20 and cli("compare", "x", "--json").json["steps"] == {"x": [step]}


def test_evaluating_again_cures_a_refusal(cli):
    run = run_folder(Path("x"), **{"test-30": story_findings(5, teacher="other")})
    done = cli("compare", "a", "x")
    assert done.code == 2 and "signatures of sr-1 differ" in done.err
    assert cli("compare", "a", "x", "--metrics", "b-1").code == 0
    (again := story_findings(6)).store(run, "test-30-abcdef")
    for order in (("a", "x"), ("x", "a")):
        assert value(cli("compare", *order, "--json").json, "x") == again.metrics["b-1"]


def test_a_models_own_settings_come_first(cli, runs):
    story_findings(7, top_p=0.5).store(runs[1], "test-30-000000")
    assert value(cli("compare", "a", "b", "--json").json, "b") == story_findings(1).metrics["b-1"]
    tuned = translation_findings(1, penalty=2.0)
    run_folder(Path("x"), own=translation_findings(), tuned=tuned)
    assert value(cli("compare", "x", "--json").json, "x", "bleu") == tuned.metrics["bleu"]


def test_a_studys_results(cli):
    golden = RunFolder("study/golden")
    golden.path.mkdir(parents=True)
    entries = [
        {"name": "HINT", "run": "../a", "evaluation": story_findings(8).store(RunFolder("a"), "mine")},
        {"name": "BART", "run": "../b", "evaluation": next(RunFolder("b").stored_evaluations())[0]},
        {"name": "Golden", "run": "golden", "evaluation": story_findings(9, step=0).store(golden, "test")},
    ]
    study = {
        "title": "T",
        "baseline": "BART",
        "paper": "hint/table-2",
        "metrics": ["b-1"],
        "entries": entries,
    }
    RESULTS_FORMAT.write(Path("study/results.json"), study)
    result = cli("compare", "study", "Mine=other/a", "--json").json
    assert result["systems"] == ["HINT", "BART", "Golden", "Mine"]
    assert all(result[key] == study[key] for key in ("title", "baseline", "paper", "metrics"))
    assert value(result, "HINT") == story_findings(8).metrics["b-1"]
    assert cli("compare", "study", "--baseline", "HINT", "--json").json["baseline"] == "HINT"
    assert "one study at most" in cli("compare", "study", "study").err
    shutil.rmtree(golden.path)
    assert cli("compare", "study").code == 2
    RESULTS_FORMAT.write(Path("study/results.json"), {"title": "T"})
    assert "is damaged" in cli("compare", "study").err


def test_runs_and_reports_in_object_storage(cli, s3):
    run_folder(s3 / "lr=1", 4)
    result = cli("compare", "a", s3 / "lr=1", "--metrics", "b-1", "--out", s3 / "report", "--json").json
    assert value(result, "lr=1") == story_findings(4).metrics["b-1"]
    assert result["files"]["csv"] == str(s3 / "report" / "table.csv")
    assert "lr=1" in (s3 / "report" / "report.html").read_text()


@pytest.mark.slow
def test_an_mlflow_run_is_its_folders_equal(cli, corpus, tmp_path, monkeypatch):
    from longloom.launch.tracking.mirror import Mirror

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    run = begun(tiny_recipe(corpus, tmp_path / "run", cache=corpus.path / "cache")).run
    for line in curve(5):
        run.metrics.append(line)
    story_findings(5).store(run, "test-30")
    story_findings(6, step=30).store(run, "test-30")
    (mirror := Mirror(run, "tests")).sync()
    assert cli("compare", "a", mirror.run_id, "--json").json == cli("compare", "a", "run", "--json").json
    assert "given twice" in cli("compare", "S=run", f"S=mlflow:{mirror.run_id}").err
    assert cli("compare", "a", "0" * 32).code == 2
