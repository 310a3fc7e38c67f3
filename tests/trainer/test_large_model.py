"""ZeRO-3 on a model that no rank has the memory to hold together with Adam's two moments."""

import math
import multiprocessing
import os
import re
import shutil
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist
from safetensors import safe_open

from longloom.launch.worker import run_worker
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, losses, tiny_recipe

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

RANKS, WIDTH, LAYERS = 4, 512, 6
# A lower bound: 12 width² in an encoder's layer, and 16 in a decoder's.
PARAMETERS = 28 * WIDTH**2 * LAYERS
LIMIT = 11.9  # Bytes a parameter. A weight and its moments take 12, before any gradient.


def memory():
    """Anonymous and resident, which is what gets a process killed. RLIMIT_DATA also counts mapped files."""
    return 1024 * int(re.search(r"RssAnon:\s+(\d+) kB", Path("/proc/self/status").read_text())[1])


def train(rank, store, warm_up, recipe):
    """The most bytes a parameter that this rank takes beyond a tiny model's run. Past the limit, it dies."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=120), RANKS, rank)
    run_worker(warm_up, 1)
    peak = baseline = memory()

    def watch():
        nonlocal peak
        while (peak := max(peak, memory())) < baseline + LIMIT * PARAMETERS:
            time.sleep(0.005)
        store.with_suffix(".out-of-memory").touch()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    run_worker(recipe, 1)
    return (peak - baseline) / PARAMETERS


def test_stage_3_trains_saves_and_resumes_where_stage_0_runs_out_of_memory(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "65536")  # Else the warm-up would keep its memory.
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    # Every run gets new processes, which share the cost of the imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["deepspeed", "longloom.launch.worker", "longloom.trainer.tasks.hint.task"]
    )
    common = {"checkpoint_every": 1, "validation_limit": 1, "max_tokens": 32, "random_model__layers": 1}
    large = {"random_model__width": WIDTH, "random_model__layers": LAYERS}

    def run(name, out, zero):
        warm_up = begun(tiny_recipe(corpus, tmp_path / f"{name}-warm-up", steps=1, zero=0, **common))
        plan = begun(tiny_recipe(corpus, out, steps=2, zero=zero, **common | large))
        arguments = tmp_path / f"{name}.store", warm_up.recipe, plan.recipe
        # A rank that fails must end, or its peers would wait for it.
        with ProcessPoolExecutor(RANKS, context, max_tasks_per_child=1) as pool:
            ranks = [pool.submit(train, rank, *arguments) for rank in range(RANKS)]
        if (tmp_path / f"{name}.out-of-memory").exists():
            raise MemoryError(f"The {name} run passed the limit.")
        peaks = [rank.result() for rank in ranks]
        print(f"Bytes a parameter in the {name} run, by rank:", *(f"{peak:.1f}" for peak in peaks))
        assert min(peaks) > 12 / RANKS

    out = tmp_path / "run"
    run("fresh", out, 3)
    unbroken, checkpoints = losses(out), RunFolder(out).checkpoints
    with safe_open(checkpoints.folder(2) / "optimizer.safetensors", "pt") as file:
        moments = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    assert moments >= 2 * PARAMETERS and list(unbroken) == [1, 2]

    shutil.rmtree(checkpoints.folder(2))
    run("resumed", out, 3)
    assert losses(out) == unbroken and checkpoints.steps() == [1, 2]

    with pytest.raises(MemoryError):
        run("control", tmp_path / "control", 0)
