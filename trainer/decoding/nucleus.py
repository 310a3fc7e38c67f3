"""Nucleus sampling (Holtzman et al., 2020) that sorts nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def sample_nucleus(
    logits: Tensor, top_p: float, temperature: float, randoms: Sequence[np.random.Generator]
) -> Tensor:
    """One token for each row of logits, [rows, vocabulary], each drawn from that row's own generator.

    A token is in the nucleus when the tokens likelier than it hold less than `top_p`. So draw from the whole
    distribution and test that. A miss, whose chance is at most 1 - top_p, rules out every token that is no
    likelier, and the row draws again. Temperature 0 is greedy.
    """
    if temperature == 0:
        return logits.argmax(-1)
    mass = ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1)
    tokens = torch.empty(len(logits), dtype=torch.long, device=logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    while len(rows):
        cumulative = mass.cumsum(-1, dtype=torch.float64)
        uniform = cumulative.new_tensor([[randoms[row].random()] for row in rows.tolist()])
        drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:], right=True)
        drawn.clamp_(max=mass.shape[-1] - 1)
        tokens[rows] = drawn[:, 0]
        likelier = mass * (mass > mass.gather(-1, drawn))
        missed = likelier.sum(-1) >= top_p
        rows, mass = rows[missed], likelier[missed]
    return tokens
