"""The bare training step that both sides of a benchmark take: no DeepSpeed, no Ray."""

import time
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from longloom.trainer.backbones.packing import to_device
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.optimizers import learning_rate, make_optimizer, make_preconditioner
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.task import Batch


class BareLoop:
    def __init__(self, model: nn.Module, recipe: Recipe, terms: Mapping[str, float]) -> None:
        self.device, self._recipe, self._terms = choose_device(recipe.device), recipe, terms
        self._model = model.to(self.device)
        self._steps = 0
        self._optimizer = make_optimizer(model, recipe)
        self._preconditioner = make_preconditioner(model, recipe)

    def loss_without_dropout(self, batches: Sequence[Batch]) -> float:
        self._model.eval()
        with torch.no_grad():
            return sum(float(self._loss(batch, batches)) for batch in batches)

    def step(self, batches: Sequence[Batch]) -> None:
        self._model.train()
        self._steps += 1
        if self._recipe.warmup:  # Without it a random model diverges, and its subnormal numbers slow a CPU.
            rate = learning_rate(self._recipe, min(self._steps, self._recipe.warmup))
            for group in self._optimizer.param_groups:
                group["lr"] = rate
        for batch in batches:
            self._loss(batch, batches).backward()
        if self._recipe.clip:
            nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.clip)
        if self._preconditioner:
            with torch.no_grad():
                for name, weight in self._model.named_parameters():
                    if weight.grad is not None:
                        weight.grad = self._preconditioner.direction(name, weight.grad)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def now(self) -> float:
        """The time at which the device has done all that it was given."""
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def _loss(self, batch: Batch, among: Sequence[Batch]) -> Tensor:
        with computing_in(self._recipe.precision, self.device):
            sums = self._model(to_device(batch, self.device))
        return torch.stack(
            [
                weight * sums[name] / max(sum(other.counts[name] for other in among), 1)
                for name, weight in self._terms.items()
                if weight
            ]
        ).sum()
