"""MAUVE's embedding of a text: a causal language model's final hidden state at its last token."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.huggingface.pretrained import (
    check_weight_files,
    read_generative_config,
    read_network,
    read_tokenizer,
    refusing,
)
from longloom.trainer.hardware import choose_device

_MOST_TOKENS = 1024  # As in mauve-text.
_BATCH_TOKENS = 2048
_WANTED = "a causal language model with its tokenizer, as in mauve@openai-community/gpt2"


def check_embedder(name: str) -> tuple[Path, Any]:
    """Its folder and its configuration. It is fetched if need be, and no weights are read."""
    folder = find_backbone(name, failure=f"MAUVE's embedder '{name}' is no folder and cannot be fetched.")
    with refusing(folder, _WANTED):
        config = read_generative_config(folder / "config.json")
        if config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder")
        check_weight_files(folder)
    return folder, config


def last_states(texts: Sequence[str], name: str, device: str | None) -> NDArray[np.float32]:
    """[texts, width], in fp32. A long text is cut at the model's window."""
    folder, config = check_embedder(name)
    place = torch.device(device) if device and ":" in device else choose_device(device or "auto")
    with refusing(folder, _WANTED):
        network, tokenizer = read_network(folder, config).base_model.to(place).eval(), read_tokenizer(folder)
    window = min(_MOST_TOKENS, getattr(config, "max_position_embeddings", _MOST_TOKENS))
    tokens = tokenizer(list(texts), truncation=True, max_length=window, split_special_tokens=True).input_ids
    waiting = sorted(range(len(texts)), key=lambda index: -len(tokens[index]))
    states = {}
    while waiting:
        size = max(1, _BATCH_TOKENS // len(tokens[waiting[0]]))
        group, waiting = waiting[:size], waiting[size:]
        # No token attends to the padding after it, so it needs no masking.
        batch = pad_sequence([torch.tensor(tokens[index]) for index in group], batch_first=True).to(place)
        with torch.inference_mode(), without_cudnn_attention():
            hidden = network(input_ids=batch, attention_mask=torch.ones_like(batch), use_cache=False)
        for index, own in zip(group, hidden.last_hidden_state, strict=True):
            states[index] = own[len(tokens[index]) - 1].cpu().numpy().copy()
    return np.stack([states[index] for index in range(len(texts))])
