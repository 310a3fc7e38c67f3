"""What the baselines with objectives of their own share."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import StoryCard, find_model
from longloom.trainer.tasks.extra_weights import ExtraWeights
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.task import HintTask


class BaselineTask(HintTask):
    extra_weights: ClassVar[tuple[ExtraWeights, ...]] = ()
    """The modules that the task's model has beside HINT's."""

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        if recipe.hint.order_weight or recipe.hint.similarity_weight:
            raise InputError(
                f"The task {recipe.task} has neither of HINT's objectives, and would ignore their weights. "
                "Give hint.order_weight=0 hint.similarity_weight=0."
            )
        super().__init__(recipe, corpus, checkpoint)
        self._restored_from = checkpoint
        if not checkpoint and recipe.init:
            origin = find_model(recipe.init)
            self._restored_from = origin if StoryCard.read(origin).task == recipe.task else None
        if self._restored_from:
            for weights in self.extra_weights:
                weights.check(self._restored_from)

    def save_model(self, state: Mapping[str, Tensor], step: int, folder: Path) -> None:
        for weights in self.extra_weights:
            weights.write(folder, state)
        super().save_model(state, step, folder)

    def _restored(self, model: HintModel) -> HintModel:
        """With the stored weights of its extra modules, if the run goes on from a model of the same task."""
        if self._restored_from:
            for weights in self.extra_weights:
                weights.load(self._restored_from, model.get_submodule(weights.name))
        return model
