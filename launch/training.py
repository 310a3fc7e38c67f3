"""One training job from start to end: checks, Ray, the workers, the evaluation actors and tracking."""

import logging
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import longloom
from longloom.data_shards.errors import InputError
from longloom.eval.kinds import request_of_run
from longloom.eval.request import Findings, Request, evaluate_here
from longloom.launch.actors import Actors
from longloom.launch.background import repeating
from longloom.launch.cluster import (
    Cluster,
    check_local_request,
    cluster_address,
    ray_cluster,
    refuse_temporary,
)
from longloom.launch.following import Follower
from longloom.launch.output import progress
from longloom.launch.ray_training import Placement, place_workers, run_workers, settle_precision
from longloom.launch.tracking import Mirror
from longloom.launch.worker import run_worker
from longloom.trainer.plan import Plan, plan_run
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder

log = logging.getLogger(__name__)


def train(recipe: Recipe) -> dict[str, Any]:
    """Train to the recipe's last step, going on from the run folder's newest checkpoint if it has one."""
    if not recipe.out:
        raise InputError("The recipe has no 'out'. Add out=PATH, naming the run's folder.")
    run = RunFolder(Path(recipe.out).expanduser().resolve())
    refuse_temporary(run.path, "Give out as an absolute path on storage that every node shares.")
    with _claimed(run):
        plan = _checked_plan(recipe)
        mirror = Mirror(run, plan.recipe.tracking.experiment) if recipe.tracking.enabled else None
        with progress("Filling the caches") as update:
            plan.prepare_data(update)
        with ray_cluster(recipe.cluster) as cluster, ExitStack() as stack:
            placement = place_workers(plan.recipe, cluster)
            plan.recipe = replace(
                plan.recipe, precision=settle_precision(plan.recipe.precision, cluster, placement)
            )
            plan.begin(code_version())
            if mirror:
                stack.enter_context(mirror.following())
            tuned = _train_and_evaluate(plan, cluster, placement)
        return _summary(run, tuned) | {"mlflow_run": mirror.run_id if mirror else None}


@contextmanager
def _claimed(run: RunFolder) -> Iterator[None]:
    """Hold the run folder. If no run comes of it, all that was made for it is removed again."""
    made = [folder for folder in (run.path, *run.path.parents) if not folder.exists()]
    try:
        run.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the run folder {run.path}: {error.strerror}. Choose another out."
        ) from None
    with run.lease("driver"):
        try:
            yield
        finally:
            if not run.identity.exists():
                run.lock("driver").unlink(missing_ok=True)
                for folder in made:
                    with suppress(OSError):
                        folder.rmdir()


def _checked_plan(recipe: Recipe) -> Plan:
    if cluster_address(recipe.cluster) is None:
        check_local_request(recipe.workers, recipe.threads, recipe.evaluation.actors, recipe.device)
    plan = plan_run(recipe)
    evaluation, request = plan.recipe.evaluation, request_of_run(plan, plan.run.model, 0)
    request.check_tuning(plan.recipe)
    if evaluation.actors:
        evaluation.metrics = request.changed({}).metrics
        if not plan.corpus.splits[evaluation.split]:
            log.warning("The corpus's %s split is empty, so nothing will be evaluated.", evaluation.split)
    if not plan.corpus.splits["val"]:
        log.warning("The corpus has no validation records, so the last checkpoint counts as the best.")
    return plan


def _train_and_evaluate(plan: Plan, cluster: Cluster, placement: Placement) -> dict[str, float]:
    """Returns the figures that tuning the exported model gave."""
    evaluation = plan.recipe.evaluation
    if not evaluation.actors or not plan.corpus.splits[evaluation.split]:
        _train(plan, placement)
        return _tune(plan, evaluate_here)
    with Actors(evaluation.actors) as actors:
        follower = Follower(plan, actors)
        with follower.following():
            _train(plan, placement)
            actors.threads = cluster.threads(evaluation.actors)  # The workers' cores are free now.
            log.info("Training is done. Waiting for the evaluation actors.")
        follower.finish()
        tuned = _tune(plan, actors.evaluate)
    plan.run.checkpoints.prune(plan.recipe.keep_checkpoints)
    plan.run.log_evaluations()
    return tuned


def _tune(plan: Plan, evaluate: Callable[[Request, Callable[[float], None]], Findings]) -> dict[str, float]:
    def with_progress(request: Request) -> Findings:
        with progress("Tuning on validation data", request.size) as update:
            return evaluate(request, update)

    exported = request_of_run(plan, plan.run.model, plan.run.checkpoints.latest().best_step)
    # They are validation figures, and must not pass for those of another split.
    prefix = "" if exported.split == "val" else "tuned/"
    return {prefix + name: value for name, value in exported.tune(plan.recipe, with_progress).items()}


def _train(plan: Plan, placement: Placement) -> None:
    recipe, run, start = plan.recipe, plan.run, plan.start.step
    if start == recipe.last_step:
        log.info("%s is at its last step, %d, already.", run.path, start)
        return
    log.info(
        "Training from %s to step %d. Workers: %d (%s, %s, ZeRO stage %d).",
        f"step {start}" if start else recipe.init or recipe.backbone,
        *(recipe.last_step, placement.workers, placement.device, recipe.precision, recipe.zero),
    )
    work = partial(run_worker, replace(recipe, device=placement.device), placement.threads)
    with progress("Training", recipe.last_step, start) as update:

        def show() -> None:
            if status := run.status():
                update(status[0], note=status[1])
            for warning in run.take_worker_warnings():
                log.warning("%s", warning)

        update(start, note="starting the workers")
        with repeating(show, seconds=0.5):
            run_workers(work, placement, run.path / "error.log")
        show()
    if truncated := run.checkpoints.latest().truncated_texts:
        log.warning("%d training examples were cut to max_tokens=%d.", truncated, recipe.max_tokens)


def _summary(run: RunFolder, tuned: dict[str, float]) -> dict[str, Any]:
    """The last step's training figures, and the exported checkpoint's held-out ones."""
    last, metrics = run.checkpoints.latest(), dict[str, float]()
    for line in run.metrics.read():
        if line["step"] == (last.step if "loss" in line else last.best_step):
            metrics |= {name: value for name, value in line.items() if name != "step"}
    return {
        "step": last.step,
        "best_step": last.best_step,
        "metrics": metrics | tuned,
        "model": str(run.model),
    }


def code_version() -> str:
    """The release and, in a checkout, its commit."""
    root = Path(longloom.__file__).resolve().parent.parent
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--exclude=*"]
            commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
            return f"{longloom.__version__}+{commit}"
    return longloom.__version__
