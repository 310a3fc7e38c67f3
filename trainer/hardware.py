"""Choosing the device and the precision, and measuring their speed."""

import time

import torch

from longloom.errors import InputError, suggest
from longloom.trainer.backbones.matmul import product
from longloom.trainer.recipe import DEVICES, INT8, PRECISIONS


def gpu_count() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(wanted: str) -> torch.device:
    if wanted not in DEVICES:
        raise InputError(f"'{wanted}' is no device. {suggest(wanted, DEVICES)}")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("The device is cuda, but this machine has no GPU that torch can use. Choose cpu.")
    if wanted == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def choose_precision(wanted: str, device: torch.device) -> str:
    """`auto` is bf16 only where the hardware computes in it: emulated, it is far slower than fp32."""
    if wanted == INT8:
        raise InputError(
            "int8 is only for writing and scoring stories, and for translating with a pretrained or "
            "fine-tuned translator. Choose auto, fp32 or bf16."
        )
    if wanted not in PRECISIONS:
        raise InputError(f"'{wanted}' is no precision. {suggest(wanted, PRECISIONS)}")
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        abilities = torch.cpu.get_capabilities()
        native = bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
    return "bf16" if native else "fp32"


def computing_in(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def matmul_rate(device: torch.device, precision: str, threads: int) -> float:
    """FLOP/s in the best of a few products of large matrices, by the kernel that training takes."""
    size = 8192 if device.type == "cuda" else 1024
    dtype, before = torch.bfloat16 if precision == "bf16" else torch.float32, torch.get_num_threads()
    # Not ones, on which a GPU draws less power and clocks higher.
    matrix = torch.randn(size, size, generator=torch.Generator(device), dtype=dtype, device=device)
    times = []
    torch.set_num_threads(threads)
    for _ in range(6):
        started = time.perf_counter()
        product(matrix, matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    torch.set_num_threads(before)
    return 2 * size**3 / min(times)
