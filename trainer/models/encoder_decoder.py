"""BART's encoder-decoder on packed tokens. Parameters carry the names that BART's weight files use."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from longloom.trainer.models.architecture import Architecture
from longloom.trainer.models.attention import attend
from longloom.trainer.models.dropout import dropout
from longloom.trainer.models.output_layer import OutputLayer
from longloom.trainer.models.packing import Packed

_POSITION_OFFSET = 2  # BART never uses the first two rows of its position table.

Context = Callable[["Attention", Tensor, Tensor], Tensor]
"""What a layer attends to: (attention module, its input, its queries) to the mixed values."""


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each [tokens, heads, head width]."""
        return self.k_proj(x).unflatten(-1, (self.heads, -1)), self.v_proj(x).unflatten(-1, (self.heads, -1))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        return self.out_proj(context(self, x, self.q_proj(x).unflatten(-1, (self.heads, -1))).flatten(-2))


def packed_context(
    queries: Packed, keys: Packed, memory: Tensor | None = None, causal: bool = False
) -> Context:
    """Attention to `memory`, or to the layer's own input when there is none."""

    def context(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        k, v = attention.keys_and_values(x if memory is None else memory)
        return attend(q, k, v, queries, keys, causal, attention.rate * attention.training)

    return context


class Layer(nn.Module):
    def __init__(self, shape: Architecture, heads: int, inner: int, reads_source: bool) -> None:
        super().__init__()
        self.shape = shape
        self.activation = getattr(F, shape.activation_function)
        self.self_attn = Attention(shape.d_model, heads, shape.attention_dropout)
        self.self_attn_layer_norm = nn.LayerNorm(shape.d_model)
        if reads_source:
            self.encoder_attn = Attention(shape.d_model, heads, shape.attention_dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(shape.d_model)
        self.fc1, self.fc2 = nn.Linear(shape.d_model, inner), nn.Linear(inner, shape.d_model)
        self.final_layer_norm = nn.LayerNorm(shape.d_model)

    def forward(self, x: Tensor, own: Context, source: Context | None) -> Tensor:
        rate = self.shape.dropout * self.training
        x = self.self_attn_layer_norm(x + dropout(self.self_attn(x, own), rate))
        if source is not None:
            x = self.encoder_attn_layer_norm(x + dropout(self.encoder_attn(x, source), rate))
        inner = dropout(self.activation(self.fc1(x)), self.shape.activation_dropout * self.training)
        return self.final_layer_norm(x + dropout(self.fc2(inner), rate))


class Stack(nn.Module):
    def __init__(self, shape: Architecture, layers: int, heads: int, inner: int, reads_source: bool) -> None:
        super().__init__()
        self.shape = shape
        self.recompute_activations = False
        self.embed_positions = nn.Embedding(shape.max_position_embeddings + _POSITION_OFFSET, shape.d_model)
        self.layernorm_embedding = nn.LayerNorm(shape.d_model)
        self.layers = nn.ModuleList(Layer(shape, heads, inner, reads_source) for _ in range(layers))

    def forward(
        self, embedded: Tensor, positions: Tensor, own: Context, source: Context | None = None
    ) -> Tensor:
        x = embedded * self.shape.d_model**0.5 if self.shape.scale_embedding else embedded
        x = self.layernorm_embedding(x + self.embed_positions(positions + _POSITION_OFFSET))
        x = dropout(x, self.shape.dropout * self.training)
        for layer in self.layers:
            if self.recompute_activations and self.training:
                x = checkpoint(layer, x, own, source, use_reentrant=False)
            else:
                x = layer(x, own, source)
        return x


class EncoderDecoder(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.shared = nn.Embedding(shape.vocab_size, shape.d_model)
        self.encoder = Stack(
            shape, shape.encoder_layers, shape.encoder_attention_heads, shape.encoder_ffn_dim, False
        )
        self.decoder = Stack(
            shape, shape.decoder_layers, shape.decoder_attention_heads, shape.decoder_ffn_dim, True
        )
        self.output = OutputLayer(self.shared)

    def randomise(self, seed: int) -> None:
        """BART's initialisation, the same on every rank."""
        random = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=self.shape.init_std, generator=random)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def recompute_activations(self, on: bool) -> None:
        self.encoder.recompute_activations = self.decoder.recompute_activations = on

    def forward(self, source: Packed, target: Packed) -> Tensor:
        """The decoder's states, [target tokens, width]: equations 3 and 4."""
        # One look-up for both sides, because each makes a gradient the size of the whole table.
        tokens = source.tokens, target.tokens
        source_rows, target_rows = self.shared(torch.cat(tokens)).split([len(side) for side in tokens])
        memory = self.encoder(source_rows, source.positions, packed_context(source, source))
        own = packed_context(target, target, causal=True)
        return self.decoder(target_rows, target.positions, own, packed_context(target, source, memory))
