"""The bare training step that both sides of a benchmark take: no DeepSpeed, no Ray."""

import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.packing import to_device
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.optimizers import learning_rate
from longloom.trainer.recipe import Recipe
from longloom.trainer.step.compiled_passes import CompiledPasses
from longloom.trainer.step.shapes import Shapes
from longloom.trainer.step.update import Update
from longloom.trainer.tasks.task import Batch


class BareLoop:
    def __init__(
        self, model: nn.Module, recipe: Recipe, terms: Mapping[str, float], stock: bool = False
    ) -> None:
        """A `stock` loop clips with torch's own function, as `Trainer` does."""
        self.device, self._recipe, self._terms = choose_device(recipe.device), recipe, terms
        self._model = model.to(self.device)
        self._steps = 0
        self._update = Update(model, replace(recipe, clip=0) if stock else recipe)
        self._is_stock = stock
        self._passes: CompiledPasses | None = None

    def compile(self, sample: Sequence[Any], longest: int | None = None) -> None:
        """With the shapes that a long run of such batches would have. None of them compiles any later."""
        sizes = [batch.sizes() for batch in sample]
        shapes = Shapes.fitted(sizes, longest or self._recipe.max_tokens, sys.maxsize)
        self._passes = CompiledPasses(self._model, self._terms, shapes, self._recipe.precision)
        self._passes.check(sample)
        self._update.compile(self._passes.gradients)

    def loss_without_dropout(self, batches: Sequence[Batch]) -> float:
        self._model.eval()
        with torch.no_grad():
            return sum(float(self._loss(batch, self._scales(batches))) for batch in batches)

    def step(self, batches: Sequence[Batch]) -> None:
        if not self._model.training or not self._steps:
            self._model.train()
        self._steps += 1
        if self._recipe.warmup:  # Without it a random model diverges, and its subnormal numbers slow a CPU.
            self._update.set_rate(learning_rate(self._recipe, min(self._steps, self._recipe.warmup)))
        scales = self._scales(batches)
        if self._passes:
            full = [self._passes.shapes.fill(batch) for batch in batches]
            *full, on_device = to_device([*full, torch.tensor(list(scales.values()))], self.device)
            self._passes.run(full, on_device)
            for weight, gradient in zip(self._update.trained.values(), self._passes.gradients, strict=True):
                weight.grad = gradient
        else:
            for batch in batches:
                self._loss(batch, scales).backward()
        if self._is_stock and self._recipe.clip:
            nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.clip)
        if self._update.preconditioner or not self._is_stock:
            self._update.prepare()
        self._update.optimizer.step()
        self._update.optimizer.zero_grad()

    def now(self) -> float:
        """The time at which the device has done all that it was given."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def _scales(self, batches: Sequence[Batch]) -> dict[str, float]:
        counts = {name: sum(batch.counts[name] for batch in batches) for name in self._terms}
        return {name: weight / max(counts[name], 1) for name, weight in self._terms.items()}

    def _loss(self, batch: Batch, scales: Mapping[str, float]) -> Tensor:
        with computing_in(self._recipe.precision, self.device):
            sums = self._model(to_device(batch, self.device))
        return torch.stack([scale * sums[name] for name, scale in scales.items() if scale]).sum()
