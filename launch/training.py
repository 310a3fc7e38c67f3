"""One training job on Ray, from start to end: checks, the workers, the evaluation actors and tracking."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from longloom.data_shards.lease import is_held
from longloom.eval.request import evaluate_here
from longloom.launch import job
from longloom.launch.actors import Actors
from longloom.launch.cluster import Cluster, check_local_request, cluster_address, ray_cluster
from longloom.launch.following import Follower
from longloom.launch.job import code_version
from longloom.launch.preemption import Preemption, stopped_at, was_terminated
from longloom.launch.ray_data import spreading
from longloom.launch.ray_training import Placement, place_workers, run_workers, settle_precision
from longloom.launch.spinner import waiting
from longloom.launch.worker import run_worker
from longloom.trainer.plan import Plan
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


@waiting("Working")
def train(recipe: Recipe, mirrored: bool = True) -> dict[str, Any]:
    """Train to the recipe's last step, going on from the run folder's newest checkpoint if it has one."""
    is_local, evaluation = cluster_address(recipe.cluster) is None, recipe.evaluation
    with Preemption() as preemption, job.claimed(recipe) as run:
        if is_local:
            check_local_request(
                recipe.workers, recipe.threads, evaluation.actors, recipe.device, evaluation.gpus
            )
        plan, mirror = job.checked_plan(recipe, mirrored)
        if is_local:
            job.fill_caches(plan)
        with ray_cluster(recipe.cluster) as cluster, ExitStack() as stack:
            placement = place_workers(plan.recipe, cluster)
            plan.recipe = replace(
                plan.recipe, precision=settle_precision(plan.recipe.precision, cluster, placement)
            )
            if not is_local:
                with spreading(placement.workers, gpus=int(placement.device == "cuda")) as spread:
                    job.fill_caches(plan, spread)
            plan.begin(code_version())
            if mirror:
                stack.enter_context(mirror.following())
            tuned = _train_and_evaluate(plan, cluster, placement, preemption)
            job.close_record(run, plan.recipe)
        return job.summary(run, tuned, mirror)


def _train_and_evaluate(
    plan: Plan, cluster: Cluster, placement: Placement, preemption: Preemption
) -> dict[str, float]:
    """Returns the figures that tuning the exported model gave."""
    evaluation = plan.recipe.evaluation
    if not evaluation.actors or not plan.corpus.splits[evaluation.split]:
        _train(plan, placement, preemption)
        return job.tune(plan, evaluate_here)
    with Actors(evaluation.actors, gpus=evaluation.gpus) as actors:
        follower = Follower(plan, actors)
        with follower.following():
            _train(plan, placement, preemption)
            actors.threads = cluster.threads(evaluation.actors)  # The workers' cores are free now.
            log.info("Training is done. Waiting for the evaluation actors.")
        follower.finish()
        return job.tune(plan, actors.evaluate)


def _train(plan: Plan, placement: Placement, preemption: Preemption) -> None:
    if job.is_trained(plan):
        return
    run = plan.run

    def ask_workers_to_save() -> bool:
        """Workers that are waiting for a place have nothing to save."""
        run.ask_to_stop()
        return is_held(run.lock("worker"))

    try:
        with (
            run.marked() as mark,
            job.watching(plan, placement.device),
            preemption.deferring(ask_workers_to_save),
        ):
            work = partial(_work, replace(plan.recipe, device=placement.device), placement.threads, mark)
            run_workers(work, placement, run.path / "error.log")
    except KeyboardInterrupt:
        if not preemption.received:
            course = "goes on from the last checkpoint" if run.checkpoints.steps() else "starts again"
            log.info("Stopping. The same command %s.", course)
        if not preemption.received or not run.checkpoints.steps():
            raise
    if preemption.received:
        raise stopped_at(run.checkpoints.latest().step)


def _work(recipe: Recipe, threads: int, mark: str) -> None:
    step = run_worker(recipe, threads, mark, stop=was_terminated)
    if step < recipe.last_step and not RunFolder(recipe.out).is_asked_to_stop():
        raise stopped_at(step)  # Only a worker's node is going, so the workers start again elsewhere.
