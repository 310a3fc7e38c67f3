"""Reading and scoring a contrastive test, and its place in a comparison."""

import logging
from dataclasses import replace

import pytest
from scipy import stats

import longloom
from longloom.errors import InputError, RunError
from longloom.eval.analyses import SPEED, Analysis
from longloom.eval.contrast.accuracy import check_contexts, score_test, usable_contexts
from longloom.eval.contrast.groups import ContrastiveTest, Group
from longloom.eval.contrast.result_file import write_results
from longloom.eval.contrast.tables import figures_by_context
from longloom.eval.speed import is_shared, timed_documents
from tests.compared import run_folder, translation_findings
from tests.contrastive import Given, read, result, write_files

SOURCE = ["A cat. <SEP> It ran."] * 2 + ["Hi. <SEP> A dog. <SEP> It sat."] * 3
TARGET = [f"Eine Katze. <SEP> {it} lief." for it in ("Sie", "Er")]
TARGET += [f"Hallo. <SEP> Ein Hund. <SEP> {it} saß." for it in ("Er", "Sie", "Es")]
FEW, MANY = [1] * 20 + [0] * 20, [0] * 2 + [1] * 32 + [0] * 6


def test_the_files_become_groups(tmp_path):
    test = read(write_files(tmp_path, SOURCE, TARGET, [0, 2, 5]))
    assert test.groups == [
        Group(("A cat.",), "It ran.", ("Eine Katze.",), ("Sie lief.", "Er lief.")),
        Group(("Hi.", "A dog."), "It sat.", ("Hallo.", "Ein Hund."), ("Er saß.", "Sie saß.", "Es saß.")),
    ]
    assert test.groups[1].with_context(1).pairs()[2] == (("A dog.", "It sat."), ("Ein Hund.", "Es saß."))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_test_saved_on_windows_is_the_same_test(tmp_path, encoding):
    paths = write_files(tmp_path, SOURCE, TARGET, [0, 2, 5])
    plain = read(paths)
    for path in paths:
        path.write_bytes((path.read_text("utf-8").replace("\n", "\r\n") + "\r\n").encode(encoding))
    assert read(paths).digest == plain.digest != read(paths, limit=1).digest


def test_a_limit_takes_groups_from_all_over_the_test(tmp_path):
    paths = write_files(tmp_path, [line // 2 for line in range(20)], range(20), range(0, 21, 2))
    assert [group.source for group in read(paths, limit=4).groups] == ["0", "2", "5", "7"]
    assert len(read(paths, limit=99).groups) == 10


def test_an_empty_context_is_no_context(tmp_path):
    test = read(write_files(tmp_path, ["<SEP> a"] * 2, ["<SEP> b", "<SEP> c"], [0, 2]))
    assert test.groups == [Group((), "a", (), ("b", "c"))]
    check_contexts([0], test)
    with pytest.raises(InputError, match="Put <SEP> after"):
        check_contexts([0, 1], test)


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"target": TARGET[:-1]}, "part at line 5"),
        ({"source": [], "target": []}, "are empty"),
        ({"starts": []}, "groups.txt is empty"),
        ({"starts": [0, 2]}, "runs from 0 to 2, and .* has 5 lines"),
        ({"starts": [1, 3, 6]}, "runs from 1 to 6"),
        ({"starts": [0, 2, 2, 5]}, "line 3, has 2 after 2"),
        ({"starts": [0, 2, 4, 5]}, "line 4, ends a group of one line"),
        ({"starts": [0, "two", 5]}, "line 2, is no line number"),
        ({"starts": [0, 3, 5]}, "test.en, line 3, differs from line 1"),
        ({"source": TARGET, "target": SOURCE}, "SOURCE comes before TARGET"),
        ({"target": ["Sie lief.", *TARGET[1:]]}, "line 1, has 1 <SEP>, and that line of .*test.de has 0"),
        ({"target": ["Ein Kater. <SEP> Er lief.", *TARGET[1:]]}, "test.de, line 2, has another context"),
        ({"target": [TARGET[0], "Eine Katze. <SEP>", *TARGET[2:]]}, "test.de, line 2, has no sentence"),
    ],
)
def test_bad_files_are_refused_at_their_line(tmp_path, changed, said):
    with pytest.raises(InputError, match=said):
        read(write_files(tmp_path, **{"source": SOURCE, "target": TARGET, "starts": [0, 2, 5]} | changed))


def scored(*candidates, scorer=None, context=1):
    test = ContrastiveTest([Group(("before",), "s", ("vorher",), own) for own in candidates])
    return score_test(scorer or Given(), test, context, 0)


def test_the_right_candidate_must_beat_every_other_and_a_tie_is_no_win():
    found = scored(("3", "1", "2"), ("3", "1", "4"), ("3", "3", "1"), ("3.00001", "3"), ("-1", "-5"))
    assert found.content["wins"] == [1, 0, 0, 0, 1] and found.metrics == {"accuracy": 0.4}
    assert found.content["margins"] == pytest.approx([1, -1, 0, 1e-5, 4])
    assert found.content["counts"]["ties"] == 2
    with pytest.raises(RunError, match="no finite number"):
        scored(("1", "nan"))


def test_a_group_that_overflows_loses_its_context_as_a_whole_and_is_counted(caplog):
    scorer = Given(window=7)
    found = scored(("2", "1"), ("4", "3.0"), ("6", "5.000000"), scorer=scorer, context=2)
    assert [target for _, target in scorer.seen] == [("vorher", "2"), ("vorher", "1"), ("4",), ("3.0",)]
    assert found.content["wins"] == [1, 1, 0]
    counts = {"groups": 3, "ties": 0, "with_less_context": 3, "context_cut": 1, "too_long": 1}
    assert found.content["counts"] == counts
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 3


def test_context_beyond_the_files_or_the_models_is_said(tmp_path, caplog):
    test = read(write_files(tmp_path, SOURCE, TARGET, [0, 2, 5]))
    assert usable_contexts([], test, Given(own_context=9)) == [2] and not caplog.text
    assert usable_contexts([0, 3], test, Given()) == [0, 2] and "The test has at most 2" in caplog.text
    assert usable_contexts([0, 1], test, Given(most_context=0)) == [0]
    assert "trained with at most 0 sentence(s) of context, so --context 1 is scored as 0" in caplog.text


def test_the_interval_and_the_paired_test_agree_with_scipy():
    alone, helped = figures_by_context({0: [result(FEW)], 1: [result(MANY, 1)]})
    assert (alone["accuracy"], helped["accuracy"], alone["p"]) == (0.5, 0.8, None)
    paired = stats.ttest_rel(MANY, FEW)
    assert helped["p"] == helped["p_holm"] == pytest.approx(paired.pvalue)
    assert [helped["difference_low"], helped["difference_high"]] == pytest.approx(
        paired.confidence_interval()
    )
    wilson = stats.binomtest(32, 40).proportion_ci(method="wilson")
    assert [helped["low"], helped["high"]] == pytest.approx(wilson, abs=0.01)  # Ours takes t, and not z.


def translator_run(path, *results, context=None, step=20, seed=0):
    findings = replace(translation_findings(seed), step=step)
    findings.settings["decoding"] |= {} if context is None else {"context": context}
    run = run_folder(path, seed, val=findings)
    if not step:
        run.metrics.path.unlink()
    for own in results:
        own.store(run)
    return run


def values(compared, metric):
    return {name: scores[metric]["value"] for name, scores in compared.scores.items()}


def test_accuracy_stands_beside_the_bleu_of_the_same_context(tmp_path):
    both = result(FEW), result(MANY, 1)
    runs = [
        translator_run(tmp_path / "stock", result(FEW, step=0), context=0, step=0),
        translator_run(tmp_path / "alone", *both, context=0),
        translator_run(tmp_path / "helped", *both, result([1] * 50, 1, test="b"), context=2),
        translator_run(tmp_path / "insertion", result(MANY, 1, settings="score:other", window=1)),
        translator_run(tmp_path / "other", result(FEW, test="c")),
        translator_run(tmp_path / "earlier", result(FEW, step=10)),
    ]
    compared = longloom.compare([run.path for run in runs], out=tmp_path / "report")
    assert compared.metrics == ["bleu", "contrast"]
    assert list(values(compared, "contrast").values()) == [0.5, 0.5, 0.8, 0.8, None, None]
    assert compared.scores["helped"]["contrast"]["p"] == pytest.approx(stats.ttest_rel(MANY, FEW).pvalue)
    assert [own["accuracy"] for own in compared.analyses["contrast"]["alone"]] == [0.5, 0.8]
    notes = " ".join(compared.notes)
    assert "context: 0 for stock and alone; 1 for helped and insertion." in notes
    assert "insertion has no likelihood" in notes and "For insertion, 40 of 40 groups" in notes
    assert "results of other are left out" in notes and "human texts" not in notes
    for name in ("table.md", "table.csv", "table.tex", "report.html"):
        assert "ontrast" in (tmp_path / "report" / name).read_text("utf-8")


def test_saved_results_compare_with_a_run_without_any_evaluation(tmp_path):
    write_results(tmp_path / "stock.json", "a/b", [result(FEW, step=0)])
    run = translator_run(tmp_path / "tuned", result(MANY, 1))
    compared = longloom.compare(tmp_path / "stock.json", run.path, out=tmp_path / "report")
    assert compared.metrics == ["contrast"] and values(compared, "contrast") == {"stock": 0.5, "tuned": 0.8}
    assert compared.scores["tuned"]["contrast"]["p"] == pytest.approx(stats.ttest_rel(MANY, FEW).pvalue)

    write_results(tmp_path / "other.json", "a/b", [result(FEW, test="b")])
    with pytest.raises(InputError, match="no result on the same contrastive test"):
        longloom.compare(tmp_path / "other.json", run.path)
    with pytest.raises(InputError, match="is not a longloom-contrast file"):
        longloom.compare(next(run.evaluations.iterdir()), run.path)


def test_speeds_compare_only_on_one_hardware_and_an_idle_machine(tmp_path):
    def timed(name, seconds, hardware="X", missing="", evaluation=None, seed=0):
        run = translator_run(tmp_path / name, seed=seed)
        rows = [[10, seconds * (1 + number % 2)] for number in range(12)]
        content = {"settings": f"hardware:{hardware}", "rows": rows, "missing": missing}
        Analysis(SPEED, 20, "speed", evaluation or next(run.stored_evaluations())[0], {}, content).store(run)
        return run.path

    runs = {
        "slow": timed("slow", 2),
        "fast": timed("fast", 1),
        "elsewhere": timed("elsewhere", 0.1, hardware="Y"),
        "disturbed": timed("disturbed", 1, missing="Other work."),
        "mixed": [timed("x", 1), timed("y", 1, hardware="Y", seed=1)],
        "other decoding": timed("other", 1, evaluation="another"),
    }
    speeds = {name: scores["speed"] for name, scores in longloom.compare(runs).scores.items()}
    fast = speeds["fast"]
    assert fast["low"] < fast["value"] == pytest.approx(120 / 18) and fast["best"] and fast["p"] < 0.01
    assert (speeds["elsewhere"]["comparable"], speeds["elsewhere"]["p"]) == (False, None)
    assert (speeds["disturbed"]["value"], speeds["disturbed"]["missing"]) == (None, "Other work.")
    assert "different hardware" in speeds["mixed"]["missing"] and speeds["other decoding"]["value"] is None


def test_what_is_timed_and_what_counts_as_a_shared_machine():
    assert [len(timed_documents([size] * 500)) for size in (1, 16, 100)] == [200, 13, 10]
    assert not is_shared(0.1, threads=2, cores=2) and is_shared(1.0, threads=1, cores=2)
    assert not is_shared(1.0, threads=1, cores=16) and is_shared(1.0, threads=16, cores=16)
