"""Running a whole training command for a benchmark, for as long as it is of interest."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from longloom.benchmarks.timing import resident_peak
from longloom.errors import RunError
from longloom.trainer.run_folder import RunFolder


@dataclass(frozen=True)
class Moment:
    seconds: float
    """Since the command's process was started."""
    peak_bytes: int
    """Of the largest of its processes."""


def run_until(
    command: Sequence[str], scratch: Path, *stages: tuple[Callable[[], bool], float]
) -> list[Moment]:
    """Note when each condition comes to hold, asking every so many seconds. Then stop as Ctrl-C would.

    The run stays out of the user's MLflow store. It gets a new one, and has to create its tables.
    """
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{scratch / 'mlflow.db'}"}
    log = scratch / "log"
    moments = []
    started = time.perf_counter()
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            for condition, seconds in stages:
                while process.poll() is None and not condition():
                    time.sleep(seconds)
                if not condition():
                    raise RunError(f"The benchmark's run failed:\n{log.read_text(errors='replace')[-2000:]}")
                moments.append(Moment(time.perf_counter() - started, _largest_peak(process.pid)))
        finally:
            process.send_signal(signal.SIGINT)
    return moments


def first_step_of(run: RunFolder) -> tuple[Callable[[], bool], float]:
    """A stage for `run_until`."""
    has_stepped = False

    def condition() -> bool:
        nonlocal has_stepped  # There is no status while the file is being rewritten.
        has_stepped = has_stepped or (run.status() or [0])[0] > 0
        return has_stepped

    return condition, 0.02


def _largest_peak(parent: int) -> int:
    peak = 0
    with suppress(psutil.Error):
        for process in (psutil.Process(parent), *psutil.Process(parent).children(recursive=True)):
            with suppress(OSError):  # It may have ended since.
                peak = max(peak, resident_peak(process.pid))
    return peak
