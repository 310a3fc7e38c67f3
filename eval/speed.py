"""Timing a translator or a story model, and noticing when the machine had other work."""

import logging
import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import psutil
import torch

from longloom.eval.analyses import SPEED, Analysis
from longloom.eval.evaluators.request import Request
from longloom.eval.evaluators.stories import StoryRequest
from longloom.eval.findings import digest
from longloom.trainer.hardware import choose_device, choose_precision

log = logging.getLogger(__name__)

LEAST_DOCUMENTS, LEAST_SENTENCES = 10, 200
STORY_BATCHES, STORIES_IN_A_BATCH = 10, 32


def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text("utf-8") if listing.exists() else "")
    return named[1] if named else platform.processor() or platform.machine()


def timed_documents(sizes: Iterable[int]) -> list[int]:
    """The sentences of each of the first documents, which are enough for an interval."""
    chosen: list[int] = []
    for size in sizes:
        chosen.append(size)
        if len(chosen) >= LEAST_DOCUMENTS and sum(chosen) >= LEAST_SENTENCES:
            break
    return chosen


def is_shared(other_cores: float, threads: int, cores: int) -> bool:
    """Whether other work took a quarter of the machine, or half of a core that the timed threads needed."""
    return other_cores > min(cores / 4, max(0, cores - threads) + 0.5)


def timed_batches(indices: Sequence[int]) -> list[Sequence[int]]:
    """Of the first prompts. With few, the batches are smaller, so that there are enough for an interval."""
    size = min(STORIES_IN_A_BATCH, max(1, len(indices) // STORY_BATCHES))
    return [indices[start : start + size] for start in range(0, len(indices), size)][:STORY_BATCHES]


def time_translation(request: Request, evaluation: str) -> Analysis:
    """With the decoding of the stored `evaluation`, which was made from the same request."""
    records = request.corpus.records(request.split, request.limit)
    sizes = timed_documents(len(record["source"]) for record in records)
    evaluator = request.evaluator()
    evaluator.measure([sizes.index(min(sizes))])  # The first call also sets up kernels and packs weights.
    settings = f"batch:document|documents:{len(sizes)}"
    return _timed(request, evaluation, lambda index: evaluator.measure([index]), sizes, "sentences", settings)


def time_sampling(request: StoryRequest, evaluation: str) -> Analysis:
    """With the sampling of the stored `evaluation`. Rules and their models count, and metrics do not."""
    batches, evaluator = timed_batches(request.indices), request.evaluator()
    evaluator.write(batches[0][:2])  # The first call also loads what the rules read.
    sizes = list(map(len, batches))
    settings = f"batch:{sizes[0]}|stories:{sum(sizes)}"
    return _timed(
        request, evaluation, lambda index: evaluator.write(batches[index]), sizes, "stories", settings
    )


def _timed(
    request: Request,
    evaluation: str,
    work: Callable[[int], object],
    sizes: list[int],
    unit: str,
    settings: str,
) -> Analysis:
    """`work(i)` makes `sizes[i]` units. Beside other work the result has no metric, and says why."""
    rows = []
    others_before = _others_cpu_seconds()
    for index, size in enumerate(sizes):
        started = time.perf_counter()
        work(index)
        rows.append([size, time.perf_counter() - started])
    seconds = sum(row[1] for row in rows)
    other_cores = (_others_cpu_seconds() - others_before) / seconds
    value = sum(sizes) / seconds
    missing = ""
    if is_shared(other_cores, torch.get_num_threads(), psutil.cpu_count() or 1):
        missing = (
            f"Other work kept {other_cores:.1f} core(s) busy while it was timed, at {value:.1f} {unit} a "
            "second. Run the study again on an idle machine."
        )
        log.warning("The speed is left out. %s", missing)
    settings = f"unit:{unit}/s|{settings}|hardware:{_hardware(request)}"
    return Analysis(
        kind=SPEED,
        step=request.step,
        label=f"speed-{digest([evaluation, settings])}",
        subject=evaluation,
        metrics={} if missing else {SPEED: value},
        content={"settings": settings, "rows": rows, "missing": missing},
    )


def _hardware(request: Request) -> str:
    device = choose_device(request.device)
    parts = [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    parts += [processor_name(), f"{torch.get_num_threads()} thread(s)"]
    return ", ".join([*parts, choose_precision(request.precision, device)])


def _others_cpu_seconds() -> float:
    """That all other processes of the machine have used so far."""
    used = psutil.cpu_times()
    return used.user + used.system + getattr(used, "nice", 0) - time.process_time()
