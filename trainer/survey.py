"""What a run says before it trains: its chat template, its losses, and how much text its window will cut."""

import logging
from collections.abc import Iterator
from itertools import islice

import numpy as np

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import TrainingStream
from longloom.errors import InputError
from longloom.trainer.backbones.vocabulary import Frame
from longloom.trainer.recipe import Lora, Recipe
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.objective import RecipeObjectives
from longloom.trainer.tasks.task import Coverage, Task, training_stream

log = logging.getLogger(__name__)

_TEXTS_SAMPLED = 256
_TEXTS_SEARCHED = 4096  # For one example of a loss.


def survey_run(recipe: Recipe, corpus: Corpus, task: Task, step: int = 0) -> None:
    """Look at the texts that the run reads next after `step`, which its seed has shuffled.

    A new run is refused if one of its losses can get no example. A run that has begun goes on.
    """
    stream = training_stream(recipe, corpus)
    losses = {name: weight for name, weight in RecipeObjectives(task).terms.items() if weight}
    if not step:
        _check_losses(losses, islice(_coverages(task, stream, 0, stream.steps_in(1)), _TEXTS_SEARCHED))
        _mention_idle_keys(recipe, corpus, task)
    for notice in task.notices:
        log.warning("%s", notice)
    log.info("Losses that are on: %s.", ", ".join(f"{name} (weight {w:g})" for name, w in losses.items()))
    frame = _frame_of(task)
    if frame and frame.chat:
        log.info(
            "The model's chat template is on: the prompt is the user's turn, and the story the assistant's. "
            "Its %d tokens come on top of max_tokens.%s",
            frame.template_tokens,
            "" if task.origin else " chat.template=false switches it off.",
        )
    sample = list(islice(_coverages(task, stream, step, recipe.last_step), _TEXTS_SAMPLED))
    if sample:
        _report_cuts(sample, recipe.max_tokens)


def _mention_idle_keys(recipe: Recipe, corpus: Corpus, task: Task) -> None:
    """Those that will do less than their user may expect."""
    if recipe.zero == 3 and recipe.workers > 1 and not task.loads_by_layer:
        log.info("%s is loaded whole on each worker before it is sharded.", _name_of_model(recipe))
    if recipe.lora.rank and not recipe.init and (recipe.backbone == "random" or not recipe.pretrained):
        log.warning(
            "Adapters on random weights learn little. Name a pre-trained backbone, or give lora.rank=0."
        )
    if not recipe.lora.rank and recipe.lora != Lora():
        log.warning("The keys under lora are ignored without lora.rank, and the whole model is trained.")
    if recipe.weights == "bf16" and not recipe.lora.rank:
        log.info("weights=bf16 halves only frozen weights, so without lora.rank it saves little or nothing.")
    if recipe.patience and not corpus.splits["val"]:
        log.warning("patience can never end this run, because the corpus has no validation records.")
    elif recipe.patience and (recipe.patience + 1) * recipe.checkpoint_every >= recipe.last_step:
        log.warning(
            "patience=%d can never end this run early, with a checkpoint every %d of its %d steps. "
            "Lower checkpoint_every.",
            *(recipe.patience, recipe.checkpoint_every, recipe.last_step),
        )


def _name_of_model(recipe: Recipe) -> str:
    return "This model" if recipe.backbone == "random" and not recipe.init else recipe.init or recipe.backbone


def check_chat(recipe: Recipe, task: Task) -> None:
    """Refuse a key that would be ignored. A stored model keeps the frame that it was trained in."""
    frame, chat = _frame_of(task), recipe.chat
    turns = frame.chat if frame else None
    if turns and not chat.template:
        raise InputError(
            "chat.template is false, but the model of init was trained in its chat template, and keeps it. "
            "Drop chat.template, or start from the backbone."
        )
    if chat.system is None or (turns and turns.system == chat.system):
        return
    if not chat.template:
        reason = "chat.template is false"
    elif recipe.init:
        reason = "the model of init reads its prompts as it did in its own training"
    else:
        reason = "only a decoder-only story model with a chat template reads it, and this is none"
    raise InputError(f"chat.system would be ignored: {reason}. Drop chat.system.")


def _frame_of(task: Task) -> Frame | None:
    layout = getattr(task, "layout", None)
    return layout.vocabulary.frame if isinstance(layout, StoryLayout) else None


def _coverages(task: Task, stream: TrainingStream, after: int, last: int) -> Iterator[Coverage]:
    for step in range(after + 1, last + 1):
        draws = stream.draws(step)
        # A batch comes part by part, and a sample that ends within it should hold some of each.
        for index in np.random.default_rng(step).permutation(len(draws)):
            coverage = task.coverage(draws[index])
            if coverage is None:
                return
            yield coverage


def _check_losses(losses: dict[str, float], coverages: Iterator[Coverage]) -> None:
    unserved, remedies, seen = set(losses), dict[str, str](), 0
    for coverage in coverages:
        unserved &= coverage.unserved.keys()
        if not unserved:
            return
        remedies.update(coverage.unserved)
        seen += 1
    if not seen:
        return
    name = min(unserved)
    raise InputError(
        f"{name} is on, but none of the first {seen} training texts gives it an example. {remedies[name]}"
    )


def _report_cuts(sample: list[Coverage], max_tokens: int) -> None:
    basis = f"This is an estimate from the next {len(sample)} texts that the run reads."
    cut = [coverage for coverage in sample if coverage.cut_characters]
    if not cut:
        log.info("The window (max_tokens=%d) will cut no text. %s", max_tokens, basis)
        return
    lost = sum(coverage.cut_characters for coverage in cut) / sum(coverage.characters for coverage in sample)
    prompts = sum(coverage.prompt_cut for coverage in sample) / len(sample)
    log.warning(
        "The window (max_tokens=%d) will cut %s of the texts, and leave out %s of all characters.%s %s",
        max_tokens,
        f"{len(cut) / len(sample):.1%}",
        f"{lost:.1%}",
        f" {prompts:.1%} of the prompts lose their start." if prompts else "",
        basis,
    )
