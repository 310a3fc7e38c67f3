"""Any causal or encoder-decoder model of `transformers`, behind the interface of our own body."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from longloom.cudnn import without_cudnn_attention
from longloom.errors import InputError
from longloom.trainer.backbones.huggingface import bart_like, decoder_only, t5
from longloom.trainer.backbones.huggingface.attention_interface import use_our_attention
from longloom.trainer.backbones.huggingface.stack import Stack
from longloom.trainer.backbones.matmul import use_our_linears
from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.backbones.rms_norm import use_our_norms
from longloom.trainer.backbones.vocabulary import Vocabulary


@dataclass(frozen=True)
class HuggingFaceShape:
    config: Any
    """As it is exported: with rows for the markers, and with the backbone's own dropout."""
    vocab_size: int
    d_model: int
    max_position_embeddings: int
    stored_rows: int
    """The embeddings in the files that the model comes from."""
    new_rows: tuple[int, ...]
    """Those that the files lack, or hold only as spares."""
    marked: Vocabulary | None = None
    """The vocabulary with the markers. A model that is opened as it is has none."""

    @property
    def vocabulary(self) -> Vocabulary:
        assert self.marked is not None
        return self.marked

    @property
    def is_packed(self) -> bool:
        """Whether it runs without padding, and so can take batches of a fixed shape."""
        return self.config.model_type in (*decoder_only.MODEL_TYPES, *t5.MODEL_TYPES, *bart_like.MODEL_TYPES)

    @property
    def padding_notice(self) -> str | None:
        """What a run should say of a model that is not packed."""
        if self.is_packed:
            return None
        kind = self.config.model_type
        return f"A '{kind}' model cannot be packed, so its batches are padded, which is slower."


def padded(tokens: Tensor, lengths: list[int]) -> tuple[Tensor, Tensor]:
    """Packed tokens as rows that are filled up on the right, and a mask of the real ones."""
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    real = real.to(tokens.device)
    return tokens.new_zeros(real.shape).masked_scatter(real, tokens), real.long()


class HuggingFaceBody(nn.Module):
    def __init__(self, network: Any, shape: HuggingFaceShape) -> None:
        """The network's own head is never called, as it makes logits for every position at once."""
        super().__init__()
        self.network, self.shape = network, shape  # First, so that shared weights go by its names.
        self.output = OutputLayer(network.get_output_embeddings())
        self._is_packed, self._has_encoder = shape.is_packed, shape.config.is_encoder_decoder
        use_our_linears(network)
        if shape.is_packed:
            use_our_norms(network)
        if shape.config.model_type in t5.MODEL_TYPES:
            t5.keep_activations_wide(network)
        elif shape.is_packed and not self._has_encoder:
            use_our_attention(network.get_decoder())

    def stacks(self) -> tuple[Stack, Stack]:
        """The encoder and the decoder of a packed encoder-decoder, for its present mode: training or not."""
        kind = t5.T5Stack if self.network.config.model_type in t5.MODEL_TYPES else bart_like.BartLikeStack
        return kind(self.network.get_encoder()), kind(self.network.get_decoder())

    @without_cudnn_attention()
    def read(self, source: Packed) -> dict[str, Tensor]:
        """What an encoder-decoder's decoder is told of the sources."""
        tokens, mask = padded(source.tokens, source.lengths)
        memory = self.network.get_encoder()(input_ids=tokens, attention_mask=mask)[0]
        return {"encoder_hidden_states": memory, "encoder_attention_mask": mask}

    def forward(self, source: Packed, target: Packed) -> Tensor:
        """The states at the target's tokens, [target tokens, width]. Each module runs once, as ZeRO needs."""
        if not self._is_packed:
            return self._padded_states(source, target)
        if not self._has_encoder:
            return decoder_only.packed_states(self.network, source, target)
        encoder, decoder = self.stacks()
        memory = encoder.encode(encoder.embed(source.tokens), source)
        return decoder.decode(decoder.embed(target.tokens), target, source, memory)

    @without_cudnn_attention()
    def _padded_states(self, source: Packed, target: Packed) -> Tensor:
        if self.shape.config.is_encoder_decoder:
            context = self.read(source)
            tokens = target.tokens
            skipped = [0] * len(target.lengths)
        else:
            pairs = zip(source.tokens.split(source.lengths), target.tokens.split(target.lengths), strict=True)
            context = {}
            tokens = torch.cat([side for pair in pairs for side in pair])
            skipped = source.lengths
        tokens, mask = padded(tokens, [a + b for a, b in zip(skipped, target.lengths, strict=True)])
        states = self.network.get_decoder()(input_ids=tokens, attention_mask=mask, use_cache=False, **context)
        is_target = mask.bool() & (mask.cumsum(1) > mask.new_tensor(skipped)[:, None])
        return states[0][is_target]

    def recompute_activations(self, on: bool) -> None:
        recompute_activations(self.network, on, self._is_packed)


def recompute_activations(network: Any, on: bool, is_packed: bool = False) -> None:
    # transformers has renamed these methods, and warns of the old names.
    name = "activation" if hasattr(network, "activation_checkpointing_enable") else "gradient"
    if not on:
        getattr(network, f"{name}_checkpointing_disable")()
    elif network.supports_gradient_checkpointing:
        settings: dict[str, Any] = {"use_reentrant": False}
        # A layer runs again in the backward pass, where it must choose the same attention kernel. Our own
        # attention sees to that itself, and the compiler would refuse this context.
        if not is_packed:
            settings["context_fn"] = lambda: (nullcontext(), without_cudnn_attention())
        getattr(network, f"{name}_checkpointing_enable")(settings)
    else:
        kind = network.config.model_type
        raise InputError(f"A '{kind}' model cannot recompute activations. Drop activation_checkpointing.")


class HuggingFaceDecoder:
    """Runs a body one token at a time, with the model's own cache.

    All rows are at the same position, so nothing is padded and a model counts positions in its own way.
    """

    def __init__(self, body: HuggingFaceBody, source: Packed) -> None:
        """A decoder-only model ignores `source`. Its prompts are fed to it like any other tokens."""
        self._decoder = body.network.get_decoder()
        self._context = body.read(source) if body.shape.config.is_encoder_decoder else {}
        self._cache: dict[str, Any] = {}

    @without_cudnn_attention()
    def feed(self, tokens: Tensor) -> Tensor:
        """Feed each row's next tokens, [rows, length], and get the last one's state, [rows, width]."""
        output = self._decoder(input_ids=tokens, use_cache=True, **self._context, **self._cache)
        # The cache's name varies with the model and the release, and is the same going in and coming out.
        self._cache = {name: value for name, value in output.items() if hasattr(value, "reorder_cache")}
        return output[0][:, -1]

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows."""
        self._context = {name: value[rows] for name, value in self._context.items()}
        for cache in self._cache.values():
            cache.reorder_cache(rows)
