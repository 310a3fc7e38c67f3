"""Training without DeepSpeed, ranks or accumulation, which the real loop must match."""

import torch


def train_plainly(model, recipe, loss_at):
    """Adam with a linear decay. Returns each step's loss, which `loss_at(step)` computes."""
    betas, found = (recipe.momentum, recipe.adam_beta2), {}
    adam = torch.optim.Adam(model.parameters(), recipe.lr, betas, recipe.adam_epsilon)
    schedule = torch.optim.lr_scheduler.LambdaLR(adam, lambda done: 1 - done / recipe.steps)
    for step in range(1, recipe.steps + 1):
        loss = loss_at(step)
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        adam.step()
        schedule.step()
        found[step] = loss.item()
    return found
