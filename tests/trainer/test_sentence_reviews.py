"""Rules that review sentences, on every kind of decoder, against a sampler that has no cache."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import longloom
from longloom.errors import InputError
from longloom.trainer.decoding.nucleus import sample_nucleus
from longloom.trainer.decoding.rules import draft as draft_module
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.sampling import sample_stories
from tests.decoders import DECODERS, decoder_case

LIMIT = 24
PROMPTS = ["Day began.", "Go.", "Day began.", "A boy saw rain.", "Bo fell.", "We sang.", "Go."]


def fault_of(sentence):
    """About one in four is accepted."""
    return sum(map(ord, sentence)) % 4


class Picky:
    tries = 3

    def review(self, drafts):
        return [fault_of(draft.sentences[-1]) for draft in drafts]


def by_hand(case, source, random):
    """The story, and for each sentence the number of the draw that was kept, and of draws in all."""
    layout, end, story, kept = case.layout, case.layout.vocabulary.end, [], []
    most = LIMIT - len(layout.opening) + 1

    def is_over(tokens):
        return end in tokens or len(tokens) >= most

    while not is_over(story):
        draws = []
        while len(draws) < Picky.tries and all(fault for fault, _ in draws):
            new = []
            while not is_over(story + new) and layout.sen not in new:
                logits = case.logits(source, story + new)
                if draws and not new:
                    logits[[layout.sen, end]] = -torch.inf
                if draws and not is_over(story + draws[0][1]):
                    logits[end] = -torch.inf
                ruled = case.short_sentences(logits[None].clone()).masked_fill(logits.isneginf(), -torch.inf)
                token = int(sample_nucleus(ruled, 1.0, 1.0, [random]))
                new += [token, layout.dis] if token == layout.sen else [token]
            words = layout.sentences(new)
            draws.append((fault_of(words[0]) if words else np.inf if draws else 0, new))
        best = min(range(len(draws)), key=lambda number: draws[number][0])
        story += draws[best][1]
        kept.append((best + 1, len(draws)))
    return story[:most], kept


@pytest.mark.parametrize("kind", DECODERS)
@torch.no_grad()
def test_redrawn_stories_are_those_of_a_sampler_without_a_cache(kind, corpus, tmp_path_factory):
    case = decoder_case(kind, corpus, tmp_path_factory)
    body, sources = case.teller.model.body, [case.layout.source(prompt)[0] for prompt in PROMPTS]
    sampling = Sampling(1.0, 1.0, LIMIT).changed(rules=[case.short_sentences, Picky])
    found = [by_hand(case, source, np.random.default_rng(i)) for i, source in enumerate(sources)]
    assert {(1, 1), (1, 3), (3, 3)} <= {draw for _, kept in found for draw in kept}
    for batch in (2, None):
        randoms = [np.random.default_rng(i) for i in range(len(sources))]
        written = sample_stories(
            body, case.layout, sources, sampling, randoms, batch, compiler=case.teller.compiler
        )
        assert written == [story for story, _ in found]


@pytest.fixture(scope="module")
def model(exported):
    return longloom.load(exported, precision="fp32")


class Constant:
    def __init__(self, fault, tries=4):
        self.fault, self.tries, self.seen = fault, tries, []

    def review(self, drafts):
        self.seen += drafts
        return [self.fault] * len(drafts)


def test_a_review_that_accepts_sees_each_sentence_once_and_changes_nothing(model):
    rule, prompts = Constant(0), ["Go.", "Day began.", "Night fell."]
    stories = model.write(prompts, rules=[rule], max_tokens=40)
    assert stories == model.write(prompts, max_tokens=40)
    for prompt, story in zip(prompts, stories, strict=True):
        seen = [draft.sentences for draft in rule.seen if draft.prompt == prompt]
        assert seen == [story.sentences[: count + 1] for count in range(len(story.sentences))]
    assert len(rule.seen) > len(prompts)


def test_faults_add_up(model):
    class Short:
        def review(self, drafts):
            return [1 + len(draft.sentences[-1]) for draft in drafts]

    class TwiceAsLong:
        def review(self, drafts):
            return torch.tensor([1000 - 2 * len(draft.sentences[-1]) for draft in drafts])

    watcher = Constant(0, tries=6)
    story = model.write(["Go."], rules=[Short, TwiceAsLong, watcher], max_tokens=40)[0]
    draws = [draft.sentences[0] for draft in watcher.seen if len(draft.sentences) == 1]
    assert len(draws) == 6 and any(len(a) != len(b) for a, b in pairwise(draws))
    assert story.sentences[0] == max(draws, key=len)


def test_the_teacher_is_loaded_once_and_only_for_a_rule_that_asks(model, monkeypatch):
    loaded, rule = [], Constant(0)
    monkeypatch.setattr(draft_module, "load_teacher", lambda *given: loaded.append(given) or given[0])
    model.with_teacher("some/embedder").write(["Go.", "On."], rules=[rule], max_tokens=20)
    assert not loaded
    assert {draft.teacher for draft in rule.seen} == {"some/embedder"}
    assert loaded == [("some/embedder", str(model.device))]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Constant(-1), "0 or more"),
        (Constant(np.nan), "0 or more"),
        (Constant(None), "0 or more"),
        (Constant(1, tries=0), "tries=0"),
    ],
)
def test_a_faulty_review_is_named(model, rule, message):
    with pytest.raises(InputError, match=f"Constant.*{message}"):
        model.generate("Go.", rules=[rule], max_tokens=20)
