"""Self-BLEU against NLTK as Texygen calls it, and its interval in a simulated world."""

from itertools import pairwise

import numpy as np
import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

import longloom
from longloom.eval.findings import Findings
from longloom.eval.metrics import self_bleu
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import Scores
from longloom.eval.significance import paired_test


def texygen(texts):
    smoothing = SmoothingFunction().method1
    return [
        sentence_bleu(texts[:i] + texts[i + 1 :], text, (0.25,) * 4, smoothing_function=smoothing)
        for i, text in enumerate(texts)
    ]


def babble(seed, count, words):
    chance = np.random.default_rng(seed)
    return [[f"w{w}" for w in chance.integers(words, size=chance.integers(1, 16))] for _ in range(count)]


@pytest.mark.parametrize(("count", "words"), [(2, 2), (3, 2), (12, 2), (12, 4), (12, 12), (6, 300)])
def test_each_text_and_each_set_without_one_text_score_as_in_texygen(count, words):
    for seed in range(3):
        texts = babble(seed, count, words)
        rows = np.array(self_bleu.rows(texts))
        assert rows[:, 0] == pytest.approx(texygen(texts), abs=1e-12)
        if count > 2:
            without = [np.mean(texygen(texts[:i] + texts[i + 1 :])) for i in range(count)]
            assert self_bleu.without_each(rows) == pytest.approx(without, abs=1e-12)


def test_score_reports_it_and_leaves_empty_texts_out():
    texts = ["The cat ran off home.", "The cat ran away, fast.", "A dog ran off home today."]
    result = longloom.score([*texts, ""], metrics=["self-bleu"], kind="stories")
    tokens = [text.replace(".", " .").replace(",", " ,").split() for text in texts]
    assert result.metrics["self-bleu"] == pytest.approx(np.mean(texygen(tokens)))
    assert result.signatures["self-bleu"].startswith("self-bleu|ngram:4|smoothing:method1|texts:4|")
    alone = longloom.score([texts[0], ""], metrics=["self-bleu"], kind="stories")
    assert alone.metrics["self-bleu"] is None and "two texts" in alone.missing["self-bleu"]


def test_the_work_grows_with_the_texts_and_not_with_their_pairs(monkeypatch):
    calls, scorer = [], self_bleu.sentence_bleu
    monkeypatch.setattr(self_bleu, "sentence_bleu", lambda *given: calls.append(1) or scorer(*given))
    self_bleu.rows(babble(0, 1000, 30))
    assert len(calls) < 20 * 1000


def evaluation(chance, exponent, count=40):
    """Of texts of four phrases from a stock, of which a few are common."""
    phrases = chance.zipf(exponent, (count, 4))
    texts = [[f"{phrase}-{word}" for phrase in own for word in range(3)] for own in phrases]
    scores, findings = Scores({}, {}, {}), Findings(1, {})
    scores.measure("self-bleu", self_bleu.rows(texts), "")
    findings.add(scores)
    return findings


def test_intervals_cover_the_truth_and_the_test_keeps_its_level():
    chance = np.random.default_rng(0)
    runs = [evaluation(chance, 1.15) for _ in range(300)]
    values = np.array([run.metrics["self-bleu"] for run in runs])
    low, high = np.array([run.intervals["self-bleu"] for run in runs]).T
    assert np.mean((low < values.mean()) & (values.mean() < high)) > 0.92
    assert np.mean(high - low) < 1.35 * 2 * 1.96 * values.std()
    ps = [paired_test("self-bleu", [one], [other]).p for one, other in pairwise(runs)]
    assert np.mean(np.array(ps) < 0.05) < 0.07
    gaps = [paired_test("self-bleu", [evaluation(chance, 1.3)], [run]) for run in runs[:20]]
    assert np.mean([gap.p < 0.05 and gap.difference > 0 for gap in gaps]) > 0.8
    assert definition_of("self-bleu").lower_is_better
