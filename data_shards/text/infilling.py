"""BART's text infilling (Lewis et al., 2020)."""

from collections.abc import Sequence

import numpy as np


def infilled(
    tokens: Sequence[int], mask: int, share: float, mean_span: float, random: np.random.Generator
) -> list[int]:
    """The tokens with `share` of them hidden in spans, each under one mask. A span of 0 inserts a mask.

    Lengths are Poisson, and the last one drawn is cut to fit the share. Spans may touch but never overlap.
    """
    left = hidden = round(share * len(tokens))
    spans = []
    while left:
        spans.append(min(int(random.poisson(mean_span)), left))
        left -= spans[-1]
    # The spans and the tokens that stay, which are written as -1, in a uniformly random order.
    pieces = random.permutation(np.array([*spans, *[-1] * (len(tokens) - hidden)], dtype=np.int64))
    noisy = []
    position = 0
    for length in pieces.tolist():
        noisy.append(tokens[position] if length < 0 else mask)
        position += abs(length)
    return noisy
