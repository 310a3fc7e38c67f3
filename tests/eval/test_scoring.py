import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.teacher import DEFAULT_TEACHER, teacher_identity
from longloom.data_shards.text.english import SPLITTER
from longloom.errors import InputError
from longloom.eval.scoring import check_metrics, score_texts

LEXICAL = ["b-1", "b-2", "lr-2", "d-4"]


def test_names_are_normalised_and_keep_their_order():
    assert check_metrics([" D-4", "b-1, PPL", "", "d-4", "SR-10"], ["ppl"]) == ["d-4", "b-1", "ppl", "sr-10"]


@pytest.mark.parametrize(
    ("name", "offer"),
    [("lr3", "lr-3"), ("sr_1", "sr-1"), ("bleu-2", "b-2"), ("distinct4", "d-4"), ("pppl", "ppl")],
)
def test_a_misspelt_name_gets_the_nearest(name, offer):
    with pytest.raises(InputError, match=f"Did you mean '{offer}'"):
        check_metrics([name], ["ppl"])


@pytest.mark.parametrize("name", ["b-0", "lr-", "d--4", "sr-1.5", "b-100", "rouge"])
def test_other_names_are_refused_with_the_choices(name):
    with pytest.raises(InputError, match="b-N, lr-N, sr-N, d-N"):
        check_metrics([name])


def test_empty_and_short_generations_are_scored_and_counted():
    texts = ["a b c d a b c d", "", "  ", "a b"]
    scores = score_texts(texts, LEXICAL, references=[["a b c d"]] * 4)
    assert scores.counts == {"texts": 4, "empty": 2, "under_four_tokens": 3}
    assert scores.metrics["lr-2"] == 1 / 1
    assert scores.metrics["d-4"] == 4 / 5
    assert scores.metrics["b-1"] == pytest.approx(math.exp(1 - 16 / 10) * 6 / 12)


@pytest.mark.parametrize("texts", [[], [""], ["", "Hello"]])
def test_nothing_to_measure_is_missing(texts):
    scores = score_texts(texts, [*LEXICAL, "sr-1"], references=[[""]] * len(texts), device="cpu")
    assert set(scores.metrics.values()) == {None}
    assert scores.counts["under_two_sentences"] == len(texts)


@given(st.lists(st.tuples(st.text(), st.text())))
def test_any_text_scores_between_zero_and_one(pairs):
    scores = score_texts([text for text, _ in pairs], LEXICAL, references=[[own] for _, own in pairs])
    assert all(value is None or 0 <= value <= 1 for value in scores.metrics.values())


def test_only_semantic_repetition_reads_the_prompt():
    texts, metrics = ["We sailed home today. A gull screamed."], [*LEXICAL, "sr-1"]
    options = {"references": [["We rowed home."]], "device": "cpu"}
    bare = score_texts(texts, metrics, **options)
    prompted = score_texts(texts, metrics, prompts=["We sailed home today."], **options)
    assert prompted.metrics["sr-1"] == pytest.approx(1, abs=1e-5)
    assert [name for name in metrics if bare.metrics[name] != prompted.metrics[name]] == ["sr-1"]
    teacher = teacher_identity(DEFAULT_TEACHER)
    assert bare.signatures["sr-1"] == f"sr-1|teacher:{teacher}|splitter:{SPLITTER}|style:prose|prompts:no"
    assert prompted.signatures["sr-1"].endswith("|prompts:yes")


def test_signatures_hold_what_changes_a_score():
    tokens = "tokenizer:wordpunct+placeholders|case:kept|style:prose|prompts:no"
    assert score_texts(["a", "b"], ["b-2", "lr-5", "d-4"], references=[["a"], ["b", "c"]]).signatures == {
        "b-2": f"b-2|references:1-2|smoothing:none|{tokens}",
        "lr-5": f"lr-5|ngram:4|{tokens}",
        "d-4": f"d-4|texts:2|{tokens}",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "there are none"),
        ({"references": [["a"]]}, "2 texts but references for 1"),
        ({"references": [["a"], []]}, "2 has none"),
        ({"references": ["a", "b"]}, "a list"),
        ({"references": [["a"], ["b"]], "prompts": ["p"]}, "2 texts but prompts for 1"),
    ],
)
def test_references_and_prompts_must_fit_the_texts(options, message):
    with pytest.raises(InputError, match=message):
        score_texts(["a", "b"], ["b-1"], **options)


def test_a_score_next_to_zero_has_the_interval_of_zero():
    texts, references = ["We went, and fell.", "We sat."], [["We left."], ["We did."]]
    scores = score_texts(texts, ["b-2"], references=references)
    assert scores.metrics["b-2"] == pytest.approx(0)
    # For no success in n tries, Wilson gives t² / (n + t²). With one degree of freedom, t is 12.706.
    assert scores.intervals["b-2"] == pytest.approx([0, 12.706**2 / (2 + 12.706**2)], abs=1e-4)
