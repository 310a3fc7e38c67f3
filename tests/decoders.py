"""A tiny random story model for each of our decoders, beside its export in stock `transformers`."""

from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import pytest
import torch

import longloom
from longloom.trainer.tasks.task import make_task
from tests.backbones import KINDS, byte_level, make_backbone, own_pass, stock_model
from tests.chat_models import make_chat_model
from tests.samples import lively_model, save_model, tiny_recipe
from tests.trainer.test_compiled_decoding import Untraced

DECODERS = [
    "bart",
    "gpt2",
    "t5",
    *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("compiled", "padded", "chat")),
]
WINDOW = 32
_OPT = {"hidden_size": 16, "ffn_dim": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_made = {}


@dataclass
class Case:
    teller: Any
    stock: Any

    @property
    def layout(self):
        return self.teller.layout

    def short_sentences(self, logits, drafts=()):
        """A rule by which any model ends a sentence after about five tokens, and soon the story."""
        total = logits.logsumexp(-1)
        logits[:, self.layout.sen], logits[:, self.layout.vocabulary.end] = total - 1.3, total - 3.2
        return logits

    def logits(self, source, tokens):
        """Of the token after these, with no cache."""
        logits = own_pass(self.stock, source, [*self.layout.opening, *tokens])[0][-1]
        logits[self.layout.dis] = -torch.inf
        return logits


def decoder_case(kind, corpus, tmp_path_factory):
    if kind == "compiled":
        case = decoder_case("bart", corpus, tmp_path_factory)
        return replace(case, teller=replace(case.teller, compiler=Untraced()))
    if kind not in _made:
        root, keys = tmp_path_factory.mktemp("decoder"), {"max_tokens": WINDOW}
        if kind == "chat":
            keys["backbone"] = make_chat_model("llama 2", root / "backbone")
        elif kind != "bart":
            with patch.dict(KINDS, padded=("opt", _OPT, byte_level, 0)):
                keys["backbone"] = make_backbone(kind, root / "backbone")
        task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
        folder = save_model(
            task, lively_model(task) if kind == "bart" else task.build_model(), root / "model"
        )
        _made[kind] = Case(longloom.load(folder, precision="fp32"), stock_model(folder))
    return _made[kind]
