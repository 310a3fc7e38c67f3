"""Which kind of evaluation a model gets."""

from dataclasses import replace
from typing import Any

from longloom.data_shards.text.languages import agree
from longloom.eval.evaluators.grammar import GrammarRequest
from longloom.eval.evaluators.judge import JudgeRequest
from longloom.eval.evaluators.request import Request
from longloom.eval.evaluators.translations import TranslationRequest
from longloom.eval.stories import StoryRequest
from longloom.storage.identity import is_folder_identity, mark_of, model_identity
from longloom.storage.locations import Location
from longloom.trainer.plan import Run
from longloom.trainer.recipe import GRAMMAR, JUDGE, STORY_TASKS, TRANSLATION_TASKS, Judges, Recipe
from longloom.trainer.recipe_files import recorded_recipe
from longloom.trainer.record.card import Card, StoryCard, stored_identity
from longloom.trainer.run_folder import RunFolder

_KINDS: dict[str, type[Request]] = {
    **dict.fromkeys(STORY_TASKS, StoryRequest),
    **dict.fromkeys(TRANSLATION_TASKS, TranslationRequest),
    JUDGE: JudgeRequest,
    GRAMMAR: GrammarRequest,
}


def make_request(origin: Recipe | Card, **common: Any) -> Request:
    """A request of the task's kind, with the settings that a recipe or a stored model gives it."""
    kind = _KINDS[origin.task]
    if isinstance(origin, StoryCard):
        origin = _with_places(origin, common["model"])
        corpus = common["corpus"]
        if not agree(origin.conventions.language, corpus.conventions.language):
            origin = replace(origin, teacher=corpus.teacher)  # The model's own may not know this language.
    return kind(**common, **{key: getattr(origin, key) for key in kind.own_keys})


def _with_places(card: StoryCard, model: Location) -> StoryCard:
    """A card holds no paths. Its teacher and judges are where its run says, if they are still the same."""
    run = RunFolder.of_model(model)
    recipe = recorded_recipe(run) if run else Recipe()
    teacher, judges = card.teacher, dict(vars(card.judges))
    if is_folder_identity(teacher) and mark_of(model_identity(recipe.teacher or "")) == mark_of(teacher):
        teacher = recipe.teacher or teacher
    for aspect, judge in vars(card.judges).items():
        if judge and is_folder_identity(judge):
            place = getattr(recipe.judges, aspect)
            judges[aspect] = place if mark_of(stored_identity(place) or "") == mark_of(judge) else None
    return replace(card, teacher=teacher, judges=Judges(**judges))


def request_of_run(plan: Run, model: Location, step: int) -> Request:
    """What a run's recipe asks of one of its models."""
    recipe = plan.recipe
    return make_request(
        recipe,
        model=model,
        step=step,
        corpus=plan.corpus,
        split=recipe.evaluation.split,
        limit=recipe.evaluation.limit,
        metrics=recipe.evaluation.metrics,
        batch=recipe.evaluation.batch,
        device="cpu" if recipe.device == "cpu" and not recipe.evaluation.gpus else "auto",
        precision="fp32" if recipe.precision == "fp32" else "auto",
        leave_out="if-too-many",
    )
