"""Whether a Ray cluster has room for a job's workers and actors."""

import logging
import time

from longloom.errors import InputError, RunError
from longloom.launch.resources import whole_gpus

log = logging.getLogger(__name__)


def await_room(workers: int, threads: int, on_gpus: bool, actors: int, actor_gpus: float, wait: int) -> None:
    """Refuse what the nodes could not hold even if they were idle, or wait so many seconds for more."""
    spare_gpus = whole_gpus(actors, actor_gpus)
    shortage = _shortage(workers, threads, on_gpus, spare_gpus)
    if not shortage:
        return
    if not wait:
        raise InputError(f"{shortage} If the cluster autoscales, give wait_for_nodes=SECONDS.")
    from ray.util import placement_group, remove_placement_group

    log.info("Waiting up to %d s for more nodes.", wait)
    # An autoscaler adds nodes for what is pending.
    bundles = [{"CPU": threads, **({"GPU": 1} if on_gpus else {})}] * workers + [{"GPU": 1}] * spare_gpus
    demand = placement_group(bundles)
    deadline = time.monotonic() + wait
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
    for resources in (node["Resources"] for node in ray.nodes() if node["Alive"]):
        by_cpus = int(resources.get("CPU", 0) // threads)
        by_gpus = int(resources.get("GPU", 0))
        places += min(by_cpus, by_gpus) if on_gpus else by_cpus
        gpus += by_gpus
    if workers > places:
        return (
            f"workers is {workers}, but the cluster has room for {places} with {threads} CPUs"
            f"{' and a GPU' if on_gpus else ''} each. Lower workers or threads, or add nodes."
        )
    left = gpus - workers if on_gpus else gpus
    if spare_gpus > left:
        return (
            f"The evaluation actors need {spare_gpus} GPUs of their own, and {left} are to spare. "
            "Lower their number or their GPUs, or add nodes."
        )
    return None
