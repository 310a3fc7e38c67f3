"""What each training process runs, once it is in a process group. It needs neither Ray nor MLflow."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module

import torch
import torch.distributed as dist

from longloom.launch.process_state import collector_paused
from longloom.storage.retries import expect_answers
from longloom.trainer.allocator import keep_freed_memory, map_large_blocks
from longloom.trainer.engine import import_deepspeed
from longloom.trainer.hardware import choose_device
from longloom.trainer.journal import open_journal
from longloom.trainer.loop import Loop
from longloom.trainer.ranks import all_ranks
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.run_folder import SECONDS_FOR_ORPHANS_TO_END, RunFolder

log = logging.getLogger(__name__)


def run_worker(
    recipe: Recipe,
    threads: int,
    mark: str | None = None,
    stop: Callable[[], bool] = lambda: False,
    has_terminal: bool = False,
) -> Progress:
    """`run_loop`, in a process that was started for it."""
    torch.set_num_threads(threads)
    expect_answers()
    set_allocator(recipe)
    with collector_paused():
        import_deepspeed(choose_device(recipe.device))
        import_module("torch._dynamo")  # Every optimizer of torch's imports it.
    return run_loop(recipe, mark, stop, has_terminal)


def set_allocator(recipe: Recipe) -> None:
    """It cannot be undone, so it is for workers and commands, and not for a caller's process."""
    if choose_device(recipe.device).type != "cpu":
        return
    if recipe.zero == 3:
        map_large_blocks()
    else:
        keep_freed_memory()


def run_loop(
    recipe: Recipe,
    mark: str | None = None,
    stop: Callable[[], bool] = lambda: False,
    has_terminal: bool = False,
) -> Progress:
    """Returns where it got to: the end, unless it was asked to stop. `mark` is from `RunFolder.marked`."""
    run = RunFolder(recipe.out)
    journal = None
    with ExitStack() as stack:
        with all_ranks():
            if mark:
                run.require_mark(mark)
        with all_ranks():
            if dist.get_rank() == 0:
                stack.enter_context(run.lease("worker", wait=SECONDS_FOR_ORPHANS_TO_END))
                journal = open_journal(run)
                stack.enter_context(journal.running(with_warnings=not has_terminal))
                if run.worker_status.exists():  # Other workers of this job were here before.
                    log.warning("The workers were restarted, and go on from step %d.", run.recover().step)
        loop = Loop(recipe, choose_device(recipe.device), journal)
        try:
            if recipe.compile:
                loop.compile()
            loop.train(stop)
        except BaseException:
            if dist.get_world_size() == 1:  # Closing waits for the device, which may wait for a lost rank.
                loop.engine.close()
            raise
        loop.engine.close()
    return loop.progress
