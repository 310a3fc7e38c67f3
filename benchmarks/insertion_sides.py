"""The sides of the insertion benchmark. Their weights are random, which costs a step nothing."""

from collections.abc import Sequence

import numpy as np
import torch

from longloom.benchmarks import flops
from longloom.benchmarks.race import Lap
from longloom.benchmarks.stepping import BareLoop
from longloom.benchmarks.stock_insertion import StockInsertion
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.packing import to_device, within_budget
from longloom.trainer.decoding.cache import CachedDecoder
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.recipe import BIG_BIRD, LEFT_TO_RIGHT, Recipe
from longloom.trainer.record.card import Design
from longloom.trainer.tasks.translation.canvas import Tokens, pack_sources, with_separators
from longloom.trainer.tasks.translation.examples import Example, Passage, collate
from longloom.trainer.tasks.translation.insertion import ModelChooser
from longloom.trainer.tasks.translation.model import (
    InsertionModel,
    TranslationBatch,
    TranslationModel,
    make_model,
)

Parts = Sequence[Sequence[Example]]
"""A batch's documents, and its sentences."""


def _model(task: str, recipe: Recipe, vocabulary: int) -> TranslationModel:
    model = make_model(task, Design.of(recipe), vocabulary, recipe.max_tokens, recipe.dropout or 0)
    model.initialise(recipe.seed, [1] * vocabulary)
    return model


class Trainer:
    def __init__(self, stock: bool, recipe: Recipe, vocabulary: int) -> None:
        model = _model(BIG_BIRD, recipe, vocabulary)
        assert isinstance(model, InsertionModel)
        self._stock, self._recipe, self._shape = stock, recipe, model.body.shape
        self._loop = BareLoop(StockInsertion(model) if stock else model, recipe, {model.term: 1.0})

    def loss_without_dropout(self, work: Parts) -> float:
        return self._loop.loss_without_dropout(self._batches(work))

    def lap(self, work: Parts) -> Lap:
        batches, total = self._batches(work), 0
        self._loop.step(batches)
        for batch in batches:
            sources, targets = (
                flops.padded(side.lengths) if self._stock else side.lengths
                for side in (batch.source, batch.target)
            )
            total += flops.TRAINING * flops.forward(
                self._shape, sources, targets, len(batch.rows), slots=True
            )
        return Lap(sum(batch.counts["tokens"] for batch in batches), total)

    def _batches(self, parts: Parts) -> list[TranslationBatch]:
        """Both sides cut micro-batches alike, but the peer never pads a sentence to a document's length."""
        budget, most = self._recipe.micro_batch_tokens, self._recipe.micro_batch
        groups = parts if self._stock else [[example for part in parts for example in part]]
        runs = (run for group in groups for run in within_budget(group, lambda e: e.tokens, budget, most))
        return [collate(run, InsertionModel.term) for run in runs]


def balanced_canvases(target: Tokens) -> list[Tokens]:
    """The canvases from the separators alone to the whole target, if every slot takes its middle token."""
    kept = target == SEPARATOR
    canvases = [target[kept]]
    while not kept.all():
        anchors = np.flatnonzero(kept)
        kept[(anchors + np.append(anchors[1:], len(target))) // 2] = True
        canvases.append(target[kept])
    return canvases


class Decoder:
    """It takes every arg-max, and is then told the reference's tokens, so that both sides write as much."""

    def __init__(self, left_to_right: bool, recipe: Recipe, vocabulary: int) -> None:
        self._device, self._precision = choose_device(recipe.device), recipe.precision
        task = LEFT_TO_RIGHT if left_to_right else BIG_BIRD
        self._model = _model(task, recipe, vocabulary).to(self._device).eval()
        self._shape, self._offsets = self._model.body.shape, torch.zeros(vocabulary, device=self._device)
        self._offsets[END_OF_SLOT] = -recipe.decoding.end_penalty
        self._decode = self._left_to_right if left_to_right else self._by_insertion

    def lap(self, work: Sequence[Passage]) -> Lap:
        """One document, whose passages go side by side."""
        targets = [with_separators(passage.target) for passage in work]
        sizes = [sum(map(len, passage.source)) for passage in work]
        with torch.no_grad(), computing_in(self._precision, self._device):
            spent = self._decode(work, sizes, targets)
        return Lap(sum(map(len, targets)), flops.encoding(self._shape, sizes) + spent)

    def _by_insertion(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        choose = ModelChooser(self._model, [passage.source for passage in passages], self._offsets)
        growth, spent = [balanced_canvases(target) for target in targets], 0
        for iteration in range(max(map(len, growth))):  # The last one finds that every slot has ended.
            active = [index for index, own in enumerate(growth) if iteration < len(own)]
            canvases = [growth[index][iteration] for index in active]
            choose(active, canvases)
            spent += flops.decoding(self._shape, [sizes[i] for i in active], [len(c) + 1 for c in canvases])
            spent += flops.predicting(self._shape, sum(map(len, canvases)), slots=True)
        return spent

    def _left_to_right(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        body, lengths = self._model.body, [len(target) for target in targets]
        decoder = CachedDecoder(body, to_device(pack_sources([p.source for p in passages]), self._device))
        rows = [list(zip(t.tolist(), (np.cumsum(t == SEPARATOR) - 1).tolist(), strict=True)) for t in targets]
        for position in range(max(lengths)):
            going = [index for index, row in enumerate(rows) if position < len(row)]
            if len(going) < len(rows):
                decoder.keep(torch.tensor(going, device=self._device))
                rows = [rows[index] for index in going]
            tokens, sentences = torch.tensor([row[position] for row in rows], device=self._device).T
            body.output.best(decoder.advance(tokens, sentences), self._offsets).tolist()
        return flops.decoding(self._shape, sizes, lengths) + flops.predicting(self._shape, sum(lengths))
