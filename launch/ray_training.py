"""Running the workers through Ray Train."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from longloom.data_shards.errors import InputError, RunError
from longloom.launch.cluster import Cluster
from longloom.trainer.hardware import choose_device, choose_precision
from longloom.trainer.recipe import Recipe


@dataclass(frozen=True)
class Placement:
    workers: int
    threads: int
    device: str


def place_workers(recipe: Recipe, cluster: Cluster) -> Placement:
    on_gpus = recipe.device == "cuda" or (recipe.device == "auto" and cluster.has_gpus())
    threads = recipe.threads or cluster.threads(recipe.workers)
    cluster.check_capacity(recipe.workers, threads, on_gpus)
    return Placement(recipe.workers, threads, "cuda" if on_gpus else "cpu")


def settle_precision(wanted: str, cluster: Cluster, placement: Placement) -> str:
    """`auto` is decided on a machine like the workers', which the command's own need not be."""
    import ray

    def decide() -> str:
        return choose_precision(wanted, choose_device(placement.device))

    if wanted != "auto":
        return wanted
    if cluster.private:
        return decide()
    return ray.get(ray.remote(decide).options(num_gpus=int(placement.device == "cuda")).remote())


def run_workers(work: Callable[[], None], placement: Placement, error_log: Path) -> None:
    """Call `work` in every worker, inside one process group, and wait until all have returned."""
    from ray import train
    from ray.train.torch import TorchTrainer

    interrupt = signal.getsignal(signal.SIGINT)
    with tempfile.TemporaryDirectory(prefix="longloom-") as unused_storage:
        trainer = TorchTrainer(
            lambda: work(),
            scaling_config=train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.device == "cuda",
                resources_per_worker={"CPU": placement.threads},
            ),
            run_config=train.RunConfig(
                name=f"longloom-{uuid.uuid4().hex[:8]}",  # Ray Train would resume a name that it has seen.
                storage_path=unused_storage,
                failure_config=train.FailureConfig(controller_failure_limit=0),
            ),
        )
        try:
            trainer.fit()
        except SystemExit as stop:
            if stop.code == 0:  # How Ray Train's handler for Ctrl-C ends.
                raise KeyboardInterrupt from None
            raise
        except train.TrainingFailedError as failure:
            raise _explain(failure, error_log) from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, interrupt)


def _explain(failure: Exception, error_log: Path) -> Exception:
    causes = list(getattr(failure, "worker_failures", {}).values()) or [failure]
    for cause in causes:
        if isinstance(cause, InputError | RunError):
            return cause
    error_log.write_text(f"{failure}\n", encoding="utf-8")
    reason = str(causes[0]).strip().partition("\n")[0]
    return RunError(
        f"The workers failed: {reason}\nThe details are in {error_log}. "
        "The same command goes on from the last checkpoint."
    )
