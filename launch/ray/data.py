"""`map` on Ray Data, for preparing corpora and filling caches."""

import logging
import pickle
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from longloom.data_shards.parallel_map import A, B, ParallelMap
from longloom.errors import InputError, RunError, first_line
from longloom.launch.resources import NO_CLUSTER, cores

# A window and its results must fit in the object store of a private Ray, beside those of another call.
_WINDOW_BYTES = 24 * 2**20
_WINDOW_ITEMS = 1024
_RETRIES = 3  # Ray Data's own default retries for ever a task that kills its process.


@contextmanager
def ray_map_on(address: str | None) -> Iterator[ParallelMap]:
    """Ray Data on that cluster, or on a private Ray for `local`. For `none` or None, this process."""
    if not address or address == NO_CLUSTER:
        yield map
        return
    from longloom.launch.ray.cluster import ray_cluster  # It brings torch with it.

    # A private Ray declares more CPUs than there are.
    with ray_cluster(address) as cluster, ray_map(cores() if cluster.private else None) as parallel_map:
        yield parallel_map


@contextmanager
def ray_map(workers: int | None, gpus: float = 0) -> Iterator[ParallelMap]:
    """`ray_data_map`, whose work ends with the block. After an error it must stop before Ray does."""
    with ExitStack() as unfinished:

        def parallel_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
            return unfinished.enter_context(
                closing(ray_data_map(function, items, workers=workers, gpus=gpus))
            )

        yield parallel_map


def ray_data_map(
    function: Callable[[A], B], items: Iterable[A], *, workers: int | None = None, gpus: float = 0
) -> Generator[B, None, None]:
    """A `Spread` on the Ray that is connected. Each item is one task, with a CPU and `gpus` GPUs.

    At most `workers` tasks run at once. Errors come where `map` would raise them.
    """
    window = _Window(iter(items))
    while tasks := window.take():
        with closing(_run(function, tasks, workers, gpus)) as outcomes:
            for outcome in outcomes:
                result, error = pickle.loads(outcome)
                if error:
                    raise error
                yield result
                window.grow()  # So the next window is read while the cluster works on this one.
    if window.error:
        raise window.error


class _Window:
    """The next items, pickled. An error in reading them waits until the items before it are done."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items: Iterator[Any] | None = items
        self._tasks: list[bytes] = []
        self._size = 0
        self.error: Exception | None = None

    def grow(self) -> bool:
        from ray import cloudpickle

        if self._items is None or self._size >= _WINDOW_BYTES or len(self._tasks) >= _WINDOW_ITEMS:
            return False
        try:
            self._tasks.append(cloudpickle.dumps(next(self._items)))
        except Exception as error:
            self._items, self.error = None, None if isinstance(error, StopIteration) else error
            return False
        self._size += len(self._tasks[-1])
        return True

    def take(self) -> list[bytes]:
        while self.grow():
            pass
        tasks, self._tasks, self._size = self._tasks, [], 0
        return tasks


def _run(
    function: Callable[[Any], Any], tasks: list[bytes], workers: int | None, gpus: float
) -> Generator[bytes, None, None]:
    import ray
    import ray.data

    if gpus and not any(node["Alive"] and node["Resources"].get("GPU", 0) >= gpus for node in ray.nodes()):
        raise InputError(f"No node of the cluster has {gpus:g} GPU(s). Add one that has, or use the CPUs.")
    try:
        with warnings.catch_warnings(action="ignore"):  # Of `max_retries`, which has no successor yet.
            _configure(ray.data.DataContext.get_current())
            blocks = ray.data.from_items([{"data": task} for task in tasks], override_num_blocks=len(tasks))
            dataset = blocks.map(
                partial(_call, function),
                compute=ray.data.TaskPoolStrategy(size=workers),
                num_cpus=1,
                num_gpus=gpus,
                max_retries=_RETRIES,
            )
        tasks.clear()  # Ray has its own copy.
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from batch["data"].to_pylist()
    except Exception as error:
        raise _failure(getattr(error, "cause", None) or error) from error


def _call(function: Callable[[Any], Any], row: dict[str, bytes]) -> dict[str, bytes]:
    """Errors travel as results, so that they arrive unwrapped and in their turn."""
    from ray import cloudpickle

    try:
        return {"data": cloudpickle.dumps((function(pickle.loads(row["data"])), None))}
    except Exception as error:
        is_ours = isinstance(error, InputError | RunError)
        return {"data": cloudpickle.dumps((None, error if is_ours else _failure(error)))}


def _failure(error: BaseException) -> RunError:
    return RunError(
        f"A task failed on the Ray cluster ({type(error).__name__}: {first_line(error)}). Check that every "
        "node has this version of Longloom, and enough memory."
    )


def _configure(context: Any) -> None:
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
