"""One side of the training benchmark."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from longloom.benchmarks import flops
from longloom.benchmarks.race import Lap, call, host, peak_bytes
from longloom.benchmarks.stepping import BareLoop
from longloom.benchmarks.stock import StockHint
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import read_bart
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint.examples import Example, collate
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.task import hint_terms

# `call`, `start`, `Side.timed_step` and `Side.peak_bytes` are released, and stay for callers outside.
__all__ = ["Side", "call", "start"]


class Side:
    def __init__(self, stock: bool, folder: Path, recipe: Recipe, threads: int) -> None:
        torch.set_num_threads(threads)
        self._stock, self._shape = stock, Architecture.read(folder / "config.json")
        margin, terms = recipe.hint.margin, hint_terms(recipe.hint)
        model = StockHint(folder, margin) if stock else HintModel(read_bart(folder, self._shape), margin)
        model.heads.train_only(terms)
        self._loop = BareLoop(model, recipe, terms)

    def loss_without_dropout(self, examples: Sequence[Example]) -> float:
        return self._loop.loss_without_dropout([collate(examples)])

    def lap(self, work: Sequence[Example]) -> Lap:
        """Batching, the forward and backward passes, clipping and the update."""
        batch = collate(work)
        self._loop.step([batch])
        sources, targets, rows = batch.source.lengths, batch.target.lengths, len(batch.labels)
        if self._stock:
            sources, targets = flops.padded(sources), flops.padded(targets)
            rows = sum(targets)
        return Lap(
            batch.counts["tokens"], flops.TRAINING * flops.forward(self._shape, sources, targets, rows)
        )

    def timed_step(self, examples: Sequence[Example]) -> float:
        started = self._loop.now()
        self.lap(examples)
        return self._loop.now() - started

    def peak_bytes(self) -> int:
        return peak_bytes(self._loop.device)


def start(stock: bool, folder: Path, recipe: Recipe, threads: int) -> None:
    host(partial(Side, stock, folder, recipe, threads), threads)
