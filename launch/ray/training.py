"""One training job on Ray, from start to end: checks, the workers, the evaluation actors and tracking."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from longloom.eval.evaluators.request import evaluate_here
from longloom.launch import job
from longloom.launch.follower import Follower
from longloom.launch.idle_gpus import check_gpus_are_used
from longloom.launch.preemption import Preemption, stopped_at
from longloom.launch.ray.actors import Actors
from longloom.launch.ray.cluster import Cluster, is_connected, ray_cluster
from longloom.launch.ray.node_memory import check_cluster_memory
from longloom.launch.ray.parallel_map import actor_map
from longloom.launch.ray.worker_gpus import WorkerGpus
from longloom.launch.ray.worker_group import (
    Placement,
    place_workers,
    run_workers,
    settle_precision,
    train_in_worker,
    trains_on_gpus,
)
from longloom.launch.resources import check_local_request, cluster_address
from longloom.progress import waiting
from longloom.storage.lease import is_held
from longloom.trainer.hardware import choose_device
from longloom.trainer.plan import Plan
from longloom.trainer.recipe import Recipe

log = logging.getLogger(__name__)


@waiting("Working")
def train(recipe: Recipe, mirrored: bool = True) -> dict[str, Any]:
    """Train to the recipe's last step, going on from the run folder's newest checkpoint if it has one."""
    is_local = cluster_address(recipe.cluster) is None
    evaluation = recipe.evaluation
    with Preemption() as preemption, job.claimed(recipe) as run:
        if is_local:
            check_local_request(
                recipe.workers, recipe.threads, evaluation.actors, recipe.device, evaluation.gpus
            )
        plan, mirror = job.checked_plan(recipe, mirrored)
        if is_local:
            device = choose_device(recipe.device)
            if device.type == "cuda":
                check_gpus_are_used(plan)
            if not is_connected():  # The calling program's own Ray may have other nodes.
                job.check_local_memory(plan, device, recipe.workers, has_ray=True)
        fills_here = is_local and not recipe.distil
        if fills_here:
            job.fill_caches(plan)
        with ray_cluster(recipe.cluster) as cluster, ExitStack() as stack:
            if not is_local and trains_on_gpus(recipe, cluster):
                check_gpus_are_used(plan)
            placement = place_workers(plan.recipe, cluster)
            plan.recipe = replace(
                plan.recipe, precision=settle_precision(plan.recipe.precision, cluster, placement)
            )
            if not cluster.private:
                check_cluster_memory(plan, placement, job.evaluates(plan))
            if not fills_here:
                gpus = int(placement.device == "cuda")
                with actor_map(placement.workers, placement.threads, gpus) as parallel_map:
                    job.fill_caches(plan, parallel_map)
            plan.begin(job.code_version())
            if mirror:
                stack.enter_context(mirror.following(lambda: job.has_stepped(plan)))
            tuned = _train_and_evaluate(plan, cluster, placement, preemption)
            job.close_record(run, plan.recipe)
        return job.summary(run, tuned, mirror)


def _train_and_evaluate(
    plan: Plan, cluster: Cluster, placement: Placement, preemption: Preemption
) -> dict[str, float | None]:
    """Returns the exported model's figures, from its evaluation and its tuning."""
    evaluation = plan.recipe.evaluation
    wait = plan.recipe.wait_for_nodes
    on_gpus = placement.device == "cuda"
    # After training, new actors reserve what the workers had. Ray gives those GPUs to other jobs otherwise,
    # and the driver may be on a head with no GPU and few cores.
    cpus = placement.workers * placement.threads
    has_more_room = on_gpus or (not cluster.private and cpus > max(evaluation.actors, 1))
    successors = Actors(placement.workers, placement.threads, int(on_gpus), cpus=placement.threads, wait=wait)
    if not job.evaluates(plan):
        _train(plan, placement, preemption)
        with successors:
            return job.tune(plan, successors.evaluate if has_more_room else evaluate_here)

    held = WorkerGpus(placement.workers) if on_gpus else None
    is_replaced = has_more_room and not evaluation.gpus
    sharing = None if evaluation.gpus else held
    with Actors(evaluation.actors, gpus=evaluation.gpus, wait=wait, sharing=sharing) as actors, successors:
        follower = Follower(plan, actors)

        def may_start() -> bool:
            """The workers have first pick of the GPUs and, until their first step, this machine's cores."""
            if cluster.private and not job.has_stepped(plan):
                return False
            return held is None or bool(held.current())

        with follower.following(may_start, abandon=is_replaced):
            _train(plan, placement, preemption, held)
            actors.threads = cluster.threads(evaluation.actors)  # The workers' cores are free now.
            log.info("Training is done. Waiting for the evaluation actors.")
        if is_replaced:
            actors.stop()
        last = successors if is_replaced else actors
        return follower.finish(last).metrics | job.tune(plan, last.evaluate)


def _train(plan: Plan, placement: Placement, preemption: Preemption, held: WorkerGpus | None = None) -> None:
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
            recipe = replace(plan.recipe, device=placement.device)
            work = partial(train_in_worker, recipe, placement.threads, mark, held)
            run_workers(work, placement, run.path / "error.log")
    except KeyboardInterrupt:
        if not preemption.received:
            job.mention_interrupt(run)
        if not preemption.received or not run.checkpoints.steps():
            raise
    if preemption.received:
        raise stopped_at(run.checkpoints.latest().step)
