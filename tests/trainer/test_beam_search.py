"""Greedy decoding and beam search against `generate` in `transformers`, on each request alone."""

import math
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from longloom.errors import InputError
from longloom.trainer.backbones.architecture import Architecture
from longloom.trainer.backbones.bart import read_bart
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.huggingface.loading import read_plain_shape
from longloom.trainer.backbones.int8 import round_to_int8
from longloom.trainer.backbones.loading import load_body
from longloom.trainer.backbones.output_layer import OutputLayer
from longloom.trainer.decoding.beam import Found, Request, Search, beam_search
from longloom.trainer.decoding.greedy import likeliest_tokens
from longloom.trainer.hardware import computing_in
from tests.backbones import stock_model
from tests.plain_models import (
    END,
    OTHERS,
    PAD,
    POSITIONS,
    TOKENS,
    TRANSLATORS,
    error_of_beams,
    generated,
    logits_of_beams,
    open_plain,
    random_case,
)

KINDS = [*TRANSLATORS, *OTHERS]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    return cache(lambda kind: open_plain(kind, tmp_path_factory.mktemp("plain")))


def check_cases(body, stock, seeds):
    """Returns all that was found."""
    everything = []
    for seed in seeds:
        requests, settings = random_case(seed, body, stock.config.is_encoder_decoder)
        found = beam_search(body, requests, Search.of(settings), batch_tokens=(8192, 60)[seed % 3 == 2])
        assert found == [generated(stock, request, settings) for request in requests], (seed, settings)
        everything += found
    return everything


@pytest.mark.parametrize("kind", KINDS)
def test_results_are_those_of_generate(opened, kind):
    first = 4 * KINDS.index(kind)
    found = check_cases(*opened(kind), range(first, first + 3))
    assert len({len(one.tokens) for one in found if not one.capped}) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_results_are_those_of_generate_in_many_cases(opened, kind):
    found = check_cases(*opened(kind), range(100, 130))
    assert len({len(one.tokens) for one in found if not one.capped}) >= 8 and any(one.capped for one in found)


def test_our_own_body_gives_barts_results(tmp_path):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    sides = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    torch.manual_seed(0)
    bart = transformers.BartForConditionalGeneration(
        transformers.BartConfig(vocab_size=40, d_model=16, init_std=0.4, forced_eos_token_id=None, **sides)
    )
    bart.generation_config = transformers.GenerationConfig()
    bart.save_pretrained(tmp_path)
    check_cases(
        read_bart(tmp_path, Architecture.read(tmp_path / "config.json")).eval(), bart.eval(), range(4)
    )


@pytest.mark.parametrize("kind", ["marian", "gpt2"])
def test_the_last_position_caps_a_text_and_a_longer_input_is_refused(opened, kind):
    body, stock = opened(kind)
    settings = {"eos_token_id": END, "suppress_tokens": [END, PAD], "num_beams": 2}
    source, prefix = [5, 6], [PAD, *[7] * (POSITIONS - 6)]
    room = 6 if kind == "marian" else 4
    (found,) = beam_search(body, [Request(source, prefix, 100)], Search.of(settings))
    assert found == generated(stock, Request(source, prefix, room), settings)
    assert found.capped and len(found.tokens) == room
    with pytest.raises(InputError, match=f"the model takes {POSITIONS}"):
        beam_search(body, [Request([5] * (POSITIONS + 1), [PAD], 5)], Search((END,)))


def test_a_beam_wider_than_the_vocabulary_finds_the_best_of_all_texts(opened):
    body, stock = opened("mbart")
    search = Search((END,), beam=50, length_penalty=0.5, offsets={END: -math.inf})
    with torch.no_grad():
        firsts = torch.tensor([[PAD, token] for token in range(40)])
        logits = stock(torch.tensor([[5, 6, END]] * 40), decoder_input_ids=firsts).logits.log_softmax(-1)
    best = int((logits[0, 0, :, None] + logits[:, 1])[1:, 1:].argmax())
    expected = Found([1 + best // 39, 1 + best % 39], True, None)
    assert beam_search(body, [Request([5, 6, END], [PAD], 2)], search) == [expected]
    assert beam_search(body, [], search) == []


@pytest.mark.parametrize("settings", [{"num_beams": 0}, {"num_beams": 2.5}, {"length_penalty": math.nan}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=r"(beam|length_penalty) is .* Give"):
        Search.of(settings)


@pytest.mark.parametrize("renormalize", [False, True])
@torch.no_grad()
def test_the_likeliest_of_a_large_vocabulary_are_those_of_a_plain_top_k(renormalize):
    torch.manual_seed(0)
    output, states = OutputLayer(torch.nn.Embedding(1100, 8)), torch.randn(150, 8)
    output.bias[[3, 4, 1099]] = torch.tensor([120.0 * renormalize + 9, 5, 6])
    offsets = {3: -math.inf, 4: -1.5}
    expected = output.logits(states).double().log_softmax(-1)
    expected[:, [3, 4]] += torch.tensor(list(offsets.values()))
    top, ids = (expected.log_softmax(-1) if renormalize else expected).topk(5)
    values, tokens = likeliest_tokens(output, states, 5, offsets, renormalize)
    assert tokens.tolist() == ids.tolist() and (tokens == 1099).any() and (tokens == 4).any()
    np.testing.assert_allclose(values, top, atol=1e-4)
    assert likeliest_tokens(output, states, 1, offsets, renormalize)[1].tolist() == ids[:, :1].tolist()


@pytest.mark.parametrize("kind", ["t5", "marian", "m2m_100", "gemma2"])
def test_every_beam_has_the_logits_of_its_own_text_and_a_gpus_steps_read_nothing_back(opened, kind):
    """The meta device has no values."""
    body, stock = opened(kind)
    assert error_of_beams(body, stock) < 1e-5
    with computing_in("bf16", torch.device("cpu")):
        assert 1e-4 < error_of_beams(body, stock) < 0.1
    assert logits_of_beams(deepcopy(body).to("meta"))[1].shape == (6, TOKENS)


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_int8_is_near_and_leaves_no_linear_layer_in_the_decoder(opened, kind):
    body, stock = deepcopy(opened(kind)[0]), opened(kind)[1]
    round_to_int8(body)
    assert 1e-4 < error_of_beams(body, stock) < 0.15
    assert not any(isinstance(layer, torch.nn.Linear) for layer in body.network.get_decoder().modules())
    with pytest.raises(InputError, match="int8 is for BART, T5"):
        round_to_int8(opened("llama")[0])


@pytest.mark.slow
@pytest.mark.parametrize("beam", [1, 4])
def test_t5_small_translates_as_it_does_in_transformers(beam):
    folder = find_backbone("google-t5/t5-small")
    body, stock = load_body(folder, read_plain_shape(folder), torch.device("cpu")), stock_model(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pairs = [
        ("Thank you.", ""),
        ("The committee will meet again on Tuesday to discuss the budget for the coming year.", ""),
        ("I bought a lamp. It is broken.", "Ich habe eine Lampe gekauft."),
        ("Nobody knows why the train stopped, but the passengers had to wait for three hours.", ""),
    ]
    requests = [
        Request(
            tokenizer(f"translate English to German: {en}").input_ids, [0, *tokenizer(de).input_ids[:-1]], 60
        )
        for en, de in pairs
    ]
    settings = {"eos_token_id": 1, "num_beams": beam, "early_stopping": beam > 1}
    found = beam_search(body, requests, Search.of(settings))
    assert found == [generated(stock, request, settings) for request in requests]
    assert "Dienstag" in tokenizer.decode(found[1].tokens) and not any(one.capped for one in found)
