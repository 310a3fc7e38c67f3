"""Weights that are read only once it is known where they go, and in which precision.

Until then a weight has its shape and takes no memory. Its values are NaN, so that any use of them shows.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Read = Callable[[], Tensor]
"""Its result may lie in a mapped file, and have any precision."""

LARGE = 300_000_000


def is_large(model: nn.Module) -> bool:
    return sum(parameter.numel() for parameter in model.parameters()) >= LARGE


def placeholder(like: Tensor, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    return torch.full((), torch.nan, dtype=dtype, device=device).expand(like.shape)


def deferred(like: Tensor, read: Read) -> nn.Parameter:
    parameter = nn.Parameter(placeholder(like, torch.float32))
    vars(parameter)["read_later"] = read
    return parameter


def is_deferred(parameter: Tensor) -> bool:
    return "read_later" in vars(parameter)


def values_of(parameter: Tensor) -> Tensor:
    """Of a deferred weight, which stays so. They are a copy, and outlive their file."""
    return vars(parameter)["read_later"]().to(parameter.device, parameter.dtype, copy=True)


def load(parameter: Tensor) -> None:
    if is_deferred(parameter):
        parameter.data = values_of(parameter)
        del vars(parameter)["read_later"]


def convert(parameter: Tensor, dtype: torch.dtype, device: torch.device) -> None:
    """In place, and without reading a deferred one."""
    is_later = is_deferred(parameter)
    parameter.data = placeholder(parameter, dtype, device) if is_later else parameter.data.to(device, dtype)


def load_onto(model: nn.Module, device: torch.device) -> None:
    """`model.to(device)`, for a model that may have deferred weights."""
    for parameter in model.parameters():
        convert(parameter, parameter.dtype, device)
        load(parameter)
    model.to(device)
