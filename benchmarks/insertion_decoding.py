"""The decoding cases of `bench insertion`: insertion beside left to right."""

from collections.abc import Sequence

import numpy as np
import torch

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.timing import (
    Measurement,
)
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.decoding.cache import CachedDecoder
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.translation.canvas import Tokens, pack_sources, with_separators
from longloom.trainer.tasks.translation.card import BIG_BIRD, LEFT_TO_RIGHT
from longloom.trainer.tasks.translation.examples import (
    Passage,
)
from longloom.trainer.tasks.translation.insertion import ModelChooser
from longloom.trainer.tasks.translation.keys import TranslationKeys


def balanced_canvases(target: Tokens) -> list[Tokens]:
    """The canvases from the separators alone to the whole target, if every slot takes its middle token."""
    kept = target == SEPARATOR
    canvases = [target[kept]]
    while not kept.all():
        anchors = np.flatnonzero(kept)
        kept[(anchors + np.append(anchors[1:], len(target))) // 2] = True
        canvases.append(target[kept])
    return canvases


class ForcedDecoder:
    """It takes every arg-max, and is then told the reference's tokens, so that both sides write as much."""

    def __init__(self, left_to_right: bool, recipe: Recipe, vocabulary: int) -> None:
        self._device, self._precision = choose_device(recipe.device), recipe.precision
        task = LEFT_TO_RIGHT if left_to_right else BIG_BIRD
        self._model = workloads.random_translation_model(task, recipe, vocabulary).to(self._device).eval()
        self._shape = self._model.body.shape
        self._offsets = torch.zeros(vocabulary, device=self._device)
        self._offsets[END_OF_SLOT] = -recipe.keys(TranslationKeys).decoding.end_penalty
        self._decode = self._left_to_right if left_to_right else self._by_insertion

    def measure(self, work: Sequence[Passage]) -> Measurement:
        """One document, whose passages go side by side."""
        targets = [with_separators(passage.target) for passage in work]
        sizes = [sum(map(len, passage.source)) for passage in work]
        with torch.no_grad(), computing_in(self._precision, self._device):
            spent = self._decode(work, sizes, targets)
        return Measurement(sum(map(len, targets)), flops.encoding(self._shape, sizes) + spent)

    def _by_insertion(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        choose = ModelChooser(self._model, [passage.source for passage in passages], self._offsets)
        growth = [balanced_canvases(target) for target in targets]
        spent = 0
        for iteration in range(max(map(len, growth))):  # The last one finds that every slot has ended.
            active = [index for index, own in enumerate(growth) if iteration < len(own)]
            canvases = [growth[index][iteration] for index in active]
            choose(active, canvases)
            spent += flops.decoding(self._shape, [sizes[i] for i in active], [len(c) + 1 for c in canvases])
            spent += flops.predicting(self._shape, sum(map(len, canvases)), slots=True)
        return spent

    def _left_to_right(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        body = self._model.body
        lengths = [len(target) for target in targets]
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
