"""Keeping the ranks of one mind. One that left by itself would have the others wait for it."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch.distributed as dist

from longloom.data_shards.errors import InputError, RunError

Value = TypeVar("Value")

FAULTS = (InputError, RunError, OSError)


class Shared(Exception):
    """An error that every rank raises at the same point. Starting them again would not help."""


class _SharedInputError(Shared, InputError):
    pass


class _SharedRunError(Shared, RunError):
    pass


def of_rank_zero(value: Value, group: dist.ProcessGroup | None = None) -> Value:
    box = [value]
    dist.broadcast_object_list(box, src=0, group=group)
    return box[0]


def raise_first(fault: Exception | None, group: dist.ProcessGroup | None = None) -> None:
    """On every rank, the fault of the lowest rank that has one."""
    own = (isinstance(fault, InputError), str(fault), socket.gethostname()) if fault else None
    gathered: list[tuple[bool, str, str] | None] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, own, group=group)
    for rank, found in enumerate(gathered):
        if found:
            is_bad_input, message, host = found
            where = f" (Rank {rank}, on {host}.)" if rank else ""
            raise (_SharedInputError if is_bad_input else _SharedRunError)(message + where)


@contextmanager
def together(group: dist.ProcessGroup | None = None) -> Iterator[None]:
    """If the block fails on any rank, it fails on all. A failure must not skip a collective call in it."""
    fault = None
    try:
        yield
    except FAULTS as error:
        fault = error
    raise_first(fault, group)


def has_lost_contact(error: Exception) -> bool:
    """gloo's errors have no class of their own, and name their source file."""
    return isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    )
