"""From a recipe to a run that is ready to start. All that a user can get wrong is found here."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import InputError
from longloom.data_shards.stored import write_text
from longloom.trainer.checkpoint import Progress
from longloom.trainer.deepspeed_settings import read_settings
from longloom.trainer.loop import validation_set
from longloom.trainer.models.card import CARD, Card, find_model
from longloom.trainer.recipe import Recipe, fixed_differences
from longloom.trainer.recipe_files import load_recipe, save_recipe
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder
from longloom.trainer.tasks.task import Task, make_task, training_stream

log = logging.getLogger(__name__)

_SECONDS_FOR_ORPHANS_TO_END = 120


@dataclass
class Plan:
    recipe: Recipe
    corpus: Corpus
    run: RunFolder
    task: Task
    start: Progress

    def prepare_data(self, report: Callable[[float, float], None]) -> None:
        """Check the shards that the schedule will reach, and fill the task's caches for them."""
        shards = training_stream(self.recipe, self.corpus).shards_reached(self.recipe.last_step)
        shards += validation_set(self.recipe, self.corpus).shards_reached()
        for shard in shards:
            self.corpus.open(shard)
        self.task.fill_caches(shards, report)

    def begin(self, code_version: str) -> None:
        """Record the run, and put its folder back as it was at the checkpoint to go on from."""
        run, start = self.run, self.start
        versions = RUN_FORMAT.read(run.identity)["code_versions"] if run.identity.exists() else []
        if versions[-1:] != [code_version]:
            versions.append(code_version)
        save_recipe(self.recipe, run.recipe)
        RUN_FORMAT.write(
            run.identity, {"corpus_fingerprint": self.corpus.fingerprint, "code_versions": versions}
        )
        if settings := read_settings(self.recipe):
            write_text(run.path / "deepspeed.json", json.dumps(settings, indent=1) + "\n")
        else:
            (run.path / "deepspeed.json").unlink(missing_ok=True)
        run.rewind(start.step)
        exported = Card.read(run.model).step if (run.model / CARD).exists() else 0
        if start.step and exported != start.best_step:
            run.export(start.best_step)


def plan_run(recipe: Recipe) -> Plan:
    """Check a recipe against its corpus, its model and what its run folder holds. Writes nothing."""
    for key, what in (("data", "a corpus made by `longloom prepare`"), ("out", "the run's folder")):
        if not getattr(recipe, key):
            raise InputError(f"The recipe has no '{key}'. Add {key}=PATH, naming {what}.")
    if recipe.init == "":  # Most likely an unset shell variable, which must not turn HINT into its baseline.
        raise InputError("init is empty. Name a run folder, or leave the key out.")
    corpus = Corpus(Path(recipe.data).expanduser().resolve())
    recipe = _resolved(recipe, corpus)
    read_settings(recipe)
    run, start = RunFolder(recipe.out), Progress()
    if run.identity.exists():
        recipe = _resumed(recipe, corpus, run)
        # The workers of a job that was killed take some seconds to notice.
        with run.lease("worker", wait=_SECONDS_FOR_ORPHANS_TO_END):
            start = run.checkpoints.newest_whole()
        if not start.step and (run.model / CARD).exists():
            raise InputError(
                f"{run.path} has a trained model but no checkpoint to go on from. Choose another out; "
                f"with init={run.path}, that run starts from this model."
            )
    elif run.path.is_file() or any(not _harmless(path, run) for path in run.path.glob("*")):
        raise InputError(f"{run.path} exists and is no run folder. Choose a new or empty folder as out.")
    if start.step > recipe.last_step:
        raise InputError(f"{run.path} is at step {start.step} already. Give steps={start.step} or more.")
    task = make_task(recipe, corpus, run.checkpoints.folder(start.step) if start.step else None)
    if recipe.init and not start.step:
        _mention_origin(RunFolder(recipe.init))
    return Plan(recipe, corpus, run, task, start)


def _mention_origin(origin: RunFolder) -> None:
    log.info("init is the model of step %d in %s.", Card.read(find_model(origin.path)).step, origin.path)
    if origin.identity.exists() and (steps := origin.checkpoints.steps()):
        planned = load_recipe(origin.recipe).last_step
        if steps[-1] < planned:
            log.warning("That run has taken only %d of its %d steps.", steps[-1], planned)


def _harmless(path: Path, run: RunFolder) -> bool:
    """Whether a file may be in a folder that has no run yet: a start that was cut short leaves these."""
    if path != run.recipe:
        return path.name.startswith(".")
    return path.read_bytes().startswith(b"format_version:")


def _resolved(recipe: Recipe, corpus: Corpus) -> Recipe:
    """The recipe with its length in steps, its teacher, and paths that hold in any working folder."""
    if not corpus.splits["train"]:
        raise InputError(f"{corpus.path} has no training records. Prepare it again with some.")
    if recipe.workers > recipe.lanes:
        raise InputError(
            f"workers is {recipe.workers}, and must be at most lanes ({recipe.lanes}). Raise lanes."
        )

    def absolute(path: str) -> str:
        return str(Path(path).expanduser().resolve())

    def model(name: str) -> str:
        return absolute(name) if name != "random" and Path(name).expanduser().is_dir() else name

    return replace(
        recipe,
        data=absolute(recipe.data),
        out=absolute(recipe.out),
        init=absolute(recipe.init) if recipe.init else None,
        cache=absolute(recipe.cache) if recipe.cache else None,
        deepspeed=absolute(recipe.deepspeed) if recipe.deepspeed else recipe.deepspeed,
        backbone=model(recipe.backbone),
        teacher=model(teacher) if (teacher := recipe.teacher or corpus.teacher) else None,
        steps=recipe.steps or training_stream(recipe, corpus).steps_in(recipe.epochs),
    )


def _resumed(recipe: Recipe, corpus: Corpus, run: RunFolder) -> Recipe:
    fingerprint = RUN_FORMAT.read(run.identity)["corpus_fingerprint"]
    before = load_recipe(run.recipe)
    differences = fixed_differences(before, recipe)
    if fingerprint != corpus.fingerprint:
        differences.append(f"data was the corpus {fingerprint[:12]} and is now {corpus.fingerprint[:12]}")
    if differences:
        raise InputError(
            f"{run.path} holds another run: {'; '.join(differences)}. Undo that, or choose another out."
        )
    if before.steps != recipe.steps:
        log.warning("steps was %s and is now %s, so the schedule is recomputed.", before.steps, recipe.steps)
    return replace(recipe, precision=before.precision) if recipe.precision == "auto" else recipe
