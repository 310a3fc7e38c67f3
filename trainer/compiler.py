"""`torch.compile`, as training and decoding use it."""

from collections.abc import Callable
from typing import Any

import torch

Compiler = Callable[[Callable[..., Any], torch.device], Callable[..., Any]]

_MOST_GRAPHS = 256  # Of one function, over all models in the process. torch would stop at 8.


def compiled(
    function: Callable[..., Any], device: torch.device, backend: str | Callable[..., Any] = "inductor"
) -> Callable[..., Any]:
    """One graph for each shape of the arguments, which a GPU replays as a CUDA graph."""
    mode = "reduce-overhead" if device.type == "cuda" else None
    graphs = torch.compile(function, fullgraph=True, dynamic=False, backend=backend, mode=mode)

    def call(*arguments: Any) -> Any:
        with (
            torch._dynamo.config.patch(recompile_limit=_MOST_GRAPHS),
            torch._functorch.config.patch(backward_pass_autocast="off"),  # As in the plain step.
        ):
            return graphs(*arguments)

    return call
