"""The sizes of a task's model and texts on which its memory depends, found without any weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from longloom.data_shards.corpus.stream import Draw
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.matmul import is_transposed
from longloom.trainer.recipe import Recipe

_ATTENTION_DROPOUT = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob")


class Stack(NamedTuple):
    """An encoder's or a decoder's layers."""

    layers: int = 0
    features: int = 0
    """The inputs and outputs of all its linear layers. A backward pass needs about as many values a token."""


@dataclass(frozen=True)
class Network:
    parameters: int
    frozen: int
    """Even without adapters."""
    linear: int
    """The weights of the stacks' linear layers."""
    stacked: int
    """Those of many experts in one tensor, which stay in fp32."""
    largest: int
    """The largest parameter."""
    adapter_features: int
    """The weights that each unit of the adapters' rank adds."""
    width: int
    vocabulary: int
    """Of the output layer. 0 for a classifier."""
    encoder: Stack
    decoder: Stack
    """Without an encoder, it reads both sides."""
    dropout_heads: int
    """The attention heads, if their weights have dropout."""
    is_padded: bool


@dataclass(frozen=True)
class Footprint:
    network: Network
    lengths: Callable[[Draw], tuple[int, int]]
    """The tokens of a record's source and target."""
    negatives: int = 0
    """The further texts of that length that a record brings."""
    copies: int = 1
    """Of the network."""
    token_budget: int | None = None
    """Of a micro-batch."""
    keeps_order: bool = False
    """Whether micro-batches are runs of records in the order in which they are drawn."""


@runtime_checkable
class HasFootprint(Protocol):
    def footprint(self) -> Footprint: ...


def measure_network(
    skeleton: Any, recipe: Recipe, is_padded: bool = False, frozen: Iterable[Tensor] = ()
) -> Network:
    """`skeleton` is our encoder-decoder or a model of `transformers`. `frozen` are some of its weights."""
    weights = set(skeleton.parameters())
    encoder: nn.Module | None
    if isinstance(skeleton, EncoderDecoder):
        config, encoder, decoder, head = skeleton.shape, skeleton.encoder, skeleton.decoder, skeleton.output
        heads, width = config.decoder_attention_heads, config.d_model
    else:
        config, head = skeleton.config.get_text_config(decoder=True), skeleton.get_output_embeddings()
        encoder = skeleton.get_encoder() if skeleton.config.is_encoder_decoder else None
        decoder = skeleton if head is None else skeleton.get_decoder()
        heads, width = (
            getattr(config, "num_attention_heads", 0),
            skeleton.get_input_embeddings().weight.shape[1],
        )
    # A vision tower, say, lies outside these parts, and is never trained.
    parts = nn.ModuleList(part for part in (encoder, decoder, head) if part is not None)
    trained, inside = set(parts.parameters()) - set(frozen), set(parts.modules()) - {head}
    linear = {name: layer.weight for name, layer in _linear_layers(skeleton) if layer in inside}
    targets = tuple(f".{target}" for target in recipe.lora.targets) or ""
    dropout = any(getattr(config, key, 0) for key in _ATTENTION_DROPOUT)
    return Network(
        parameters=sum(weight.numel() for weight in weights),
        frozen=sum(weight.numel() for weight in weights - trained),
        linear=sum(weight.numel() for weight in linear.values()),
        stacked=sum(weight.numel() for weight in weights if weight.ndim == 3),
        largest=max(weight.numel() for weight in weights),
        adapter_features=sum(sum(w.shape) for name, w in linear.items() if f".{name}".endswith(targets)),
        width=width,
        vocabulary=0 if head is None else len(head.weight),
        encoder=Stack() if encoder is None else _stack(encoder),
        decoder=_stack(decoder),
        dropout_heads=heads if (dropout if recipe.dropout is None else recipe.dropout) else 0,
        is_padded=is_padded,
    )


def _linear_layers(module: nn.Module) -> Iterable[tuple[str, Any]]:
    return ((name, m) for name, m in module.named_modules() if isinstance(m, nn.Linear) or is_transposed(m))


def _stack(module: nn.Module) -> Stack:
    layers = next((len(inner) for inner in module.modules() if isinstance(inner, nn.ModuleList)), 1)
    return Stack(layers, sum(sum(layer.weight.shape) for _, layer in _linear_layers(module)))
