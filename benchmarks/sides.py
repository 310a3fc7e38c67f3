"""One side of the training benchmark, in a process of its own so that its peak memory is its own."""

import resource
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from longloom.benchmarks.stock import StockHint
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.models.architecture import Architecture
from longloom.trainer.models.bart_files import read_body
from longloom.trainer.models.hint import HintModel
from longloom.trainer.models.packing import to_device
from longloom.trainer.optimizers import make_optimizer
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.hint import hint_terms
from longloom.trainer.tasks.hint_examples import Example, collate


class Side:
    def __init__(self, stock: bool, folder: Path, recipe: Recipe, threads: int) -> None:
        torch.set_num_threads(threads)
        self._recipe, self._device, self._terms = (
            recipe,
            choose_device(recipe.device),
            hint_terms(recipe.hint),
        )
        self._model: StockHint | HintModel
        if stock:
            self._model = StockHint(folder, recipe.hint.margin)
        else:
            self._model = HintModel(
                read_body(folder, Architecture.read(folder / "config.json")), recipe.hint.margin
            )
        self._model.heads.train_only(self._terms)
        self._optimizer = make_optimizer(self._model.to(self._device), recipe)

    def loss_without_dropout(self, examples: Sequence[Example]) -> float:
        self._model.eval()
        with torch.no_grad():
            return float(self._loss(examples))

    def timed_step(self, examples: Sequence[Example]) -> float:
        """Seconds for batching, the forward and backward passes, clipping and the update."""
        started = time.perf_counter()
        self._model.train()
        self._loss(examples).backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.clip)
        self._optimizer.step()
        self._optimizer.zero_grad()
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    def peak_bytes(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _loss(self, examples: Sequence[Example]) -> Tensor:
        batch = collate(examples)
        with computing_in(self._recipe.precision, self._device):
            sums = self._model(to_device(batch, self._device))
        terms = [
            weight * sums[name] / max(batch.counts[name], 1) for name, weight in self._terms.items() if weight
        ]
        return torch.stack(terms).sum()


_in_this_process: list[Side] = []


def start(stock: bool, folder: Path, recipe: Recipe, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    _in_this_process.append(Side(stock, folder, recipe, threads))


def call(method: str, *arguments: object) -> float:
    return getattr(_in_this_process[0], method)(*arguments)
