"""Timing our code beside a peer's.

The two sides take turns on the same work, each in a process of its own so that its peak memory is its own.
"""

import multiprocessing
import os
import platform
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch

from longloom.errors import InputError, RunError, suggest
from longloom.trainer.allocator import keep_freed_memory
from longloom.trainer.hardware import choose_device, choose_precision, matmul_rate
from longloom.trainer.recipe import INT8

OURS, STOCK = "ours", "stock"
_LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2, INT8: 5e-2}

OnProgress = Callable[[float, float], None]
"""(the work done, all the work)"""


@dataclass(frozen=True)
class Measurement:
    amount: float
    """Of the case's unit, such as tokens."""
    flops: float = 0
    seconds: float | None = None
    """Given only by a side that times a part of its work by itself."""
    peak_bytes: int | None = None
    """Given only by a side whose process's peak would mislead. 0: unknown."""


class Contender(Protocol):
    """One side of a benchmark."""

    def measure(self, work: Any) -> Measurement: ...


@dataclass(frozen=True)
class Setup:
    """What all sides share."""

    device: torch.device
    precision: str
    threads: int

    @classmethod
    def of(cls, device: str, precision: str) -> "Setup":
        place = choose_device(device)
        return cls(place, choose_precision(precision, place), torch.get_num_threads())

    @property
    def keys(self) -> list[str]:
        """For a recipe."""
        return [f"device={self.device.type}", f"precision={self.precision}"]

    def summary(self, cases: Mapping[str, Mapping[str, Any]], **more: object) -> dict[str, Any]:
        if self.device.type == "cuda":
            hardware = torch.cuda.get_device_name(self.device)
        else:
            hardware = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
        return {
            "ratios": {name: case["ratio"] for name, case in cases.items() if "ratio" in case},
            "cases": cases,
            **more,
            "hardware": hardware,
            "threads": self.threads,
            "precision": self.precision,
        }


def check_cases(cases: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for case in cases:
        if case not in known:
            raise InputError(f"'{case}' is no case of this benchmark. {suggest(case, known)}")


def share_of(on_progress: OnProgress, done: int, cases: int) -> OnProgress:
    """The report for one case among several."""
    return lambda part, whole: on_progress(done + part / whole, cases)


class Timer(ExitStack):
    def __init__(self, setup: Setup, makers: Mapping[str, Callable[[], Contender]]) -> None:
        super().__init__()
        self._setup, self._makers = setup, makers

    def __enter__(self) -> "Timer":
        spawn = multiprocessing.get_context("spawn")
        with ExitStack() as stack:
            self._pools = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in self._makers}
            self._ask({side: (_host, make, self._setup.threads) for side, make in self._makers.items()})
            self.push(stack.pop_all())
        return self

    def ask(self, side: str, method: str, *arguments: object) -> float:
        return self._ask({side: (_call, method, *arguments)})[side]

    def agree(self, method: str, work: object) -> dict[str, float]:
        """Each side's loss on the same work. Speeds mean nothing unless the sides compute one function."""
        losses = {side: self.ask(side, method, work) for side in self._pools}
        allowed = _LOSS_TOLERANCE[self._setup.precision] * losses[OURS]
        if not all(abs(loss - losses[OURS]) <= allowed for loss in losses.values()):
            raise RunError(f"The two sides' losses differ ({losses}), so their speeds do not compare.")
        return losses

    def together(self, work: object) -> list[Measurement]:
        """Every side does the work at the same time."""
        return list(self._ask(dict.fromkeys(self._pools, (_timed, work, self._setup.device))).values())

    def run(
        self, rounds: Sequence[object], unit: str, on_progress: OnProgress, warm_up: int = 1
    ) -> dict[str, Any]:
        setup = self._setup
        rates = []
        measurements: dict[str, list[Measurement]] = {side: [] for side in self._pools}
        for number, work in enumerate(rounds):
            for side in sorted(self._pools, reverse=number % 2 == 1):  # Neither side always goes first.
                measurements[side].append(self._ask({side: (_timed, work, setup.device)})[side])
            if measurements[OURS][-1].flops and setup.precision != INT8:
                rates.append(matmul_rate(setup.device, setup.precision, setup.threads))
            on_progress(number + 1, len(rounds))
        return summarise(
            {side: own[warm_up:] for side, own in measurements.items()}, unit, max(rates, default=None)
        )

    def _ask(self, calls: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        try:
            futures = {side: self._pools[side].submit(*given) for side, given in calls.items()}
            return {side: future.result() for side, future in futures.items()}
        except BrokenProcessPool:
            sides = " or ".join(f"'{side}'" for side in calls)
            raise RunError(f"The process of the side {sides} died, most likely for lack of memory.") from None


def _quantiles(values: Sequence[float]) -> dict[str, float]:
    return {"least": min(values), "median": statistics.median(values), "most": max(values)}


def summarise(
    measurements: Mapping[str, Sequence[Measurement]], unit: str, peak_rate: float | None = None
) -> dict[str, Any]:
    """Without a peer, the ratio is to `peak_rate`, the hardware's FLOP/s, if there is one."""
    seconds = {side: [one.seconds or 0 for one in own] for side, own in measurements.items()}
    amounts = {side: sum(one.amount for one in own) for side, own in measurements.items()}
    flops = {side: sum(one.flops for one in own) for side, own in measurements.items()}
    speeds = {side: amounts[side] / sum(seconds[side]) for side in measurements}
    by_round = {side: [one.amount / (one.seconds or 0) for one in own] for side, own in measurements.items()}
    found: dict[str, Any] = {
        "unit": unit,
        "per_second": speeds,
        "step_speeds": _quantiles(by_round[OURS]),
        "seconds_per_step": {side: statistics.mean(own) for side, own in seconds.items()},
        "peak_gb": {
            side: max(one.peak_bytes or 0 for one in own) / 1e9 or None for side, own in measurements.items()
        },
    }
    if peak_rate:
        # Padding is no useful work, so a unit costs both sides what it costs ours.
        useful = flops[OURS] / amounts[OURS]
        found["matmul_flops"] = peak_rate
        found["matmul_share"] = {side: useful * speed / peak_rate for side, speed in speeds.items()}
    if STOCK in measurements:
        found["ratio"] = speeds[OURS] / speeds[STOCK]
        found["step_ratios"] = _quantiles(
            [a / b for a, b in zip(by_round[OURS], by_round[STOCK], strict=True)]
        )
        if peak_rate:
            found["flops_ratio"] = flops[STOCK] / amounts[STOCK] / useful
    elif peak_rate:
        found["ratio"] = found["matmul_share"][OURS]
        shares = [one.flops / (one.seconds or 0) / peak_rate for one in measurements[OURS]]
        found["step_ratios"] = _quantiles(shares)
    return found


def _peak_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated() if device.type == "cuda" else resident_peak("self")


def resident_peak(process: int | str) -> int:
    """Not `getrusage`, whose figure starts at the parent's."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return 1024 * int(fields.get("VmHWM", "0").split()[0])


_in_this_process: list[Contender] = []


def _host(make: Callable[[], Contender], threads: int) -> None:
    # The parent ends this process. An ignored signal would be ignored by this one's children too.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(2, 1)  # Whatever a peer prints must not spoil the results on standard output.
    torch.set_num_threads(threads)
    keep_freed_memory()  # For peers too, whose users could ask glibc for the same.
    _in_this_process.append(make())


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        for child in psutil.Process().children():
            child.terminate()
        os._exit(1)


def _call(method: str, *arguments: object) -> float:
    return getattr(_in_this_process[0], method)(*arguments)


def _timed(work: object, device: torch.device) -> Measurement:
    started = time.perf_counter()
    found = _in_this_process[0].measure(work)
    if device.type == "cuda":
        torch.cuda.synchronize()
    seconds = found.seconds or time.perf_counter() - started
    peak = _peak_bytes(device) if found.peak_bytes is None else found.peak_bytes
    return replace(found, seconds=seconds, peak_bytes=peak)
