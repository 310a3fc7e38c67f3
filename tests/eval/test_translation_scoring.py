import logging
import random

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from longloom.errors import InputError
from longloom.eval.translation_scoring import (
    TRANSLATION_METRICS,
    check_translation_metrics,
    compare_translations,
    score_translations,
)

sentences = st.lists(st.sampled_from(["ein", "Ein", "Haus,", "steht", "da.", "&amp;"]), max_size=9).map(
    " ".join
)


@st.composite
def scored_sets(draw):
    documents = draw(st.lists(st.lists(sentences, min_size=1, max_size=3), min_size=1, max_size=4))
    shapes = [st.lists(sentences, min_size=len(each), max_size=len(each)) for each in documents]
    return documents, [draw(st.lists(shape, min_size=1, max_size=2)) for shape in shapes]


def score(documents, references, metrics="bleu", **options):
    return score_translations(documents, references, [metrics], **options)


def noisy(references, share, seed):
    draw = random.Random(seed).random
    return [
        [" ".join("x" if draw() < share else word for word in each.split()) for each in own[0]]
        for own in references
    ]


REFERENCES = [[[" ".join(f"w{d}{s}{w}" for w in range(12)) for s in range(3)]] for d in range(20)]


@given(scored_sets())
def test_scores_and_signatures_equal_those_of_sacrebleus_public_api(scored):
    """This pins the private names that the counts come from."""
    documents, references = scored
    scores = score_translations(
        documents, references, TRANSLATION_METRICS, intervals=False, sources=documents
    )
    texts = [each for document in documents for each in document]
    streams = [
        [each for own in references for each in (own[r] if r < len(own) else [None] * len(own[0]))]
        for r in range(2)
    ]
    joined = [[" ".join(own[r]) if r < len(own) else None for own in references] for r in range(2)]
    for name, metric, arguments in (
        ("bleu", sacrebleu.BLEU(), (texts, streams)),
        ("chrf", sacrebleu.CHRF(), (texts, streams)),
        ("chrf++", sacrebleu.CHRF(word_order=2), (texts, streams)),
        ("doc-bleu", sacrebleu.BLEU(), ([" ".join(each) for each in documents], joined)),
    ):
        expected = metric.corpus_score(*arguments).score
        assert scores.metrics[name] == expected or (name in scores.missing and not expected)
        assert scores.signatures[name] == f"{name}|{metric.get_signature()}"
    whole = sacrebleu.corpus_bleu(texts, streams)
    assert scores.metrics["length-ratio"] == (whole.ratio if whole.ref_len else None)
    assert "bleu" not in scores.missing or not whole.ref_len


def test_a_document_of_many_sentences_is_counted_whole():
    reference = [f"a b c d {number}" for number in range(600)]
    document = [f"a b c d {number - number % 7}" for number in range(600)]
    expected = sacrebleu.corpus_bleu(document, [reference]).score
    assert score([document], [[reference]]).metrics["bleu"] == expected


def test_document_bleu_forgives_a_moved_sentence_break():
    scores = score([["a b c", "d e f g h"]], [[["a b c d e", "f g h"]]], "bleu,doc-bleu")
    assert scores.metrics["doc-bleu"] == pytest.approx(100)
    assert scores.metrics["bleu"] < 60


@pytest.mark.parametrize(
    ("document", "share"),
    [
        (["Ein ein Haus steht"], 1 / 3),
        (["ein ein ein Haus"], 2 / 3),
        (["der Hund und der Mann"], 0),
        (["im roten Haus im roten Haus"], 2 / 5),
        (["im Haus", "Haus im Haus"], 0),
        (["", "Haus"], None),
    ],
)
def test_repeated_ngrams_by_hand(document, share):
    references = [["a a b"] * len(document), ["a b c"] * len(document)]
    metrics = score([document], [references], "repeated-ngrams").metrics
    assert metrics == pytest.approx({"repeated-ngrams": share, "repeated-ngrams-reference": 1 / 4})


def test_empty_segments_are_counted():
    scores = score([["a b", " "], []], [[["", "c d"]], [[]]], "length-ratio")
    assert scores.counts == {"documents": 2, "segments": 2, "empty": 1, "empty_references": 1}
    assert (scores.metrics, scores.intervals) == ({"length-ratio": 1}, {})


def test_intervals_resample_documents_not_sentences():
    documents, references = [["a b"] * 50, ["a b c d"] * 50], [[["a b c d"] * 50]] * 2
    assert score(documents, references, "length-ratio").intervals == {"length-ratio": [0.5, 1]}
    assert score(documents, references, intervals=False).intervals == {}


def test_an_interval_is_seeded_and_as_wide_as_theory_says():
    lengths = random.Random(0).choices([5, 15], k=400)
    arguments = ([["a " * length] for length in lengths], [[["a " * 10]]] * 400, "length-ratio")
    low, high = score(*arguments).intervals["length-ratio"]
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / 400**0.5, rel=0.1)
    assert score(*arguments).intervals["length-ratio"] == [low, high]


def test_the_test_is_paired():
    baseline = noisy(REFERENCES, 0.3, 0)
    better = [[own[0][0], *document[1:]] for document, own in zip(baseline, REFERENCES, strict=True)]
    gap = compare_translations(better, baseline, REFERENCES, ["bleu"])["bleu"]
    values = [score(system, REFERENCES).metrics["bleu"] for system in (better, baseline)]
    assert 0 < gap.low < gap.difference == values[0] - values[1] < gap.high
    assert gap.p == 2 / 1001
    back = compare_translations(baseline, better, REFERENCES, ["bleu"])["bleu"]
    assert (-back.high, -back.low, back.p) == pytest.approx((gap.low, gap.high, gap.p))
    same = compare_translations(baseline, baseline, REFERENCES, ["bleu"])["bleu"]
    assert (same.difference, same.low, same.high, same.p) == (0, 0, 0, 1)


def test_one_document_cannot_be_tested():
    with pytest.raises(InputError, match="only one"):
        compare_translations([["a"]], [["b"]], [[["a"]]], ["bleu"])


@pytest.mark.parametrize("language", ["zh", "zh-TW", "zho_Hans"])
def test_chinese_gets_its_own_tokeniser(language):
    scores = score([["我们今天去公园"]], [[["我们今天去学校"]]], language=language)
    expected = sacrebleu.corpus_bleu(["我们今天去公园"], [["我们今天去学校"]], tokenize="zh").score
    assert scores.metrics["bleu"] == expected > 0
    assert "tok:zh" in scores.signatures["bleu"]


def test_a_missing_tokeniser_is_named(monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    with pytest.raises(InputError, match=r"sacrebleu\[ja\]"):
        score([["猫"]], [[["猫"]]], language="ja")
    assert score([["猫"]], [[["猫"]]], "chrf", language="ja").metrics["chrf"] == 100


def test_sacrebleu_logs_nothing(caplog):
    with caplog.at_level(logging.DEBUG):
        score([["a ."] * 150], [[["a ."] * 150]])
    assert not caplog.records


def test_names_are_cleaned():
    assert check_translation_metrics(["BLEU, chrF", "bleu,iterations"], ["iterations"]) == [
        "bleu",
        "chrf",
        "iterations",
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [("docbleu", "'doc-bleu'"), ("iterations", "longloom evaluate"), ("d-4", "stories"), ("wer", "chrf")],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        check_translation_metrics([name])


@pytest.mark.parametrize(
    ("documents", "references"),
    [([], []), ([["a"]], []), ([["a"]], [[]]), ([["a"]], [["a"]]), (["a"], [[["a"]]]), ([["a"]], [[[]]])],
)
def test_wrong_shapes_are_refused(documents, references):
    with pytest.raises(InputError):
        score(documents, references)
