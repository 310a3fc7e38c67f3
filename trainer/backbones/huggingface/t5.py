"""T5 on packed tokens.

Its attention builds a bias of [queries, keys] before it comes to the attention interface. So this runs its
layers itself, by the names that they have in its weight files.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.matmul import replace_forward
from longloom.trainer.backbones.packing import Packed, Spans

MODEL_TYPES = ("mt5", "t5")


def packed_states(network: Any, source: Packed, target: Packed) -> Tensor:
    """The decoder's states, [target tokens, width]."""
    memory = _stack(network.get_encoder(), source)
    return _stack(network.get_decoder(), target, source, memory)


def _stack(stack: Any, own: Packed, source: Packed | None = None, memory: Tensor | None = None) -> Tensor:
    rate = stack.config.dropout_rate * stack.training
    scoring = Scoring(scale=1.0, bias=_bias(stack.block[0].layer[0].SelfAttention, own.tokens.device))

    def run(block: Any, x: Tensor, memory: Tensor | None) -> Tensor:
        first, last = block.layer[0], block.layer[-1]
        normed, rows = first.layer_norm(x), own.borrowed.rows if own.borrowed else None
        keys, causal = own.borrowed or own, memory is not None
        x = dropout(_attend(first.SelfAttention, normed, normed, own, keys, causal, scoring, rows), rate, x)
        if source is not None and memory is not None:
            attention, normed = block.layer[1].EncDecAttention, block.layer[1].layer_norm(x)
            mixed = _attend(attention, normed, memory, own.readers or own, source, False, Scoring(scale=1.0))
            x = dropout(mixed, rate, x)
        return dropout(last.DenseReluDense(last.layer_norm(x)), rate, x)

    x = dropout(stack.embed_tokens(own.tokens).float(), rate)
    recomputes = stack.training and torch.is_grad_enabled() and stack.block[0].gradient_checkpointing
    for block in stack.block:
        x = checkpoint(run, block, x, memory, use_reentrant=False) if recomputes else run(block, x, memory)
    return dropout(stack.final_layer_norm(x), rate)


def _bias(attention: Any, device: torch.device) -> Tensor:
    """[heads, 2 · reach + 1], from the first layer's table. All further distances fall in the last bucket."""
    reach = attention.relative_attention_max_distance
    distances = torch.arange(-reach, reach + 1, device=device)
    buckets = attention._relative_position_bucket(
        distances, not attention.is_decoder, attention.relative_attention_num_buckets, reach
    )
    return attention.relative_attention_bias(buckets).T


def _attend(
    attention: Any,
    x: Tensor,
    memory: Tensor,
    queries: Spans,
    keys: Spans,
    causal: bool,
    scoring: Scoring,
    key_rows: Tensor | None = None,
) -> Tensor:
    projected = attention.q(x), attention.k(memory), attention.v(memory)
    q, k, v = (part.unflatten(-1, (attention.n_heads, -1)) for part in projected)
    if key_rows is not None:
        k, v = k.index_select(0, key_rows), v.index_select(0, key_rows)
    rate = attention.dropout * attention.training
    return attention.o(attend(q, k, v, queries, keys, causal, rate, scoring).flatten(-2))


def keep_activations_wide(network: Any) -> None:
    """T5's own feed-forward layer rounds its activations to the precision that its last weight is held in."""
    for stack in (network.get_encoder(), network.get_decoder()):
        for block in stack.block:
            replace_forward(block.layer[-1].DenseReluDense, _feed_forward)


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    inner = layer.act(layer.wi(x)) if hasattr(layer, "wi") else layer.act(layer.wi_0(x)) * layer.wi_1(x)
    return layer.wo(dropout(inner, layer.dropout.p * layer.training))
