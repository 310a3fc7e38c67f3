"""What the loop needs from a task. A task knows nothing of Ray, DeepSpeed or MLflow."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from torch import Tensor, nn

from longloom.data_shards.corpus import Corpus, Shard
from longloom.data_shards.stream import Draw
from longloom.trainer.recipe import Recipe


class Batch(Protocol):
    """A dataclass of tensors that the task's model takes."""

    @property
    def counts(self) -> Mapping[str, int]:
        """For each term, what its sum is divided by; also `tokens` and `truncated_texts`."""


class Task(Protocol):
    @property
    def terms(self) -> Mapping[str, float]:
        """The sums that the model returns, each with its weight in the loss. Weight 0: only logged."""

    def fill_caches(self, shards: Sequence[Shard], report: Callable[[float, float], None]) -> None:
        """Compute, once and before training, whatever batches from these shards will look up."""

    def micro_batches(self, draws: Sequence[Draw]) -> Sequence[Batch]: ...

    def empty_batch(self) -> Batch:
        """A batch that runs every module and adds nothing to any sum or count."""

    def build_model(self) -> nn.Module: ...

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None: ...


def make_task(recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> Task:
    """The recipe's task, to go on from `checkpoint` if given. Bad input is found here, before any work."""
    from longloom.trainer.tasks.hint import HintTask

    return {"hint": HintTask}[recipe.task](recipe, corpus, checkpoint)
