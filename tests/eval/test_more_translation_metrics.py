"""chrF++, TER and term consistency."""

import pytest
import sacrebleu

import longloom
from longloom.errors import InputError
from longloom.eval.metrics.table import definition_of
from longloom.eval.metrics.term_consistency import count_pairs
from longloom.eval.translation_scoring import compare_translations, score_translations

# The terms are "contract" (three pairs of sentences) and "court" (one). "Their" is a stop word.
SOURCE = ["Their contract ended.", "The court read their contract.", "No court likes a contract."]
STEADY = ["Ihr Vertrag endete.", "Das Gericht las ihren Vertrag.", "Kein Gericht mag Verträge."]
VARIED = ["Ihr Vertrag endete.", "Das Gericht las ihren Vertrag.", "Kein Gericht mag Abkommen."]


@pytest.mark.parametrize(
    ("translation", "alike"),
    [
        (STEADY, 4),
        (VARIED, 2),
        # One word cannot translate both terms, in one sentence.
        (["Ihr Vertrag endete.", "Man las den Vertrag.", "Wer mag einen Vertrag?"], 3),
        (["", *STEADY[1:]], 2),
        (["", "", ""], 0),
        (SOURCE, 0),
    ],
)
def test_term_consistency_counts_pairs_as_worked_by_hand(translation, alike):
    assert count_pairs(SOURCE, translation) == [alike, 4]


def test_each_of_two_translations_of_a_term_counts_its_own_pairs():
    assert count_pairs(["A bank."] * 4, ["Ufer", "Ufer", "Kasse", "Kasse"]) == [2, 6]


def test_a_word_that_is_everywhere_translates_no_term():
    source = ["A bank.", "A bank.", "A dog.", "A cat."]
    assert count_pairs(source, ["Eine Kasse.", "Eine Bank.", "Eine Dogge.", "Eine Katze."]) == [0, 1]


def test_terms_are_found_in_a_script_without_spaces():
    source = ["The contract ended.", "Read the contract."]
    assert count_pairs(source, ["合同结束了。", "读合同。"]) == [1, 1]
    assert count_pairs(source, ["合同结束了。", "读协议。"]) == [0, 1]


def test_score_gives_term_consistency_with_the_references_own_and_a_paired_test():
    found = longloom.score(
        [VARIED] * 8, [STEADY] * 8, source=[SOURCE] * 8, baseline=[STEADY] * 8, metrics=["term-consistency"]
    )
    assert found.metrics == {"term-consistency": 0.5, "term-consistency-reference": 1.0}
    assert found.gaps["term-consistency"]["difference"] == -0.5
    assert found.gaps["term-consistency"]["p"] < 0.05


def test_term_consistency_says_what_it_lacks():
    with pytest.raises(InputError, match="--source FILE"):
        longloom.score([VARIED], [STEADY], metrics=["term-consistency"])
    with pytest.raises(InputError, match="a list of 3 sentences"):
        score_translations([VARIED], [[STEADY]], ["term-consistency"], sources=[SOURCE[:2]])
    scores = score_translations([VARIED[:1]], [[STEADY[:1]]], ["term-consistency"], sources=[SOURCE[:1]])
    assert "two sentences" in scores.missing["term-consistency"]


def test_the_default_metrics_leave_the_slower_ones_out():
    assert not {"chrf++", "ter", "term-consistency"} & set(longloom.score([VARIED], [STEADY]).metrics)


def test_ter_and_chrf_with_words_equal_sacrebleus_with_two_references():
    other = ["Der Vertrag lief aus.", "Ihren Vertrag las das Gericht.", "Verträge mag kein Gericht gern."]
    documents, references = [VARIED[:1], VARIED[1:]], [[STEADY[:1], other[:1]], [STEADY[1:], other[1:]]]
    scores = score_translations(documents, references, "chrF++,TER")
    for name, metric in ("ter", sacrebleu.TER()), ("chrf++", sacrebleu.CHRF(word_order=2)):
        assert scores.metrics[name] == pytest.approx(metric.corpus_score(VARIED, [STEADY, other]).score)
        assert scores.signatures[name] == f"{name}|{metric.get_signature()}"
        assert scores.intervals[name][0] <= scores.metrics[name] <= scores.intervals[name][1]


def test_fewer_edits_are_better():
    gap = compare_translations([STEADY] * 8, [VARIED] * 8, [[STEADY]] * 8, ["ter"])["ter"]
    assert gap.difference == pytest.approx(-100 / 12)
    assert definition_of("ter").lower_is_better


@pytest.mark.parametrize(("text", "reference"), [("我们去公园", "他们去公园"), ("กขคงจ", "กขคงฉ")])
def test_ter_counts_characters_where_there_are_no_spaces(text, reference):
    assert score_translations([[text]], [[[reference]]], ["ter"]).metrics["ter"] == pytest.approx(20)
