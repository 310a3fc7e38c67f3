"""`cluster=none`: a whole training job in the calling process, with the loop on the calling thread."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from longloom.errors import InputError
from longloom.eval.evaluators.request import evaluate_here
from longloom.launch import job
from longloom.launch.distributed import process_group
from longloom.launch.follower import evaluate_best_and_last
from longloom.launch.preemption import Preemption, stopped_at
from longloom.launch.process_state import restoring_environment, restoring_torch
from longloom.launch.resources import check_local_request, cores
from longloom.launch.worker import run_loop
from longloom.progress import waiting
from longloom.trainer.engine import import_deepspeed
from longloom.trainer.hardware import choose_device, choose_precision
from longloom.trainer.plan import Plan
from longloom.trainer.ranks import explaining_gpu_memory
from longloom.trainer.recipe import Recipe


@restoring_environment()
def train(recipe: Recipe, mirrored: bool = True) -> dict[str, Any]:
    """Train to the recipe's last step, and then evaluate the best checkpoint and the last."""
    if recipe.workers > 1:
        raise InputError(
            f"cluster=none trains in this one process, but workers is {recipe.workers}. Give workers=1, "
            "or leave out cluster=none so that Ray starts the workers."
        )
    check_local_request(1, recipe.threads, 0, recipe.device)
    process_group.refuse_existing()
    device = choose_device(recipe.device)
    with restoring_torch(), Preemption() as preemption, job.claimed(recipe) as run:
        torch.set_num_threads(recipe.threads or cores())
        plan, mirror = job.checked_plan(recipe, mirrored)
        job.check_local_memory(plan, device, workers=1)
        _load_deepspeed(device)
        job.fill_caches(plan)
        plan.recipe = replace(plan.recipe, precision=choose_precision(plan.recipe.precision, device))
        plan.begin(job.code_version())
        with mirror.following(lambda: job.has_stepped(plan)) if mirror else nullcontext():
            if not job.is_trained(plan):
                _train(plan, device, preemption)
            figures = evaluate_best_and_last(plan, evaluate_here).metrics if job.evaluates(plan) else {}
            figures |= job.tune(plan, evaluate_here)
            job.close_record(run, plan.recipe)
        return job.summary(run, figures, mirror)


@waiting("Loading DeepSpeed")
def _load_deepspeed(device: torch.device) -> None:
    accelerator = import_deepspeed(device).get_accelerator().device_name()
    if accelerator != device.type:  # It is chosen at the first import.
        raise InputError(
            f"DeepSpeed is set up for {accelerator} in this process, and cannot change to {device.type}. "
            "Restart Python, or leave out cluster=none."
        )


def _train(plan: Plan, device: torch.device, preemption: Preemption) -> None:
    try:
        with (
            job.watching(plan, device.type),
            preemption.deferring(lambda: True),
            process_group.leaving(),
            explaining_gpu_memory(),
        ):
            process_group.join_alone(device, plan.recipe.peer_timeout)
            reached = run_loop(plan.recipe, stop=lambda: preemption.received, has_terminal=True)
    except KeyboardInterrupt:
        job.mention_interrupt(plan.run)
        raise
    if not reached.has_ended(plan.recipe) or preemption.received:
        raise stopped_at(reached.step)
