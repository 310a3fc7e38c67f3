"""What a training job does before and after its workers' loop, whichever launcher started them."""

import logging
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from longloom import version
from longloom.background import repeating
from longloom.data_shards.corpus.in_use import reading
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError, RunError
from longloom.eval.evaluators.kinds import request_of_run
from longloom.eval.evaluators.request import Request
from longloom.eval.findings import Findings
from longloom.launch.follower import Evaluate
from longloom.launch.machine_memory import main_memory
from longloom.launch.resources import refuse_temporary
from longloom.launch.tracking.mirror import Mirror
from longloom.progress import progress, waiting
from longloom.storage.formats import check_writable
from longloom.storage.locations import Location, absolute, remove_folder
from longloom.storage.outputs import RUN, check_output
from longloom.storage.retries import Unreachable, without_waiting
from longloom.trainer.hardware import choose_precision, gpu_count
from longloom.trainer.memory import Machine, check_memory
from longloom.trainer.plan import Plan, Run, plan_run
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.survey import check_chat, survey_run

log = logging.getLogger(__name__)


@contextmanager
def claimed(recipe: Recipe) -> Iterator[RunFolder]:
    """Hold the run folder. If no run comes of it, all that was made for it is removed again."""
    if not recipe.out:
        raise InputError("The recipe has no 'out'. Add out=PATH, naming the run's folder.")
    run = RunFolder(check_output(recipe.out, "train", option="out", becomes=RUN).path)
    refuse_temporary(run.path, "Give out as an absolute path on storage that every node shares, or as s3://.")
    made = _make_folder(run.path)
    is_unused = False
    try:
        with run.lease("driver"):
            try:
                with reading(absolute(recipe.data)):
                    yield run
            finally:
                with without_waiting(), suppress(InputError, RunError):
                    is_unused = not run.identity.exists()
                if is_unused and isinstance(run.path, Path):
                    run.lock("driver").unlink(missing_ok=True)  # While no other job can have taken it.
    finally:
        if is_unused:
            remove_folder(run.lock("driver"))  # In object storage, where letting go is a write.
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()


def _make_folder(path: Location) -> list[Path]:
    """Returns the folders that were not there before, the innermost first."""
    local = (path, *path.parents) if isinstance(path, Path) else ()
    new = [folder for folder in local if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        check_writable(path)
    except OSError as error:
        has_no_bucket = not local and isinstance(error, FileNotFoundError)
        reason = "There is no such bucket" if has_no_bucket else error.strerror
        raise InputError(f"Cannot make the run folder {path}: {reason}. Choose another out.") from None
    return new


@waiting("Checking the corpus, the model and the run")
def checked_plan(recipe: Recipe, mirrored: bool = True) -> tuple[Plan, Mirror | None]:
    """Without `mirrored`, it is the caller who keeps MLflow up to date."""
    plan = plan_run(recipe)
    check_chat(plan.recipe, plan.task)
    check_evaluation(plan)
    evaluation = plan.recipe.evaluation
    if evaluation.actors and not plan.corpus.splits[evaluation.split]:
        log.warning("The corpus's %s split is empty, so nothing will be evaluated.", evaluation.split)
    if not plan.corpus.splits["val"]:
        log.warning("The corpus has no validation records, so the last checkpoint counts as the best.")
    is_tracked = mirrored and recipe.tracking.enabled
    return plan, Mirror(plan.run, recipe.tracking.experiment) if is_tracked else None


def check_evaluation(plan: Run) -> None:
    """Also gives the recipe's metrics their standard spelling."""
    request = request_of_run(plan, plan.run.model, 0)
    request.check_tuning(plan.recipe)
    if plan.recipe.evaluation.actors:
        plan.recipe.evaluation.metrics = request.changed({}).metrics


def check_local_memory(plan: Plan, device: torch.device, workers: int, has_ray: bool = False) -> None:
    """For a run of which so many workers are on this machine. Only on Ray can a key change their number."""
    gpus = range(gpu_count() if device.type == "cuda" else 0)
    largest = max((torch.cuda.get_device_properties(gpu).total_memory for gpu in gpus), default=None)
    machine = Machine(device.type, workers, *main_memory(), largest)
    if has_ray:
        choices = range(workers, len(gpus) + 1) if gpus else range(1, workers)
        machine = replace(machine, worker_choices=choices, has_ray=True, has_actors=evaluates(plan))
    recipe = replace(plan.recipe, precision=choose_precision(plan.recipe.precision, device))
    check_memory(replace(plan, recipe=recipe), machine)


def fill_caches(plan: Plan, parallel_map: ParallelMap | None = None) -> None:
    """And say what the run will make of its data."""
    if plan.is_trained:
        return
    with progress("Filling the caches") as update:
        plan.prepare_data(update, parallel_map)
    survey_run(plan.recipe, plan.corpus, plan.task, plan.start.step)


def evaluates(plan: Plan) -> bool:
    """Whether the recipe's evaluation is on, and has records to work on."""
    evaluation = plan.recipe.evaluation
    return bool(evaluation.actors and plan.corpus.splits[evaluation.split])


def is_trained(plan: Plan) -> bool:
    if plan.start.step == plan.recipe.last_step:
        log.info("%s is at its last step, %d, already.", plan.run.path, plan.start.step)
    elif plan.is_trained:
        log.info("%s has ended already, at step %d, as its patience ran out.", plan.run.path, plan.start.step)
    return plan.is_trained


def has_stepped(plan: Plan) -> bool:
    """Whether this job's workers are known to have finished a step."""
    with without_waiting(), suppress(Unreachable, OSError):
        status = plan.run.status()
        return status is not None and status[0] > plan.start.step
    return False


@contextmanager
def watching(plan: Plan, device: str) -> Iterator[None]:
    """Show the workers' progress and warnings while the block runs them."""
    recipe = plan.recipe
    run = plan.run
    start = plan.start.step
    log.info(
        "Training from %s to step %d. Workers: %d (%s, %s, ZeRO stage %d).",
        f"step {start}" if start else recipe.init or recipe.backbone,
        recipe.last_step,
        recipe.workers,
        device,
        recipe.precision,
        recipe.zero,
    )
    with progress("Training", recipe.last_step, start) as update:

        def show() -> None:
            with without_waiting(), suppress(Unreachable, OSError):
                status = run.status()
                if status:
                    step, note = status
                    update(step, note=note)
                for warning in run.take_worker_warnings():
                    log.warning("%s", warning)

        update(start, note="starting the workers")
        try:
            with repeating(show, seconds=run.poll_seconds):
                yield
        finally:
            show()
    truncated = run.checkpoints.latest().truncated_texts
    if truncated:
        log.warning("%d training examples were cut to max_tokens=%d.", truncated, recipe.max_tokens)


def mention_interrupt(run: RunFolder) -> None:
    course = "goes on from the last checkpoint" if run.checkpoints.steps() else "starts again"
    log.info("Stopping. The same command %s.", course)


def tune(plan: Plan, evaluate: Evaluate) -> dict[str, float | None]:
    """Returns the figures that tuning the exported model gave."""

    def with_progress(request: Request) -> Findings:
        with progress("Tuning on validation data", request.size) as update:
            return evaluate(request, update)

    exported = request_of_run(plan, plan.run.model, plan.run.checkpoints.latest().best_step)
    # They are validation figures, and must not pass for those of another split.
    prefix = "" if exported.split == "val" else "tuned/"
    return {prefix + name: value for name, value in exported.tune(plan.recipe, with_progress).items()}


def close_record(run: RunFolder, recipe: Recipe) -> None:
    """Once workers and actors have left the folder."""
    run.checkpoints.prune(recipe.keep_checkpoints)
    run.log_evaluations()
    run.describe_model()


def summary(run: RunFolder, tuned: Mapping[str, float | None], mirror: Mirror | None) -> dict[str, Any]:
    """The last step's training figures, and the exported checkpoint's held-out ones."""
    last = run.checkpoints.latest()
    metrics: dict[str, float | None] = {}
    for line in run.metrics.read():
        if line["step"] == (last.step if "loss" in line else last.best_step):
            metrics |= {name: value for name, value in line.items() if name != "step"}
    evaluated = run.own_evaluations().get(last.best_step, {})
    metrics |= evaluated.get("metrics", {})
    metrics |= tuned
    return {
        "step": last.step,
        "best_step": last.best_step,
        "metrics": metrics,
        "missing": {name: why for name, why in evaluated.get("missing", {}).items() if metrics[name] is None},
        "model": str(run.model),
        "mlflow_run": mirror.run_id if mirror else None,
    }


def code_version() -> str:
    """The release and, in a checkout, its commit."""
    root = Path(version.__file__).resolve().parent.parent
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--exclude=*"]
            commit = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
            return f"{version.VERSION}+{commit}"
    return version.VERSION
