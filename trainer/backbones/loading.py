"""A story model's body in a folder. BART runs on our packed model, and any other through `transformers`.

`transformers` takes seconds to import, so only a model that needs it does so.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import check_weights, read_bart, write_bart
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceShape
from longloom.trainer.backbones.huggingface.self_check import freeze_unused
from longloom.trainer.backbones.vocabulary import FRAME, Vocabulary
from longloom.trainer.recipe import Chat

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


def load_body(folder: Path, shape: Shape) -> Body:
    if isinstance(shape, Architecture):
        return read_bart(folder, shape)
    from longloom.trainer.backbones.huggingface import loading as huggingface

    return huggingface.read_body(folder, shape)


def body_to_train(
    folder: Path | None, shape: Shape, *, seed: int, dropout: float | None, fresh: bool
) -> Body:
    """The same on every rank. Without a folder, or if `fresh`, its weights are random."""
    if isinstance(shape, HuggingFaceShape):
        from longloom.trainer.backbones.huggingface import loading as huggingface

        assert folder is not None  # Its shape came from there.
        network = huggingface.read_body(folder, shape, seed=seed, dropout=dropout, fresh=fresh)
        freeze_unused(network)
        return network.train()
    if dropout is not None:
        shape = replace(shape, dropout=dropout, attention_dropout=dropout, activation_dropout=dropout)
    if folder is not None and not fresh:
        return read_bart(folder, shape)
    body = EncoderDecoder(shape)
    body.randomise(seed)
    return body


def write_body(folder: Path, state: Mapping[str, Tensor], shape: Shape, vocabulary: Vocabulary) -> None:
    if isinstance(shape, Architecture):
        write_bart(folder, state, shape, vocabulary)
    else:
        from longloom.trainer.backbones.huggingface import loading as huggingface

        huggingface.write_body(folder, state, shape, vocabulary)
