"""Where a job runs: which cluster it names, and what this machine has room for."""

import math
import os
from pathlib import Path

from longloom.errors import InputError, RunError
from longloom.storage.locations import Location

NO_CLUSTER = "none"
"""As `cluster`, it means the calling process, and no Ray."""
START_SECONDS = 300


def cluster_address(named: str | None) -> str | None:
    """The cluster to join: the one named, else the one of `ray job submit`. None means this machine."""
    address = named or os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local", NO_CLUSTER) else address


def no_place_within(seconds: int) -> RunError:
    return RunError(f"The cluster had no place free within {seconds} s. Try again later.")


def refuse_actors_without_cluster(actors: int | None) -> None:
    if actors and actors > 1:
        raise InputError(
            f"With the cluster none, this one process evaluates, so there cannot be {actors} actors. "
            "Leave out the actors, or give the cluster local so that Ray starts them."
        )


def refuse_temporary(path: Location, remedy: str) -> None:
    if isinstance(path, Path) and "working_dir_files" in path.resolve().parts:
        raise InputError(
            f"{path} is in the working folder of a Ray job, which Ray deletes afterwards. {remedy}"
        )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def most_local_workers() -> int:
    """Some more than there are cores, so that a cluster's recipe can be tried on a laptop."""
    return max(4, 2 * cores())


def check_local_request(
    workers: int, threads: int | None, actors: int, device: str, actor_gpus: float = 0
) -> None:
    """Refuse what this machine could never hold, before anything is started."""
    from longloom.trainer.hardware import choose_device, gpu_count  # They bring torch with them.

    processes = most_local_workers()
    workers_gpus = workers if choose_device(device).type == "cuda" else 0
    limits = [
        ("workers", workers_gpus, gpu_count()),
        ("GPUs, with the actors' own,", workers_gpus + whole_gpus(actors, actor_gpus), gpu_count()),
        ("workers", workers, processes),
        ("threads", threads or 1, processes // max(workers, 1)),
        ("actors", actors, processes),
    ]
    for name, asked, most in limits:
        if asked > most:
            raise InputError(
                f"The number of {name} is {asked}, but this machine has room for {most}. "
                "Lower it, or name a larger cluster."
            )


def whole_gpus(actors: int, share: float) -> int:
    """An actor's share cannot span two GPUs."""
    return math.ceil(actors / int(1 / share)) if share else 0
