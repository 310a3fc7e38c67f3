"""Keeping the ranks of one mind. One that left by itself would have the others wait for it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist

from longloom.errors import InputError, RunError, first_line

Value = TypeVar("Value")

FAULTS = (InputError, RunError, OSError)


class AllRanksError(Exception):
    """An error that every rank raises at the same point. Starting them again would not help."""


class _AllRanksInputError(AllRanksError, InputError):
    pass


class _AllRanksRunError(AllRanksError, RunError):
    pass


class OutOfGpuMemory(RunError):
    """The same settings would fail again, so the workers are not restarted."""


def from_rank_zero(value: Value, group: dist.ProcessGroup | None = None) -> Value:
    box = [value]
    dist.broadcast_object_list(box, src=0, group=group)
    return box[0]


def from_every_rank(value: Value, group: dist.ProcessGroup | None = None) -> list[Value]:
    gathered = [value] * dist.get_world_size()
    dist.all_gather_object(gathered, value, group=group)
    return gathered


def raise_first(fault: Exception | None, group: dist.ProcessGroup | None = None) -> None:
    """On every rank, the fault of the lowest rank that has one."""
    own = (isinstance(fault, InputError), str(fault), socket.gethostname()) if fault else None
    for rank, found in enumerate(from_every_rank(own, group)):
        if found:
            is_bad_input, message, host = found
            where = f" (Rank {rank}, on {host}.)" if rank else ""
            raise (_AllRanksInputError if is_bad_input else _AllRanksRunError)(message + where)


@contextmanager
def all_ranks(group: dist.ProcessGroup | None = None) -> Iterator[None]:
    """If the block fails on any rank, it fails on all. A failure must not skip a collective call in it."""
    fault = None
    try:
        yield
    except FAULTS as error:
        fault = error
    raise_first(fault, group)


def is_out_of_gpu_memory(error: BaseException) -> bool:
    """CUDA, cuBLAS and NCCL also allocate outside torch's allocator, and report that in their own words."""
    words = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    )


@contextmanager
def explaining_gpu_memory() -> Iterator[None]:
    """Around a worker's training. The other ranks are not told, as they may be inside a collective call."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_gpu_memory(error):
            raise
        raise OutOfGpuMemory(
            f"A worker on {socket.gethostname()} ran out of GPU memory ({first_line(error)[:200]}). "
            "Lower micro_batch, or micro_batch_tokens for translation: gradients then accumulate over the "
            "same batch. activation_checkpointing=true, a higher zero and evaluation.actors=0 save memory "
            "too. With those keys changed, the run goes on from its last checkpoint."
        ) from None


def has_lost_contact(error: Exception) -> bool:
    """gloo's errors have no class of their own, and name their source file."""
    return isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    )
