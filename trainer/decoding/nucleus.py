"""Nucleus sampling (Holtzman et al., 2020) that sorts nothing.

A token is in the nucleus when the tokens likelier than it hold less than `top_p`. So draw from the whole
distribution and test that. A miss, whose chance is at most 1 - top_p, rules out every token that is no
likelier, and the row draws again.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 256


class Random(Protocol):
    def random(self) -> float: ...


def sample_nucleus(logits: Tensor, top_p: float, temperature: float, randoms: Sequence[Random]) -> Tensor:
    """One token for each row of logits, [rows, vocabulary], each drawn from that row's own generator.

    Temperature 0 is greedy.
    """
    if temperature == 0:
        return logits.argmax(-1)
    mass = probabilities(logits, temperature)
    tokens = torch.empty(len(logits), dtype=torch.long, device=logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    while len(rows):
        uniform = mass.new_tensor([[randoms[row].random()] for row in rows.tolist()], dtype=torch.float64)
        drawn = draw(mass, uniform)
        tokens[rows] = drawn[:, 0]
        missed = keep_likelier(mass, drawn).sum(-1) >= top_p
        rows, mass = rows[missed], mass[missed]
    return tokens


def probabilities(logits: Tensor, temperature: float | Tensor) -> Tensor:
    """With zeros after the vocabulary, up to a whole number of blocks."""
    padded = F.pad(logits, (0, -logits.shape[-1] % _BLOCK), value=-torch.inf)
    return padded.sub_(padded.amax(-1, keepdim=True)).div_(temperature).softmax(-1)


def draw(mass: Tensor, uniform: Tensor) -> Tensor:
    """The token, [rows, 1], at which a row's running sum passes this share of its total.

    A running sum is slow. So this finds the block first, and then the token within it.
    """
    blocks = mass.unflatten(-1, (-1, _BLOCK))
    block, rest = _passing(blocks.sum(-1), uniform)
    place, _ = _passing(blocks.gather(1, block[..., None].expand(-1, 1, _BLOCK))[:, 0], rest)
    return block * _BLOCK + place


def _passing(mass: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The place, and how far into its own mass the share reaches."""
    sums = mass.cumsum(-1, dtype=torch.float64)
    target = share.clamp(0, 1 - 1e-12) * sums[:, -1:]  # Rounding must not lead to a place without mass.
    place = (sums <= target).sum(-1, keepdim=True).clamp(max=mass.shape[-1] - 1)
    return place, 1 - (sums.gather(-1, place) - target) / mass.gather(-1, place)


def keep_likelier(mass: Tensor, tokens: Tensor) -> Tensor:
    """Zero, in place, all that is no likelier than a row's token."""
    # A comparison into floats is several times as fast as one into booleans.
    return mass.mul_(mass.clone().gt_(mass.gather(-1, tokens)))
