"""Which GPUs a job's workers hold, so that its evaluation actors share those and no others."""

from dataclasses import dataclass

import torch.distributed as dist


@dataclass(frozen=True)
class Gpu:
    node: str
    """Ray's id of the node."""
    name: str
    """As in that node's CUDA_VISIBLE_DEVICES."""


class WorkerGpus:
    """Made by the driver and sent to the workers. Workers that are restarted may get other GPUs."""

    def __init__(self, workers: int) -> None:
        import ray
        from ray.util.queue import Queue
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._news = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
        self._workers = workers
        self._by_rank: dict[int, Gpu] = {}

    def announce(self) -> None:
        """In each worker, as it starts."""
        import ray

        gpu = Gpu(ray.get_runtime_context().get_node_id(), str(ray.get_gpu_ids()[0]))
        self._news.put((dist.get_rank(), gpu))

    def current(self) -> list[Gpu]:
        """In the driver. Empty until every worker has its GPU.

        The last rank comes first, because rank 0 needs the most memory.
        """
        self._by_rank.update(self._news.get_nowait_batch(self._news.size()))
        if len(self._by_rank) < self._workers:
            return []
        return [self._by_rank[rank] for rank in reversed(range(self._workers))]
