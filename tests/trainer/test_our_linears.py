"""Other people's linear layers on our product, against the same layers in double precision."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from longloom.trainer.backbones import linear as products
from longloom.trainer.backbones import matmul
from longloom.trainer.backbones.loading import load_body, open_backbone
from longloom.trainer.backbones.matmul import use_our_linears
from tests.backbones import make_backbone, own_pass, stock_model

LAYERS = {
    "linear": lambda: nn.Linear(24, 40),
    "no bias": lambda: nn.Linear(24, 40, bias=False),
    "conv1d": lambda: Conv1D(40, 24),
}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(matmul, "_PREFERS_ONEDNN", products._HAS_ONEDNN)
    monkeypatch.setattr(matmul, "_LEAST_WORK", 1)
    monkeypatch.setattr(products, "_LEAST_WORK", 1)
    monkeypatch.setattr(products, "_WEIGHTS_IN_A_BLOCK", 300)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("weight", ["trained", "frozen", "bf16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_outputs_and_gradients_are_exact_and_a_frozen_layer_keeps_only_its_weight(kind, weight, autocast):
    torch.manual_seed(0)
    layer, x, upstream = LAYERS[kind](), torch.randn(2, 5, 24, requires_grad=True), torch.randn(2, 5, 40)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.2)
    layer.weight.requires_grad_(weight == "trained")
    if weight == "bf16":
        layer.weight.data = layer.weight.data.bfloat16()
    exact, stock_class, saved = deepcopy(layer).double(), type(layer), []
    use_our_linears(layer)
    assert isinstance(layer, stock_class) and layer.state_dict().keys() == exact.state_dict().keys()

    computing = torch.autocast("cpu", torch.bfloat16, enabled=autocast)
    with computing, torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        out = layer(x)
    assert out.dtype == (torch.bfloat16 if autocast else torch.float32)
    if weight == "bf16" or (weight == "frozen" and not autocast):
        assert {tensor.data_ptr() for tensor in saved} == {layer.weight.data_ptr()}

    def results(module, out):
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        return [t.double() for t in (out, *torch.autograd.grad(out, [x, *trained], upstream.to(out.dtype)))]

    expected, tolerance = results(exact, exact(x.double())), 0.1 if autocast else 1e-5
    torch.testing.assert_close(results(layer, out), expected, atol=tolerance, rtol=0)
    for packed in ([], [layer.weight]):
        products.keep_packed(packed, layer)
        with computing, torch.no_grad():
            torch.testing.assert_close(layer(x).double(), expected[0], atol=tolerance, rtol=0)
    if weight == "bf16" and products._HAS_ONEDNN:
        assert torch.float32 not in products._packed[layer.weight].by_dtype


def test_a_large_models_weights_are_not_copied(monkeypatch):
    weights, user = [torch.randn(8, 8), torch.randn(8, 8)], nn.Identity()
    monkeypatch.setattr(products, "_MOST_PACKED", 127)
    products.keep_packed(weights, user)
    assert not any(weight in products._packed for weight in weights)


@torch.no_grad()
def test_t5_computes_in_fp32_with_weights_held_in_bf16(tmp_path):
    folder = make_backbone("t5", tmp_path)
    network, stock = (
        load_body(folder, open_backbone(folder)[0], torch.device("cpu")).network,
        stock_model(folder),
    )
    for name, layer in stock.named_modules():
        if isinstance(layer, nn.Linear) and name != "lm_head":
            network.get_submodule(name).bfloat16()
            layer.bfloat16().float()
    found, expected = (own_pass(model, [5, 6, 7], [0, 8, 9])[1] for model in (network, stock))
    torch.testing.assert_close(found, expected)
