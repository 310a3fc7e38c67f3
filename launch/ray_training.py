"""Running the workers through Ray Train."""

import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.errors import InputError, RunError, first_line
from longloom.launch.cluster import START_SECONDS, Cluster
from longloom.launch.rendezvous import with_rendezvous
from longloom.trainer.hardware import choose_device, choose_precision
from longloom.trainer.recipe import Recipe


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    device: str
    logs: Path | None = None
    """Where Ray keeps the workers' output, if that is on this machine."""


def place_workers(recipe: Recipe, cluster: Cluster) -> Placement:
    on_gpus = recipe.device == "cuda" or (recipe.device == "auto" and cluster.has_gpus())
    threads = recipe.threads or cluster.threads(recipe.workers)
    cluster.check_capacity(recipe.workers, threads, on_gpus)
    return Placement(recipe.workers, threads, "cuda" if on_gpus else "cpu", cluster.logs)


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
        return ray.get(question, timeout=START_SECONDS)
    except ray.exceptions.GetTimeoutError:
        raise RunError(f"The cluster had no place free within {START_SECONDS} s. Try again later.") from None
    except ray.exceptions.RayError as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise RunError(f"A node cannot run Longloom: {reason} Install it on every node.") from None


def run_workers(work: Callable[[], None], placement: Placement, error_log: Path) -> None:
    """Call `work` in every worker, inside one process group, and wait until all have returned."""
    from ray import train
    from ray.train.torch import TorchTrainer

    class Trainer(TorchTrainer):
        def _register_sigint_handler(self, controller: object) -> None:
            """Leave Ctrl-C a KeyboardInterrupt. Ray's handler stays for good and exits as on a failure."""

    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        work, config = with_rendezvous(work, Path(scratch))
        trainer = Trainer(
            lambda: work(),
            torch_config=config,
            scaling_config=train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.threads},
            ),
            run_config=train.RunConfig(
                name=f"longloom-{uuid.uuid4().hex[:8]}",  # Ray Train would resume a name that it has seen.
                storage_path=scratch,  # Required, though the run folder holds all that is kept.
                failure_config=train.FailureConfig(controller_failure_limit=0),
            ),
        )
        try:
            trainer.fit()
        except train.TrainingFailedError as failure:
            raise _explain(failure, error_log, placement.logs) from None


def _explain(failure: Exception, error_log: Path, logs: Path | None) -> Exception:
    causes = list(getattr(failure, "worker_failures", {}).values()) or [failure]
    for cause in causes:
        if isinstance(cause, InputError | RunError):
            return cause
    # A crash in native code speaks only on standard error, and a private Ray's logs are about to be deleted.
    outputs = sorted(logs.glob("worker-*.err")) if logs else []
    tails = [f"--- {file.name}\n{file.read_text(errors='replace')[-8000:]}" for file in outputs]
    error_log.write_text("\n".join([str(failure), *tails]), encoding="utf-8")
    reason = first_line(causes[0])
    return RunError(
        f"The workers failed: {reason}\nThe details are in {error_log}. "
        "The same command goes on from the last checkpoint."
    )
