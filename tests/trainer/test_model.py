import json
import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import AutoTokenizer, BartForConditionalGeneration

import longloom
from longloom.errors import InputError
from longloom.trainer.backbones import attention, matmul, output_layer
from longloom.trainer.backbones.architecture import BART_BASE, Architecture
from longloom.trainer.backbones.bart import read_bart, write_bart
from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.tasks.hint.layout import StoryLayout
from tests.samples import lively_model

TEXTS = [
    ("Ann lost her keys.", ["She looked under the sofa.", "They were in her pocket all along!"]),
    ("It rained.", ["We stayed in."]),
    ("A much longer prompt, with “quotes” and a <mask> in it.", ["One.", "Two.", "Three."]),
]


def largest_logit_difference(folder):
    body = read_bart(folder, Architecture.read(folder / "config.json")).eval()
    stock = BartForConditionalGeneration.from_pretrained(folder).eval()
    stories = [StoryLayout(Vocabulary.read(folder), 512).story(*text) for text in TEXTS]
    with torch.no_grad():
        states = body(Packed.of([s.source for s in stories]), Packed.of([s.inputs for s in stories]))
        alone = [stock(torch.tensor([s.source]), decoder_input_ids=torch.tensor([s.inputs])) for s in stories]
        return float((body.output.logits(states) - torch.cat([out.logits[0] for out in alone])).abs().max())


def test_bart_base_gives_the_logits_of_transformers():
    folder = find_backbone("facebook/bart-base")
    assert Architecture.read(folder / "config.json") == BART_BASE
    assert largest_logit_difference(folder) < 1e-4


def test_an_export_opens_in_transformers_with_nothing_missing(exported):
    stock, report = BartForConditionalGeneration.from_pretrained(exported, output_loading_info=True)
    assert not any(report.values())
    assert stock.lm_head.weight is stock.model.shared.weight
    assert largest_logit_difference(exported) < 1e-4


def test_an_exported_tokenizer_and_config_are_barts_without_its_generation_defaults(task, tmp_path):
    folder, body = find_backbone("facebook/bart-base"), task.build_model().body
    write_bart(tmp_path, body.state_dict(), BART_BASE, Vocabulary.read(folder))
    ours, original = AutoTokenizer.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(folder)
    prompt = "Café “x” isn't  far."
    layout = StoryLayout(Vocabulary.read(tmp_path), 512)
    assert ours(prompt).input_ids == original(prompt).input_ids == layout.source(prompt)[0]
    for name in ("config.json", "generation_config.json"):
        assert not {"num_beams", "no_repeat_ngram_size"} & set(json.loads((tmp_path / name).read_text()))


SEQUENCES = st.lists(st.integers(0, 200), min_size=1, max_size=4)


@given(st.lists(st.tuples(SEQUENCES, SEQUENCES), min_size=2, max_size=5))
def test_packed_texts_never_affect_one_another(task, pairs):
    body = lively_model(task).body
    together = body(*(Packed.of(side) for side in zip(*pairs, strict=True)))
    alone = torch.cat([body(Packed.of([source]), Packed.of([target])) for source, target in pairs])
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_the_attention_used_with_dropout_is_the_same_attention(causal):
    packed = Packed.of([[0] * 3, [0] * 5, [0] * 3])
    q, k, v = torch.randn(3, 11, 2, 4, generator=torch.Generator().manual_seed(0))
    fused, plain = (attention.attend(q, k, v, packed, packed, causal, rate) for rate in (0.0, 1e-9))
    torch.testing.assert_close(plain, fused)


def test_a_flash_kernel_that_fails_or_is_wrong_is_not_used(monkeypatch, caplog):
    check, cpu = attention.flash_works.__wrapped__, torch.device("cpu")
    assert not check(cpu, 8)
    assert "slower kernel" in caplog.text
    monkeypatch.setattr(attention, "attend_flash", attention.attend_grouped)
    assert check(cpu, 8)
    monkeypatch.setattr(
        attention, "attend_flash", lambda *args: attention.attend_grouped(*args[:5], False, *args[6:])
    )
    assert not check(cpu, 8)


def test_the_private_flash_operator_still_takes_our_arguments():
    names = [argument.name for argument in torch.ops.aten._flash_attention_forward.default._schema.arguments]
    assert names[3:10] == [
        "cum_seq_q",
        "cum_seq_k",
        "max_q",
        "max_k",
        "dropout_p",
        "is_causal",
        "return_debug_mask",
    ]


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_at_every_offset_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(50_000, 4, requires_grad=True)
    y = dropout(x, rate)
    y.sum().backward()
    torch.testing.assert_close((y == 0).float().mean(0), torch.full((4,), rate), atol=0.01, rtol=0)
    assert y.max().item() == pytest.approx(1 / (1 - rate), rel=1e-4)
    assert torch.equal(x.grad, y)


def test_dropout_onto_a_residual_is_their_sum_and_follows_torchs_seed():
    x, residual = (torch.randn(7, 9, requires_grad=True) for _ in range(2))
    found = []
    for add in (lambda: dropout(x, 0.3, onto=residual), lambda: residual + dropout(x, 0.3)):
        torch.manual_seed(1)
        y = add()
        found.append((y, *torch.autograd.grad(y.square().sum(), (x, residual))))
    torch.testing.assert_close(*found)
    assert not torch.equal(dropout(x, 0.3), dropout(x, 0.3))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN.")
def test_onednns_products_give_torchs_loss_and_gradients(task, monkeypatch):
    body, packed, found = lively_model(task).body, Packed.of([[5, 6, 7], [8, 9]]), []
    monkeypatch.setattr(matmul, "_LEAST_WORK", 1)
    for prefers in (False, True):
        monkeypatch.setattr(matmul, "_PREFERS_ONEDNN", prefers)
        with torch.profiler.profile() as profile:
            loss = body.output(body(packed, packed), packed.tokens)
        assert any("mkldnn" in event.name for event in profile.events()) == prefers
        found.append((loss, *torch.autograd.grad(loss, list(body.parameters()))))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_the_chunked_loss_and_its_gradients_are_cross_entropys(task, monkeypatch):
    monkeypatch.setitem(output_layer.LOGITS_IN_A_CHUNK, "cpu", 1000)
    monkeypatch.setattr(output_layer, "_TOKENS_IN_A_BLOCK", 100)
    layer = lively_model(task).body.output
    states, labels = torch.randn(10, 32, requires_grad=True), torch.randint(200, (10,))
    plain = F.cross_entropy(states @ layer.weight.T + layer.bias, labels, reduction="sum")
    found = [
        (x, *torch.autograd.grad(0.3 * x, (states, layer.weight))) for x in (layer(states, labels), plain)
    ]
    torch.testing.assert_close(*found)


def test_recomputing_activations_changes_no_gradient_even_with_dropout(task):
    packed, gradients = Packed.of([[5, 6, 7], [8, 9]]), []
    for recompute in (False, True):
        body = lively_model(task).body.train()
        body.recompute_activations(recompute)
        torch.manual_seed(0)
        body(packed, packed).square().sum().backward()
        gradients.append([parameter.grad for parameter in body.parameters()])
    torch.testing.assert_close(*gradients)


def drop_a_tensor(path):
    save_file({name: w for name, w in load_file(path).items() if "fc1" not in name}, path)


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))


def widen(path):
    path.write_text(json.dumps(replace(Architecture.read(path), d_model=64).to_config()))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda path: path.rename(path.with_name("pytorch_model.bin")), "never loaded"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        ("model.safetensors", drop_a_tensor, "fc1"),
        ("heads.safetensors", lambda path: path.unlink(), "heads.safetensors is missing"),
        ("tokenizer.json", lambda path: path.write_text("{"), "tokenizer.json"),
        ("config.json", lambda path: path.write_text('{"model_type": "gpt2"}'), "gpt2"),
        ("config.json", widen, "of shape"),
        ("longloom.json", make_newer, "Upgrade"),
        ("longloom.json", lambda path: path.unlink(), "no Longloom model"),
    ],
)
def test_a_model_that_does_not_load_is_an_error_and_never_random_weights(
    exported, tmp_path, file, damage, message
):
    folder = shutil.copytree(exported, tmp_path / "model")
    damage(folder / file)
    with pytest.raises(InputError, match=message):
        longloom.load(folder)
