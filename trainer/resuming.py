"""Whether a recipe names the run that its folder holds. Models count by content, not by path."""

import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.keys import keys_of
from longloom.storage.hub import pinned, split_revision
from longloom.storage.identity import UNKNOWN_FOLDER, is_folder_identity, mark_of, model_identity
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import recorded_recipe
from longloom.trainer.recipe_keys import fixed_differences
from longloom.trainer.record.card import stored_identity
from longloom.trainer.record.checkpoint import BASE
from longloom.trainer.run_folder import RUN_FORMAT, RunFolder
from longloom.trainer.tasks.task import Task, make_task

log = logging.getLogger(__name__)

STARTING_WEIGHTS = ("init", "backbone")


def model_identities(recipe: Recipe) -> dict[str, str]:
    """By key, the identity of each model that the recipe names and that can be found."""
    found = {f"judges.{aspect}": stored_identity(path) for aspect, path in vars(recipe.judges).items()}
    found["teacher"] = model_identity(recipe.teacher or "")
    if recipe.distil:
        found["distil"] = stored_identity(recipe.distil) or model_identity(recipe.distil)
    if recipe.init:
        found["init"] = stored_identity(recipe.init)
    else:
        found["backbone"] = model_identity(recipe.backbone)
    return {
        key: identity
        for key, identity in found.items()
        if identity and "@" in identity and mark_of(identity) != UNKNOWN_FOLDER
    }


def with_commits(recipe: Recipe, is_new: bool) -> Recipe:
    """With the hub's models at the commits that this machine has, so that every node takes the same."""

    def pin(name: str) -> str:
        return name if name == "random" or Path(name).is_absolute() or ":/" in name else pinned(name)

    backbone = pin(recipe.backbone) if is_new and not recipe.init else recipe.backbone
    teacher, distil = (name and pin(name) for name in (recipe.teacher, recipe.distil))
    return replace(recipe, backbone=backbone, teacher=teacher, distil=distil)


def resumed(recipe: Recipe, corpus: Corpus, run: RunFolder) -> Recipe:
    """The recipe with what the run has settled already. One for another experiment is refused."""
    record, before = RUN_FORMAT.read(run.identity), recorded_recipe(run)
    recipe = replace(
        recipe,
        backbone=_at_commit_of(before.backbone, recipe.backbone),
        teacher=recipe.teacher and _at_commit_of(before.teacher or "", recipe.teacher),
        distil=recipe.distil and _at_commit_of(before.distil or "", recipe.distil),
        precision=before.precision if recipe.precision == "auto" else recipe.precision,
    )
    # Version 1 recorded none. What its names stand for today is all that can be known.
    models = model_identities(before) | record.get("models", {})
    if "init" not in models and before.init and Path(before.init).name == Path(recipe.init or "").name:
        before.init = recipe.init  # It has moved, as with a whole study.
    if is_folder_identity(recipe.teacher or "") and recipe.teacher == models.get("teacher"):
        recipe.teacher = before.teacher  # The corpus has moved away from it, and the run knows its place.
    differences = fixed_differences(before, recipe, apart_from=models)
    differences += _other_models(models, before, recipe, run)
    remedy = "Undo that, or choose another out."
    if any(difference.startswith(STARTING_WEIGHTS) for difference in differences) and run.checkpoints.steps():
        remedy += f" `longloom train {run.recipe}` goes on with the run as it is."
    if record["corpus_fingerprint"] != corpus.fingerprint:
        fingerprints = record["corpus_fingerprint"][:12], corpus.fingerprint[:12]
        differences.append("data was the corpus {} and is now {}".format(*fingerprints))
        remedy += " The same files and options prepare the same corpus again, in any folder."
    if differences:
        raise InputError(f"{run.path} holds another run: {'; '.join(differences)}. {remedy}")
    if run.checkpoints.steps():
        _check_code(record, recipe, run)
    if before.steps != recipe.steps:
        log.warning("steps was %s and is now %s, so the schedule is recomputed.", before.steps, recipe.steps)
    return recipe


def task_at(recipe: Recipe, corpus: Corpus, run: RunFolder, step: int) -> Task:
    """The task that goes on from a step. With adapters its model is their base, and they come later."""
    checkpoints = run.checkpoints
    if not step:
        return make_task(recipe, corpus)
    if not checkpoints.has_adapters(step):
        return make_task(recipe, corpus, checkpoints.local_folder(step))
    base = checkpoints.local_folder(BASE) if checkpoints.uses_copy_of_base(step) else None
    task = make_task(recipe, corpus, base)
    task.expect_adapters(checkpoints.local_folder(step))
    return task


def code_record(recipe: Recipe) -> dict[str, Any]:
    """What `run.json` keeps of the user's task and objectives. Digests depend on Python's version."""
    digests = recipe.code_digests()
    return {"plugins": {"python": sys.implementation.cache_tag, "digests": digests}} if digests else {}


def _check_code(record: dict[str, Any], recipe: Recipe, run: RunFolder) -> None:
    """Otherwise an edited objective would be credited with the results of the one before."""
    before = record.get("plugins")
    if not before or before["python"] != sys.implementation.cache_tag:
        return
    for path, digest in recipe.code_digests().items():
        if before["digests"].get(path, digest) != digest:
            raise InputError(
                f"{run.path} was trained with other code under the name {path}. Choose another out. If the "
                f'edit changes no result, give it the attribute signature = "{before["digests"][path]}".'
            )


def _at_commit_of(before: str, now: str) -> str:
    """A bare name of the hub stands for the commit that the run began with, whatever has come since."""
    return before if not Path(before).is_absolute() and split_revision(before)[0] == now else now


def _other_models(recorded: dict[str, str], before: Recipe, now: Recipe, run: RunFolder) -> list[str]:
    found = model_identities(now)
    old_values, new_values = before.values(), now.values()
    differences = []
    for key, declared in keys_of(Recipe).items():
        old, new = old_values[key], new_values[key]
        if key not in recorded or mark_of(found.get(key, "")) == mark_of(recorded[key]):
            continue
        # Another judge may be named. Where a model is needed and gone, loading it says so.
        if declared.free and (new != old or key not in found):
            continue
        is_own = new == old and now.stored_in == str(run.path)
        if is_own and key in STARTING_WEIGHTS and run.checkpoints.steps():
            log.info(
                "%s no longer holds the model that this run began with. Its checkpoints do without.", old
            )
        elif key in found:
            differences.append(f"{key} was the model {recorded[key]} and is now {found[key]}")
        elif not is_own:
            absent = f"is now {new}, where that model is not found" if new else "is now not set"
            differences.append(f"{key} was the model {recorded[key]} and {absent}")
    return differences
