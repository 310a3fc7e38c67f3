"""Tiny random decoder-only models, each beside a stock copy that knows nothing of ours."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers

from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceShape
from longloom.trainer.backbones.huggingface.self_check import fit_output
from longloom.trainer.backbones.vocabulary import Frame, Vocabulary
from longloom.trainer.decoding.continuous import decode_continuously
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.sampling import sample_stories
from tests.backbones import byte_level

END, SEN, DIS, TOKENS, POSITIONS = 0, 1, 2, 24, 96
_COMMON = {
    "vocab_size": TOKENS,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": POSITIONS,
    **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
}
_GROUPED = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8}
_MIXED = _GROUPED | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
SHORT_ROTATION = 12
_LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 4,
    "long_factor": [2.0, 3.0, 5.0, 8.0],
    "factor": POSITIONS / SHORT_ROTATION,
    "original_max_position_embeddings": SHORT_ROTATION,
}
FAMILIES = {
    "llama": ("llama", _GROUPED),
    "qwen2": ("qwen2", _MIXED | {"use_sliding_window": True}),
    "qwen3": ("qwen3", _GROUPED),
    "mistral": ("mistral", _GROUPED | {"sliding_window": 5}),
    "gemma": ("gemma", _GROUPED),
    "gemma2": ("gemma2", _MIXED | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 3}),
    "gemma3": ("gemma3_text", _MIXED | {"query_pre_attn_scalar": 3}),
    "gpt2": ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    "dynamic": ("llama", _GROUPED | {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
    "longrope": (
        "phi3",
        _GROUPED | {"rope_parameters": _LONGROPE, "original_max_position_embeddings": SHORT_ROTATION},
    ),
    **{name: (name, _GROUPED) for name in ("granite", "olmo2", "phi", "smollm3")},
    "ministral": ("ministral", _MIXED),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 32}),
}


@dataclass
class Pair:
    body: HuggingFaceBody
    stock: Any
    layout: StoryLayout

    @torch.no_grad()
    def sample(self, sources, batch=None, indices=None, **keys):
        sampling = Sampling(**{"temperature": 1.0, "top_p": 1.0, "max_tokens": 16} | keys)
        randoms = [np.random.default_rng(index) for index in indices or range(len(sources))]
        return sample_stories(self.body, self.layout, sources, sampling, randoms, batch)

    @torch.no_grad()
    def stock_logits(self, tokens):
        """Of the token after these, with no cache."""
        return self.stock(torch.tensor([tokens]), use_cache=False).logits[0, -1]

    def error_of(self, found):
        """The relative error of what `forced_logits` gives."""
        expected = torch.stack([self.stock_logits(tokens) for tokens, _ in found])
        return (torch.stack([logits for _, logits in found]).cpu() - expected).norm() / expected.norm()


@cache
def _stock(family):
    model_type, settings = FAMILIES[family]
    config = transformers.AutoConfig.for_model(model_type, **_COMMON, **deepcopy(settings))
    torch.manual_seed(0)
    stock = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in stock.parameters():
            weight += 0.15 * torch.randn(weight.shape)
    return stock


@cache
def _vocabulary(opening):
    frame = Frame(SEN, DIS, END, [], [], [opening], {}, decoder_only=True, shared_positions=POSITIONS)
    return Vocabulary(byte_level()[0], frame)


def pair_of(family, opening=DIS):
    network, vocabulary = deepcopy(_stock(family)), _vocabulary(opening)
    shape = HuggingFaceShape(network.config, TOKENS, 32, POSITIONS, TOKENS, (), vocabulary)
    body = HuggingFaceBody(network, shape).eval().requires_grad_(False)
    fit_output(body)
    return Pair(body, _stock(family), StoryLayout(vocabulary, POSITIONS))


@dataclass
class Forced:
    inputs: list[int]
    rest: list[int]
    has_ended: bool = False


@torch.no_grad()
def forced_logits(body, texts, batch):
    """Each text is a prompt and what follows. Returns the tokens and the logits of every step of each."""
    found = []
    for read, states in decode_continuously(body, [Forced([*a], [*b]) for a, b in texts], batch):
        for text, logits in zip(read, body.output.logits(states), strict=True):
            found.append(([*text.inputs], logits))
            text.has_ended = not text.rest
            text.inputs += [text.rest.pop(0)] if text.rest else []
    assert len(found) == sum(len(rest) + 1 for _, rest in texts)
    return found


def words(count, seed):
    return np.random.default_rng(seed).integers(DIS + 1, TOKENS, count).tolist()


_SYSTEM, _PROMPT = words(6, 0), words(3, 1)
SOURCES = [
    _SYSTEM + _PROMPT,
    [],
    _SYSTEM + words(15, 2),
    _SYSTEM + _PROMPT + words(2, 3),
    words(1, 4),
    _SYSTEM + _PROMPT,
    _SYSTEM,
]
"""With one twice, one that goes on from another, a common beginning, and some that share nothing."""
TEXTS = [([*source, DIS], words(1 + 5 * index % 9, index)) for index, source in enumerate(SOURCES)]
