"""Embeddings that stand in for a few rows of a frozen table, so that only they get a gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from longloom.errors import InputError


def token_layers(body: Any) -> list[Any]:
    """The modules of a body whose `weight` has a row for each token. The output layer is the last."""
    if not hasattr(body, "network"):
        return [body.shared, body.output]
    network = body.network
    sides = [network.get_decoder(), *([network.get_encoder()] if network.config.is_encoder_decoder else [])]
    return [*dict.fromkeys(side.get_input_embeddings() for side in sides), body.output]


def _embed_markers(layer: Any, arguments: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
    rows = layer.marker_rows * getattr(layer, "embed_scale", 1)  # Gemma's layer scales what it looks up.
    for token, row in zip(layer.markers, rows, strict=True):
        embedded = torch.where((arguments[0] == token)[..., None], row, embedded)
    return embedded


def _attach(body: Any, tokens: Sequence[int], rows_of: Callable[[Tensor], Tensor]) -> list[RemovableHandle]:
    layers = token_layers(body)
    rows = {table: rows_of(table) for table in dict.fromkeys(layer.weight for layer in layers)}
    for layer in layers:
        layer.markers, layer.marker_rows = tuple(tokens), rows[layer.weight]
    return [layer.register_forward_hook(_embed_markers) for layer in layers[:-1]]


@contextmanager
def with_rows(body: Any, tokens: Sequence[int], rows_of: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """`rows_of` is given each table, and returns [tokens, width]."""
    hooks = _attach(body, tokens, rows_of)
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for layer in token_layers(body):
            layer.markers, layer.marker_rows = (), None


@torch.no_grad()
def train_rows(body: Any, tokens: Sequence[int]) -> None:
    """Make these tokens' rows parameters of their own, which start as they are in each table."""
    ids, embeddings = torch.tensor(tokens), token_layers(body)[:-1]
    before = [layer(ids) for layer in embeddings]
    _attach(body, tokens, lambda table: nn.Parameter(table[ids].float()))
    for layer, own in zip(embeddings, before, strict=True):
        if not torch.allclose(layer(ids), own):
            kind = type(layer).__name__
            raise InputError(
                f"The markers cannot be trained apart from this model's {kind}. Give lora.rank=0."
            )
