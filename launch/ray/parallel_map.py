"""`map` on Ray: tasks prepare corpora, and actors fill caches."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from typing import Any

from longloom.data_shards.parallel_map import A, B, ParallelMap
from longloom.errors import InputError, RunError, first_line
from longloom.launch.resources import NO_CLUSTER, cores

_MOST_TASKS = 128  # Their items and results are in memory at once.
_RESTARTS = 3

Submit = Callable[[Any, bytes], Any]
"""Starts `_call` somewhere, and returns Ray's reference to its result."""


@contextmanager
def ray_map_on(address: str | None) -> Iterator[ParallelMap]:
    """On that cluster, or on a private Ray for `local`. For `none` or None, in this process."""
    if not address or address == NO_CLUSTER:
        yield map
        return
    from longloom.launch.ray.cluster import ray_cluster  # It brings torch with it.

    # A private Ray declares more CPUs than there are.
    with ray_cluster(address) as cluster, ray_map(cores() if cluster.private else None) as parallel_map:
        yield parallel_map


@contextmanager
def ray_map(workers: int | None = None) -> Iterator[ParallelMap]:
    """On the Ray that is connected. Each item is one task, with a CPU, and at most `workers` run at once."""
    import ray

    with _mapping(ray.remote(num_cpus=1)(_call).remote, workers or _MOST_TASKS) as parallel_map:
        yield parallel_map


@contextmanager
def actor_map(actors: int, threads: int, gpus: float = 0) -> Iterator[ParallelMap]:
    """For work that loads a model. The actors start as items come, and give all back when the block ends."""
    import ray

    if gpus and not any(node["Alive"] and node["Resources"].get("GPU", 0) >= gpus for node in ray.nodes()):
        raise InputError(f"No node of the cluster has {gpus:g} GPU(s). Add one that has, or use the CPUs.")
    retries = {"max_restarts": _RESTARTS, "max_task_retries": _RESTARTS}
    actor = ray.remote(num_cpus=threads, num_gpus=gpus, **retries)(_Mapper)
    handles: list[Any] = []
    turns = cycle(range(actors))

    def submit(function: Any, item: bytes) -> Any:
        turn = next(turns)
        if turn == len(handles):
            handles.append(actor.remote(threads))
        return handles[turn].call.remote(function, item)

    try:
        with _mapping(submit, 2 * actors) as parallel_map:
            yield parallel_map
    finally:
        for handle in handles:
            ray.kill(handle)


class _Mapper:
    def __init__(self, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)

    def call(self, function: Callable[[Any], Any], item: bytes) -> bytes:
        return _call(function, item)


@contextmanager
def _mapping(submit: Submit, tasks: int) -> Iterator[ParallelMap]:
    """Errors come where `map` would raise them. The work ends with the block, and so before Ray does."""
    with ExitStack() as unfinished:

        def parallel_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
            return unfinished.enter_context(closing(_in_order(submit, function, iter(items), tasks)))

        yield parallel_map


def _in_order(submit: Submit, function: Callable[[A], B], items: Iterator[A], tasks: int) -> Generator[B]:
    import ray

    shared_function = ray.put(function)
    pending: deque[Any] = deque()
    reading_error = None
    try:
        while True:
            try:
                item = next(items)
            except StopIteration:
                break
            except Exception as error:  # It waits until the items before it are done.
                reading_error = error
                break
            done = [_result(pending.popleft())] if len(pending) == tasks else []
            # Before the result is handed over, so that the task runs while the caller works.
            pending.append(submit(shared_function, ray.cloudpickle.dumps(item)))
            yield from done
        while pending:
            yield _result(pending.popleft())
    finally:
        for task in pending:
            ray.cancel(task)
    if reading_error:
        raise reading_error


def _call(function: Callable[[Any], Any], item: bytes) -> bytes:
    """All is pickled, because Ray would wrap an error, and lend arrays read-only from its own memory."""
    from ray import cloudpickle

    try:
        return cloudpickle.dumps((function(pickle.loads(item)), None))
    except Exception as error:
        is_ours = isinstance(error, InputError | RunError)
        return cloudpickle.dumps((None, error if is_ours else _failure(error)))


def _result(task: Any) -> Any:
    import ray

    try:
        result, error = pickle.loads(ray.get(task))
    except ray.exceptions.RayError as failure:
        raise _failure(getattr(failure, "cause", None) or failure) from failure
    if error:
        raise error
    return result


def _failure(error: BaseException) -> RunError:
    return RunError(
        f"A task failed on the Ray cluster ({type(error).__name__}: {first_line(error)}). Check that every "
        "node has this version of Longloom, and enough memory."
    )
