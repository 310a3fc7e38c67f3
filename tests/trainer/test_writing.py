"""Several stories, a given beginning, a number of sentences, a moving window, and text as it is written."""

import json
import shutil
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import longloom
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.sentences import split_sentences
from longloom.errors import InputError
from longloom.trainer.recipe import Sampling
from longloom.trainer.record.mlflow_model import mlflow_description
from longloom.trainer.tasks.baselines.plan_and_write import PlanningStoryteller
from longloom.trainer.tasks.hint.growing_story import Brief
from longloom.trainer.tasks.hint.prose import Beginning
from longloom.trainer.tasks.hint.sampling import sample_stories
from tests.decoders import DECODERS, WINDOW, decoder_case

PROMPTS = ["Go.", "Day began."]
PAPER_STYLE = Conventions(lower_case=True, placeholders=True, spaced_punctuation=True)


@pytest.fixture(scope="module")
def model(exported):
    return longloom.load(exported, precision="fp32")


@pytest.fixture(scope="module")
def styled(model):
    return replace(model, card=replace(model.card, conventions=PAPER_STYLE))


class Dictating:
    """Makes the model write these texts, in which | ends a sentence. An empty one ends the story."""

    def __init__(self, *texts):
        self.texts, self.tokens, self.drafts = list(texts), [], []

    def __call__(self, logits, drafts):
        [draft] = drafts
        self.drafts.append(draft)
        if not self.tokens and self.texts:
            text = self.texts.pop(0)
            self.tokens = draft.encode(text.rstrip("|")) + [draft.end_of_sentence] * text.endswith("|")
        logits[0, self.tokens.pop(0) if self.tokens else draft.end_of_story] = 1e4
        return logits


def test_the_first_of_several_stories_is_the_one_without_n(cli, exported, model):
    plain, several = model.generate(PROMPTS, max_tokens=20), model.generate(PROMPTS, n=3, max_tokens=20)
    assert several[::3] == plain and len(set(several)) == 6
    assert model.generate(PROMPTS, n=2, batch=1, max_tokens=20) == [*several[:2], *several[3:5]]
    assert model.generate(PROMPTS[0], n=1, max_tokens=20) == plain[:1]
    printed = cli(
        "generate", exported, "Go.", "-n", 3, "--max-tokens", 20, "--precision", "fp32", "--json"
    ).json
    assert printed["texts"] == several[:3] and printed["prompts"] == ["Go."] * 3


@pytest.mark.parametrize(
    ("prompt", "beginning", "dictated", "read", "rest"),
    [
        (
            "Tom ran.",
            "Sue  didn't\nSEE McRae. He met Mr.",
            [" lee .|", " [MALE] told [FEMALE] .|"],
            ("[MALE] ran .", ["[FEMALE] did n't see mcrae .", "he met mr ."]),
            " Lee. Tom told Sue.",
        ),
        (None, "Bob fell. ", ["[MALE] rose .|"], ("[MALE] fell .", []), "Bob rose."),
        (None, "Bob fell. He ca", [" n't go .|"], ("[MALE] fell .", ["he ca"]), "n't go."),
        (None, 'Ann said, "', [" hi . ''|"], ("[FEMALE] said , ``", ["[FEMALE] said , ``"]), 'Hi."'),
    ],
)
def test_a_story_starts_with_exactly_its_beginning(styled, prompt, beginning, dictated, read, rest):
    rule, pieces = Dictating(*dictated), []
    assert (
        styled.generate(prompt, beginning=beginning, rules=[rule], on_text=pieces.append) == beginning + rest
    )
    assert (rule.drafts[0].prompt, rule.drafts[0].sentences) == read
    assert "".join(pieces) == beginning + rest and pieces[0].startswith(beginning)


def test_a_beginnings_last_sentence_is_not_closed_at_once(styled):
    def eager(logits, drafts):
        logits[:, drafts[0].end_of_sentence] = 1e4
        return logits

    [story] = styled.write("Go.", beginning="He opened it and", rules=[eager], max_tokens=8)
    assert len(story.sentences[0]) > len("He opened it and")


def test_prompts_may_come_from_a_generator(model):
    assert model.generate(iter(PROMPTS), max_tokens=8) == model.generate(PROMPTS, max_tokens=8)


@pytest.mark.parametrize("kind", ["bart", "gpt2", "t5", "chat"])
def test_a_beginning_has_the_tokens_of_training(kind, corpus, tmp_path_factory):
    layout = replace(decoder_case(kind, corpus, tmp_path_factory).layout, max_tokens=64)
    expected = layout.story("", ["Ann ran.", "We sang"]).inputs[len(layout.opening) : -2]
    assert Beginning.of("Ann ran. We sang", Conventions(), layout, is_prompt=False).tokens == expected


def test_a_sentence_that_our_splitter_would_miscount_is_drawn_again(styled):
    rule = Dictating("a b . c d .|", "no stop|", "we ran .|", " ask mr .|", " we sat .|", " too much .|")
    story = styled.write("Go.", sentences=2, rules=[rule])[0]
    assert story.sentences == split_sentences(story.text) == ["We ran.", "We sat."] and story.finished


def test_a_number_of_sentences_counts_the_beginning_and_not_the_batch(cli, exported, model):
    options = {"beginning": "It rained. We", "sentences": 4, "temperature": 1}
    stories = model.write(PROMPTS, **options)
    assert [len(story.sentences) for story in stories] == [4, 4] and all(story.finished for story in stories)
    assert stories == model.write(PROMPTS, batch=1, **options)
    printed = cli("generate", exported, "--continue", "It rained. We", "--sentences", 2, "--json").json
    assert printed["prompts"] == ["It rained."] and len(printed["sentences"][0]) == 2
    assert printed["texts"][0].startswith("It rained. We")


def test_a_sentence_that_never_ends_is_closed_at_the_window(corpus, tmp_path_factory):
    def endless(logits, drafts):
        logits[:, drafts[0].encode("a")] = 1e4
        return logits

    teller = decoder_case("bart", corpus, tmp_path_factory).teller
    assert teller.write("Go.", sentences=2, temperature=0, rules=[endless])[0].sentences == ["a" * 30] * 2
    assert teller.generate("Go.", max_tokens=301, rules=[endless]) == "a" * 300


class Recording:
    """Keeps the model's logits of each step."""

    def __init__(self):
        self.steps = []

    def __call__(self, logits, drafts):
        self.steps += [(draft, row.clone()) for draft, row in zip(drafts, logits, strict=True)]
        return logits


def never_ending(logits, drafts):
    logits[:, drafts[0].end_of_story] = -torch.inf
    return logits


def assert_read(case, draft, logits, first):
    expected, allowed = case.logits(draft.source, draft.tokens[first:]), logits.isfinite()
    torch.testing.assert_close(logits[allowed], expected[: len(logits)][allowed], atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", DECODERS)
@torch.no_grad()
def test_past_the_window_the_model_reads_the_prompt_and_the_latest_sentences(kind, corpus, tmp_path_factory):
    case = decoder_case(kind, corpus, tmp_path_factory)
    layout, rule = case.layout, Recording()
    sources = [layout.source(prompt)[0] for prompt in ("Go.", "Day began.", "Go.")]
    beginning = Beginning.of("We sang. " * 12 + "Bo", Conventions(), layout, is_prompt=False).tokens
    briefs = [Brief("0", max_tokens=80), Brief("1", beginning, max_tokens=40), Brief("2", max_tokens=50)]
    sampling, randoms = (
        Sampling(1.0, 1.0).changed(rules=[rule, case.short_sentences, never_ending]),
        list(map(np.random.default_rng, range(3))),
    )
    teller = case.teller
    sample_stories(
        teller.model.body, layout, sources, sampling, randoms, 2, lambda _: None, teller.compiler, briefs
    )
    room = WINDOW - len(layout.opening)
    for brief in briefs:
        steps, first, firsts = [step for step in rule.steps if step[0].prompt == brief.prompt], 0, set()
        for number, (draft, logits) in enumerate(steps):
            tokens = draft.tokens
            if len(tokens) - first > room:
                half = range(len(tokens) - room // 2, len(tokens))
                first = next((place for place in half if tokens[place - 1] == layout.dis), half[0])
            if first not in firsts or number % 9 == 0:
                assert_read(case, draft, logits, first)
            firsts.add(first)
        assert len(firsts) > 1 and len(tokens) >= len(brief.beginning) + brief.max_tokens - 3


@torch.no_grad()
def test_a_model_that_would_end_too_early_goes_on_from_its_later_sentences(corpus, tmp_path_factory):
    case, rule = decoder_case("bart", corpus, tmp_path_factory), Recording()
    rules = [rule, Dictating("A.|", " B.|", " C.|", " D.|", "", " E.|")]
    assert case.teller.generate("Go.", sentences=5, temperature=0, rules=rules) == "A. B. C. D. E."
    [(before, after)] = [(a, b) for a, b in pairwise(rule.steps) if a[0].tokens == b[0].tokens]
    assert_read(case, *before, first=0)
    assert_read(case, *after, first=len(case.layout.story("", ["A.", "B."]).labels) - 2)


def test_text_comes_as_it_is_written_and_is_never_taken_back(styled):
    sentences = [
        "on wednesday [NEUTRAL] did n't say `` i can not go '' to it .|",
        " it was a long way home .|",
    ]
    rule, pieces = Dictating(*sentences), []
    text = styled.generate(
        "Go.", rules=[rule], max_tokens=200, on_text=lambda piece: pieces.append((len(rule.drafts), piece))
    )
    assert text == 'On Wednesday Alex didn\'t say "I cannot go" to it. It was a long way home.'
    assert "".join(piece for _, piece in pieces) == text
    assert len(pieces) > 20 and pieces[0][0] < len(sentences[0]) // 2


def test_under_review_text_comes_once_its_sentence_is_accepted(styled):
    class NoRain:
        def review(self, drafts):
            return ["rain" in draft.sentences[-1] for draft in drafts]

    rule, pieces = (
        Dictating("the sun rose over the hills .|", " the rain fell for days and days .|", " we sat .|"),
        [],
    )
    styled.generate("Go.", rules=[rule, NoRain], max_tokens=200, on_text=pieces.append)
    assert pieces == ["The sun rose over the hills.", " We sat."]


def test_a_terminal_gets_the_same_story_in_pieces(cli, exported, monkeypatch):
    arguments, flushes = ("generate", exported, "Go.", "--max-tokens", 40), []
    piped = cli(*arguments).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys.stdout, "flush", lambda: flushes.append(1))
    assert cli(*arguments).out == piped and len(flushes) > 1
    assert cli(*arguments, "--json").json["texts"] == [piped[:-1]]


def test_a_planned_story_takes_the_same_options(model):
    teller, pieces = PlanningStoryteller(**vars(model), planner=model), []
    options = {"beginning": "We ran", "sentences": 2, "max_tokens": 200}
    one, other = teller.write("Go.", n=2, **options)
    assert one != other and one.text.startswith("We ran") and len(other.sentences) == 2
    assert teller.generate("Go.", on_text=pieces.append, **options) == one.text == "".join(pieces)


def test_mlflow_gives_each_prompt_its_stories(exported, model, tmp_path):
    import mlflow.pyfunc

    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "MLmodel").write_text(json.dumps(mlflow_description()))
    options = {"n": 2, "beginning": "We", "sentences": 1}
    texts = longloom.load(folder).generate(PROMPTS, **options)
    assert mlflow.pyfunc.load_model(str(folder)).predict(PROMPTS, params=options) == [texts[:2], texts[2:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n is 0"),
        ({"sentences": 2.5}, "sentences is 2.5"),
        ({"beginning": " "}, "first words"),
        ({"beginning": "\udcff"}, "The beginning is not valid text"),
        ({"beginning": "We ran. We sat.", "sentences": 2}, "at least 3"),
        ({"n": 2, "on_text": print}, "single story"),
        ({"prompts": None}, "Give a prompt"),
    ],
)
def test_bad_options_are_explained(model, options, message):
    with pytest.raises(InputError, match=message):
        model.write(**{"prompts": "Go."} | options)
