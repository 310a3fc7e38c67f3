"""How much memory the machines of a job have. It imports little, so that a cluster's nodes answer quickly."""

import math
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def main_memory(root: Path = Path("/")) -> tuple[int, float]:
    """What this process's machine and control groups allow, and the swap space on top of it."""
    swap = psutil.swap_memory().total if sys.platform == "linux" else math.inf  # Others add it as needed.
    return min([psutil.virtual_memory().total, *_group_limits(root)]), swap


def _group_limits(root: Path) -> Iterator[int]:
    """Of its own group and those above it. A container sees its own group at the top."""
    lines: list[str] = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            top, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # No limit is written as "max".
                    yield int((root / "sys/fs/cgroup" / top / folder / file).read_text())


def largest_gpu() -> int | None:
    """Its bytes, as the driver gives them, so that a process which has been assigned no GPU can ask."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        sizes = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
        return max(map(int, sizes.split())) * 2**20
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
