"""Which kind of evaluation a model gets."""

from typing import Any

from longloom.data_shards.locations import Location
from longloom.eval.grammar_accuracy import GrammarRequest
from longloom.eval.judge_accuracy import JudgeRequest
from longloom.eval.request import Request
from longloom.eval.stories import StoryRequest
from longloom.eval.translations import TranslationRequest
from longloom.trainer.models.card import Card
from longloom.trainer.plan import Run
from longloom.trainer.recipe import GRAMMAR, JUDGE, STORY_TASKS, TRANSLATION_TASKS, Recipe

_KINDS: dict[str, type[Request]] = {
    **dict.fromkeys(STORY_TASKS, StoryRequest),
    **dict.fromkeys(TRANSLATION_TASKS, TranslationRequest),
    JUDGE: JudgeRequest,
    GRAMMAR: GrammarRequest,
}


def make_request(origin: Recipe | Card, **common: Any) -> Request:
    """A request of the task's kind, with the settings that a recipe or a stored model gives it."""
    kind = _KINDS[origin.task]
    return kind(**common, **{key: getattr(origin, key) for key in kind.own_keys})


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
    )
