"""Reading and writing BART models, in the files that `transformers` keeps them in."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from longloom.errors import InputError
from longloom.storage.hub import WEIGHTS
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.encoder_decoder import EncoderDecoder
from longloom.trainer.backbones.files import open_tensors
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.tensor_file import TensorFile

_EMBEDDING_NAMES = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")


def _stored_names(file: Any, folder: Path, shape: Architecture) -> dict[str, str]:
    """For each of our parameters, its name in the file. All must be there, and at the right size."""
    present = {name.removeprefix("model."): name for name in file.keys()}  # noqa: SIM118  (It is no dict.)
    present["shared.weight"] = next((present[name] for name in _EMBEDDING_NAMES if name in present), "")
    with torch.device("meta"):
        expected = dict(EncoderDecoder(shape).named_parameters())
    for name, parameter in expected.items():
        if not present.get(name) or file.get_slice(present[name]).get_shape() != list(parameter.shape):
            raise InputError(
                f"{folder / WEIGHTS} has no '{name}' of shape {list(parameter.shape)}, which its config.json "
                "calls for. Restore both files from one model."
            )
    return {name: present[name] for name in expected}


def check_weights(folder: Path, shape: Architecture) -> None:
    with open_tensors(folder / WEIGHTS) as file:
        _stored_names(file, folder, shape)


def read_bart(folder: Path, shape: Architecture) -> EncoderDecoder:
    with torch.device("meta"):
        body = EncoderDecoder(shape)
    with open_tensors(folder / WEIGHTS) as file:
        names = _stored_names(file, folder, shape)
        # Copies, so that the model outlives the file, which may be pruned.
        state = {ours: file.get_tensor(name).to(torch.float32, copy=True) for ours, name in names.items()}
        has_bias = "final_logits_bias" in file.keys()  # noqa: SIM118
        bias = file.get_tensor("final_logits_bias") if has_bias else torch.zeros(shape.vocab_size)
    tied = {"output.weight": state["shared.weight"], "output.bias": bias.flatten().float().clone()}
    body.load_state_dict(state | tied, assign=True)
    body.output.weight = body.shared.weight
    return body


def bart_weights(state: Mapping[str, Tensor]) -> TensorFile:
    """Given an `EncoderDecoder`'s parameters and buffers."""
    tensors = {f"model.{name}": value for name, value in state.items() if not name.startswith("output.")}
    return TensorFile(WEIGHTS, tensors | {"final_logits_bias": state["output.bias"][None]})


def write_bart(
    folder: Path, state: Mapping[str, Tensor], shape: Architecture, vocabulary: Vocabulary
) -> None:
    bart_weights(state).write(folder)
    describe_bart(folder, shape, vocabulary)


def describe_bart(folder: Path, shape: Architecture, vocabulary: Vocabulary) -> None:
    """Write what `from_pretrained` needs beside the weights."""
    ids = {
        "bos_token_id": vocabulary.start,
        "eos_token_id": vocabulary.end,
        "pad_token_id": vocabulary.pad,
        "decoder_start_token_id": vocabulary.end,
    }
    (folder / "config.json").write_text(json.dumps(shape.to_config() | ids, indent=1))
    (folder / "generation_config.json").write_text(json.dumps(ids, indent=1))
    vocabulary.save(folder, shape.max_position_embeddings)
