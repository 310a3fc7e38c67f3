"""`torch.compile`, as training and decoding use it."""

from collections.abc import Callable
from typing import Any

import torch

Compiler = Callable[[Callable[..., Any], torch.device], Callable[..., Any]]


def compiled(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """One graph for each shape of the arguments, which a GPU replays as a CUDA graph."""
    mode = "reduce-overhead" if device.type == "cuda" else None
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)
