"""T5 on packed tokens.

Its attention builds a bias of [queries, keys] before it comes to the attention interface. So this runs its
layers itself, by the names that they have in its weight files.
"""

from typing import Any

import torch
from torch import Tensor

from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.huggingface.stack import OwnAttention, SourceAttention, Stack, by_head
from longloom.trainer.backbones.matmul import replace_forward

MODEL_TYPES = ("mt5", "t5")


class T5Stack(Stack):
    scale = 1.0

    def __init__(self, module: Any) -> None:
        super().__init__(module, module.block, module.config.dropout_rate)
        self._heads, self._rate = module.config.num_heads, module.config.dropout_rate * module.training

    def embed(self, tokens: Tensor) -> Tensor:
        return self.module.embed_tokens(tokens).float()

    def bias(self) -> Tensor:
        """From the first layer's table. All further distances fall in the last bucket."""
        attention = self.layers[0].layer[0].SelfAttention
        table, reach = attention.relative_attention_bias, attention.relative_attention_max_distance
        distances = torch.arange(-reach, reach + 1, device=table.weight.device)
        buckets = attention._relative_position_bucket(
            distances, not attention.is_decoder, attention.relative_attention_num_buckets, reach
        )
        return table(buckets).T

    def _before_layers(self, embedded: Tensor, positions: Tensor) -> Tensor:
        return dropout(embedded, self._rate)

    def _layer(self, number: int, x: Tensor, own: OwnAttention, source: SourceAttention | None) -> Tensor:
        parts = self.layers[number].layer
        attention, normed = parts[0].SelfAttention, parts[0].layer_norm(x)
        q, k, v = (by_head(part(normed), self._heads) for part in (attention.q, attention.k, attention.v))
        x = dropout(attention.o(own(number, q, k, v).flatten(-2)), self._rate, x)
        if source is not None:
            attention = parts[1].EncDecAttention
            q = by_head(attention.q(parts[1].layer_norm(x)), self._heads)
            x = dropout(attention.o(source(number, q).flatten(-2)), self._rate, x)
        return dropout(parts[-1].DenseReluDense(parts[-1].layer_norm(x)), self._rate, x)

    def _after_layers(self, x: Tensor) -> Tensor:
        return dropout(self.module.final_layer_norm(x), self._rate)

    def _keys_and_values(self, layer: Any, memory: Tensor) -> tuple[Tensor, Tensor]:
        attention = layer.layer[1].EncDecAttention
        return by_head(attention.k(memory), self._heads), by_head(attention.v(memory), self._heads)


def keep_activations_wide(network: Any) -> None:
    """T5's own feed-forward layer rounds its activations to the precision that its last weight is held in."""
    for stack in (network.get_encoder(), network.get_decoder()):
        for block in stack.block:
            replace_forward(block.layer[-1].DenseReluDense, _feed_forward)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    inner = layer.act(layer.wi(x)) if hasattr(layer, "wi") else layer.act(layer.wi_0(x)) * layer.wi_1(x)
    return layer.wo(dropout(inner, layer.dropout.p * layer.training))
