"""Which kind of evaluation a model gets."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.text.languages import agree
from longloom.eval.evaluators.grammar import GrammarRequest
from longloom.eval.evaluators.judge import JudgeRequest
from longloom.eval.evaluators.losses import LossRequest
from longloom.eval.evaluators.own_translators import TunedRequest
from longloom.eval.evaluators.pretrained_translators import FineTunedRequest, StockRequest
from longloom.eval.evaluators.request import Request
from longloom.eval.evaluators.stories import StoryRequest
from longloom.keys import declared_keys
from longloom.plugins import Allowed, allowed_plugin, is_import_path, required_plugin
from longloom.storage.identity import is_folder_identity, mark_of
from longloom.storage.locations import Location, absolute
from longloom.trainer.plan import Run
from longloom.trainer.recipe import ASPECTS, Judges, Recipe
from longloom.trainer.recipe_files import recorded_recipe
from longloom.trainer.record.card import Card, locate_model, stored_identity
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.files import find_teacher
from longloom.trainer.tasks.judge.card import GrammarCard, JudgeCard
from longloom.trainer.tasks.pretrained_translation.card import FineTunedCard
from longloom.trainer.tasks.pretrained_translation.keys import FineTuneKeys
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained
from longloom.trainer.tasks.task import task_class
from longloom.trainer.tasks.translation.card import TranslationCard

log = logging.getLogger(__name__)

_KINDS: dict[type[Card], type[Request]] = {
    StoryCard: StoryRequest,
    TranslationCard: TunedRequest,
    FineTunedCard: FineTunedRequest,
    JudgeCard: JudgeRequest,
    GrammarCard: GrammarRequest,
    Card: LossRequest,
}


def request_for_model(
    folder: Location | str,
    corpus: Corpus,
    *,
    metrics: Sequence[str] | None = None,
    plugins: Allowed = (),
    options: Mapping[str, Any] | None = None,
    **common: Any,
) -> Request:
    """For a stored model, which imports only the code that `plugins` names.

    A string may also name a pretrained translator.
    `options` change the model's own settings, such as `seed`, and `common` are fields of `Request`.
    """
    options = options or {}
    if isinstance(folder, str):
        if is_pretrained(folder):
            return StockRequest.of(folder, corpus, metrics, options, **common)
        folder = absolute(locate_model(folder))
    card = Card.read(folder).with_plugins(plugins, folder)
    if not metrics:
        metrics = [*_stored_metrics(card, plugins), *(aspect for aspect in ASPECTS if options.get(aspect))]
    request = make_request(card, model=folder, step=card.step, corpus=corpus, metrics=list(metrics), **common)
    return request.changed(options)


def _stored_metrics(card: Card, plugins: Allowed) -> list[str]:
    """The model's default metrics, without any code that neither the user nor its task has named."""
    defaults = task_class(card.task).default_metrics
    of_task = [metric for metric in defaults if not isinstance(metric, str) or is_import_path(metric)]
    metrics: list[str] = []
    for name in card.metrics:
        metric = (
            allowed_plugin(name, plugins) or allowed_plugin(name, of_task) if is_import_path(name) else name
        )
        if metric:
            metrics.append(metric)
        else:
            module = name.partition(":")[0]
            log.warning("The model's metric %s is left out. With --plugin %s it is imported.", name, module)
    return metrics


def make_request(origin: Recipe | Card, **common: Any) -> Request:
    """A request of the task's kind, with the settings that a recipe or a stored model gives it."""
    task = task_class(origin.task)
    kind = _KINDS[task.card_class]
    if isinstance(origin, StoryCard):
        origin = _with_places(origin, common["model"])
        corpus = common["corpus"]
        if not agree(origin.conventions.language, corpus.conventions.language):
            origin = replace(origin, teacher=corpus.teacher)  # The model's own may not know this language.
    settings = vars(origin)
    if isinstance(origin, Card) and is_folder_identity(origin.keys.get("backbone", "")):
        run = RunFolder.of_model(common["model"])  # A card holds no paths, but its run does.
        if run:
            settings = settings | {"keys": origin.keys | {"backbone": recorded_recipe(run).backbone}}
    if isinstance(origin, Recipe):
        settings = settings | vars(origin.keys(declared_keys(task))) | {"keys": origin.task_values()}
        if task.card_class is FineTunedCard:
            settings["decoding"] = origin.keys(FineTuneKeys).settled_decoding()
    return kind(**common, **{key: settings[key] for key in ("task", "keys", *kind.own_keys)})


def _with_places(card: StoryCard, model: Location) -> StoryCard:
    """A card holds no paths. Its teacher and judges are where its run says, if they are still the same."""
    run = RunFolder.of_model(model)
    recipe = recorded_recipe(run) if run else Recipe()
    judges = dict(vars(card.judges))
    for aspect, judge in vars(card.judges).items():
        if judge and is_folder_identity(judge):
            place = getattr(recipe.judges, aspect)
            judges[aspect] = place if mark_of(stored_identity(place) or "") == mark_of(judge) else None
    return replace(card, teacher=find_teacher(card.teacher, model), judges=Judges(**judges))


def request_of_run(plan: Run, model: Location, step: int) -> Request:
    """What a run's recipe asks of one of its models."""
    recipe = plan.recipe
    for name in filter(is_import_path, recipe.evaluation.metrics):
        required_plugin(name, (), f"The run in {plan.run.path}")  # Unless the recipe was only read.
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
