"""Marian, mBART and M2M-100, which is also NLLB, on packed tokens. Their layers have BART's names.

            positions                  norms
Marian      sinusoids, frozen          after each block
mBART       learnt                     of the embeddings, before each block, and at the end
M2M-100     sinusoids, in a buffer     before each block, and at the end
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.huggingface.stack import OwnAttention, SourceAttention, Stack, by_head

MODEL_TYPES = ("m2m_100", "marian", "mbart")


class BartLikeStack(Stack):
    def __init__(self, module: Any) -> None:
        config = module.config
        super().__init__(module, module.layers, config.attention_dropout)
        self._kind, self._heads = config.model_type, module.layers[0].self_attn.num_heads
        self._rate = config.dropout * module.training
        self._activation_rate = config.activation_dropout * module.training

    def embed(self, tokens: Tensor) -> Tensor:
        rows = self.module.embed_tokens(tokens).float()
        # The other families' tables scale what they look up.
        return rows * self.module.embed_scale if self._kind == "marian" else rows

    def _before_layers(self, embedded: Tensor, positions: Tensor) -> Tensor:
        table = self.module.embed_positions
        if self._kind == "marian":
            with torch.no_grad():
                sinusoids = table(positions[None].shape, position_ids=positions)
            x = embedded + sinusoids
        elif self._kind == "mbart":
            learnt = table(positions[None], position_ids=positions).view_as(embedded)
            x = self.module.layernorm_embedding(embedded + learnt)
        else:
            x = embedded + table.weights[positions + table.padding_idx + 1]
        return dropout(x, self._rate)

    def _layer(self, number: int, x: Tensor, own: OwnAttention, source: SourceAttention | None) -> Tensor:
        layer = self.layers[number]

        def attend_to_own(h: Tensor) -> Tensor:
            attention = layer.self_attn
            parts = attention.q_proj, attention.k_proj, attention.v_proj
            q, k, v = (by_head(part(h), self._heads) for part in parts)
            return attention.out_proj(own(number, q, k, v).flatten(-2))

        def attend_to_source(h: Tensor) -> Tensor:
            assert source is not None
            q = by_head(layer.encoder_attn.q_proj(h), self._heads)
            return layer.encoder_attn.out_proj(source(number, q).flatten(-2))

        def feed_forward(h: Tensor) -> Tensor:
            return layer.fc2(dropout(layer.activation_fn(layer.fc1(h)), self._activation_rate))

        x = self._residual(x, layer.self_attn_layer_norm, attend_to_own)
        if source is not None:
            x = self._residual(x, layer.encoder_attn_layer_norm, attend_to_source)
        return self._residual(x, layer.final_layer_norm, feed_forward)

    def _residual(self, x: Tensor, norm: Any, block: Callable[[Tensor], Tensor]) -> Tensor:
        if self._kind == "marian":
            return norm(dropout(block(x), self._rate, onto=x))
        return dropout(block(norm(x)), self._rate, onto=x)

    def _after_layers(self, x: Tensor) -> Tensor:
        return x if self._kind == "marian" else self.module.layer_norm(x)

    def _keys_and_values(self, layer: Any, memory: Tensor) -> tuple[Tensor, Tensor]:
        attention = layer.encoder_attn
        return by_head(attention.k_proj(memory), self._heads), by_head(attention.v_proj(memory), self._heads)
