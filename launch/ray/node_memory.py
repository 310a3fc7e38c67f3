"""The machine that a run on a cluster is held against: the largest of the nodes that could take a worker."""

import math
from dataclasses import replace
from typing import Any

from longloom.launch.machine_memory import largest_gpu, main_memory
from longloom.launch.ray.worker_group import Placement
from longloom.trainer.memory import Machine, check_memory
from longloom.trainer.plan import Plan

_SECONDS_FOR_AN_ANSWER = 10


def check_cluster_memory(plan: Plan, placement: Placement, has_actors: bool) -> None:
    def node(is_asked: bool) -> Machine:
        return replace(largest_node(placement, is_asked), has_actors=has_actors)

    check_memory(plan, node(is_asked=False), lambda: node(is_asked=True))


def largest_node(placement: Placement, is_asked: bool = True) -> Machine:
    """Its memory stays unknown unless every such node answers, as any might get the workers."""
    import ray

    on_gpus = placement.device == "cuda"
    places = {}
    for node in ray.nodes():
        has = node["Resources"]
        room = min(
            int(has.get("CPU", 0) // placement.threads), int(has.get("GPU", 0)) if on_gpus else 1 << 30
        )
        if node["Alive"] and room:
            places[node["NodeID"]] = room
    nodes = max(len(places), 1)
    answers = _ask(list(places), on_gpus) if is_asked else []
    gpus = [gpu for _, _, gpu in answers]
    return Machine(
        placement.device,
        workers=math.ceil(placement.workers / nodes),  # Some node has at least so many.
        memory=max((memory for memory, _, _ in answers), default=None),
        swap=max((swap for _, swap, _ in answers), default=0),
        gpu_memory=max(gpus) if gpus and all(gpus) else None,
        worker_choices=range(placement.workers, sum(places.values()) + 1) if on_gpus else range(1, nodes + 1),
        nodes=nodes,
        has_ray=True,
    )


def _ask(nodes: list[str], on_gpus: bool) -> list[tuple[int, float, Any]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0, max_retries=0)
    def measure() -> tuple[int, float, int | None]:
        return *main_memory(), largest_gpu() if on_gpus else None

    strategies = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
    questions = [measure.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    try:
        return ray.get(questions, timeout=_SECONDS_FOR_AN_ANSWER)
    except ray.exceptions.RayError:
        for question in questions:
            ray.cancel(question)
        return []
