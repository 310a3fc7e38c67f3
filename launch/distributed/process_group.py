"""Joining torch's process group, on the right interface and with no needless port open, and leaving it."""

import gc
import ipaddress
import os
import socket
import time
import traceback
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from importlib import import_module

import psutil
import torch
import torch.distributed as dist

from longloom.errors import InputError, RunError
from longloom.trainer.engine import destroy_process_groups
from longloom.trainer.ranks import AllRanksError


def loopback_only() -> dict[str, str]:
    """Left alone, gloo and NCCL look up the host's name and listen on its outward address."""
    loopback = [name for _, name in socket.if_nameindex() if name in ("lo", "lo0")]
    return {variable: name for name in loopback for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}


def own_address(towards: str) -> str | None:
    """This machine's IPv4 address on the way to a host. Nothing is sent."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((towards, 9))
        return str(probe.getsockname()[0])
    return None


def is_loopback(address: str | None) -> bool:
    return address is not None and ipaddress.ip_address(address).is_loopback


def _use_interface_of(address: str | None) -> None:
    """Unless the user has chosen. gloo goes by the host's name, which on many machines means loopback."""
    for name, addresses in psutil.net_if_addrs().items():
        if not is_loopback(address) and any(found.address == address for found in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def serve_store(address: str, port: int, seconds: int) -> dist.TCPStore:
    """Rank 0's store, on one address. By itself torch listens on all."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family)
    return dist.TCPStore(
        address,
        listener.getsockname()[1],
        is_master=True,
        timeout=timedelta(seconds=seconds),
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


def meet(store: dist.Store, rank: int, ranks: int, address: str | None, seconds: int) -> dist.Store:
    """Wait for all ranks, choose gloo's interface, and return a part of the store that is theirs alone.

    torchrun's store outlives a restart, with the last attempt's keys in it. So rank 0 makes up a prefix, and
    gives it to each rank under a key that the rank has made up.
    """
    token = uuid.uuid4().hex
    if rank:
        store.set(f"longloom-hello-{rank}", token)
        token = store.get(f"longloom-answer-{token}").decode()
    own = dist.PrefixStore(token, store)
    own.set(f"address-{rank}", address or "")
    if rank == 0:
        _answer_ranks(store, own, token, ranks, seconds)
    addresses = [own.get(f"address-{other}").decode() for other in range(ranks)]
    outward = [found for found in addresses if found and not is_loopback(found)]
    # To its own host, the master's name often means loopback.
    _use_interface_of(own_address(outward[0]) if outward and is_loopback(address) else address)
    return own


def _answer_ranks(store: dist.Store, own: dist.Store, token: str, ranks: int, seconds: int) -> None:
    deadline = time.monotonic() + seconds
    while True:
        late = [rank for rank in range(ranks) if not own.check([f"address-{rank}"])]
        if not late:
            return
        if time.monotonic() > deadline:
            raise TimeoutError(f"Rank {late[0]} has not come.")
        for rank in late:
            hello = f"longloom-hello-{rank}"
            if store.check([hello]):
                store.set(f"longloom-answer-{store.get(hello).decode()}", token)
        time.sleep(0.05)


def join(store: dist.Store, rank: int, ranks: int, device: torch.device, peer_timeout: int) -> None:
    # DeepSpeed imports it later, when its functions' defaults would keep the group for good, with its port.
    import_module("torch.distributed.nn.functional")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    timeout = timedelta(seconds=peer_timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=ranks, timeout=timeout)


def refuse_existing() -> None:
    if dist.is_initialized():
        raise InputError(
            "This process is in a torch.distributed process group already, and training makes its own. "
            "Call torch.distributed.destroy_process_group() first."
        )


def join_alone(device: torch.device, peer_timeout: int) -> None:
    os.environ.update(loopback_only(), RANK="0", WORLD_SIZE="1", LOCAL_RANK="0")
    join(dist.HashStore(), 0, 1, device, peer_timeout)


@contextmanager
def leaving() -> Iterator[None]:
    """After the block, leave the group that it has joined, so that this process can train again."""
    are_ranks_in_step = True
    try:
        with warnings.catch_warnings():
            # They are about DeepSpeed's calls, and no user's business.
            warnings.filterwarnings("ignore", category=FutureWarning, module=r"torch\.distributed")
            yield
    except BaseException as error:
        are_ranks_in_step = isinstance(error, AllRanksError)
        # A notebook keeps the last traceback, and so the engine. An error in someone's code is left whole,
        # for the debugger.
        if isinstance(error, KeyboardInterrupt | InputError | RunError) and error.__cause__ is None:
            _clear_frames(error)
        raise
    finally:
        # Leaving may wait for a rank that is dead, or is inside a collective call.
        if dist.is_initialized() and (are_ranks_in_step or dist.get_world_size() == 1):
            destroy_process_groups()
        gc.collect()  # The engine is a cycle of references, and holds the model's memory and gloo's ports.


def _clear_frames(error: BaseException | None) -> None:
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
