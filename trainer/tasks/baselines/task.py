"""What the baselines with losses of their own share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from torch import Tensor

from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.keys import key
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.weights_file import WeightsFile
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.task import HintKeys
from longloom.trainer.tasks.hint.text_task import TextTask
from longloom.trainer.tensor_file import TensorFile


@dataclass
class Baselines:
    classifier_weight: float = key(0.1, "The weight of `multi-task`'s classifier.", gt=0)
    masked_share: float = key(0.3, "The share of tokens that `denoising` masks.", ge=0, lt=1)
    mean_span: float = key(3.0, "The mean length of its masked spans.", gt=0)


class BaselineTask(TextTask):
    @dataclass
    class Keys:
        baselines: Baselines = key(Baselines)

    takes_negatives = False
    extra_weights: ClassVar[tuple[WeightsFile, ...]] = ()
    """The modules that the task's model has beside HINT's."""

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        hint = recipe.keys(HintKeys).hint
        if hint.order_weight or hint.similarity_weight:
            raise InputError(
                f"The task {recipe.task} has neither of HINT's objectives, and would ignore their weights. "
                "Give hint.order_weight=0 hint.similarity_weight=0."
            )
        super().__init__(recipe, corpus, checkpoint)
        is_same_task = self.origin and StoryCard.read(self.origin).task == recipe.task
        self._restored_from = self.origin if is_same_task else None
        if self._restored_from:
            for weights in self.extra_weights:
                weights.check(self._restored_from)

    def weight_files(self, state: Mapping[str, Tensor]) -> list[TensorFile]:
        return [*super().weight_files(state), *(weights.of(state) for weights in self.extra_weights)]

    def _restored(self, model: HintModel) -> HintModel:
        """With the stored weights of its extra modules, if the run goes on from a model of the same task."""
        if self._restored_from:
            for weights in self.extra_weights:
                weights.load(self._restored_from, model.get_submodule(weights.name))
        return model
