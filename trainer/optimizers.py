"""The optimizers and their schedules."""

from functools import reduce

import torch
from torch import Tensor, nn

from longloom.trainer.recipe import Recipe


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """The part of the optimizer that treats every weight alike, and that ZeRO can therefore shard."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "sm3":
        decay = recipe.weight_decay * (1 - recipe.momentum)  # The momentum sums it up again.
        return torch.optim.SGD(trained, lr=recipe.lr, momentum=recipe.momentum, weight_decay=decay)
    return torch.optim.AdamW(
        trained,
        lr=recipe.lr,
        betas=(recipe.momentum, recipe.adam_beta2),
        eps=recipe.adam_epsilon,
        weight_decay=recipe.weight_decay,
        fused=True,
    )


def moments(recipe: Recipe) -> tuple[str, ...]:
    """What `make_optimizer`'s optimizer keeps for each weight."""
    return ("momentum_buffer",) if recipe.optimizer == "sm3" else ("exp_avg", "exp_avg_sq")


class SM3:
    """The part of SM3-II (Anil et al., 2019) that needs each gradient in its own shape.

    ZeRO hands an optimizer one flat vector, on which SM3 would be Adagrad. So every rank keeps all the
    accumulators, which are small, and rewrites the gradients; SGD with momentum does the rest.
    """

    def __init__(self, model: nn.Module, momentum: float) -> None:
        self._momentum = momentum
        self.accumulators = {
            f"{name}.sm3_{axis}": parameter.new_zeros(size)
            for name, parameter in model.named_parameters()
            for axis, size in enumerate(parameter.shape)
        }

    def direction(self, name: str, g: Tensor) -> Tensor:
        """(1 - β) g / √ν, where ν(i, j) = min(μ_row(i), μ_column(j)) + g(i, j)² and 0 / 0 is 0."""
        axes = range(g.ndim)
        mu = [self.accumulators[f"{name}.sm3_{axis}"] for axis in axes]
        along = [mu[axis].view([-1 if other == axis else 1 for other in axes]) for axis in axes]
        nu = torch.addcmul(reduce(torch.minimum, along), g, g)
        for axis in axes:
            others = [other for other in axes if other != axis]
            mu[axis].copy_(nu.amax(others) if others else nu)
        return nu.clamp_(min=torch.finfo(nu.dtype).tiny).rsqrt_().mul_(g).mul_(1 - self._momentum)


def learning_rate(recipe: Recipe, step: int) -> float:
    """Steps count from 1. The linear decay would reach 0 one step after the last."""
    if recipe.schedule == "quadratic-warmup":
        return recipe.lr * min(1, step / max(recipe.warmup, 1)) ** 2
    if step <= recipe.warmup:
        return recipe.lr * step / recipe.warmup
    return recipe.lr * (recipe.last_step - step + 1) / (recipe.last_step - recipe.warmup)
