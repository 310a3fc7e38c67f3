"""The ranks' shares of a checkpoint. Each writes, checks and reads its own files, a tensor at a time.

A tensor is stored whole and by name, so the files do not depend on the number of ranks or the ZeRO stage.
All here is collective.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from longloom.errors import InputError
from longloom.storage.node_cache import local_folder
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.ranks import AllRanksError, all_ranks, from_every_rank, from_rank_zero
from longloom.trainer.record.checkpoint import Checkpoints, Progress
from longloom.trainer.record.checkpoint_files import dealt, is_optimizer
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tensor_file import TensorFile

log = logging.getLogger(__name__)

Gather = Callable[[Tensor], Tensor]
"""From a tensor on the meta device to the whole one that it stands for."""


def checked_start(run: RunFolder) -> Progress:
    """The newest checkpoint. If a rank finds its share damaged, the run goes back to an earlier one."""
    is_first, checkpoints = dist.get_rank() == 0, run.checkpoints
    faults: dict[int, str] = {}
    with all_ranks():
        progress = checkpoints.latest() if is_first else Progress()
    progress = from_rank_zero(progress)
    while progress.step:
        with all_ranks():
            own = checkpoints.fault_in_share(progress, dist.get_rank(), dist.get_world_size())
        fault = next(filter(None, from_every_rank(own)), None)
        if fault is None:
            break
        faults[progress.step] = fault
        with all_ranks():
            if is_first:
                log.warning("Skipping the checkpoint of step %d: %s.", progress.step, fault)
                progress = checkpoints.newest_whole(known=faults)
        progress = from_rank_zero(progress)
    with all_ranks():
        if faults and is_first:  # Only now, so that a run with no whole checkpoint stays as it is.
            run.recover(faults)
    return progress


def save(
    checkpoints: Checkpoints,
    progress: Progress,
    files: Sequence[TensorFile],
    gather: Gather,
    describe: Callable[[Path], None],
) -> None:
    """Rank 0 `describe`s the model in small files, and commits once all ranks have written theirs."""
    rank, step = dist.get_rank(), progress.step
    with all_ranks():
        if rank == 0:
            checkpoints.clear_way(step)
    shares = _shares([shard for file in files for shard in file.shards()], dist.get_world_size())
    tensors = _own_tensors(shares, gather)

    def write_rest(folder: Path) -> None:
        for file in files:
            file.write_index(folder)
        describe(folder)

    try:
        with all_ranks():
            try:
                own = {
                    file.name: checkpoints.add(step, file, islice(tensors, len(file.tensors)))
                    for file in shares[rank]
                }
            finally:
                for _ in tensors:  # The other ranks wait for this one's pieces, whatever has failed.
                    pass
        written = {name: checksum for share in from_every_rank(own) for name, checksum in share.items()}
        with all_ranks():
            if rank == 0:
                checkpoints.commit(progress, write_rest, written)
    except AllRanksError:
        if rank == 0:
            checkpoints.abandon(step)
        raise


def _shares(files: Sequence[TensorFile], ranks: int) -> list[list[TensorFile]]:
    shares: list[list[TensorFile]] = [[] for _ in range(ranks)]
    for file in sorted(files, key=lambda file: -file.size):
        min(shares, key=lambda share: sum(own.size for own in share)).append(file)
    return shares


def _own_tensors(shares: Sequence[Sequence[TensorFile]], gather: Gather) -> Iterator[tuple[str, Tensor]]:
    """Each round gathers one tensor for each rank, so that all then write at the same time."""
    queues = ([item for file in share for item in file.tensors.items()] for share in shares)
    for items in zip_longest(*queues):
        own = []
        for rank, item in enumerate(items):
            if item:
                name, tensor = item
                whole = gather(tensor) if tensor.is_meta else tensor
                if rank == dist.get_rank():
                    own.append((name, whole.cpu()))
                del whole
        yield from own


def optimizer_reader(
    checkpoints: Checkpoints, step: int, layout: Mapping[str, Tensor], device: torch.device
) -> Callable[[str], Tensor]:
    """By name, a tensor of the optimizer's state. The rank that has its file sends it to the others."""
    rank = dist.get_rank()
    with all_ranks():
        names = dealt(checkpoints.checksums(step), rank, dist.get_world_size())
        own = [name for name in names if is_optimizer(name) and name.endswith(".safetensors")]
        folder = local_folder(checkpoints.folder(step), sparing=lambda name: name not in own)
        stored = StoredTensors(folder / name for name in own)
    shapes = from_every_rank(stored.shapes)
    with all_ranks():
        for name, like in layout.items():
            if not any(share.get(name) == tuple(like.shape) for share in shapes):
                raise InputError(
                    f"{checkpoints.folder(step)} has no '{name}' that fits this model's optimizer."
                )

    def read(name: str) -> Tensor:
        owner = next(index for index, share in enumerate(shapes) if name in share)
        tensor = torch.empty_like(layout[name], device=device)
        if owner == rank:
            tensor.copy_(stored.read(name))
        dist.broadcast(tensor, owner)
        return tensor

    return read
