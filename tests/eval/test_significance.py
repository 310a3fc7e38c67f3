import itertools
import math
from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from longloom.errors import InputError
from longloom.eval.findings import Findings
from longloom.eval.metrics import heads
from longloom.eval.metrics.distinct import permutation_variance
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import score_texts
from longloom.eval.significance import Estimate, estimate, holm, paired_test
from longloom.eval.statistics.jackknife import Jackknife, interval_between_texts
from longloom.eval.translation_scoring import TRANSLATION_METRICS, score_translations
from longloom.trainer.run_folder import RunFolder

LEXICAL = ["b-1", "b-2", "lr-2", "d-4"]


def means(values, metric="sr-1"):
    rows = [[float(value), 1] for value in values]
    return Findings(1, {}, {metric: float(np.mean(values))}, statistics={metric: rows})


def babble(count, seed):
    chance = np.random.default_rng(seed)
    return [" ".join(chance.choice(list("abc"), chance.integers(12))) for _ in range(count)]


def stories(texts):
    references = babble(len(texts), 99)
    samples = [{"text": text, "reference": own} for text, own in zip(texts, references, strict=True)]
    findings = Findings(1, {}, samples=samples, test_set="set")
    findings.add(score_texts(texts, LEXICAL, references=[[own] for own in references]))
    return findings


def translations(language=""):
    documents, references = ([babble(3, seed + n) for n in range(6)] for seed in (0, 10))
    documents[0][0] = references[0][0] = "我们今天去公园"
    samples = [{"translation": d, "target": r} for d, r in zip(documents, references, strict=True)]
    findings = Findings(1, {}, samples=samples)
    findings.add(
        score_translations(
            documents, [[r] for r in references], TRANSLATION_METRICS, language=language, sources=references
        )
    )
    return findings


def test_a_mean_gets_students_interval_and_paired_test():
    ours, theirs = np.random.default_rng(0).normal([[0.5], [0.47]], 0.1, (2, 60))
    found, oracle = estimate("sr-1", [means(ours)]), stats.ttest_1samp(ours, 0).confidence_interval()
    assert astuple(found) == pytest.approx((ours.mean(), *oracle, 1, None))
    gap, oracle = paired_test("sr-1", [means(ours)], [means(theirs)]), stats.ttest_rel(ours, theirs)
    assert (gap.low, gap.high, gap.p) == pytest.approx((*oracle.confidence_interval(), oracle.pvalue))


@pytest.mark.parametrize("repeating", [0, 1, 30, 499, 500])
def test_a_share_gets_wilsons_interval_also_at_the_ends(repeating):
    found = estimate("lr-2", [means(np.arange(500) < repeating, "lr-2")])
    oracle = stats.binomtest(repeating, 500).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(oracle, abs=1e-4)


def test_seeds_stand_apart_in_an_estimate_and_count_in_a_test():
    chance = np.random.default_rng(0)
    ease, lucks = chance.normal(0.4, 0.05, 400), ([0.0, 0.01, 0.2], [0.0, 0.02])
    ours, theirs = ([means(ease + luck) for luck in own] for own in lucks)
    found, one = estimate("sr-1", ours), estimate("sr-1", ours[:1])
    assert (found.value, found.seeds, found.seed_sd) == pytest.approx(
        (ease.mean() + 0.07, 3, stats.tstd(lucks[0]))
    )
    assert found.high - found.low == pytest.approx(one.high - one.low)
    gap, welch = paired_test("sr-1", ours, theirs), stats.ttest_ind(*lucks, equal_var=False)
    assert (gap.low, gap.high, gap.p) == pytest.approx((*welch.confidence_interval(), welch.pvalue))
    assert paired_test("sr-1", ours[2:], theirs[:1]).p < 1e-20
    alone = stats.ttest_ind(lucks[0], lucks[1][:1]).pvalue
    assert paired_test("sr-1", ours, theirs[:1]).p == pytest.approx(alone)


def test_a_few_differing_texts_prove_nothing():
    gap = paired_test("lr-2", [means(np.arange(1000) < 5, "lr-2")], [means(np.zeros(1000), "lr-2")])
    assert gap.p == stats.binomtest(5, 5).pvalue and gap.low <= 0


@pytest.mark.parametrize("metric", LEXICAL)
def test_the_jackknife_is_scoring_again_without_each_text(metric):
    texts, references = babble(12, 0), [[own] for own in babble(12, 99)]
    without = [
        score_texts(texts[:i] + texts[i + 1 :], [metric], references=references[:i] + references[i + 1 :])
        for i in range(12)
    ]
    values = np.array([scores.metrics[metric] for scores in without])
    (effects,) = Jackknife.of(definition_of(metric), [stories(texts).statistics[metric]]).effects
    assert values.std() > 0 and effects == pytest.approx((values.mean() - values) * (11 / 12) ** 0.5)


def pearson(scored):
    return stats.pearsonr(*scored).statistic


def auc(scored):
    right, wrong = scored[0][scored[1] == 1], scored[0][scored[1] == 0]
    return stats.mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong))


@pytest.mark.parametrize(("statistic", "rows_of"), [(pearson, heads.correlation_rows), (auc, heads.auc_rows)])
def test_a_heads_rows_are_its_pseudo_values(statistic, rows_of):
    chance = np.random.default_rng(0)
    targets = chance.integers(2, size=(150, 4))
    texts = [np.stack([own + chance.normal(size=4).round(1), own]) for own in targets]
    whole = statistic(np.hstack(texts))
    oracle = [150 * whole - 149 * statistic(np.hstack(texts[:i] + texts[i + 1 :])) for i in range(150)]
    assert [value for value, _ in rows_of(texts)] == pytest.approx(oracle, abs=0.04)
    assert rows_of([np.empty((2, 0))]) == [[0, 0]]


def test_the_permutations_vary_as_all_possible_ones_do():
    sides = np.array([babble(7, 1), babble(7, 2)], dtype=object)

    def gap(swaps):
        first, second = (list(sides[(np.array(swaps) + side) % 2, range(7)]) for side in (0, 1))
        return score_texts(first, ["d-4"]).metrics["d-4"] - score_texts(second, ["d-4"]).metrics["d-4"]

    exact = np.var([gap(swaps) for swaps in itertools.product((0, 1), repeat=7)])
    assert permutation_variance(sides[:1], sides[1:], 4, 0) == pytest.approx(exact, rel=0.1)


def test_a_large_gap_in_d_4_survives_a_correction_over_many_tests():
    varied = stories([f"{n} x{n} y{n} z{n} w{n}" for n in range(60)])
    gap = paired_test("d-4", [varied] * 2, [stories(["a b c d e"] * 60)] * 3)
    assert gap.difference == pytest.approx(59 / 60) and gap.low > 0.9 and gap.p < 1e-6


@pytest.mark.parametrize("texts", [babble(20, 0), ["a b c d e"] * 2, ["a b c d e", "", "b c d e"]])
@pytest.mark.parametrize("seeds", [1, 2])
def test_any_system_equals_itself_and_lies_in_its_own_interval(texts, seeds):
    runs = [stories(texts)] * seeds
    for metric in LEXICAL:
        found, gap = estimate(metric, runs), paired_test(metric, runs, runs)
        assert 0 <= found.low <= found.value <= found.high <= 1
        assert astuple(gap) == pytest.approx((0, 0, 0, 1))


def test_one_text_or_no_statistics_give_a_value_alone():
    for findings in (means([0.5]), Findings(1, {}, {"sr-1": 0.5})):
        assert estimate("sr-1", [findings]) == Estimate(0.5, None, None, 1, None)
        assert paired_test("sr-1", [findings], [means([0.2])]) is None


def test_other_texts_are_refused():
    with pytest.raises(InputError, match="different texts"):
        paired_test("sr-1", [means([0.1, 0.2])], [means([0.1, 0.2, 0.3])])


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])
    assert (holm([]), holm([0.7, 0.8])) == ([], [1, 1])


def test_directions():
    names = ["ppl", "bpb", "lr-5", "sr-10", "b-1", "d-4", "order", "chrf", "length-ratio", "end-penalty"]
    assert [definition_of(name).lower_is_better for name in names] == [True] * 4 + [False] * 4 + [None] * 2


@pytest.mark.parametrize("make", [lambda: stories([*babble(9, 0), "a\u2028b"]), lambda: translations("zh")])
def test_stored_findings_come_back(make, tmp_path):
    findings, run = make(), RunFolder(tmp_path / "new" / "folder")
    name = findings.store(run, "label")
    assert Findings.read(run, name) == findings and "statistics" not in findings.figures()
    for metric, bounds in findings.intervals.items():
        assert astuple(estimate(metric, [findings]))[1:3] == tuple(bounds)

    (samples := run.samples / f"{name}.jsonl").write_text("{")
    with pytest.raises(InputError, match=f"{samples.name} is damaged"):
        Findings.read(run, name)


def test_two_very_unlike_texts_have_a_finite_interval():
    value = math.exp(340 / 105)
    low, high = interval_between_texts(definition_of("ppl"), [value], [[[300, 100], [40, 5]]])
    assert 0 < low < value < high < math.inf
