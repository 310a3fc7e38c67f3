import logging
import os
from dataclasses import replace

import pytest

from longloom.errors import InputError, RunError
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.launch.follower import Follower
from longloom.launch.ray.actors import Actors
from longloom.trainer.recipe import Sampling
from longloom.trainer.record.checkpoint import Progress
from tests.samples import begun, tiny_recipe


@pytest.fixture(scope="module")
def actors(shared_ray):
    with Actors(2) as pool:
        yield pool


@pytest.fixture
def asked(exported, corpus):
    metrics = ["ppl", "b-1", "d-4"]
    return StoryRequest(
        task="hint",
        model=exported,
        step=1,
        corpus=corpus,
        split="test",
        limit=None,
        metrics=metrics,
        sampling=Sampling(max_tokens=40),
        teacher="",
        batch=2,
        device="cpu",
        precision="fp32",
    )


def same(findings, expected):
    return findings.samples == expected.samples and findings.metrics == pytest.approx(
        expected.metrics, rel=1e-5
    )


def test_actors_share_the_prompts_and_find_what_one_process_finds(actors, asked):
    assert [len(share) for share in replace(asked, batch=32).shares(2)] == [4, 4, 1]
    assert same(actors.evaluate(asked, lambda done: None), evaluate_here(replace(asked, batch=32)))


def test_an_actor_that_dies_is_replaced_and_nothing_is_lost(actors, asked):
    import ray

    actors.start(asked)
    victims = list(actors.handles)

    def kill_midway(done):
        while done and victims:
            ray.kill(victims.pop(), no_restart=False)

    assert same(actors.evaluate(asked, kill_midway), evaluate_here(asked))
    assert not victims


@pytest.mark.slow
def test_a_share_that_kills_its_actor_is_tried_four_times(actors, asked, tmp_path):
    class Deadly:
        def shares(self, count):
            return [range(1)]

        def evaluator(self):
            (tmp_path / f"attempt-{os.getpid()}").touch()
            os._exit(1)

    with pytest.raises(RunError, match="An evaluation actor failed"):
        actors.evaluate(Deadly(), lambda done: None)
    assert len(list(tmp_path.glob("attempt-*"))) == 4
    assert same(actors.evaluate(asked, lambda done: None), evaluate_here(asked))


def test_bad_input_found_by_an_actor_comes_back_as_it_is(actors, asked, tmp_path):
    with pytest.raises(InputError, match="no Longloom model"):
        actors.evaluate(replace(asked, model=tmp_path), lambda done: None)


def test_a_slow_evaluation_skips_ahead_survives_pruning_and_ends_with_best_and_last(
    actors, corpus, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    plan = begun(tiny_recipe(corpus, tmp_path, checkpoint_every=1, evaluation__metrics="ppl"))
    weights = plan.task.build_model().state_dict()
    checkpoints, follower = plan.run.checkpoints, Follower(plan, actors)

    def commit(step, best):
        checkpoints.commit(Progress(step, best), lambda to: plan.task.save_model(weights, step, to))
        checkpoints.prune(keep=1)

    def train_on():
        for step in range(checkpoints.steps()[-1] + 1, 6):
            commit(step, best=3)

    commit(1, best=1)
    commit(2, best=2)
    follower.evaluate_newest(train_on)
    assert list(plan.run.own_evaluations()) == [2]
    follower.finish()
    assert list(plan.run.own_evaluations()) == [2, 3, 5]
    assert "skips step 1 " in caplog.text and "skips step 4 " in caplog.text


def test_an_evaluation_that_fails_does_not_stop_training(actors, corpus, tmp_path, caplog):
    plan = begun(tiny_recipe(corpus, tmp_path))
    plan.run.checkpoints.commit(Progress(10, 10), lambda folder: None)
    Follower(plan, actors).evaluate_newest(lambda: None)
    assert "Step 10 was not evaluated, and training goes on" in caplog.text
