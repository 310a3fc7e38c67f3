"""The optimizers and their schedules."""

import math
from functools import reduce
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from longloom.trainer.recipe import Recipe

# What `make_optimizer`'s optimizer keeps for each weight.
MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "sm3": ("momentum_buffer",), "muon": ()}


class Preconditioner(Protocol):
    """The part of an optimizer that needs each gradient in its own shape, where ZeRO has one flat vector.

    Every rank keeps all of its state and rewrites the gradients. Plain SGD then takes the step.
    """

    state: dict[str, Tensor]

    def direction(self, name: str, g: Tensor) -> Tensor: ...


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """The part of the optimizer that treats every weight alike, and that ZeRO can therefore shard."""
    trained = _groups(model)
    if recipe.optimizer == "adam":
        betas, epsilon = (recipe.momentum, recipe.adam_beta2), recipe.adam_epsilon
        return torch.optim.AdamW(trained, recipe.lr, betas, epsilon, recipe.weight_decay, fused=True)
    momentum = recipe.momentum if recipe.optimizer == "sm3" else 0
    decay = recipe.weight_decay * (1 - momentum)  # The momentum sums it up again.
    return torch.optim.SGD(trained, recipe.lr, momentum, weight_decay=decay, fused=True)


def _groups(model: nn.Module) -> list[dict[str, Any]]:
    """A module with a `rate_factor` learns at that multiple of the recipe's rate."""
    factors = dict.fromkeys((weight for weight in model.parameters() if weight.requires_grad), 1.0)
    for module in model.modules():
        if factor := getattr(module, "rate_factor", None):
            factors |= {weight: factor for weight in module.parameters() if weight in factors}
    return [
        {"params": [weight for weight, own in factors.items() if own == factor], "rate_factor": factor}
        for factor in dict.fromkeys(factors.values())
    ]


def make_preconditioner(model: nn.Module, recipe: Recipe) -> Preconditioner | None:
    if recipe.optimizer == "adam":
        return None
    return SM3(model, recipe.momentum) if recipe.optimizer == "sm3" else Muon(model, recipe)


class SM3:
    """SM3-II (Anil et al., 2019), up to its momentum. On a flat vector it would be Adagrad."""

    def __init__(self, model: nn.Module, momentum: float) -> None:
        self._momentum = momentum
        self.state = {
            f"{name}.sm3_{axis}": parameter.new_zeros(size)
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
            for axis, size in enumerate(parameter.shape)
        }

    def direction(self, name: str, g: Tensor) -> Tensor:
        """(1 - β) g / √ν, where ν(i, j) = min(μ_row(i), μ_column(j)) + g(i, j)² and 0 / 0 is 0."""
        axes = range(g.ndim)
        mu = [self.state[f"{name}.sm3_{axis}"] for axis in axes]
        along = [mu[axis].view([-1 if other == axis else 1 for other in axes]) for axis in axes]
        nu = torch.addcmul(reduce(torch.minimum, along), g, g)
        for axis in axes:
            others = [other for other in axes if other != axis]
            mu[axis].copy_(nu.amax(others) if others else nu)
        return nu.clamp_(min=torch.finfo(nu.dtype).tiny).rsqrt_().mul_(g).mul_(1 - self._momentum)


class Muon:
    """Muon for the weights of linear layers, and Adam for all others.

    Its steps are scaled to the size of Adam's, so that one learning rate serves both. `torch.optim.Muon`
    cannot be used: it needs whole matrices, and iterates in bf16, which many CPUs only emulate.
    """

    _MOMENTUM = 0.95
    _ADAM_RMS = 0.2

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self._betas, self._epsilon = (recipe.momentum, recipe.adam_beta2), recipe.adam_epsilon
        self._matrices = {f"{name}.weight" for name, m in model.named_modules() if isinstance(m, nn.Linear)}
        self.state = {}
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad:
                continue
            self.state[f"{name}.mean"] = torch.zeros_like(parameter)
            if name not in self._matrices:
                self.state[f"{name}.square"] = torch.zeros_like(parameter)
                self.state[f"{name}.steps"] = parameter.new_zeros((), dtype=torch.long)

    def direction(self, name: str, g: Tensor) -> Tensor:
        mean = self.state[f"{name}.mean"]
        if name in self._matrices:
            nesterov = g.lerp(mean.lerp_(g, 1 - self._MOMENTUM), self._MOMENTUM)
            return _orthogonalised(nesterov).mul_(self._ADAM_RMS * max(g.shape) ** 0.5).contiguous()
        (beta1, beta2), steps = self._betas, self.state[f"{name}.steps"].add_(1)
        square = self.state[f"{name}.square"].lerp_(g * g, 1 - beta2) / (1 - beta2**steps)
        return mean.lerp_(g, 1 - beta1) / (1 - beta1**steps) / square.sqrt_().add_(self._epsilon)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which keep the singular vectors and take the singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def learning_rate(recipe: Recipe, step: int) -> float:
    """Steps count from 1. A decay would reach 0 one step after the last."""
    if recipe.schedule == "quadratic-warmup":
        return recipe.lr * min(1, step / max(recipe.warmup, 1)) ** 2
    if step <= recipe.warmup:
        return recipe.lr * step / recipe.warmup
    left = (recipe.last_step - step + 1) / (recipe.last_step - recipe.warmup)
    return recipe.lr * ((1 - math.cos(math.pi * left)) / 2 if recipe.schedule == "cosine" else left)
