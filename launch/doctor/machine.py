"""This machine's devices, memory, disks and name."""

import ipaddress
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from longloom.errors import first_line
from longloom.launch.doctor.diagnosis import Diagnosis, failed, ok, warning

GIB = 2**30
_ENOUGH_MEMORY = 8 * GIB
_ENOUGH_DISK = 10 * GIB
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def devices() -> Iterator[Diagnosis]:
    try:
        import torch
    except Exception as error:  # A broken build raises whatever its loader met.
        yield failed("devices", f"torch cannot be imported: {first_line(error)}", "Install torch again.")
        return
    from longloom.launch.resources import cores
    from longloom.trainer.hardware import choose_precision, gpu_count

    yield ok("processor", f"{cores()} cores, {choose_precision('auto', torch.device('cpu'))}")
    gpus = gpu_count()
    for index in range(gpus):
        yield _gpu(index)
    if not gpus and shutil.which("nvidia-smi"):
        build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
        yield warning(
            "gpu",
            f"NVIDIA's driver is installed, but torch, built {build}, finds no GPU",
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and install a torch for the driver's CUDA.",
        )
    elif not gpus:
        yield ok("gpu", "none, so this machine trains on its processor")
    for backend in ("gloo", "nccl") if gpus else ("gloo",):
        if torch.distributed.is_available() and torch.distributed.is_backend_available(backend):
            yield ok(backend, "available")
        else:
            yield failed(backend, "not in this build of torch", f"Install a torch that has {backend}.")


def _gpu(index: int) -> Diagnosis:
    """torch lists a card for which its build has no kernels, so only running some shows that it works."""
    import torch

    from longloom.trainer.hardware import choose_precision
    from longloom.trainer.ranks import is_out_of_gpu_memory

    name = f"gpu {index}"
    device = torch.device("cuda", index)
    card = torch.cuda.get_device_properties(index)
    detail = f"{card.name}, {card.total_memory / GIB:.0f} GiB"
    try:
        with torch.cuda.device(index):
            precision = choose_precision("auto", device)
            dtype = torch.bfloat16 if precision == "bf16" else torch.float32
            ones = torch.ones(8, 8, dtype=dtype, device=device)
            (ones @ ones).sum().item()  # Reading the value waits for the kernels, and for their errors.
    except (RuntimeError, AssertionError) as error:  # The second is from a build without CUDA.
        if is_out_of_gpu_memory(error):
            return warning(name, f"{detail}, has no memory free", "See in `nvidia-smi` what is using it.")
        return failed(
            name,
            f"{detail}, cannot run this torch: {first_line(error)}",
            "Install a torch that is built for this card and its driver, or leave the card out of "
            "CUDA_VISIBLE_DEVICES.",
        )
    return ok(name, f"{detail}, {precision}")


def memory() -> Iterator[Diagnosis]:
    import psutil

    total = psutil.virtual_memory().total
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # No limit reads as "max".
            total = min(total, int(limit.read_text()))
    detail = f"{total / GIB:.1f} GiB"
    if total >= _ENOUGH_MEMORY:
        yield ok("memory", detail)
    else:
        yield warning("memory", detail, "Keep to one worker, lower micro_batch, and set evaluation.actors=0.")


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.absolute().parents) if os.access(place, os.F_OK))


def disks() -> Iterator[Diagnosis]:
    folders = {"working folder": str(Path.cwd()), "temporary folder": tempfile.gettempdir()}
    cache = os.environ.get("LONGLOOM_NODE_CACHE")
    if cache:
        folders["node cache"] = cache
    for name, folder in folders.items():
        place = nearest_existing(Path(folder).expanduser())
        free = shutil.disk_usage(place).free
        detail = f"{free / GIB:.1f} GiB free in {folder}"
        if not (place.is_dir() and os.access(place, os.W_OK)):
            yield warning(name, f"{folder} cannot be written to", "Choose another folder.")
        elif free < _ENOUGH_DISK:
            yield warning(name, detail, "Make room for checkpoints and shards, or choose another disk.")
        else:
            yield ok(name, detail)


def host_name() -> Iterator[Diagnosis]:
    """Launchers and schedulers often pass a host's name to the other hosts."""
    name = socket.gethostname()
    interface = os.environ.get("GLOO_SOCKET_IFNAME")
    if interface:
        yield ok("host name", f"{name}, with workers on {interface}")
        return
    remedy = "Give launchers this host's IP address. If workers still do not meet, set GLOO_SOCKET_IFNAME."
    try:
        address = socket.getaddrinfo(name, None)[0][4][0]
    except (OSError, UnicodeError):
        yield warning("host name", f"{name} has no address", remedy)
        return
    if ipaddress.ip_address(address).is_loopback:
        yield warning("host name", f"{name} is {address}, which other hosts cannot reach", remedy)
    else:
        yield ok("host name", f"{name} is {address}")
