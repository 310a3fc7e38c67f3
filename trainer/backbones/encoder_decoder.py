"""An encoder-decoder on packed tokens. Parameters carry the names that BART's weight files use."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from longloom.trainer.backbones.architecture import BART_VARIANT, Architecture, Variant
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.matmul import Linear
from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.backbones.packing import Packed

_POSITION_OFFSET = 2  # BART never uses the first two rows of its position table.

Context = Callable[["Attention", Tensor, Tensor], Tensor]
"""What a layer attends to: (attention module, its input, its queries) to the mixed values."""


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # There, torch would first import its compiler, which takes seconds.
            super().reset_parameters()


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (Linear(width, width) for _ in range(4))

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each [tokens, heads, head width]."""
        return self.k_proj(x).unflatten(-1, (self.heads, -1)), self.v_proj(x).unflatten(-1, (self.heads, -1))

    def forward(self, x: Tensor, context: Context) -> Tensor:
        queries = self.q_proj(x).unflatten(-1, (self.heads, -1))
        return self.out_proj(context(self, x, queries).flatten(-2))


def packed_context(
    queries: Packed, keys: Packed, memory: Tensor | None = None, causal: bool = False
) -> Context:
    """Attention to `memory`, or to the layer's own input when there is none."""

    def context(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        k, v = attention.keys_and_values(x if memory is None else memory)
        rate = attention.rate * attention.training
        if memory is not None:
            return attend(q, k, v, queries.readers or queries, keys, causal, rate)
        if keys.borrowed:
            k, v = k.index_select(0, keys.borrowed.rows), v.index_select(0, keys.borrowed.rows)
        return attend(q, k, v, queries, keys.borrowed or keys, causal, rate)

    return context


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[tokens, width]: sines in the even columns and cosines in the odd ones (Vaswani et al., 2017)."""
    rates = 10000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]


class Layer(nn.Module):
    def __init__(
        self, shape: Architecture, pre_norm: bool, heads: int, inner: int, reads_source: bool
    ) -> None:
        super().__init__()
        self.shape, self.pre_norm = shape, pre_norm
        self.activation = getattr(F, shape.activation_function)
        self.self_attn = Attention(shape.d_model, heads, shape.attention_dropout)
        self.self_attn_layer_norm = nn.LayerNorm(shape.d_model)
        if reads_source:
            self.encoder_attn = Attention(shape.d_model, heads, shape.attention_dropout)
            self.encoder_attn_layer_norm = nn.LayerNorm(shape.d_model)
        self.fc1, self.fc2 = Linear(shape.d_model, inner), Linear(inner, shape.d_model)
        self.final_layer_norm = nn.LayerNorm(shape.d_model)

    def forward(self, x: Tensor, own: Context, source: Context | None) -> Tensor:
        x = self._residual(x, self.self_attn_layer_norm, lambda h: self.self_attn(h, own))
        if source is not None:
            x = self._residual(x, self.encoder_attn_layer_norm, lambda h: self.encoder_attn(h, source))
        return self._residual(x, self.final_layer_norm, self._feed_forward)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.fc2(dropout(self.activation(self.fc1(x)), self.shape.activation_dropout * self.training))

    def _residual(self, x: Tensor, norm: nn.LayerNorm, block: Callable[[Tensor], Tensor]) -> Tensor:
        rate = self.shape.dropout * self.training
        return (
            dropout(block(norm(x)), rate, onto=x) if self.pre_norm else norm(dropout(block(x), rate, onto=x))
        )


class Stack(nn.Module):
    def __init__(self, shape: Architecture, variant: Variant, reads_source: bool) -> None:
        super().__init__()
        self.shape, self.variant = shape, variant
        self.recompute_activations = False
        if not variant.sinusoidal:
            rows = shape.max_position_embeddings + _POSITION_OFFSET
            self.embed_positions = Embedding(rows, shape.d_model)
            self.layernorm_embedding = nn.LayerNorm(shape.d_model)
        layers, heads, inner = (
            (shape.decoder_layers, shape.decoder_attention_heads, shape.decoder_ffn_dim)
            if reads_source
            else (shape.encoder_layers, shape.encoder_attention_heads, shape.encoder_ffn_dim)
        )
        self.layers = nn.ModuleList(
            Layer(shape, variant.pre_norm, heads, inner, reads_source) for _ in range(layers)
        )
        if variant.pre_norm:
            self.layer_norm = nn.LayerNorm(shape.d_model)

    def forward(
        self, embedded: Tensor, positions: Tensor, own: Context, source: Context | None = None
    ) -> Tensor:
        x = embedded * self.shape.d_model**0.5 if self.shape.scale_embedding else embedded
        if self.variant.sinusoidal:
            x = x + sinusoids(positions, self.shape.d_model)
        else:
            x = self.layernorm_embedding(x + self.embed_positions(positions + _POSITION_OFFSET))
        x = dropout(x, self.shape.dropout * self.training)
        for layer in self.layers:
            if self.recompute_activations and self.training:
                x = checkpoint(layer, x, own, source, use_reentrant=False)
            else:
                x = layer(x, own, source)
        return self.layer_norm(x) if self.variant.pre_norm else x


class EncoderDecoder(nn.Module):
    def __init__(self, shape: Architecture, variant: Variant = BART_VARIANT) -> None:
        super().__init__()
        self.shape, self.variant = shape, variant
        self.shared = Embedding(shape.vocab_size, shape.d_model)
        self.encoder = Stack(shape, variant, reads_source=False)
        self.decoder = Stack(shape, variant, reads_source=True)
        self.output = OutputLayer(self.shared)
        if variant.sentence_positions:
            # One table for both sides, which is what aligns them. A window may hold a sentence a token.
            self.sentence_positions = Embedding(shape.max_position_embeddings, shape.d_model)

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

    def embed(self, tokens: Tensor, sentences: Tensor | None = None) -> Tensor:
        rows = self.shared(tokens)
        return rows + self.sentence_positions(sentences) if self.variant.sentence_positions else rows

    def encode(self, source: Packed) -> Tensor:
        embedded = self.embed(source.tokens, source.sentences)
        return self.encoder(embedded, source.positions, packed_context(source, source))

    def forward(self, source: Packed, target: Packed) -> Tensor:
        """The decoder's states, [target tokens, width]: HINT's equations 3 and 4."""
        # One look-up for both sides, because each makes a gradient the size of the whole table.
        sentences = [side.sentences for side in (source, target) if side.sentences is not None]
        rows = self.embed(
            torch.cat([source.tokens, target.tokens]), torch.cat(sentences) if sentences else None
        )
        source_rows, target_rows = rows.split([len(source.tokens), len(target.tokens)])
        memory = self.encoder(source_rows, source.positions, packed_context(source, source))
        own = packed_context(target, target, causal=self.variant.causal)
        return self.decoder(target_rows, target.positions, own, packed_context(target, source, memory))
