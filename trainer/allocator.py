"""What glibc does with the memory of freed tensors. Each choice holds for the whole process."""

import ctypes
import os
import platform

# From malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Keep the memory of freed tensors for the next ones, which speeds up work on a CPU.

    By default a large tensor is mapped afresh, so every step takes a page fault for each 4 kB of it. With
    several Ray workers, that still holds for tensors over 64 MB. Training with zero=3 does without this.
    """
    is_users_choice = {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    libc = _glibc()
    if libc and not is_users_choice:
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)


def map_large_blocks() -> None:
    """A freed tensor then returns its memory. By default, blocks of up to 32 MB would stay in the heap."""
    libc = _glibc()
    if libc:
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 128 * 1024)
        libc.mallopt(_TRIM_THRESHOLD, 128 * 1024)


def return_freed_memory() -> None:
    """What is free now. This one changes no setting."""
    libc = _glibc()
    if libc:
        libc.malloc_trim(0)
