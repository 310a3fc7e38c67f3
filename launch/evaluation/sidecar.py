"""`evaluate --follow`: evaluation actors beside a run that has none, as under the `deepspeed` launcher."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.in_use import reading
from longloom.errors import InputError, RunError
from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.findings import Findings
from longloom.launch.follower import Follower, ThisProcess
from longloom.launch.job import close_record
from longloom.launch.preemption import Preemption
from longloom.launch.ray.actors import Actors
from longloom.launch.ray.cluster import ray_cluster
from longloom.launch.resources import (
    NO_CLUSTER,
    check_local_request,
    cluster_address,
    refuse_actors_without_cluster,
)
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.tracking.store import missing_store
from longloom.plugins import Allowed, is_import_path, required_plugin
from longloom.progress import waiting
from longloom.storage.lease import Busy, is_held
from longloom.storage.locations import absolute
from longloom.trainer.plan import Run
from longloom.trainer.recipe_files import stored_recipe
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder

log = logging.getLogger(__name__)

_SECONDS_FOR_A_JOB_TO_START = 120
_SECONDS_FOR_A_JOB_TO_RETURN = 600
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 10


@waiting("Following the run")
def follow(
    name: str, actors: int | None, gpus: float | None, address: str | None, plugins: Allowed
) -> Findings:
    """Evaluate until the run has ended. Returns the figures of its best checkpoint."""
    if actors == 0:
        raise InputError("--follow needs an actor, or --cluster none to evaluate in this process.")
    with Preemption():
        run = _opened(RunFolder(absolute(name)), plugins)
        if gpus is not None:
            run.recipe.evaluation.gpus = gpus
        address = address or run.recipe.cluster
        with reading(run.corpus.path):
            if address == NO_CLUSTER:
                refuse_actors_without_cluster(actors)
                best = _follow_here(run)
            else:
                best = _follow_on_ray(run, actors or run.recipe.evaluation.actors or 1, address)
        _hand_in(run)
    return best


def _follow_here(run: Run) -> Findings:
    follower = Follower(run, ThisProcess())
    with follower.following():
        _await_last_step(run.run)
    return follower.finish()


def _follow_on_ray(run: Run, actors: int, address: str | None) -> Findings:
    gpus = run.recipe.evaluation.gpus
    wait = run.recipe.wait_for_nodes
    if cluster_address(address) is None:
        check_local_request(0, None, actors, "auto", gpus)
    with ray_cluster(address) as cluster:
        cluster.check_capacity(0, 1, False, actors, gpus, wait)
        with Actors(actors, gpus=gpus, wait=wait) as pool:
            follower = Follower(run, pool)
            with follower.following():
                _await_last_step(run.run)
            pool.threads = cluster.threads(actors)  # The workers' cores are free now.
            return follower.finish()


def _opened(folder: RunFolder, plugins: Allowed) -> Run:
    if not folder.identity.exists():
        log.info("Waiting for a run to begin in %s.", folder.path)
        if not _while_a_job_lives(folder, folder.identity.exists, _SECONDS_FOR_A_JOB_TO_START):
            raise InputError(
                f"No run has begun in {folder.path} within {_SECONDS_FOR_A_JOB_TO_START} s. Give a run's out."
            )
    recipe = stored_recipe(folder, plugins)
    for name in filter(is_import_path, (recipe.task, *recipe.sampling.rules, *recipe.evaluation.metrics)):
        required_plugin(name, plugins, f"The run in {folder.path}")
    run = Run(recipe, Corpus(recipe.data), folder)
    if run.corpus.fingerprint != RUN_FORMAT.read(folder.identity)["corpus_fingerprint"]:
        raise InputError(
            f"{run.corpus.path} is not the corpus that {folder.path} trains on. Put that one there."
        )
    if not run.corpus.splits[recipe.evaluation.split]:
        raise InputError(
            f"The {recipe.evaluation.split} split of {run.corpus.path} is empty. Nothing can follow."
        )
    recipe.evaluation.metrics = request_of_run(run, folder.model, 0).changed({}).metrics
    return run


def _await_last_step(folder: RunFolder) -> None:
    def has_ended() -> bool:
        # Read each time, as a run that is resumed may get another length.
        return folder.has_ended(stored_recipe(folder))

    if not _while_a_job_lives(folder, has_ended, _SECONDS_FOR_A_JOB_TO_RETURN):
        raise RunError(
            f"No job has trained {folder.path} for {_SECONDS_FOR_A_JOB_TO_RETURN} s, and it is short of its "
            "last step. Start it again, and then this command."
        )


def _while_a_job_lives(folder: RunFolder, condition: Callable[[], bool], grace: float) -> bool:
    """Wait for a condition. False if no job has held the folder for `grace` seconds."""
    alive = asked = time.monotonic()
    while not condition():
        if time.monotonic() - asked >= min(grace, _SECONDS_BETWEEN_SIGNS_OF_LIFE):
            is_alive = is_held(folder.lock("driver"))
            asked = time.monotonic()
            alive = asked if is_alive else alive
            if asked - alive >= grace:
                return False
        time.sleep(2 * folder.poll_seconds)
    return True


def _hand_in(run: Run) -> None:
    """The job mirrors evaluations while it lives. What came later is ours to add, once it has gone."""
    while True:
        with suppress(Busy), run.run.lease("driver", wait=_SECONDS_BETWEEN_SIGNS_OF_LIFE):
            close_record(run.run, run.recipe)
            if not run.recipe.tracking.enabled:
                return
            store = missing_store(run.run)
            if store:
                log.warning(
                    "MLflow's %s is on another machine. Run `longloom sync %s` there.", store, run.run.path
                )
            else:
                Mirror(run.run, run.recipe.tracking.experiment).try_sync()
            return
