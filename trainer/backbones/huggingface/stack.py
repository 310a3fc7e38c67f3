"""The encoder or the decoder of a model of `transformers`, whose layers we run ourselves.

The caller says what each layer attends to. So one pass through the layers serves packed batches, steps with a
cache, and a decoder that sees its whole input.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.packing import Packed, Spans

OwnAttention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""A layer's number, queries, keys and values to the mixed values. Each is [tokens, heads, head width]."""
SourceAttention = Callable[[int, Tensor], Tensor]
"""A layer's number and queries to the mixed values."""
KeysAndValues = Sequence[tuple[Tensor, Tensor]]
"""For each layer. Both are [source tokens, heads, head width]."""


class Stack(ABC):
    """A view of a module, with no weights of its own."""

    scale: float | None = None
    """Of every attention's scores, as in `Scoring`."""

    def __init__(self, module: Any, layers: Any, attention_dropout: float) -> None:
        self.module, self.layers = module, layers
        self._attention_dropout = attention_dropout * module.training

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """[tokens, width], scaled as the model scales them, and without positions."""

    def bias(self) -> Tensor | None:
        """Of self-attention, as in `Scoring`, if that is how the model tells positions."""
        return None

    def keys_and_values(self, memory: Tensor) -> KeysAndValues:
        """What a decoder reads of the encoder's states."""
        return [self._keys_and_values(layer, memory) for layer in self.layers]

    def run(
        self, embedded: Tensor, positions: Tensor, own: OwnAttention, source: SourceAttention | None = None
    ) -> Tensor:
        """The last states, [tokens, width]."""
        x = self._before_layers(embedded, positions)
        is_training = self.module.training and torch.is_grad_enabled()
        for number, layer in enumerate(self.layers):
            if is_training and layer.gradient_checkpointing:
                x = checkpoint(self._layer, number, x, own, source, use_reentrant=False)
            else:
                x = self._layer(number, x, own, source)
        return self._after_layers(x)

    def encode(self, embedded: Tensor, source: Packed) -> Tensor:
        """An encoder's states, [source tokens, width]."""
        return self.run(embedded, source.positions, self._within(source, False, self.bias()))

    def decode(
        self,
        embedded: Tensor,
        target: Packed,
        source: Spans,
        memory: Tensor | KeysAndValues,
        causal: bool = True,
        bias: Tensor | None = None,
    ) -> Tensor:
        """A decoder's states, [target tokens, width]. `bias` takes the place of the model's own."""
        own = self._within(target, causal, self.bias() if bias is None else bias)
        return self.run(
            embedded, target.positions, own, self.reading(target.readers or target, source, memory)
        )

    def reading(self, readers: Spans, source: Spans, memory: Tensor | KeysAndValues) -> SourceAttention:
        """Packed attention to the sources."""

        def to_source(number: int, q: Tensor) -> Tensor:
            is_states = isinstance(memory, Tensor)
            k, v = self._keys_and_values(self.layers[number], memory) if is_states else memory[number]
            return attend(q, k, v, readers, source, False, self._attention_dropout, Scoring(self.scale))

        return to_source

    def _within(self, own: Packed, causal: bool, bias: Tensor | None) -> OwnAttention:
        scoring = Scoring(self.scale, bias=bias)

        def to_own(number: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            if own.borrowed:
                k, v = k.index_select(0, own.borrowed.rows), v.index_select(0, own.borrowed.rows)
            return attend(q, k, v, own, own.borrowed or own, causal, self._attention_dropout, scoring)

        return to_own

    @abstractmethod
    def _before_layers(self, embedded: Tensor, positions: Tensor) -> Tensor: ...

    @abstractmethod
    def _layer(self, number: int, x: Tensor, own: OwnAttention, source: SourceAttention | None) -> Tensor: ...

    @abstractmethod
    def _after_layers(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _keys_and_values(self, layer: Any, memory: Any) -> tuple[Tensor, Tensor]: ...


def by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1))
