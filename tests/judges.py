"""Small judges for tests."""

import random

import torch

from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import make_task
from tests.samples import save_model

TOPICS = ["sea", "fog", "ink", "mud", "zip", "cab"]


def counted_stories(count, seed=0):
    """Each keeps to one topic, and its sentences are numbered."""
    chance = random.Random(seed)
    return [
        {"prompt": f"{topic}.", "sentences": [f"{n} {topic}." for n in range(chance.choice((2, 3)))]}
        for topic in chance.choices(TOPICS, k=count)
    ]


def judge_recipe(corpus, out="unused", **keys):
    keys = {"data": corpus.path, "out": out, "device": "cpu", **keys}
    return load_recipe("tiny/judge", [f"{key.replace('__', '.')}={value}" for key, value in keys.items()])


def lively_judge(corpus, folder, **keys):
    """A stored judge whose weights are large enough for every token to matter, with its task and model."""
    task = make_task(judge_recipe(corpus, **keys), corpus)
    model, chance = task.build_model().eval(), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.3 * torch.randn(parameter.shape, generator=chance)
    save_model(task, model, folder)
    return task, model
