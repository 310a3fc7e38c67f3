"""How Ray Train's workers find one another."""

import os
import uuid
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from longloom.launch.distributed import process_group
from longloom.launch.preemption import note_sigterm
from longloom.launch.resources import START_SECONDS
from longloom.trainer.recipe import Recipe


def with_rendezvous(
    work: Callable[[], object], scratch: Path, peer_timeout: int = Recipe.peer_timeout
) -> tuple[Callable[[], None], Any]:
    """The workers' function and Ray Train's `TorchConfig`, whose own store listens on every interface."""
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    class NoProcessGroup(Backend):
        share_cuda_visible_devices = True

        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(note_sigterm)  # In the main thread, which the workers' function is not.

    class Config(TorchConfig):
        backend_cls = NoProcessGroup

    return lambda: _in_process_group(work, scratch, peer_timeout), Config()


def _in_process_group(work: Callable[[], object], scratch: Path, peer_timeout: int) -> None:
    import ray
    from ray.train import get_context
    from ray.train.torch import get_device

    rank = get_context().get_world_rank()
    ranks = get_context().get_world_size()
    device = get_device()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(device.index or 0))
    address = ray.util.get_node_ip_address()
    store = process_group.meet(_store(address, rank, ranks, scratch), rank, ranks, address, START_SECONDS)
    process_group.join(store, rank, ranks, device, peer_timeout)
    work()


def _store(address: str, rank: int, ranks: int, scratch: Path) -> dist.Store:
    """A new one after each restart."""
    from ray.train.collective import broadcast_from_rank_zero

    if process_group.is_loopback(address):
        # Such a Ray is on one machine, so a file will do. A TCP store would send a DNS query.
        os.environ.update(process_group.loopback_only())
        return dist.FileStore(broadcast_from_rank_zero(str(scratch / uuid.uuid4().hex)), ranks)
    if rank == 0:
        store = process_group.serve_store(address, 0, START_SECONDS)
        broadcast_from_rank_zero((address, store.port))
        return store
    host, port = broadcast_from_rank_zero(None)
    return dist.TCPStore(host, port, timeout=timedelta(seconds=START_SECONDS))
