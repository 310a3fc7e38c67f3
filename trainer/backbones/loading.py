"""A story model's body in a folder. BART runs on our packed model, and any other through `transformers`.

`transformers` takes seconds to import, so only a model that needs it does so.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import bart_weights, check_weights, describe_bart, read_bart
from longloom.trainer.backbones.deferred import is_large, load_onto
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.half_weights import hold_frozen_in_bf16
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceShape
from longloom.trainer.backbones.huggingface.self_check import freeze_unused
from longloom.trainer.backbones.vocabulary import FRAME, Vocabulary
from longloom.trainer.recipe import Chat, Recipe
from longloom.trainer.tensor_file import TensorFile

Shape = Architecture | HuggingFaceShape
Body = EncoderDecoder | HuggingFaceBody


def open_backbone(
    folder: Path, *, trained: bool = False, weights: bool = True, chat: Chat | None = None
) -> tuple[Shape, Vocabulary]:
    """All but the weights, whose files are checked if they are wanted. A `trained` one must have markers."""
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
        kind = config["model_type"]
        is_tied = config.get("tie_word_embeddings", True)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is no model's configuration ({error}). Check the model's path.") from None
    if kind == "bart" and is_tied:
        shape, vocabulary = Architecture.read(path), Vocabulary.read(folder)
        if weights:
            check_weights(folder, shape)
        return shape, vocabulary
    if trained and not (folder / FRAME).exists():
        raise InputError(f"{path} describes a '{kind}' model, whose {FRAME} is missing. Restore the folder.")
    from longloom.trainer.backbones.huggingface import loading as huggingface
    from longloom.trainer.backbones.huggingface.pretrained import check_weight_files

    opened = huggingface.read_shape(folder, chat or Chat())
    if weights:
        check_weight_files(folder)
    return opened


def load_body(folder: Path, shape: Shape, device: torch.device, may_halve: bool = False) -> Body:
    """A large one is held in bf16 if it is stored so or `may_halve`, and is then never whole in fp32."""
    if isinstance(shape, Architecture):
        return read_bart(folder, shape).to(device)
    from longloom.trainer.backbones.huggingface import loading as huggingface

    body = huggingface.read_body(folder, shape)
    if is_large(body) and (may_halve or shape.config.dtype == torch.bfloat16):
        hold_frozen_in_bf16(body.requires_grad_(False))
    load_onto(body, device)
    return body


def body_to_train(
    folder: Path | None,
    shape: Shape,
    *,
    seed: int,
    dropout: float | None,
    fresh: bool,
    defers: bool = False,
    fits_markers: bool = True,
) -> Body:
    """Without a folder, or if `fresh`, its weights are random. Some may be deferred."""
    if isinstance(shape, HuggingFaceShape):
        from longloom.trainer.backbones.huggingface import loading as huggingface
        from longloom.trainer.backbones.huggingface.deferred_network import stand_ins

        assert folder is not None  # Its shape came from there.
        read = huggingface.read_body(
            folder, shape, seed=seed, dropout=dropout, fresh=fresh, defers=defers, fits_markers=fits_markers
        )
        with stand_ins(read.network):
            freeze_unused(read)
        return read.train()
    if dropout is not None:
        shape = replace(shape, dropout=dropout, attention_dropout=dropout, activation_dropout=dropout)
    if folder is not None and not fresh:
        return read_bart(folder, shape)
    body = EncoderDecoder(shape)
    body.randomise(seed)
    return body


def body_for(
    recipe: Recipe, folder: Path | None, shape: Shape, fresh: bool, fits_markers: bool = True
) -> Body:
    """`body_to_train`, with the recipe's seed, dropout, sharding and activation checkpointing."""
    body = body_to_train(
        folder,
        shape,
        seed=recipe.seed,
        dropout=recipe.dropout,
        fresh=fresh,
        defers=recipe.zero == 3,
        fits_markers=fits_markers,
    )
    body.recompute_activations(recipe.activation_checkpointing)
    return body


def export_dtype(recipe: Recipe) -> torch.dtype:
    """What `transformers` opens the run's model in by default."""
    return torch.bfloat16 if recipe.lora.rank and recipe.weights == "bf16" else torch.float32


def skeleton_of(shape: Shape) -> nn.Module:
    """On the meta device."""
    if isinstance(shape, Architecture):
        with torch.device("meta"):
            return EncoderDecoder(shape)
    from longloom.trainer.backbones.huggingface.pretrained import meta_network

    return meta_network(shape.config)


def loads_by_layer(folder: Path | None, shape: Shape, fresh: bool) -> bool:
    if isinstance(shape, Architecture) or folder is None:
        return False
    from longloom.trainer.backbones.huggingface import loading as huggingface

    return huggingface.can_be_deferred(folder, shape, fresh)


def body_weights(state: Mapping[str, Tensor], shape: Shape) -> TensorFile:
    if isinstance(shape, Architecture):
        return bart_weights(state)
    from longloom.trainer.backbones.huggingface import loading as huggingface

    return huggingface.body_weights(state, shape)


def describe_body(folder: Path, shape: Shape, vocabulary: Vocabulary, dtype: torch.dtype) -> None:
    """Write all but the weights. `dtype` is what `transformers` opens them in by default."""
    if isinstance(shape, Architecture):
        describe_bart(folder, shape, vocabulary)
    else:
        from longloom.trainer.backbones.huggingface import loading as huggingface

        huggingface.describe_body(folder, shape, vocabulary, dtype)
