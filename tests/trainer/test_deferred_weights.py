"""Layers that are read or drawn one at a time, against `transformers`' own loading."""

import pytest
import torch
import transformers

import longloom
from longloom.trainer.backbones import deferred
from longloom.trainer.backbones.deferred import is_deferred, load_onto
from longloom.trainer.backbones.huggingface import loading
from longloom.trainer.backbones.huggingface.deferred_network import drawn_network
from longloom.trainer.backbones.huggingface.pretrained import random_network
from tests.backbones import KINDS, MAIN_KINDS, make_backbone, stock_model
from tests.samples import save_model
from tests.trainer.test_backbones import task_of

CPU = torch.device("cpu")


def held_bytes(model):
    return sum(weight.untyped_storage().nbytes() for weight in model.parameters())


@pytest.mark.parametrize("kind", [*MAIN_KINDS, "untied t5", "untied bart"])
def test_for_stage_3_no_layer_is_held_and_the_weights_are_the_same(corpus, tmp_path, monkeypatch, kind):
    backbone = make_backbone(kind, tmp_path)
    task = task_of(corpus, backbone=backbone, zero=3)
    body = task.build_model().body
    in_layers = [name for name, _ in body.named_parameters() if any(map(str.isdigit, name.split(".")))]
    assert task.loads_by_layer and in_layers == [
        name for name, w in body.named_parameters() if is_deferred(w)
    ]
    before = held_bytes(body)
    load_onto(body, CPU)
    assert held_bytes(body) - before == sum(body.get_parameter(name).nbytes - 4 for name in in_layers)

    monkeypatch.setattr(loading, "has_each_weight", lambda *_: False)
    by_transformers = task_of(corpus, backbone=backbone, zero=3)
    assert not by_transformers.loads_by_layer
    expected = by_transformers.build_model().body
    torch.testing.assert_close(dict(body.named_parameters()), dict(expected.named_parameters()))
    torch.testing.assert_close(dict(body.named_buffers()), dict(expected.named_buffers()))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "untied bart"])
def test_random_layers_have_the_spread_that_transformers_gives_them(kind):
    model_type, settings, *_ = KINDS[kind]
    wider = {key: 8 * settings[key] for key in settings.keys() & {"n_embd", "d_model", "hidden_size"}}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=200, **settings | wider)
    config.pad_token_id = None
    torch.manual_seed(0)
    ours, again, stock = drawn_network(config, 0), drawn_network(config, 0), random_network(config)
    load_onto(ours, CPU)
    for weight in reversed(list(again.parameters())):
        deferred.load(weight)
    torch.testing.assert_close(ours.state_dict(), again.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(dict(ours.named_buffers()), dict(stock.named_buffers()))
    spreads = [{name: w.square().mean().sqrt() for name, w in m.named_parameters()} for m in (ours, stock)]
    torch.testing.assert_close(*spreads, atol=0, rtol=0.3)
    matrices = [float(weight.detach().sum()) for weight in ours.parameters() if weight.ndim == 2]
    assert len(set(matrices)) == len(matrices)


@torch.no_grad()
def test_a_large_model_is_opened_in_bf16_unless_fp32_is_asked_for(corpus, tmp_path, monkeypatch):
    task = task_of(corpus, backbone=make_backbone("llama", tmp_path / "llama"))
    export = save_model(task, task.build_model(), tmp_path / "model")
    assert longloom.load(export).model.body.output.weight.dtype == torch.float32
    monkeypatch.setattr(deferred, "LARGE", 1)
    for precision, dtype in (("auto", torch.bfloat16), ("fp32", torch.float32)):
        teller = longloom.load(export, precision=precision)
        for name, expected in stock_model(export).named_parameters():
            found = teller.model.body.network.get_parameter(name)
            assert torch.equal(found, expected.to(dtype) if expected.ndim == 2 else expected)
        assert teller.generate("Day began.", max_tokens=5)
