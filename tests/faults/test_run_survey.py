"""What a run says and refuses at its start."""

import logging
import re

import pytest

from longloom.data_shards.corpus.stream import TrainingStream
from longloom.errors import InputError
from longloom.launch import job
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint.task import HintKeys
from tests.judges import judge_recipe
from tests.manual import commands_of
from tests.samples import make_corpus, make_parallel, stories, tiny_recipe

SHORT = {"prompt": "Go.", "sentences": ["a" * 10, "b" * 7]}
LONG = {"prompt": "Go.", "sentences": ["a" * 10, "b" * 7, "c" * 60]}


@pytest.fixture
def start(caplog):
    """All that a job does before it starts its workers. Returns what it said."""

    def run(recipe):
        caplog.clear()
        with caplog.at_level(logging.INFO, "longloom"):
            job.fill_caches(plan_run(recipe))
        return caplog.text

    return run


def story_recipe(corpus, **keys):
    return tiny_recipe(corpus, corpus.path.parent / "run", **{"hint__similarity_weight": 0} | keys)


def test_the_first_command_for_backbones_trains_both_objectives():
    _, _, name, *keys = next(words for words in commands_of("training.md") if "backbone=" in words[-1])
    terms = load_recipe(name, keys).keys(HintKeys).hint.terms
    assert terms.get("loss_order") and terms.get("loss_similarity")


@pytest.mark.parametrize(
    ("keys", "losses"),
    [
        ({"hint__order_weight": 0.25}, "loss_lm (weight 1), loss_order (weight 0.25)."),
        ({"hint__order_weight": 0}, "loss_lm (weight 1)."),
        (
            {"hint__order_weight": 0, "task": "multi-task"},
            "loss_lm (weight 1), loss_classifier (weight 0.1).",
        ),
        ({"hint__order_weight": 0, "task": "plan-and-write"}, "loss_lm (weight 1), loss_plan (weight 1)."),
        ({"hint__order_weight": 0, "task": "denoising"}, "loss_lm (weight 1)."),
    ],
)
def test_a_run_names_its_losses_with_their_weights(start, tmp_path, keys, losses):
    said = start(story_recipe(make_corpus(tmp_path / "corpus", stories(9)), **keys))
    assert f"Losses that are on: {losses}" in said and "will cut no text" in said


def test_a_run_estimates_how_much_its_window_cuts(start, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", [SHORT] * 6 + [LONG] * 2)
    said = start(story_recipe(corpus, max_tokens=32, steps=2))
    assert "will cut 25.0% of the texts, and leave out 42.9% of all characters." in said  # 120 of 280.
    assert "estimate from the next 8 texts" in said and "prompts" not in said


def test_a_judges_run_does_so_too_and_counts_prompts(start, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", [SHORT] * 3 + [SHORT | {"prompt": "p" * 63}])
    said = start(judge_recipe(corpus, tmp_path / "run", aspect="order", max_tokens=32, steps=1, batch=4))
    assert "loss_judge (weight 1)" in said and "will cut 25.0% of the texts" in said
    assert "25.0% of the prompts lose their start" in said


def test_a_translators_run_does_so_too(start, tmp_path):
    pairs = [{"source": [text], "target": [text]} for text in ["one cat"] * 3 + ["red dog " * 500]]
    corpus = make_parallel(tmp_path / "corpus", sentences=pairs)
    said = start(tiny_recipe(corpus, tmp_path / "run", max_tokens=32, steps=1, batch=4))
    shares = re.search(r"will cut 25.0% of the texts, and leave out (.*)% of all", said)
    assert "(weight 1)" in said and float(shares[1]) > 90


def test_a_loss_that_can_get_no_example_is_refused_with_the_remedy(start, tmp_path):
    single = make_corpus(tmp_path / "single", stories(40, sizes=(1,)))
    with pytest.raises(InputError, match=r"loss_order is on, but none .* Give hint\.order_weight=0"):
        start(story_recipe(single))
    assert "loss_lm (weight 1)." in start(story_recipe(single, hint__order_weight=0))
    with pytest.raises(InputError, match=r"loss_order .* raise max_tokens"):
        start(story_recipe(make_corpus(tmp_path / "tight", [SHORT] * 4), max_tokens=16))


def test_one_example_in_a_thousand_texts_is_enough(start, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", [*stories(999, sizes=(1,)), SHORT])
    assert "loss_order (weight 0.1)" in start(story_recipe(corpus, steps=1))


def test_the_survey_reads_no_more_of_a_larger_corpus_or_a_longer_run(start, tmp_path, monkeypatch):
    steps, draws = set(), TrainingStream.draws
    monkeypatch.setattr(TrainingStream, "draws", lambda self, step: steps.add(step) or draws(self, step))
    said = start(story_recipe(make_corpus(tmp_path / "corpus", stories(3000)), steps=100_000, batch=4))
    assert "the next 256 texts" in said and max(steps) == 64


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"zero": 3, "workers": 2}, "loaded whole on each worker"),
        ({"lora__rank": 2}, "Adapters on random weights"),
        ({"lora__alpha": 4}, "ignored without lora.rank"),
        ({"weights": "bf16"}, "halves only frozen weights"),
        ({"patience": 3}, "can never end this run early"),
    ],
)
def test_a_key_that_will_do_little_is_mentioned(start, corpus, keys, words):
    usual = {"steps": 8, "checkpoint_every": 2, "patience": 2}
    assert words in start(story_recipe(corpus, **usual | keys))
    assert words not in start(story_recipe(corpus, **usual))
