"""One process's part in a job that the `deepspeed` launcher or `torchrun` has started. It needs no Ray.

Rank 0 also does what the driver does on Ray, apart from evaluation.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from longloom.background import repeating
from longloom.errors import InputError, RunError, first_line
from longloom.eval.evaluators.request import evaluate_here
from longloom.launch import job
from longloom.launch.distributed import process_group
from longloom.launch.idle_gpus import check_gpus_are_used
from longloom.launch.preemption import Preemption, stopped_at
from longloom.launch.process_state import restoring_torch
from longloom.launch.resources import START_SECONDS, cores
from longloom.launch.tracking.mirror import Mirror
from longloom.launch.worker import run_worker
from longloom.progress import waiting
from longloom.trainer.hardware import choose_device, choose_precision, gpu_count
from longloom.trainer.plan import Plan
from longloom.trainer.ranks import (
    all_ranks,
    explaining_gpu_memory,
    from_rank_zero,
    has_lost_contact,
)
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)

_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def is_launched() -> bool:
    return all(os.environ.get(name) for name in _VARIABLES)


def rank() -> int:
    return _number("RANK")


def local_rank() -> int:
    """Among the processes of this host."""
    return _number("LOCAL_RANK")


def train(recipe: Recipe) -> dict[str, Any]:
    """Every rank calls it, and gets the run's summary."""
    process_group.refuse_existing()
    try:
        with (
            restoring_torch(),
            Preemption() as preemption,
            redirect_stdout(sys.stderr),  # DeepSpeed writes to standard output, which belongs to the result.
            process_group.leaving(),
        ):
            return _train(recipe, preemption)
    except RuntimeError as error:
        if not has_lost_contact(error):
            raise
        raise RunError(
            f"Rank {rank()} has lost contact with another worker ({first_line(error)[:300]}). "
            "See the other hosts' output. The same command goes on from the last checkpoint."
        ) from None


def _train(recipe: Recipe, preemption: Preemption) -> dict[str, Any]:
    device = _join(recipe)
    threads = recipe.threads or max(1, cores() // _ranks_on_this_host())
    recipe = replace(recipe, workers=dist.get_world_size())
    side = dist.new_group(backend="gloo", timeout=timedelta(seconds=recipe.peer_timeout))
    plan: Plan | None = None  # Only rank 0 has one.
    summary: dict[str, Any] = {}
    with ExitStack() as stack:
        _claim(recipe, stack, side)
        with _rank_zero_at_work(side):
            if rank() == 0:
                plan, mirror = _begin(recipe, device, stack)
        recipe, is_trained = from_rank_zero((plan.recipe, job.is_trained(plan)) if plan else (recipe, False))
        if not is_trained:
            watching = job.watching(plan, device.type) if plan else nullcontext()
            with preemption.deferring(lambda: True), explaining_gpu_memory(), watching:
                reached = run_worker(recipe, threads, stop=lambda: preemption.received, has_terminal=True)
                if not reached.has_ended(recipe) or preemption.received:
                    raise stopped_at(reached.step)
        # The others stay, because launchers and schedulers end a job soon after its first host has left.
        with _rank_zero_at_work(side):
            if plan:
                torch.set_num_threads(recipe.threads or cores())
                tuned = job.tune(plan, evaluate_here)
                job.close_record(plan.run, recipe)
                stack.close()
                summary = job.summary(plan.run, tuned, mirror)
    return from_rank_zero(summary, side)


def _claim(recipe: Recipe, stack: ExitStack, group: dist.ProcessGroup) -> None:
    """Rank 0 takes the run folder, and every rank must see the same one."""
    with ExitStack() as marking:
        own = "", ""
        with _rank_zero_at_work(group):
            if rank() == 0:
                run = stack.enter_context(job.claimed(recipe))
                own = str(run.path), marking.enter_context(run.marked())
        out, mark = from_rank_zero(own, group)
        with all_ranks(group):
            RunFolder(out).require_mark(mark)


def _begin(recipe: Recipe, device: torch.device, stack: ExitStack) -> tuple[Plan, Mirror | None]:
    plan, mirror = job.checked_plan(recipe)
    if device.type == "cuda":
        check_gpus_are_used(plan)
    job.check_local_memory(plan, device, _ranks_on_this_host())
    job.fill_caches(plan)
    plan.recipe = replace(plan.recipe, precision=choose_precision(plan.recipe.precision, device))
    plan.begin(job.code_version())
    if mirror:
        stack.enter_context(mirror.following(lambda: job.has_stepped(plan)))
    if plan.recipe.evaluation.actors:
        log.info("For the recipe's evaluation, run `longloom evaluate --follow %s` too.", plan.run.path)
    return plan, mirror


@contextmanager
def _rank_zero_at_work(group: dist.ProcessGroup) -> Iterator[None]:
    """Filling a cache or tuning may outlast `peer_timeout`, so rank 0 keeps saying that it is busy."""
    with all_ranks(group):
        if rank():
            while from_rank_zero(False, group):
                pass
            yield
            return
        try:
            with repeating(lambda: from_rank_zero(True, group), seconds=1):
                yield
        finally:
            # A signal to the job may have ended the others. If nothing else failed, `all_ranks` reports it.
            with suppress(RuntimeError):
                from_rank_zero(False, group)


def _join(recipe: Recipe) -> torch.device:
    ranks = _number("WORLD_SIZE")
    device = choose_device(recipe.device)
    if device.type == "cuda":
        if _ranks_on_this_host() > gpu_count():
            raise InputError(
                f"The launcher starts {_ranks_on_this_host()} workers on a host with {gpu_count()} GPUs. "
                "Lower its slots, or give device=cpu."
            )
        device = torch.device("cuda", local_rank())
    if rank() == 0 and recipe.workers not in (1, ranks):
        log.warning("The launcher has started %d workers, so workers=%d is not used.", ranks, recipe.workers)
    host = os.environ["MASTER_ADDR"]
    port = _number("MASTER_PORT")
    address = process_group.own_address(host)
    is_private = process_group.is_loopback(address) and _ranks_on_this_host() == ranks
    if is_private:
        os.environ.update(process_group.loopback_only())
    try:
        with nullcontext() if local_rank() else waiting("Waiting for the other workers"):
            store = process_group.meet(_store(host, port, is_private), rank(), ranks, address, START_SECONDS)
            process_group.join(store, rank(), ranks, device, recipe.peer_timeout)
    except (OSError, dist.DistError) as error:
        raise RunError(
            f"The {ranks} workers have not met at {host}:{port}: {first_line(error)[:300]} Check that every "
            "host has started and can reach that address, and that the port is free."
        ) from None
    return device


@cache  # A script may train again, and a quick rank would connect to a store that is about to close.
def _store(host: str, port: int, is_private: bool) -> dist.Store:
    has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"  # torchrun serves the store itself.
    is_server = rank() == 0 and not has_agent
    if is_server and is_private:
        return process_group.serve_store(host, port, START_SECONDS)
    timeout = timedelta(seconds=START_SECONDS)
    return dist.TCPStore(host, port, is_master=is_server, timeout=timeout, wait_for_workers=False)


def _ranks_on_this_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)


def _number(variable: str) -> int:
    try:
        return int(os.environ[variable])
    except ValueError:
        raise InputError(f"{variable} is '{os.environ[variable]}'. A launcher sets it to a number.") from None
