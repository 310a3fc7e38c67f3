"""The optimizer and its schedule."""

import torch
from torch import nn

from longloom.trainer.recipe import Recipe

MOMENTS = ("exp_avg", "exp_avg_sq")


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.optim.AdamW(
        trained, lr=recipe.lr, eps=recipe.adam_epsilon, weight_decay=recipe.weight_decay, fused=True
    )


def learning_rate(recipe: Recipe, step: int) -> float:
    """Linear warm-up, then linear decay that would reach 0 one step after the last. Steps count from 1."""
    if step <= recipe.warmup:
        return recipe.lr * step / recipe.warmup
    return recipe.lr * (recipe.last_step - step + 1) / (recipe.last_step - recipe.warmup)
