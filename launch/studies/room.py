"""How many of a study's stages can run side by side, and with what."""

from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from longloom.launch.ray.cluster import Cluster
from longloom.launch.ray.workers import place_workers
from longloom.launch.resources import cluster_address, cores
from longloom.launch.studies.design import Design
from longloom.launch.studies.estimates import Machine
from longloom.launch.studies.stage import Place, Stage
from longloom.trainer.recipe import Recipe


@dataclass(frozen=True)
class Room:
    place: Place
    slots: int
    """How many workers fit at once. Each has the place's threads, and a GPU if its device is one."""
    stages: int
    restarts: int


def find_room(design: Design, recipe: Recipe, cluster: Cluster, stages: Sequence[Stage]) -> Room:
    """A worker for each GPU or, on CPUs, as many as the cores and the memory allow."""
    import ray

    device, resources = place_workers(recipe, cluster).device, ray.cluster_resources()
    is_local, machine = cluster_address(design.cluster) is None, Machine.of(recipe)
    cpus = cores() if is_local else int(resources["CPU"])
    memory = psutil.virtual_memory().available if is_local else resources["memory"]
    by_memory = int(memory // max(stage.cost(machine).memory for stage in stages))
    slots = min(cpus // (recipe.threads or 1), int(resources["GPU"]) if device == "cuda" else by_memory)
    is_growing = recipe.wait_for_nodes and design.parallel and not is_local
    slots = max(slots, recipe.workers * (design.parallel or 1) if is_growing else recipe.workers)
    at_once = min(design.parallel or slots, len(stages))
    threads = recipe.threads or (max(1, cpus // min(slots, at_once * recipe.workers)) if is_local else 1)
    return Room(Place(device, threads, None if is_local else "auto"), slots, at_once, recipe.restarts)
