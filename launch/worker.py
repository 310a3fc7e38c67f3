"""What each training process runs, once it is in a process group. It needs neither Ray nor MLflow."""

import logging
from contextlib import ExitStack

import torch
import torch.distributed as dist

from longloom.trainer.hardware import choose_device
from longloom.trainer.loop import Loop
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder


def run_worker(recipe: Recipe, threads: int) -> None:
    torch.set_num_threads(threads)
    run, logger = RunFolder(recipe.out), logging.getLogger("longloom")
    with ExitStack() as stack:
        if dist.get_rank() == 0:
            stack.enter_context(run.lease("worker"))
            # A worker has no terminal, so its warnings go where the command can show them.
            handler = logging.FileHandler(run.worker_warnings, delay=True, encoding="utf-8")
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        Loop(recipe, choose_device(recipe.device)).train()
