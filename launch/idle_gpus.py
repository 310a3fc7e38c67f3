"""Refusing a run whose batch is too small to give every GPU a sample."""

import logging
from dataclasses import replace

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.trainer.plan import Plan
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.task import task_class

log = logging.getLogger(__name__)

# Where the workers do not divide the lanes, a batch of one sample each misses a worker now and then.
_TOLERATED_SHARE_OF_STEPS = 0.1


def check_gpus_are_used(plan: Plan) -> None:
    """For a run on GPUs. One that is resumed cannot change its batch, so it goes on with a warning."""
    recipe, corpus = plan.recipe, plan.corpus
    if _uses_all(recipe, corpus) or plan.is_trained:
        return
    idle = idle_workers(recipe, corpus)
    fault = (
        f"With batch={recipe.batch} and lanes={recipe.lanes}, up to {max(idle)} of the {recipe.workers} GPUs "
        f"get no sample, in {_share_of_steps(idle):.0%} of the steps."
    )
    fewer = next(n for n in range(recipe.workers, 0, -1) if _uses_all(replace(recipe, workers=n), corpus))
    remedy = f"Lower the number of workers to {fewer}"
    if plan.start.step:
        log.warning("%s %s to free them.", fault, remedy)
        return
    if keys := _keys_that_use_all(recipe, corpus):
        remedy += f", or give {keys}"
    raise InputError(f"{fault} {remedy}.")


def idle_workers(recipe: Recipe, corpus: Corpus) -> list[int]:
    """How many workers get no sample, for each step until the pattern repeats.

    A step takes the next samples of each part of the corpus. Sample n comes from lane n mod L, and lane l
    belongs to worker l mod W. So a translation batch's documents and sentences go to the same workers.
    """
    parts = []
    for name, batch in task_class(recipe.task).batch_parts(recipe, corpus).items():
        samples = sum(shard.draws for shard in corpus.shards("train") if shard.part == name)
        if batch and samples:
            parts.append((batch, min(recipe.lanes, samples)))
    idle = []
    for step in range(recipe.lanes):
        busy = set[int]()
        for batch, lanes in parts:
            positions = range(step * batch, step * batch + min(batch, lanes))
            busy.update(position % lanes % recipe.workers for position in positions)
        idle.append(recipe.workers - len(busy))
    return idle


def _share_of_steps(idle: list[int]) -> float:
    return sum(count > 0 for count in idle) / len(idle)


def _uses_all(recipe: Recipe, corpus: Corpus) -> bool:
    return _share_of_steps(idle_workers(recipe, corpus)) <= _TOLERATED_SHARE_OF_STEPS


def _keys_that_use_all(recipe: Recipe, corpus: Corpus) -> str | None:
    """None if the corpus has fewer samples than there are workers."""
    lanes = recipe.lanes + -recipe.lanes % recipe.workers
    keys = [f"lanes={lanes}"] if lanes != recipe.lanes else []
    if _uses_all(replace(recipe, lanes=lanes), corpus):
        return keys[0]
    # The larger of two parts has at least half of a batch.
    for batch in (recipe.workers, 2 * recipe.workers):
        if _uses_all(replace(recipe, batch=batch, lanes=lanes), corpus):
            return " ".join([f"batch={batch}", *keys]) + " (a larger batch may want other steps and lr)"
    return None
