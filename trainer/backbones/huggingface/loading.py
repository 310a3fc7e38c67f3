"""A body that runs through `transformers`: read, given rows for the markers, and written."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from longloom.storage.hub import WEIGHTS, weight_files
from longloom.trainer.backbones.deferred import is_large, load_onto
from longloom.trainer.backbones.files import StoredTensors
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceShape
from longloom.trainer.backbones.huggingface.deferred_network import (
    drawn_network,
    has_each_weight,
    stand_ins,
    stored_network,
    streamed,
)
from longloom.trainer.backbones.huggingface.markers import add_markers
from longloom.trainer.backbones.huggingface.new_embeddings import fill_new_rows, grow_tables
from longloom.trainer.backbones.huggingface.pretrained import (
    meta_network,
    random_network,
    read_generative_config,
    read_network,
    refusing,
)
from longloom.trainer.backbones.huggingface.self_check import fit_output
from longloom.trainer.backbones.vocabulary import FRAME, Vocabulary
from longloom.trainer.recipe import Chat
from longloom.trainer.tensor_file import TensorFile

_POSITION_LIMITS = (
    "max_position_embeddings",
    "max_seq_len",
    "max_encoder_position_embeddings",
    "max_decoder_position_embeddings",
)
_UNLIMITED = 1 << 30
_A_BACKBONE = "a causal or encoder-decoder language model with its tokenizer, such as openai-community/gpt2"


def read_plain_shape(folder: Path) -> HuggingFaceShape:
    """Of the model as it is stored, with no markers and no new rows. Its tokenizer is not read."""
    with refusing(folder, _A_BACKBONE):
        config = read_generative_config(folder / "config.json")
        rows, width = _head_shape(config)
    return HuggingFaceShape(config, rows, width, _positions(config) or _UNLIMITED, rows, ())


def read_shape(folder: Path, chat: Chat) -> tuple[HuggingFaceShape, Vocabulary]:
    """A model that we exported has its markers already. Any other is given them."""
    with refusing(folder, _A_BACKBONE):
        config = read_generative_config(folder / "config.json")
        positions = _positions(config)
        stored_rows, width = _head_shape(config)
        markers: list[int] = []
        if (folder / FRAME).exists():
            vocabulary = Vocabulary.read(folder)
        else:
            vocabulary, markers = add_markers(folder, config, positions, chat)
        rows = max(stored_rows, len(vocabulary), *(marker + 1 for marker in markers))
        if rows > stored_rows and not markers:
            raise ValueError(f"it has {stored_rows} embeddings for {rows} tokens")
    _resize(config, stored_rows, rows)
    new_rows = tuple(sorted({*markers, *range(stored_rows, rows)}))
    shape = HuggingFaceShape(config, rows, width, positions or _UNLIMITED, stored_rows, new_rows, vocabulary)
    return shape, vocabulary


def read_body(
    folder: Path,
    shape: HuggingFaceShape,
    *,
    seed: int = 0,
    dropout: float | None = None,
    fresh: bool = False,
    defers: bool = False,
    fits_markers: bool = True,
) -> HuggingFaceBody:
    """What is not read, which is the new rows or all of a `fresh` model, is drawn from the seed alone.

    The layers of a large model are left deferred, and those of any if it `defers`.
    """
    config = deepcopy(shape.config)
    for part in _parts(config):
        for key, value in part.to_dict().items():
            if "layerdrop" in key:  # ZeRO needs every rank to run every layer.
                setattr(part, key, 0.0)
            elif dropout is not None and ("dropout" in key or "pdrop" in key) and type(value) in (int, float):
                setattr(part, key, float(dropout))
    with refusing(folder, _A_BACKBONE), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _deferred_network(folder, config, shape, seed if fresh else None)
        if network is None:
            network = random_network(config) if fresh else _read_and_grow(folder, config, shape)
        body = HuggingFaceBody(network, shape).eval()
        if not defers and not is_large(body):
            load_onto(body, torch.device("cpu"))
        with stand_ins(network):
            fit_output(body)
        if shape.new_rows and not fresh and fits_markers:
            with streamed(network):
                fill_new_rows(body, shape.vocabulary, seed)
    return body


def can_be_deferred(folder: Path, shape: HuggingFaceShape, fresh: bool) -> bool:
    """Whether its layers can be loaded one at a time."""
    if fresh:
        return shape.is_packed  # The families whose rules for random weights are tested.
    return has_each_weight(StoredTensors(weight_files(folder)), shape)


def _deferred_network(folder: Path, config: Any, shape: HuggingFaceShape, seed: int | None) -> Any | None:
    if not can_be_deferred(folder, shape, fresh=seed is not None):
        return None
    if seed is not None:
        return drawn_network(config, seed)
    return stored_network(StoredTensors(weight_files(folder)), config)


def body_weights(state: Mapping[str, Tensor], shape: HuggingFaceShape) -> TensorFile:
    """Given a `HuggingFaceBody`'s parameters and buffers."""
    names = [name for name in meta_network(shape.config).state_dict() if f"network.{name}" in state]
    return TensorFile(WEIGHTS, {name: state[f"network.{name}"] for name in names}, may_be_sharded=True)


def write_config(folder: Path, config: Any, dtype: torch.dtype, **changes: Any) -> None:
    config = deepcopy(config)
    config.update(changes | {"architectures": [type(meta_network(config)).__name__], "dtype": dtype})
    config.to_json_file(folder / "config.json")


def describe_body(folder: Path, shape: HuggingFaceShape, vocabulary: Vocabulary, dtype: torch.dtype) -> None:
    """Write what `from_pretrained` needs beside the weights."""
    config = shape.config
    ids = {"eos_token_id": vocabulary.end}
    if config.is_encoder_decoder:
        ids["decoder_start_token_id"] = vocabulary.frame.opening[0]
    write_config(folder, config, dtype, **ids)
    (folder / "generation_config.json").write_text(
        json.dumps(ids | {"pad_token_id": vocabulary.pad}, indent=1)
    )
    vocabulary.save(folder, shape.max_position_embeddings)


def _positions(config: Any) -> int | None:
    limits = [getattr(part, key, None) for part in _parts(config) for key in _POSITION_LIMITS]
    return min((limit for limit in limits if limit and limit > 0), default=None)


def _parts(config: Any) -> Iterator[Any]:
    """The configuration and those nested in it, such as its decoder's."""
    yield config
    for value in vars(config).values():
        if isinstance(value, transformers.PreTrainedConfig):
            yield from _parts(value)


def _resize(config: Any, before: int, after: int) -> None:
    for part in _parts(config):
        part.update(
            {key: after for key in ("vocab_size", "decoder_vocab_size") if vars(part).get(key) == before}
        )


def _head_shape(config: Any) -> torch.Size:
    skeleton = meta_network(config)
    head = skeleton.get_output_embeddings()
    if not isinstance(head, nn.Linear):
        raise ValueError("it has no linear output layer")
    experts = [part for name, part in skeleton.named_modules() if name.endswith(".experts")]
    if any(isinstance(part, nn.ModuleList | nn.ModuleDict) for part in experts):
        raise ValueError("each of its experts is a module that only some texts call, which ZeRO cannot train")
    return head.weight.shape


def _read_and_grow(folder: Path, config: Any, shape: HuggingFaceShape) -> Any:
    """With zeros in each new row."""
    _resize(config, shape.vocab_size, shape.stored_rows)
    network = read_network(folder, config)
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.data = tensor.data.clone()  # So that the model outlives the file, which may be pruned.
    if shape.new_rows:
        grow_tables(network, shape)
        _resize(network.config, shape.stored_rows, shape.vocab_size)
    return network
