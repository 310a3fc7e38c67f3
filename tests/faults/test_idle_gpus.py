"""A new run must give every GPU a share of each batch."""

import random
import re
from dataclasses import replace

import pytest
import torch

from longloom.errors import InputError
from longloom.launch import job
from longloom.launch.ray import training
from longloom.trainer.plan import plan_run
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.tasks.task import training_stream
from tests.samples import make_corpus, stories, tiny_recipe

KEYS = {"hint__similarity_weight": 0, "evaluation__actors": 0, "tracking__enabled": False, "threads": 1}


class WorkBegan(Exception):
    pass


@pytest.fixture
def four_gpus(corpus, parallel, monkeypatch):
    """torch reports them, once the corpora are made. The job ends where its work would begin."""

    def begin(*arguments):
        raise WorkBegan

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(job, "fill_caches", begin)


def idle_in_stream(recipe, corpus, steps):
    stream, ranks = training_stream(recipe, corpus), range(recipe.workers)
    return [sum(not stream.draws(step, rank, len(ranks)) for rank in ranks) for step in range(1, steps + 1)]


@pytest.mark.parametrize(
    ("kind", "keys", "remedy"),
    [
        ("corpus", {"workers": 4, "batch": 2}, "workers to 2, or give batch=4 ("),
        ("parallel", {"workers": 4, "batch": 4}, "workers to 2, or give batch=8 ("),  # Two parts of 2 each.
        ("corpus", {"workers": 3, "batch": 3, "lanes": 4}, "workers to 2, or give lanes=6."),
    ],
)
def test_idle_gpus_are_refused_with_keys_that_work(request, kind, keys, remedy, four_gpus, tmp_path):
    corpus = request.getfixturevalue(kind)
    recipe = tiny_recipe(corpus, tmp_path / "run", device="auto", **KEYS, **keys)
    assert any(idle_in_stream(recipe, corpus, 2))
    with pytest.raises(InputError, match=re.escape(remedy)) as refusal:
        training.train(recipe)
    assert not (tmp_path / "run").exists()
    key, value = re.search(r"or give (\w+)=(\d+)", str(refusal.value)).groups()
    for mended in (replace(recipe, workers=2), replace(recipe, **{key: int(value)})):
        assert not any(idle_in_stream(mended, corpus, 2))
        with pytest.raises(WorkBegan):
            training.train(mended)


def test_a_cluster_refuses_idle_gpus_before_it_waits_for_nodes(shared_ray, corpus, tmp_path):
    keys = {"cluster": "auto", "device": "cuda", "workers": 8, "wait_for_nodes": 1}
    with pytest.raises(InputError, match="4 of the 8 GPUs get no sample, in 100% of the steps"):
        training.train(tiny_recipe(corpus, tmp_path / "run", **KEYS, **keys))


def test_runs_on_cpus_and_resumed_runs_go_on(four_gpus, corpus, tmp_path, monkeypatch, caplog):
    recipe = tiny_recipe(corpus, tmp_path / "run", workers=4, batch=2, **KEYS)
    with pytest.raises(WorkBegan):
        training.train(recipe)
    monkeypatch.setattr(job, "plan_run", lambda recipe: replace(plan_run(recipe), start=Progress(10, 10)))
    with pytest.raises(WorkBegan):
        training.train(replace(recipe, device="cuda"))
    assert "2 of the 4 GPUs get no sample" in caplog.text


def test_the_count_of_idle_workers_is_the_streams(tmp_path):
    from longloom.launch.idle_gpus import idle_workers

    corpus, chance = make_corpus(tmp_path / "corpus", stories(300)), random.Random(0)
    recipe = tiny_recipe(corpus, "unused")
    for _ in range(40):
        lanes = chance.randint(1, 16)
        case = replace(recipe, lanes=lanes, workers=chance.randint(1, lanes), batch=chance.randint(1, 18))
        assert idle_workers(case, corpus) == idle_in_stream(case, corpus, lanes)
