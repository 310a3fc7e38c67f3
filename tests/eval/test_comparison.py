import json
from pathlib import Path
from statistics import fmean, stdev

import pytest

from longloom.errors import InputError
from longloom.eval.compare.papers import TABLES
from longloom.eval.compare.score_table import ComparedRun
from longloom.eval.compare.systems import compare
from longloom.eval.metrics.table import definition_of
from longloom.eval.significance import paired_test
from tests.compared import BART, entry, story_findings, translation_findings


def compared(*entries, **options):
    return json.loads(json.dumps(compare(entries, **options).to_json(), allow_nan=False))


def note(result, word):
    (found,) = [text for text in result["notes"] if word in text]
    return found


def test_entries_of_one_name_are_seeds():
    seeds = [entry("B", seed) for seed in (1, 2, 3)]
    result = compared(seeds[0], entry("A"), *seeds[1:], metrics=["B-1"])
    values, score = [each.findings.metrics["b-1"] for each in seeds], result["scores"]["B"]["b-1"]
    assert (result["systems"], result["baseline"], score["seeds"]) == (["B", "A"], "B", 3)
    assert (score["value"], score["seed_sd"]) == pytest.approx((fmean(values), stdev(values)))
    assert score["low"] < score["value"] < score["high"] and score["p"] is None
    assert result["scores"]["A"]["b-1"]["seed_sd"] is None
    assert "3 for B" in note(result, "means over seeds") and "for A," in note(result, "one seed")


def test_holm_corrects_for_the_systems_of_one_metric():
    base, near, far = entry("base"), entry("near", 1, repeats=0.5), entry("far", 2, repeats=0.9)
    result = compared(near, base, far, baseline="base", metrics=["lr-2", "b-1"])
    small, large = (paired_test("lr-2", [each.findings], [base.findings]).p for each in (far, near))
    scores = {name: own["lr-2"] for name, own in result["scores"].items()}
    assert 2 * small < large
    assert (scores["far"]["p_holm"], scores["near"]["p_holm"]) == (2 * small, large)
    assert scores["far"]["difference"] == pytest.approx(scores["far"]["value"] - scores["base"]["value"])
    assert "one metric (here 2)" in note(result, "Holm")


def test_the_best_follows_the_direction_and_is_never_the_human_text():
    golden = ComparedRun("Golden", story_findings(3, repeats=0, loss=None, step=0))
    scores = compared(entry("A", repeats=0.9), entry("B", 1, repeats=0.4, loss=3), golden)["scores"]
    best = {metric: [name for name in scores if scores[name][metric]["best"]] for metric in scores["A"]}
    assert (best["lr-2"], best["d-4"], best["ppl"]) == (["B"], ["B"], ["A"])
    assert scores["Golden"]["lr-2"]["value"] == 0 and scores["Golden"]["ppl"]["value"] is None


@pytest.mark.parametrize("baseline", ["A", "GPT-2"])
def test_perplexities_over_other_vocabularies_are_neither_ranked_nor_tested(baseline):
    entries = entry("A"), entry("B", 1, loss=2.5), entry("GPT-2", 2, loss=1, vocabulary="50259-abcdef")
    result = compared(*entries, baseline=baseline, metrics=["ppl"])
    a, b, other = (result["scores"][name]["ppl"] for name in ("A", "B", "GPT-2"))
    usual = baseline == "A"
    assert (a["comparable"], other["comparable"]) == (usual, not usual)
    assert (a["best"], other["best"], other["p"], b["p"] is not None) == (usual, False, None, usual)
    assert (BART in result["signatures"]["ppl"]) == usual and "bpb" in note(result, "another vocabulary")


def test_a_baseline_without_a_metric_leaves_it_untested():
    result = compared(entry("Plan", loss=None), entry("A", 1), entry("B", 2, loss=3), metrics=["ppl"])
    assert result["scores"]["A"]["ppl"]["best"] and result["scores"]["B"]["ppl"]["p"] is None
    assert "PPL" in note(result, "The baseline has no")


@pytest.mark.parametrize(
    ("name", "changes", "options", "told"),
    [
        ("B", {"teacher": "other"}, {}, ["'A' has sr-1|teacher:mini", "'B' has sr-1|teacher:other"]),
        ("B", {"size": 20}, {}, ["'A' was scored on 30 records", "'B' on 20 records", "--limit"]),
        ("B", {"split": "val"}, {}, ["test split", "val split"]),
        ("A", {"vocabulary": "9-abcdef"}, {}, ["another seed of 'A'"]),
        ("A", {"loss": None}, {}, ["Only 1 of the 2 seeds of 'A'", "ppl"]),
        ("BART", {}, {"baseline": "BAR"}, ["Did you mean 'BART'?"]),
        ("B", {}, {"metrics": ["lr-3"]}, ["Did you mean 'lr-2'?"]),
        ("B", {}, {"metrics": [","]}, ["No metric"]),
        ("B", {}, {"paper": "hint/table2"}, ["hint/table-2"]),
    ],
)
def test_refusals(name, changes, options, told):
    with pytest.raises(InputError) as error:
        compare([entry("A"), entry(name, 1, **changes)], **options)
    assert all(part in str(error.value) for part in told), error.value


def test_the_digest_decides_where_both_have_one():
    a, b = entry("A"), entry("B", 1)
    b.findings.settings["corpus"] = "another"
    assert compared(a, b)["test_set"]["size"] == 30
    b.findings.test_set = ""
    with pytest.raises(InputError, match="test sets differ"):
        compare([a, b])
    b.findings.settings["corpus"] = a.findings.settings["corpus"]
    compare([a, b])
    b.findings.test_set = "other records"
    with pytest.raises(InputError, match="test sets differ"):
        compare([a, b])


def test_an_evaluation_without_statistics_has_values_alone():
    old = entry("old", 1)
    del old.findings.statistics["ppl"]
    result = compared(entry("A"), old)
    score = result["scores"]["old"]["ppl"]
    assert (score["value"], score["low"], score["p"]) == (old.findings.metrics["ppl"], None, None)
    assert "PPL for old" in note(result, "no interval")


def test_other_sampling_settings_are_noted_but_not_another_seed():
    assert not [text for text in compared(entry("A"), entry("B", 1))["notes"] if "setting" in text]
    assert "0.9 for A; 0.5 for B" in note(compared(entry("A"), entry("B", 1, top_p=0.5)), "top_p")


def test_the_papers_figures_stand_beside_ours_with_their_caveats():
    result = compared(entry("hint W/O sen & dis"), entry("Mine", 1), paper="hint/table-2")
    scores = result["scores"]["hint W/O sen & dis"]
    assert {metric: (score["paper"], score["paper_comparable"]) for metric, score in scores.items()} == {
        "ppl": (9.45, True),
        "b-1": (0.324, True),
        "lr-2": (0.277, True),
        "sr-1": (0.634, False),
        "d-4": (0.686, False),
        "order": (0.847, False),
    }
    assert "no row for Mine." in note(result, "no row") and "ours is mini" in note(result, "SR-1")
    assert "4909 records and ours 30" in note(result, "another test set")


def test_the_papers_teacher_and_vocabulary_decide():
    own = entry("Δ=0.1", teacher="sentence-transformers/bert-base-nli-mean-tokens", vocabulary="9-abcdef")
    scores = compared(own, paper="hint/table-7")["scores"]["Δ=0.1"]
    assert (scores["sr-1"]["paper_comparable"], scores["ppl"]["paper_comparable"]) == (True, False)
    assert not definition_of("d-4").unlike_paper({"texts": "4909"}, TABLES["hint/table-2"].records)


def test_the_papers_tables_agree_where_the_paper_says_they_do():
    main, sweep = TABLES["hint/table-2"], TABLES["hint/table-7"]
    assert [len(table.systems) for table in TABLES.values()] == [13, 11, 3, 6, 2]
    for margin, system in (("Δ=0.1", "HINT"), ("Δ=1.0", "HINT w/o Sen")):
        assert (
            len(sweep.figures(margin)) == 6 and sweep.figures(margin).items() < main.figures(system).items()
        )
    assert not sweep.figures("Δ=10")


def test_translations_compare_and_a_tuned_setting_is_no_metric():
    good, bad = translation_findings(errors=0.1), translation_findings(1, errors=0.5)
    good.metrics["end-penalty"] = 1.0
    result = compared(
        ComparedRun("Insertion Transformer", bad), ComparedRun("Big BIRD", good), paper="big-bird/table-1"
    )
    score = result["scores"]["Big BIRD"]["bleu"]
    assert (
        result["metrics"] == ["bleu"] and score["best"] and score["p_holm"] < 0.05 and score["paper"] == 29.6
    )


@pytest.mark.slow
def test_the_papers_vocabulary_is_that_of_bart_base():
    from huggingface_hub import hf_hub_download

    from longloom.trainer.backbones.vocabulary import Vocabulary

    folder = Path(hf_hub_download("facebook/bart-base", "tokenizer.json")).parent
    assert not definition_of("ppl").unlike_paper({"vocabulary": Vocabulary.read(folder).name}, None)


def test_bits_per_byte_of_differently_cut_references_are_not_ranked():
    entries = entry("A"), entry("B", 1), entry("GPT-2", 2)
    for own, text in zip(entries, ("whole", "whole", "cut-0a1b2c"), strict=True):
        found = own.findings
        found.metrics["bpb"], found.signatures["bpb"] = found.metrics["order"], f"bpb|text:{text}"
        found.statistics["bpb"] = found.statistics["order"]
    result = compared(*entries, metrics=["bpb"])
    assert [result["scores"][name]["bpb"]["p"] is None for name in ("B", "GPT-2")] == [False, True]
    assert "GPT-2" in note(result, "cuts long references")
