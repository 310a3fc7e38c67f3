"""Running the workers on Ray, and starting them again after a failure."""

import logging
import os
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from longloom.errors import InputError, RunError, first_line
from longloom.launch.preemption import stopped_at, was_terminated
from longloom.launch.ray.cluster import Cluster
from longloom.launch.ray.lone_worker import run_alone
from longloom.launch.ray.rendezvous import with_rendezvous
from longloom.launch.ray.worker_gpus import WorkerGpus
from longloom.launch.resources import START_SECONDS, no_place_within
from longloom.launch.worker import run_worker
from longloom.redaction import public
from longloom.storage.formats import write_text
from longloom.storage.locations import Location
from longloom.trainer.hardware import choose_device, choose_precision
from longloom.trainer.ranks import AllRanksError, OutOfGpuMemory, explaining_gpu_memory, has_lost_contact
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


class _TrainFailed(Exception):
    """Stands for Ray Train's error, so that a lone worker's job need not import Ray Train."""

    def __init__(self, failure: Exception) -> None:
        super().__init__(str(failure))
        self.causes = list(getattr(failure, "worker_failures", {}).values()) or [failure]


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    device: str
    logs: Path | None = None
    """Where Ray keeps the workers' output, if that is on this machine."""
    restarts: int = 0
    start_seconds: int = START_SECONDS
    peer_timeout: int = Recipe.peer_timeout


def trains_on_gpus(recipe: Recipe, cluster: Cluster) -> bool:
    return recipe.device == "cuda" or (recipe.device == "auto" and cluster.has_gpus())


def place_workers(recipe: Recipe, cluster: Cluster) -> Placement:
    on_gpus = trains_on_gpus(recipe, cluster)
    threads = recipe.threads or cluster.threads(recipe.workers)
    wait = recipe.wait_for_nodes
    evaluation = recipe.evaluation
    if wait and recipe.device == "auto" and not on_gpus and not cluster.private:
        log.warning(
            "The cluster has no GPU now, so its CPUs are used. With device=cuda, GPUs are waited for."
        )
    cluster.check_capacity(recipe.workers, threads, on_gpus, evaluation.actors, evaluation.gpus, wait)
    return Placement(
        recipe.workers,
        threads,
        "cuda" if on_gpus else "cpu",
        cluster.logs,
        recipe.restarts,
        max(START_SECONDS, wait),
        recipe.peer_timeout,
    )


def settle_precision(wanted: str, cluster: Cluster, placement: Placement) -> str:
    """`auto` is decided on a machine like the workers', which the command's own need not be."""
    import ray

    def decide() -> str:
        return choose_precision(wanted, choose_device(placement.device))

    if wanted != "auto":
        return wanted
    if cluster.private:
        return decide()
    question = ray.remote(decide).options(num_cpus=0, num_gpus=int(placement.device == "cuda")).remote()
    try:
        return ray.get(question, timeout=placement.start_seconds)
    except ray.exceptions.GetTimeoutError:
        raise no_place_within(placement.start_seconds) from None
    except ray.exceptions.RayError as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise RunError(f"A node cannot run Longloom: {reason} Install it on every node.") from None


def train_in_worker(recipe: Recipe, threads: int, mark: str, held: WorkerGpus | None) -> None:
    """Apart from the job's code, so that a worker does not import the evaluation."""
    if held:
        held.announce()
    reached = run_worker(recipe, threads, mark, stop=was_terminated)
    if not reached.has_ended(recipe) and not RunFolder(recipe.out).is_asked_to_stop():
        raise stopped_at(reached.step)  # Only a worker's node is going, so the workers start again elsewhere.


def run_workers(work: Callable[[], object], placement: Placement, error_log: Location) -> None:
    """Call `work` in every worker, inside one process group, and wait until all have returned.

    After a failure, new workers call it again, unless they would only fail in the same way.
    """
    import ray

    attempt = _alone if placement.workers == 1 else _in_ray_train
    restarts = 0
    while True:
        try:
            shared_error = attempt(work, placement)
            break
        except (ray.exceptions.RayError, RunError, _TrainFailed) as failure:
            if getattr(failure, "preempted", False):  # As in Ray Train, a drained node costs no restart.
                continue
            for cause in _causes(failure):
                if isinstance(cause, OutOfGpuMemory):
                    raise cause from None
            if restarts == placement.restarts:
                raise _explain(failure, error_log, placement) from None
            restarts += 1
    if shared_error:
        raise shared_error


def _alone(work: Callable[[], object], placement: Placement) -> Exception | None:
    return run_alone(
        lambda: _shared_error_of(work),
        placement.threads,
        placement.device,
        placement.start_seconds,
        placement.peer_timeout,
    )


def _in_ray_train(work: Callable[[], object], placement: Placement) -> Exception | None:
    from ray import train
    from ray.train.torch import TorchTrainer

    class Trainer(TorchTrainer):
        def _register_sigint_handler(self, controller: object) -> None:
            """Leave Ctrl-C a KeyboardInterrupt. Ray's handler stays for good and exits as on a failure."""

    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(placement.start_seconds)
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        in_group, config = with_rendezvous(work, Path(scratch), placement.peer_timeout)
        trainer = Trainer(
            lambda: _shared_error_of(in_group),
            torch_config=config,
            scaling_config=train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.threads},
            ),
            run_config=train.RunConfig(
                name=f"longloom-{uuid.uuid4().hex[:8]}",  # Ray Train would resume a name that it has seen.
                storage_path=scratch,  # Required, though the run folder holds all that is kept.
                # Ray Train would restart the workers whatever their error, so `run_workers` does that.
                failure_config=train.FailureConfig(max_failures=0, controller_failure_limit=0),
            ),
        )
        try:
            return trainer.fit().return_value
        except train.TrainingFailedError as failure:
            raise _TrainFailed(failure) from None


def _shared_error_of(work: Callable[[], object]) -> Exception | None:
    """Returned, so that no rank is ended before it has left the run folder."""
    try:
        with explaining_gpu_memory():
            work()
    except AllRanksError as error:
        return error
    return None


def _causes(failure: Exception) -> list[Exception]:
    return failure.causes if isinstance(failure, _TrainFailed) else [getattr(failure, "cause", failure)]


def _explain(failure: Exception, error_log: Location, placement: Placement) -> Exception:
    causes = _causes(failure)
    for cause in causes:
        if isinstance(cause, InputError | RunError):
            return cause
    # A crash in native code speaks only on standard error, and a private Ray's logs are about to be deleted.
    outputs = sorted(placement.logs.glob("worker-*.err")) if placement.logs else []
    tails = [f"--- {file.name}\n{file.read_text(errors='replace')[-8000:]}" for file in outputs]
    details = ""
    with suppress(OSError, RunError):
        write_text(error_log, public("\n".join([str(failure), *tails])))
        details = f"The details are in {error_log}. "
    reason = first_line(min(causes, key=has_lost_contact))  # The others only saw the first one go.
    after = f" (restarts={placement.restarts})" if placement.restarts else ""
    return RunError(
        f"The workers failed{after}: {reason}\n{details}The same command goes on from the last checkpoint."
    )
