"""A run's only worker, as a plain Ray actor. Ray Train would first start five helpers, one after another."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from longloom.launch.preemption import note_sigterm
from longloom.launch.process_state import collector_paused
from longloom.launch.resources import no_place_within

Value = TypeVar("Value")


class LoneWorker:
    def __init__(self) -> None:
        with collector_paused():  # Else Ray imports torch while it unpickles the work.
            import_module("longloom.launch.worker")

    def run(self, work: Callable[[], Value], device: str, peer_timeout: int) -> Value:
        from longloom.launch.distributed import process_group
        from longloom.trainer.hardware import choose_device

        note_sigterm()
        process_group.join_alone(choose_device(device), peer_timeout)
        return work()


def run_alone(
    work: Callable[[], Value], threads: int, device: str, start_seconds: int, peer_timeout: int
) -> Value:
    """One attempt, in a new process. Raises Ray's errors, or `RunError` if it gets no place."""
    import ray

    actor = ray.remote(num_cpus=threads, num_gpus=int(device == "cuda"))(LoneWorker).remote()
    try:
        if not ray.wait([actor.__ray_ready__.remote()], timeout=start_seconds)[0]:
            raise no_place_within(start_seconds)
        return ray.get(actor.run.remote(work, device, peer_timeout))
    finally:
        ray.kill(actor)
