"""Intervals and paired tests, in a simulated world whose truth is known.

A text's skill is the sum of its prompt's ease, the system's taste for that prompt, the seed's luck and the
system's lead. Each metric's statistics are drawn from that skill.
"""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from longloom.data_shards.text.ngrams import count_ngrams
from longloom.eval.findings import Findings
from longloom.eval.metrics import distinct, heads
from longloom.eval.metrics.table import definition_of
from longloom.eval.scoring import score_texts
from longloom.eval.significance import estimate, paired_test
from longloom.eval.translation_scoring import TRANSLATION_METRICS, score_translations

LEXICAL = ("b-1", "b-2", "lr-2", "lr-5")
DRAWN = ("ppl", "bpb", "sr-1", "relatedness", "order", "similarity-r", "order-auc", "iterations")
METRICS = (*LEXICAL, "d-4", *DRAWN, *TRANSLATION_METRICS)
TEXTS, LEVELS, EXAMPLES = 120, 10, 60
LUCK, LEAD = 0.3, 1.0
WORDS = np.array([f"w{number}" for number in range(3000)])


def imitation(chance, skill):
    """(text, reference). A poor writer changes words, stops early, repeats itself or writes nothing."""
    reference = chance.choice(WORDS, chance.integers(8, 25))
    text = np.where(chance.random(len(reference)) < skill, reference, chance.choice(WORDS, len(reference)))
    text = list(text[: round(len(text) * (0.5 + 0.4 * skill))])
    if chance.random() > 0.5 + skill / 2:
        text += text[-4:] * chance.choice([1, 4], p=[0.85, 0.15])
    return " ".join(text if chance.random() > 0.02 else []), " ".join(reference)


def with_terms(chance, skill):
    """(source, translation), of a few terms that recur. A poor translator gives a term any word."""
    terms = chance.choice(WORDS, 10, replace=False)
    source = chance.choice(terms, (chance.integers(1, 9), 3))
    translation = np.where(chance.random(source.shape) < skill, source, chance.choice(WORDS, source.shape))
    spelt = str.maketrans("0123456789", "abcdefghij")  # A term has letters only, and at least four.
    return [
        [" ".join(word.replace("w", side).ljust(5, "z") for word in own).translate(spelt) for own in document]
        for side, document in (("s", source), ("t", translation))
    ]


@cache
def examples(metric):
    """[levels of skill, examples, columns]: the product's statistics of synthetic texts or documents."""
    chance, skills = np.random.default_rng(0), np.repeat((np.arange(LEVELS) + 0.5) / LEVELS, EXAMPLES)
    if metric in LEXICAL:
        texts, references = zip(*(imitation(chance, skill) for skill in skills), strict=True)
        scores = score_texts(texts, [metric], references=[[each] for each in references])
    elif metric == "term-consistency":
        sources, texts = zip(*(with_terms(chance, skill) for skill in skills), strict=True)
        scores = score_translations(
            texts, [[own] for own in texts], [metric], intervals=False, sources=sources
        )
    else:
        documents = [[imitation(chance, skill) for _ in range(chance.integers(1, 5))] for skill in skills]
        texts, references = ([[pair[side] for pair in pairs] for pairs in documents] for side in (0, 1))
        scores = score_translations(texts, [[each] for each in references], [metric], intervals=False)
    return np.reshape(scores.statistics[metric], (LEVELS, EXAMPLES, -1))


def stock_phrases(chance, skills):
    """Texts of four phrases. A poor writer draws on few, so that its texts share them."""
    stock = chance.zipf(1.3, (len(skills), 4))
    phrases = np.where(
        chance.random(stock.shape) < skills[:, None], chance.integers(10**9, size=stock.shape), stock
    )
    return [" ".join(f"a{p} b{p} c{p} d{p}" + f" e{p}" * (p % 2) for p in own) for own in phrases.tolist()]


def drawn_rows(metric, chance, skills):
    ones, tokens = np.ones(len(skills), int), chance.integers(20, 80, len(skills))
    if metric in ("ppl", "bpb"):
        loss = chance.gamma(tokens, 3.5 - 1.5 * skills)
        return np.c_[loss, tokens if metric == "ppl" else chance.poisson(4 * tokens)]
    if metric == "sr-1":
        has_pairs = chance.random(len(skills)) > 0.05
        return np.c_[chance.beta(8 - 5 * skills, 3) * has_pairs, has_pairs]
    if metric == "relatedness":  # A judge is mostly sure.
        return np.c_[chance.beta(0.4 * skills, 0.4 * (1 - skills)), ones]
    if metric == "order":  # And here it seldom objects.
        return np.c_[chance.beta(0.5 + 2 * skills, 0.3 * (1 - skills)), ones]
    if metric == "iterations":
        return np.c_[chance.poisson(9 - 4 * skills), ones]
    if metric in ("similarity-r", "order-auc"):
        owners = np.repeat(np.arange(len(skills)), chance.choice([0, 3, 6, 10], len(skills)))
        targets = chance.random(len(owners))
        targets = targets if metric == "similarity-r" else targets.round()
        outputs = 3 * skills[owners] * (targets - 0.5) + chance.normal(size=len(owners))
        texts = np.split(np.stack([outputs, targets]), np.searchsorted(owners, range(1, len(skills))), axis=1)
        return np.array((heads.correlation_rows if metric == "similarity-r" else heads.auc_rows)(texts))
    return examples(metric)[(skills * LEVELS).astype(int), chance.integers(EXAMPLES, size=len(skills))]


def run(metric, chance, logits):
    samples = []
    if metric == "d-4":
        samples = [{"text": text} for text in stock_phrases(chance, expit(logits))]
        rows = distinct.rows([count_ngrams(story["text"].split(), 4) for story in samples])
    else:
        rows = drawn_rows(metric, chance, expit(logits)).tolist()
    value = definition_of(metric).score(rows)
    return Findings(1, {}, {metric: value}, samples=samples, statistics={metric: rows})


def system(metric, chance, ease, seeds, luck=0.0, lead=0.0):
    logits = ease + 0.3 * chance.normal(size=len(ease)) + lead
    return [run(metric, chance, logits + luck * chance.normal()) for _ in range(seeds)]


def truth(metric, chance, trials):
    """D-4's is its expected value at this number of texts."""
    sets = [TEXTS] * trials if metric == "d-4" else [TEXTS * trials]
    return np.mean([system(metric, chance, chance.normal(size=n), 1)[0].metrics[metric] for n in sets])


def rates(metric, trials, wanted):
    chance = np.random.default_rng(METRICS.index(metric))
    expected = truth(metric, chance, trials)

    def trial():
        ease = chance.normal(size=TEXTS)

        @cache
        def runs(name, *arguments):
            return system(metric, chance, ease, *arguments)

        def covers(seeds):
            found = estimate(metric, seeds)
            return found.low <= expected <= found.high

        def rejects(ours, theirs):
            return paired_test(metric, ours, theirs).p < 0.05

        events = {
            "covers": lambda: covers(runs("a", 3)[:1]),
            "covers, 3 seeds": lambda: covers(runs("a", 3)),
            "rejects": lambda: rejects(runs("a", 3)[:1], runs("b", 1)),
            "3:3 noisy": lambda: rejects(runs("a", 3, LUCK), runs("b", 3, LUCK)),
            "1:3 noisy": lambda: rejects(runs("a", 3, LUCK)[:1], runs("b", 3, LUCK)),
            "3:3 calm": lambda: rejects(runs("a", 3), runs("b", 3)),
            "seeds ignored": lambda: rejects(runs("a", 3, LUCK)[:1], runs("b", 3, LUCK)[:1]),
            "power": lambda: rejects(runs("a", 3)[:1], runs("b", 1, 0, LEAD)),
            "power, 3:3 noisy": lambda: rejects(runs("a", 3, LUCK), runs("b", 3, LUCK, LEAD)),
        }
        return {name: event() for name, event in events.items() if not wanted or name in wanted}

    outcomes = [trial() for _ in range(trials)]
    return {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}


@pytest.mark.parametrize("metric", ["ppl", "b-2", "lr-2", "relatedness"])
def test_rates_are_near_their_names(metric):
    found = rates(metric, 150, ["covers", "rejects", "3:3 noisy", "power"])
    assert 0.89 < found["covers"] < 0.995
    assert 0.005 < found["rejects"] < 0.11 and found["3:3 noisy"] < 0.11
    assert found["power"] > 0.25


def test_the_interval_of_d_4_is_as_wide_as_its_values_vary():
    chance = np.random.default_rng(0)
    found = [estimate("d-4", system("d-4", chance, chance.normal(size=TEXTS), 1)) for _ in range(200)]
    width = np.mean([each.high - each.low for each in found])
    assert width == pytest.approx(2 * 1.98 * np.std([each.value for each in found]), rel=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("metric", METRICS)
def test_every_metrics_rates(metric):
    found = rates(metric, 500, None)
    print(f"\n| `{metric}` | " + " | ".join(f"{100 * rate:.1f}" for rate in found.values()) + " |")
    assert 0.92 <= found["covers"] <= 0.98 and 0.92 <= found["covers, 3 seeds"] <= 0.98
    # With about three texts in a set that have it, LR-5 can seldom show any difference.
    is_rare = metric == "lr-5"
    assert (0 if is_rare else 0.02) <= found["rejects"] <= 0.08
    assert max(found["3:3 noisy"], found["1:3 noisy"], found["3:3 calm"]) <= 0.08
    assert is_rare or min(found["power"], found["power, 3:3 noisy"]) > 0.2
