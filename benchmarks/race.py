"""Sides that take turns on the same work, each in a process of its own so that its peak memory is its own."""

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

Report = Callable[[float, float], None]
"""(the work done, all the work)"""


@dataclass(frozen=True)
class Lap:
    amount: float
    """Of the case's unit, such as tokens."""
    flops: float = 0
    seconds: float | None = None
    """Given only by a side that times a part of its lap by itself."""
    peak_bytes: int | None = None
    """Given only by a side whose process's peak would mislead. 0: unknown."""


class Runner(Protocol):
    def lap(self, work: Any) -> Lap: ...


@dataclass(frozen=True)
class Track:
    """What all sides share."""

    device: torch.device
    precision: str
    threads: int

    @classmethod
    def of(cls, device: str, precision: str) -> "Track":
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


def share_of(report: Report, done: int, cases: int) -> Report:
    """The report for one case among several."""
    return lambda part, whole: report(done + part / whole, cases)


class Race(ExitStack):
    def __init__(self, track: Track, makers: Mapping[str, Callable[[], Runner]]) -> None:
        super().__init__()
        self._track, self._makers = track, makers

    def __enter__(self) -> "Race":
        spawn = multiprocessing.get_context("spawn")
        with ExitStack() as stack:
            self._pools = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in self._makers}
            self._ask({side: (host, make, self._track.threads) for side, make in self._makers.items()})
            self.push(stack.pop_all())
        return self

    def ask(self, side: str, method: str, *arguments: object) -> float:
        return self._ask({side: (call, method, *arguments)})[side]

    def agree(self, method: str, work: object) -> dict[str, float]:
        """Each side's loss on the same work. Speeds mean nothing unless the sides compute one function."""
        losses = {side: self.ask(side, method, work) for side in self._pools}
        allowed = _LOSS_TOLERANCE[self._track.precision] * losses[OURS]
        if not all(abs(loss - losses[OURS]) <= allowed for loss in losses.values()):
            raise RunError(f"The two sides' losses differ ({losses}), so their speeds do not compare.")
        return losses

    def together(self, work: object) -> list[Lap]:
        """A lap of every side at the same time."""
        return list(self._ask(dict.fromkeys(self._pools, (_timed_lap, work, self._track.device))).values())

    def run(self, rounds: Sequence[object], unit: str, report: Report, warm_up: int = 1) -> dict[str, Any]:
        track, rates = self._track, []
        laps: dict[str, list[Lap]] = {side: [] for side in self._pools}
        for number, work in enumerate(rounds):
            for side in sorted(self._pools, reverse=number % 2 == 1):  # Neither side always goes first.
                laps[side].append(self._ask({side: (_timed_lap, work, track.device)})[side])
            if laps[OURS][-1].flops and track.precision != INT8:
                rates.append(matmul_rate(track.device, track.precision, track.threads))
            report(number + 1, len(rounds))
        return figures({side: own[warm_up:] for side, own in laps.items()}, unit, max(rates, default=None))

    def _ask(self, calls: Mapping[str, tuple[Any, ...]]) -> dict[str, Any]:
        try:
            futures = {side: self._pools[side].submit(*given) for side, given in calls.items()}
            return {side: future.result() for side, future in futures.items()}
        except BrokenProcessPool:
            sides = " or ".join(f"'{side}'" for side in calls)
            raise RunError(f"The process of the side {sides} died, most likely for lack of memory.") from None


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"least": min(values), "median": statistics.median(values), "most": max(values)}


def figures(laps: Mapping[str, Sequence[Lap]], unit: str, peak_rate: float | None = None) -> dict[str, Any]:
    """Without a peer, the ratio is to `peak_rate`, the hardware's FLOP/s, if there is one."""
    seconds = {side: [lap.seconds or 0 for lap in own] for side, own in laps.items()}
    amounts = {side: sum(lap.amount for lap in own) for side, own in laps.items()}
    flops = {side: sum(lap.flops for lap in own) for side, own in laps.items()}
    speeds = {side: amounts[side] / sum(seconds[side]) for side in laps}
    by_lap = {
        side: [lap.amount / s for lap, s in zip(laps[side], seconds[side], strict=True)] for side in laps
    }
    found: dict[str, Any] = {
        "unit": unit,
        "per_second": speeds,
        "step_speeds": spread(by_lap[OURS]),
        "seconds_per_step": {side: statistics.mean(own) for side, own in seconds.items()},
        "peak_gb": {
            side: max(lap.peak_bytes or 0 for lap in own) / 1e9 or None for side, own in laps.items()
        },
    }
    if peak_rate:
        # Padding is no useful work, so a unit costs both sides what it costs ours.
        useful = flops[OURS] / amounts[OURS]
        found["matmul_flops"] = peak_rate
        found["matmul_share"] = {side: useful * speed / peak_rate for side, speed in speeds.items()}
    if STOCK in laps:
        found["ratio"] = speeds[OURS] / speeds[STOCK]
        found["step_ratios"] = spread([a / b for a, b in zip(by_lap[OURS], by_lap[STOCK], strict=True)])
        if peak_rate:
            found["flops_ratio"] = flops[STOCK] / amounts[STOCK] / useful
    elif peak_rate:
        found["ratio"] = found["matmul_share"][OURS]
        shares = [lap.flops / s / peak_rate for lap, s in zip(laps[OURS], seconds[OURS], strict=True)]
        found["step_ratios"] = spread(shares)
    return found


def peak_bytes(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated() if device.type == "cuda" else resident_peak("self")


def resident_peak(process: int | str) -> int:
    """Not `getrusage`, whose figure starts at the parent's."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    return 1024 * int(fields.get("VmHWM", "0").split()[0])


_in_this_process: list[Runner] = []


def host(make: Callable[[], Runner], threads: int) -> None:
    # The parent ends this process. An ignored signal would be ignored by this one's children too.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    keep_freed_memory()  # For peers too, whose users could ask glibc for the same.
    _in_this_process.append(make())


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        for child in psutil.Process().children():
            child.terminate()
        os._exit(1)


def call(method: str, *arguments: object) -> float:
    return getattr(_in_this_process[0], method)(*arguments)


def _timed_lap(work: object, device: torch.device) -> Lap:
    started = time.perf_counter()
    lap = _in_this_process[0].lap(work)
    if device.type == "cuda":
        torch.cuda.synchronize()
    seconds = lap.seconds or time.perf_counter() - started
    return replace(
        lap, seconds=seconds, peak_bytes=peak_bytes(device) if lap.peak_bytes is None else lap.peak_bytes
    )
