"""A user's own metrics, against SciPy and against scoring again without each text."""

import math
import re
import subprocess
import sys
from dataclasses import astuple, replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

from longloom import InputError, Metric, Sample
from longloom.eval.findings import Findings
from longloom.eval.scoring import check_metrics, metric_name, score_texts
from longloom.eval.significance import estimate, paired_test
from longloom.eval.translation_scoring import compare_translations, score_translations
from longloom.plugins import Plugin
from longloom.trainer.run_folder import RunFolder
from tests.compared import run_folder, story_findings

HERE = "tests.eval.test_custom_metrics"


def babble(count, seed, longest=12):
    chance = np.random.default_rng(seed)
    return [" ".join(chance.choice(["a", "bb", "ccc"], chance.integers(1, longest))) for _ in range(count)]


def Words(sample):
    return len(sample.text.split()) or None


class Spread(Metric):
    """The standard deviation of the texts' lengths, which is no mean."""

    name = "spread"
    lower_is_better = True

    def statistics(self, sample):
        return [len(sample.text), len(sample.text) ** 2] if sample.text else None

    def score(self, totals, texts):
        return math.sqrt(totals[1] / texts - (totals[0] / texts) ** 2)


class Longer(Metric):
    def __init__(self, limit, name="longer"):
        self.limit, self.name = limit, name

    def statistics(self, sample):
        return len(sample.text) > self.limit


def findings_of(texts, *metrics):
    findings = Findings(1, {})
    findings.add(score_texts(texts, metrics))
    return findings


def test_a_function_gets_students_interval_and_paired_test():
    sides = babble(40, 0), babble(40, 1, 9)
    ours, theirs = ([len(text.split()) for text in side] for side in sides)
    scores = score_texts(sides[0], [f"LR-2, {HERE}:Words"])
    assert list(scores.metrics) == list(scores.intervals) == list(scores.signatures) == ["lr-2", "Words"]
    assert scores.metrics["Words"] == pytest.approx(np.mean(ours))
    assert scores.intervals["Words"] == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    gap = paired_test("Words", *([findings_of(side, Words)] for side in sides))
    assert gap.p == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_none_leaves_a_text_out():
    assert score_texts(["a b", "", "a b c d"], [Words]).metrics == {"Words": 3}
    nothing = score_texts(["", ""], [Words, Spread])
    assert nothing.metrics == {"Words": None, "spread": None} and "None" in nothing.missing["spread"]


def test_a_formula_gets_the_jackknife_from_its_stored_evaluation(tmp_path):
    sides, run = (babble(30, 0), babble(30, 1, 6)), RunFolder(tmp_path)
    names = [findings_of(side, Spread).store(run, f"side-{n}") for n, side in enumerate(sides)]
    ours, theirs = ([Findings.read(run, name)] for name in names)
    lengths = np.array([list(map(len, side)) for side in sides])
    without = np.array([np.delete(lengths, text, axis=1).std(1) for text in range(30)])

    def around(value, left_out):
        reach = stats.t.ppf(0.975, 29) * math.sqrt(29 * left_out.var())
        return pytest.approx((value, value - reach, value + reach))

    assert astuple(estimate("spread", ours))[:3] == around(lengths[0].std(), without[:, 0])
    gap = paired_test("spread", ours, theirs)
    assert astuple(gap)[:3] == around(lengths[0].std() - lengths[1].std(), without[:, 0] - without[:, 1])


def test_a_few_differing_texts_prove_nothing_under_a_formula_either():
    texts = babble(200, 0)
    other = ["a" * 500] * 5 + texts[5:]
    gap = paired_test("spread", [findings_of(texts, Spread)], [findings_of(other, Spread)])
    assert gap.p == stats.binomtest(5, 5).pvalue


def test_a_score_that_rests_on_one_text_has_no_interval():
    class Precision(Metric):
        def statistics(self, sample):
            return sample.text.count("!?"), sample.text.count("!")

        def score(self, totals, texts):
            return totals[0] / totals[1]

    scores = score_texts(["a", "b !? !", "c"], [Precision])
    assert (scores.metrics, scores.intervals) == ({"Precision": 0.5}, {})
    with pytest.raises(InputError, match=r"'Precision' failed on the totals.*ZeroDivisionError.*py, line"):
        score_texts(["a", "b"], [Precision])


def test_a_sample_holds_the_texts_as_they_were_given():
    seen = []

    def watch(sample):
        seen.append(replace(sample))

    score_texts(["It fell. Ann ran."], [watch], prompts=["Go."], references=[["it fell . bo ran ."]])
    documents, references = [["Ja.", "Nein."], []], [[["Doch.", "Nie."]], [[]]]
    score_translations(documents, references, [watch], sources=[["Yes.", "No."], []])
    assert seen == [
        Sample("Go.", "It fell. Ann ran.", ["it fell . bo ran ."]),
        Sample("Yes. No.", "Ja. Nein.", ["Doch. Nie."]),
    ]


def test_translations_get_an_interval_and_a_gap():
    def tenths(sample):
        return len(sample.text) / 100

    ours, theirs = ([[text] for text in babble(60, seed, longest)] for seed, longest in ((0, 12), (1, 6)))
    references = [[document] for document in ours]
    values = [np.array([len(text) / 100 for (text,) in side]) for side in (ours, theirs)]
    scores = score_translations(ours, references, ["chrf", tenths])
    assert scores.intervals["tenths"] == pytest.approx(stats.ttest_1samp(values[0], 0).confidence_interval())
    gap = compare_translations(ours, theirs, references, [tenths])["tenths"]
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_rel(*values).confidence_interval(), abs=0.01)


@pytest.mark.parametrize("value", [math.nan, math.inf, "3", [1, 2], {}, 1j])
def test_what_is_no_finite_number_is_refused(value):
    def odd(sample):
        return value if sample.text == "Second." else 1

    place = f"{re.escape(__file__)}, line {odd.__code__.co_firstlineno}"
    with pytest.raises(InputError, match=rf"'odd' gave .* for text 2 \('Second.'\) \({place}\)"):
        score_texts(["First.", "Second."], [odd])


def test_a_failure_names_the_metric_the_text_and_the_line():
    def inverse(sample):
        return 1 / len(sample.references)

    line = inverse.__code__.co_firstlineno + 1
    with pytest.raises(InputError, match=rf"'inverse' failed on text 1 \('Hi'\). ZeroDiv.*py, line {line}\)"):
        score_texts(["Hi"], [inverse])


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([Longer(1, "BLEU")], "as one of Longloom's own"),
        ([Longer(1, "lr-7")], "as one of Longloom's own"),
        ([Longer(1, "loss")], "as one of Longloom's own"),
        ([Longer(1, "a|b")], "only letters"),
        ([Longer(1), Longer(2)], "Two metrics are named 'longer'"),
        ([Longer], "cannot be made without arguments"),
        ([f"{HERE}:HERE"], "is no metric"),
        ([f"{HERE}:babble"], "must take one argument"),
        ([f"{HERE}:Wordz"], "Did you mean 'Words'"),
        (["no.such.module:name"], "there is no module"),
        ([lambda sample: 1], "with `def`"),
    ],
)
def test_a_wrong_metric_is_refused_before_any_work(metrics, message):
    with pytest.raises(InputError, match=message):
        check_metrics(metrics)


def test_a_list_holds_each_metric_once():
    checked = check_metrics(["d-4", Words, f"{HERE}:Words", Longer(1, "one"), Longer(2, "two"), "D-4"])
    assert list(map(metric_name, checked)) == ["d-4", "Words", "one", "two"]
    assert [isinstance(item, Plugin) for item in checked] == [False, True, True, True]


def defined(source):
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return namespace["size"]


def signature_of(metric):
    return next(iter(score_texts(["a b"], [metric]).signatures.values()))


def test_a_signature_follows_what_the_code_does():
    source = "LEAST = 2\ndef cut(t): return t.split()\ndef size(s): return len(cut(s.text)) + LEAST"
    edits = [("+", "-"), ("= 2", "= 3"), ("split", "strip")]
    assert len({signature_of(defined(source.replace(*edit))) for edit in [("", ""), *edits]}) == 4
    assert signature_of(defined(f"# A comment.\n\n{source}")) == signature_of(defined(source))
    assert signature_of(Longer(1)) == signature_of(Longer(1)) != signature_of(Longer(2))
    scaled = defined("def size(s, by): return by")
    assert signature_of(partial(scaled, by=1)) != signature_of(partial(scaled, by=2))
    pinned = Longer(1)
    pinned.signature = "version-2"
    assert signature_of(pinned) == "longer|user-metric:version-2|better:neither"

    with pytest.raises(InputError, match="come from different code"):
        paired_test("longer", *([findings_of(babble(9, 0), Longer(limit))] for limit in (5, 9)))


def test_a_signature_is_the_same_in_another_process(pytestconfig):
    script = f"from {HERE} import *; print(signature_of(Spread), signature_of(Words))"
    done = subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, capture_output=True)
    assert done.stdout.decode().split() == [signature_of(Spread), signature_of(Words)]


def test_compare_ranks_and_tests_it_without_its_code(cli, tmp_path):
    def run(name, metric, **changes):
        findings = story_findings(len(name), **changes)
        findings.add(score_texts([sample["text"] for sample in findings.samples], [metric]))
        return run_folder(tmp_path / name, len(name), test=findings).path

    lower = Longer(45, "Long_Ones")
    lower.lower_is_better = True
    runs = run("short", lower), run("longer", lower, ending=" and so on")
    for asked in ("long_ones", "not.installed:Long_Ones"):
        scores = cli("compare", *runs, "--metrics", asked, "--json").json["scores"]
        assert scores["short"]["Long_Ones"]["best"] and scores["longer"]["Long_Ones"]["p"] < 0.01
    cli("compare", *runs, "--out", tmp_path / "report")
    assert "Long_Ones ↓" in (tmp_path / "report" / "report.html").read_text()
    assert "Did you mean 'Long_Ones'" in cli("compare", *runs, "--metrics", "Long_One").err
    assert "Did you mean 'lr-2'" in cli("compare", *runs, "--metrics", "lr2").err
    assert "same code" in cli("compare", runs[0], run("another", Longer(44, "Long_Ones"))).err
