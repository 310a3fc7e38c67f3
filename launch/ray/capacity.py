"""Whether this machine, or a Ray cluster, has room for a job's workers and actors."""

import logging
import math
import os
import time

from longloom.errors import InputError, RunError
from longloom.trainer.hardware import choose_device, gpu_count

log = logging.getLogger(__name__)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def most_local_workers() -> int:
    """Some more than there are cores, so that a cluster's recipe can be tried on a laptop."""
    return max(4, 2 * cores())


def check_local_request(
    workers: int, threads: int | None, actors: int, device: str, actor_gpus: float = 0
) -> None:
    """Refuse what a private Ray could never hold, without starting one."""
    processes = most_local_workers()
    workers_gpus = workers if choose_device(device).type == "cuda" else 0
    limits = [("workers", workers_gpus, gpu_count())]
    limits += [("GPUs, with the actors' own,", workers_gpus + _whole_gpus(actors, actor_gpus), gpu_count())]
    limits += [("workers", workers, processes), ("threads", threads or 1, processes // max(workers, 1))]
    for name, asked, most in [*limits, ("actors", actors, processes)]:
        if asked > most:
            raise InputError(
                f"The number of {name} is {asked}, but this machine has room for {most}. "
                "Lower it, or name a larger cluster."
            )


def _whole_gpus(actors: int, share: float) -> int:
    """An actor's share cannot span two GPUs."""
    return math.ceil(actors / int(1 / share)) if share else 0


def await_room(workers: int, threads: int, on_gpus: bool, actors: int, actor_gpus: float, wait: int) -> None:
    """Refuse what the nodes could not hold even if they were idle, or wait so many seconds for more."""
    spare_gpus = _whole_gpus(actors, actor_gpus)
    if not (shortage := _shortage(workers, threads, on_gpus, spare_gpus)):
        return
    if not wait:
        raise InputError(f"{shortage} If the cluster autoscales, give wait_for_nodes=SECONDS.")
    from ray.util import placement_group, remove_placement_group

    log.info("Waiting up to %d s for more nodes.", wait)
    # An autoscaler adds nodes for what is pending.
    bundles = [{"CPU": threads, **({"GPU": 1} if on_gpus else {})}] * workers + [{"GPU": 1}] * spare_gpus
    demand, deadline = placement_group(bundles), time.monotonic() + wait
    try:
        while shortage := _shortage(workers, threads, on_gpus, spare_gpus):
            if time.monotonic() > deadline:
                raise RunError(f"The cluster has not grown enough in {wait} s. {shortage}")
            time.sleep(1)
    finally:
        remove_placement_group(demand)


def _shortage(workers: int, threads: int, on_gpus: bool, spare_gpus: int) -> str | None:
    import ray

    places = gpus = 0
    for node in filter(lambda node: node["Alive"], ray.nodes()):
        by_cpus, own = int(node["Resources"].get("CPU", 0) // threads), int(node["Resources"].get("GPU", 0))
        places, gpus = places + (min(by_cpus, own) if on_gpus else by_cpus), gpus + own
    if workers > places:
        return (
            f"workers is {workers}, but the cluster has room for {places} with {threads} CPUs"
            f"{' and a GPU' if on_gpus else ''} each. Lower workers or threads, or add nodes."
        )
    if spare_gpus > (left := gpus - workers * on_gpus):
        return (
            f"The evaluation actors need {spare_gpus} GPUs of their own, and {left} are to spare. "
            "Lower their number or their GPUs, or add nodes."
        )
    return None
