"""How Ray Train's workers find one another."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


def with_rendezvous(work: Callable[[], None], scratch: Path) -> tuple[Callable[[], None], Any]:
    """The workers' function and Ray Train's `TorchConfig`.

    A Ray on loopback is on one machine, so its workers meet in a file. torch's usual TCP store would listen
    on every interface and send a DNS query.
    """
    import ray
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    if any(node["NodeManagerAddress"] != "127.0.0.1" for node in ray.nodes()):
        return work, TorchConfig()

    class NoProcessGroup(Backend):
        share_cuda_visible_devices = True

    class Config(TorchConfig):
        backend_cls = NoProcessGroup

    return lambda: _in_process_group(work, scratch / "rendezvous"), Config()


def _in_process_group(work: Callable[[], None], file: Path) -> None:
    from ray.train import get_context
    from ray.train.torch import get_device

    rank, ranks, device = get_context().get_world_rank(), get_context().get_world_size(), get_device()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(device.index or 0))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(str(file), ranks), rank=rank, world_size=ranks)
    work()
