"""`map` as Ray tasks, for preparing corpora and filling caches."""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from longloom.data_shards.parallel_map import A, B, ParallelMap
from longloom.errors import InputError, RunError, first_line
from longloom.launch.resources import NO_CLUSTER, cores

_MOST_TASKS = 128  # Their items and results are in memory at once.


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
def ray_map(workers: int | None = None, gpus: float = 0) -> Iterator[ParallelMap]:
    """On the Ray that is connected. Each item is one task, with a CPU and `gpus` GPUs.

    At most `workers` tasks run at once. Errors come where `map` would raise them, and the work ends with
    the block, so that after an error it stops before Ray does.
    """
    with ExitStack() as unfinished:

        def parallel_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
            results = _in_order(function, iter(items), workers or _MOST_TASKS, gpus)
            return unfinished.enter_context(closing(results))

        yield parallel_map


def _in_order(function: Callable[[A], B], items: Iterator[A], tasks: int, gpus: float) -> Generator[B]:
    import ray

    if gpus and not any(node["Alive"] and node["Resources"].get("GPU", 0) >= gpus for node in ray.nodes()):
        raise InputError(f"No node of the cluster has {gpus:g} GPU(s). Add one that has, or use the CPUs.")
    # Without `max_calls`, each task on a GPU would get a new process, and load its model again.
    call = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0)(_call)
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
            pending.append(call.remote(shared_function, ray.cloudpickle.dumps(item)))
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
