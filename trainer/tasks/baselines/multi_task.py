"""BART-MTL: the language-model loss, and a classifier of human texts and HINT's three kinds of negative."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import Draw
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.baselines.models import CLASSES, MultiTaskBatch, MultiTaskModel
from longloom.trainer.tasks.baselines.task import BaselineTask
from longloom.trainer.tasks.extra_weights import CLASSIFIER
from longloom.trainer.tasks.hint.examples import Example, collate, examples_of
from longloom.trainer.tasks.hint.model import HintBatch, HintModel
from longloom.trainer.tasks.task import in_micro_batches


class MultiTask(BaselineTask):
    extra_weights = (CLASSIFIER,)

    def __init__(self, recipe: Recipe, corpus: Corpus, checkpoint: Path | None = None) -> None:
        super().__init__(recipe, corpus, checkpoint)
        self.terms |= {"loss_classifier": recipe.baselines.classifier_weight, "classifier_accuracy": 0.0}

    def examples(self, draw: Draw) -> list[Example]:
        return examples_of(draw, self.layout, order=False, vectors=None, every_negative=True)

    def micro_batches(self, draws: Sequence[Draw]) -> list[HintBatch]:
        groups = in_micro_batches(draws, self._recipe)
        texts = ([text for draw in group for text in self.examples(draw)] for group in groups)
        return [_classified(collate(examples), examples) for examples in texts]

    def empty_batch(self) -> HintBatch:
        return _classified(super().empty_batch(), [])

    def build_model(self) -> HintModel:
        return self._restored(MultiTaskModel(super().build_model()))


def _classified(batch: HintBatch, examples: Sequence[Example]) -> MultiTaskBatch:
    counts = batch.counts | dict.fromkeys(("loss_classifier", "classifier_accuracy"), len(examples))
    classes = [CLASSES.index(example.kind or "human") for example in examples]
    return MultiTaskBatch(
        **vars(replace(batch, counts=counts)),
        last_rows=batch.target.starts[1 : len(examples) + 1].long() - 1,
        classes=torch.tensor(classes, dtype=torch.long),
    )
