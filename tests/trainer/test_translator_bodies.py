"""Pretrained translators, opened as they are and packed, against their own forward passes."""

from functools import cache

import pytest
import torch
from torch.nn import functional as F

from longloom.trainer.adapters import add_adapters
from longloom.trainer.backbones.huggingface.loading import read_plain_shape
from longloom.trainer.backbones.loading import body_to_train
from longloom.trainer.backbones.packing import Packed, spans_of
from longloom.trainer.recipe import Lora
from tests.backbones import own_pass
from tests.plain_models import PAD, TOKENS, TRANSLATORS, open_plain, save_plain

SOURCES = [[5, 6, 7, 0], [9, 0], [*range(15, 2, -1), 0]]
TARGETS = [[PAD + 1, 30, 31], list(range(10, 39)), [7]]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    return cache(lambda kind: open_plain(kind, tmp_path_factory.mktemp("plain")))


@pytest.mark.parametrize("kind", TRANSLATORS)
def test_logits_and_gradients_are_the_models_own(opened, kind):
    body, stock = opened(kind)
    assert body.shape.is_packed and body.shape.vocab_size == TOKENS and not body.shape.new_rows
    labels = torch.arange(sum(map(len, TARGETS)))
    states = body(Packed.of(SOURCES), Packed.of(TARGETS))
    expected = torch.cat([own_pass(stock, *pair)[0] for pair in zip(SOURCES, TARGETS, strict=True)])
    torch.testing.assert_close(body.output.logits(states), expected, atol=2e-4, rtol=1e-4)

    body.output(states, labels).backward()
    F.cross_entropy(expected, labels, reduction="sum").backward()
    for name, weight in stock.named_parameters():
        found = body.network.get_parameter(name).grad
        # Marian's sinusoids are meant to be frozen, but `from_pretrained` thaws them.
        if weight.grad is None or ("marian" in kind and "positions" in name):
            assert found is None, name
        else:
            assert (found - weight.grad).norm() < 1e-3 * (1 + weight.grad.norm()), name


@pytest.mark.parametrize("kind", ["t5", "marian"])
@torch.no_grad()
def test_a_decoder_that_is_not_causal_reads_one_encoding_with_several_targets(opened, kind):
    body, stock = opened(kind)
    (encoder, decoder), source = body.stacks(), Packed.of(SOURCES[:2])
    target = Packed(**vars(Packed.of(TARGETS)) | {"readers": spans_of([32, 1])})
    sides = decoder.keys_and_values(encoder.encode(encoder.embed(source.tokens), source))
    states = decoder.decode(decoder.embed(target.tokens), target, source, sides, causal=False)
    for own, ids, found in zip([0, 0, 1], TARGETS, states.split(target.lengths), strict=True):
        memory = stock.get_encoder()(torch.tensor([SOURCES[own]]))[0]
        sees_all = torch.zeros(1, 1, len(ids), len(ids))
        expected = stock.get_decoder()(
            torch.tensor([ids]), attention_mask=sees_all, encoder_hidden_states=memory, use_cache=False
        )
        torch.testing.assert_close(found, expected[0][0], atol=1e-4, rtol=1e-4)

    earlier_only = decoder.bias() if kind == "t5" else torch.zeros(4, 3)
    earlier_only[:, earlier_only.shape[1] // 2 + 1 :] = -1e9
    arguments = decoder.embed(target.tokens), target, source, sides
    torch.testing.assert_close(decoder.decode(*arguments, False, earlier_only), decoder.decode(*arguments))


@pytest.mark.parametrize("kind", ["marian", "mbart", "m2m_100"])
def test_each_adapter_gets_the_same_gradient_when_activations_are_recomputed(tmp_path, kind):
    shape = read_plain_shape(save_plain(kind, tmp_path))
    body = body_to_train(tmp_path, shape, seed=0, dropout=0.1, fresh=False)
    add_adapters(body.network, Lora(rank=2), seed=0)
    adapters, found = [weight for name, weight in body.named_parameters() if "lora_B" in name], []
    for on in (False, True):
        body.recompute_activations(on)
        torch.manual_seed(0)
        loss = body.output(body(Packed.of(SOURCES), Packed.of(TARGETS)), torch.arange(33))
        found.append(torch.autograd.grad(loss, adapters))
    torch.testing.assert_close(*found)
    assert len(adapters) == 26 and all(gradient.any() for gradient in found[0])
