"""What the loop needs from a task. A task knows nothing of Ray, DeepSpeed or MLflow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Protocol, TypeVar

from torch import Tensor, nn

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.corpus.stream import Draw, HeldOut, Rows, TrainingStream
from longloom.data_shards.parallel_map import ParallelMap
from longloom.errors import InputError
from longloom.trainer.recipe import (
    BIG_BIRD,
    DENOISING,
    GRAMMAR,
    HINT,
    JUDGE,
    LEFT_TO_RIGHT,
    MULTI_TASK,
    PLAN_AND_WRITE,
    Recipe,
)
from longloom.trainer.tasks.coverage import Coverage

Item = TypeVar("Item")

_CLASSES = {
    HINT: "hint.task:HintTask",
    MULTI_TASK: "baselines.multi_task:MultiTask",
    DENOISING: "baselines.denoising:DenoisingTask",
    PLAN_AND_WRITE: "baselines.plan_and_write:PlanAndWriteTask",
    JUDGE: "judge.task:JudgeTask",
    GRAMMAR: "judge.grammar:GrammarTask",
    BIG_BIRD: "translation.task:TranslationTask",
    LEFT_TO_RIGHT: "translation.task:TranslationTask",
}


class Batch(Protocol):
    """A dataclass of tensors that the task's model takes."""

    @property
    def counts(self) -> Mapping[str, int]:
        """For each term, what its sum is divided by; also `tokens` and `truncated_texts`."""


class Task(Protocol):
    corpus_kinds: ClassVar[tuple[str, ...]]

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        """To go on from `checkpoint` if given. Bad input is found here, before any work."""

    @staticmethod
    def batch_parts(recipe: Recipe, corpus: Corpus) -> Mapping[str, int]:
        """How many samples of a batch come from each part of the corpus."""

    @property
    def terms(self) -> Mapping[str, float]:
        """The sums that the model returns, each with its weight in the loss. Weight 0: only logged."""

    def fill_caches(
        self,
        shards: Sequence[Shard],
        report: Callable[[float, float], None],
        parallel_map: ParallelMap | None = None,
    ) -> None:
        """Compute, once and ahead of them, whatever the run's batches from these shards will look up."""

    def prefetch(self, shards: Iterable[Shard]) -> None:
        """Start to bring that to this node, if it is remote."""

    def coverage(self, draw: Draw) -> Coverage:
        """How much of the record fits the window, and which losses it gives no example."""

    def micro_batches(self, draws: Sequence[Draw]) -> Sequence[Batch]: ...

    def empty_batch(self) -> Batch:
        """A batch that runs every module and adds nothing to any sum or count."""

    def build_model(self) -> nn.Module: ...

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None: ...


def in_micro_batches(items: Sequence[Item], recipe: Recipe) -> list[Sequence[Item]]:
    size = recipe.micro_batch or recipe.batch
    return [items[start : start + size] for start in range(0, len(items), size)]


def check_window(recipe: Recipe, positions: int) -> None:
    if recipe.max_tokens > positions:
        raise InputError(
            f"max_tokens is {recipe.max_tokens}, but the model has {positions} positions. Lower it."
        )


def task_class(name: str, corpus: Corpus) -> type[Task]:
    kind: type[Task] = resolve_name(f"{__package__}.{_CLASSES[name]}")
    if corpus.kind not in kind.corpus_kinds:
        commands = " or ".join(f"`longloom prepare {wanted}`" for wanted in kind.corpus_kinds)
        raise InputError(
            f"{corpus.path} is a corpus of the kind '{corpus.kind}', and the task {name} needs one made by "
            f"{commands}."
        )
    return kind


def make_task(recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> Task:
    return task_class(recipe.task, corpus)(recipe, corpus, checkpoint)


def training_stream(recipe: Recipe, corpus: Corpus) -> TrainingStream:
    parts = task_class(recipe.task, corpus).batch_parts(recipe, corpus)
    return TrainingStream(
        corpus, seed=recipe.seed, batch=parts, lanes=recipe.lanes, window=recipe.shuffle_window
    )


def validation_set(recipe: Recipe, corpus: Corpus) -> HeldOut:
    return HeldOut(corpus, "val", recipe.validation_limit)


def rows_read(recipe: Recipe, corpus: Corpus, shards: Sequence[Shard]) -> Rows:
    """The records that a run reads in validation and, unless `shards` holds no others, in training."""
    rows = validation_set(recipe, corpus).rows_reached()
    if not rows.keys() >= set(shards):
        rows |= training_stream(recipe, corpus).rows_reached(recipe.last_step)
    return rows
