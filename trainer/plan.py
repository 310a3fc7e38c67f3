"""From a recipe to a run that is ready to start. All that a user can get wrong is found here."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.shards import Shard
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.storage.formats import write_text
from longloom.storage.identity import is_folder, refuse_address
from longloom.storage.lease import check_leases
from longloom.storage.locations import absolute, is_writable, with_credentials
from longloom.trainer.adapters import layers_to_adapt
from longloom.trainer.deepspeed_settings import read_settings
from longloom.trainer.distillation import translate_sources
from longloom.trainer.recipe import Judges, Recipe
from longloom.trainer.recipe_files import recorded_recipe, save_recipe, stored_recipe
from longloom.trainer.recipe_keys import storable_keys
from longloom.trainer.record.card import CARD, Card, locate_model
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.record.overlap import check_origin
from longloom.trainer.resuming import (
    STARTING_WEIGHTS,
    code_record,
    model_identities,
    resumed,
    task_at,
    with_commits,
)
from longloom.trainer.run_folder import RUN_FORMAT, SECONDS_FOR_ORPHANS_TO_END, RunFolder
from longloom.trainer.tasks.objective import RecipeObjectives
from longloom.trainer.tasks.task import Task, training_stream, validation_set

log = logging.getLogger(__name__)


@dataclass
class Run:
    """All that the evaluation of a run needs."""

    recipe: Recipe
    corpus: Corpus
    run: RunFolder


@dataclass
class Plan(Run):
    task: Task
    start: Progress
    deepspeed: dict[str, Any] = field(default_factory=dict)

    @property
    def is_trained(self) -> bool:
        return self.start.has_ended(self.recipe)

    def prepare_data(
        self, report: Callable[[float, float], None], parallel_map: ParallelMap | None = None
    ) -> None:
        """Check the shards that the schedule will reach, and fill the task's caches for them."""
        recipe = self.recipe
        shards = shards_reached(recipe, self.corpus)
        self.corpus.check(shards)
        held_out = validation_set(recipe, self.corpus)
        if len(held_out) > recipe.last_step * recipe.batch and not recipe.distil:
            # A short run should not wait for these. The loop has them filled when it first validates.
            shards = [shard for shard in shards if shard not in held_out.shards_reached()]
        self.task.fill_caches(shards, report, parallel_map)
        if recipe.distil:
            translate_sources(recipe, self.corpus, shards, report, parallel_map)

    def begin(self, code_version: str) -> None:
        """Record the run, and put its folder back as it was at the checkpoint to go on from."""
        run = self.run
        check_leases(run.path)
        self.recipe = with_commits(self.recipe, is_new=not self.start.step)
        if self.start.step and self.recipe.keep_checkpoints < recorded_recipe(run).keep_checkpoints:
            run.checkpoints.keep_for_good()
            log.info(
                "keep_checkpoints is lower than before. It applies to new checkpoints, and the others stay."
            )
        self._record(code_version)
        if self.deepspeed:
            write_text(run.deepspeed, json.dumps(self.deepspeed, indent=1) + "\n")
        else:
            run.deepspeed.unlink(missing_ok=True)
        run.rewind(self.start.step)
        run.export_best(self.start)
        run.apply_settings(self.recipe)

    def _record(self, code_version: str) -> None:
        run = self.run
        before = RUN_FORMAT.read(run.identity) if run.identity.exists() else {}
        versions = before.get("code_versions", [])
        if versions[-1:] != [code_version]:
            versions.append(code_version)
        models = model_identities(self.recipe)
        if self.start.step:  # What lies at those places today says nothing of how the run began.
            kept = {
                key: own for key, own in before.get("models", {}).items() if not key.startswith("judges.")
            }
            models = {key: own for key, own in models.items() if key not in STARTING_WEIGHTS} | kept
        record = {"corpus_fingerprint": self.corpus.fingerprint, "code_versions": versions, "models": models}
        record |= code_record(self.recipe)
        run.starting.touch()
        save_recipe(self.recipe, run.recipe)
        RUN_FORMAT.write(run.identity, record | {"recipe": storable_keys(self.recipe)})
        run.starting.unlink()


def shards_reached(recipe: Recipe, corpus: Corpus) -> list[Shard]:
    training = training_stream(recipe, corpus).shards_reached(recipe.last_step)
    return training + validation_set(recipe, corpus).shards_reached()


def plan_run(recipe: Recipe) -> Plan:
    """Check a recipe against its corpus, its model and what its run folder holds. Writes nothing."""
    for key, what in (("data", "a corpus made by `longloom prepare`"), ("out", "the run's folder")):
        if not getattr(recipe, key):
            raise InputError(f"The recipe has no '{key}'. Add {key}=PATH, naming {what}.")
    if recipe.init == "":  # Most likely an unset shell variable, which must not turn HINT into its baseline.
        raise InputError("init is empty. Name a run folder, or leave the key out.")
    if recipe.distil == "":
        raise InputError("distil is empty. Name a model, or leave the key out.")
    corpus = Corpus(absolute(recipe.data))
    recipe = resolved(recipe, corpus)
    run = RunFolder(recipe.out)
    deepspeed = read_settings(recipe)
    start = Progress()
    if run.identity.exists():
        recipe = resumed(recipe, corpus, run)
        with run.lease("worker", wait=SECONDS_FOR_ORPHANS_TO_END):
            start = run.checkpoints.newest_whole(recipe)
        if not start.step and (run.model / CARD).exists():
            raise InputError(
                f"{run.path} has a trained model but no checkpoint to go on from. Choose another out; "
                f"with init={run.path}, that run starts from this model."
            )
    else:
        _check_unused(run)
    fewest = start.step if start.best_step else start.step + 1  # A run must end with a validated model.
    if recipe.last_step < fewest:
        raise InputError(f"{run.path} is at step {start.step} already. Give steps={fewest} or more.")
    task = task_at(recipe, corpus, run, start.step)
    RecipeObjectives(task)  # Refuses objectives whose names clash.
    skeleton = task.skeleton() if recipe.lora.rank else None
    if skeleton is not None:
        layers_to_adapt(skeleton, recipe.lora)
    if recipe.init and not start.step:
        _mention_origin(RunFolder(recipe.init))
    if not start.step:
        check_origin(recipe, corpus)
    return Plan(recipe, corpus, run, task, start, deepspeed)


def _mention_origin(origin: RunFolder) -> None:
    log.info("init is the model of step %d in %s.", Card.read(locate_model(origin.path)).step, origin.path)
    steps = origin.checkpoints.steps() if origin.identity.exists() else []
    if steps:
        planned = stored_recipe(origin)
        if not origin.has_ended(planned):
            log.warning("That run has taken only %d of its %d steps.", steps[-1], planned.last_step)


def _check_unused(run: RunFolder) -> None:
    """A folder that has no run yet may hold only what a start that was cut short leaves."""
    ours = (run.cache, run.recipe) if run.starting.exists() else (run.cache,)
    names = sorted(path.name for path in run.path.glob("*") if path not in ours)
    others = [name for name in names if not name.startswith(".")]
    if others or run.path.is_file():
        holding = f": it holds {others[0]}" if others else ""
        raise InputError(
            f"{run.path} exists and is no run folder{holding}. Choose a new or empty folder as out."
        )


def resolved(recipe: Recipe, corpus: Corpus) -> Recipe:
    """The recipe with its length in steps, its teacher, and paths that hold in any working folder."""
    if not corpus.splits["train"]:
        raise InputError(f"{corpus.path} has no training records. Prepare it again with some.")
    if recipe.workers > recipe.lanes:
        raise InputError(
            f"workers is {recipe.workers}, and must be at most lanes ({recipe.lanes}). Raise lanes."
        )

    for key, name in (("backbone", recipe.backbone), ("teacher", recipe.teacher or "")):
        refuse_address(name, key)

    def settled(name: str) -> str:
        return with_credentials(absolute(name))

    cache = recipe.cache
    if not cache and not is_writable(corpus.path):
        cache = str(RunFolder(recipe.out).cache)

    def model(name: str) -> str:
        return settled(name) if name != "random" and is_folder(name) else name

    teacher = recipe.teacher or corpus.teacher
    return replace(
        recipe,
        data=settled(recipe.data),
        out=settled(recipe.out),
        init=settled(recipe.init) if recipe.init else None,
        cache=settled(cache) if cache else None,
        deepspeed=settled(recipe.deepspeed) if recipe.deepspeed else recipe.deepspeed,
        backbone=model(recipe.backbone),
        judges=Judges(
            **{aspect: path and str(absolute(path)) for aspect, path in vars(recipe.judges).items()}
        ),
        teacher=model(teacher) if teacher else None,
        distil=recipe.distil and (settled if ":/" in recipe.distil else model)(recipe.distil),
        steps=recipe.steps or training_stream(recipe, corpus).steps_in(recipe.epochs),
    )
