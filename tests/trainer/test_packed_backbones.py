"""Models of `transformers` without padding, against their own forward passes on each text alone."""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property

import peft
import pytest
import torch
import transformers
from torch.nn import functional as F

from longloom.data_shards.corpus.stream import HeldOut
from longloom.errors import InputError
from longloom.trainer.backbones import attention, lora_forward
from longloom.trainer.backbones.huggingface import bart_like, decoder_only, t5
from longloom.trainer.backbones.loading import load_body, open_backbone
from longloom.trainer.backbones.lora_forward import use_our_lora_forward
from longloom.trainer.backbones.packing import Packed, spans_of, to_device
from longloom.trainer.compiler import compiled
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import Lora
from longloom.trainer.step.compiled_passes import CompiledPasses, require_close
from longloom.trainer.step.shapes import Shapes
from longloom.trainer.tasks.hint.examples import Share, collate
from longloom.trainer.tasks.task import make_task, model_to_train
from tests.backbones import PACKED_KINDS, make_backbone, own_pass, stock_model
from tests.chat_models import make_chat_model
from tests.flash_on_cpu import flash_everywhere
from tests.flex_on_cpu import flex_everywhere
from tests.samples import save_model, tiny_recipe

# Between them, they ask for every kernel.
KERNEL_KINDS = ["gpt2 by layer", "short t5", "mistral", "gemma2"]


class Made:
    def __init__(self, kind, corpus, root):
        backbone = (
            make_chat_model("chatml", root / "b") if kind == "chat" else make_backbone(kind, root / "b")
        )
        keys = {"max_tokens": 64, "hint__similarity_weight": 0, "backbone": backbone}
        self.task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
        self.model = self.task.build_model().eval()
        self.export = save_model(self.task, self.model, root / "model")
        records = HeldOut(corpus, "train", 12)
        self.examples = [example for index in range(12) for example in self.task.examples(records[index])]
        self.shapes = Shapes.fitted([collate(self.examples).sizes()], self.task.layout.longest_source + 32, 1)

    def of_batch(self, batch):
        """The loss on every text, negatives too, and its gradients."""
        states = self.model.body(batch.source, batch.target)
        if batch.target.borrowed:
            states = states[batch.target.borrowed.rows]
        labels = torch.tensor([label for example in self.examples for label in example.story.labels])
        return self._with_gradients(
            self.model.body.output(states[: len(labels)], labels), self.model.body.network
        )

    @cached_property
    def expected(self):
        stock = stock_model(self.export)
        stock.set_attn_implementation("eager")
        losses = [
            F.cross_entropy(own_pass(stock, s.source, s.inputs)[0], torch.tensor(s.labels), reduction="sum")
            for s in (example.story for example in self.examples)
        ]
        return self._with_gradients(sum(losses), stock)

    def _with_gradients(self, loss, network):
        is_marian = network.config.model_type == "marian"  # Its sinusoids are frozen parameters.
        named = [pair for pair in network.named_parameters() if not (is_marian and "positions" in pair[0])]
        names, weights = zip(*named, strict=True)
        return loss, dict(zip(names, torch.autograd.grad(loss / 100, weights), strict=True))

    def check(self, batch):
        torch.testing.assert_close(self.of_batch(batch), self.expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def made(corpus, tmp_path_factory):
    return cache(lambda kind: Made(kind, corpus, tmp_path_factory.mktemp("packed")))


def test_every_packed_type_is_tested():
    tested = {model_type for model_type, *_ in PACKED_KINDS.values()}
    assert tested | {"gemma3"} == {*decoder_only.MODEL_TYPES, *t5.MODEL_TYPES, *bart_like.MODEL_TYPES}


@pytest.mark.parametrize("kind", PACKED_KINDS)
def test_losses_and_gradients_are_the_models_own_apart_shared_and_filled(made, kind):
    own = made(kind)
    apart, shared = collate(own.examples), collate(own.examples, Share.BEGINNING)
    assert own.task.has_fixed_shapes and max(apart.target.lengths) > 20
    assert len(shared.source.lengths) == 12 and len(shared.target.tokens) < len(apart.target.tokens)
    for batch in (apart, shared, own.shapes.fill(apart)):
        own.check(batch)
    assert "longloom" not in (own.export / "config.json").read_text()


@torch.no_grad()
def test_gemma_3_with_a_vision_tower_is_packed(tmp_path):
    folder = make_backbone("gemma3", tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = json.loads((folder / "config.json").read_text())
    config = transformers.Gemma3Config(
        text_config=text, vision_config=sizes | {"image_size": 32}, mm_tokens_per_image=4
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    body = load_body(folder, open_backbone(folder)[0], torch.device("cpu"))
    sources, targets = [[5, 6], [7, 8, 9]], [list(range(10, 30)), list(range(20, 29))]
    expected = [own_pass(stock_model(folder), *text)[1] for text in zip(sources, targets, strict=True)]
    torch.testing.assert_close(body(Packed.of(sources), Packed.of(targets)), torch.cat(expected))
    assert body.shape.is_packed


def test_a_chat_template_is_read_once_in_a_batch(made):
    own = made("chat")
    share = Share.for_model(own.model.body.shape, compile=False, has_negatives=False)
    batch, before = collate(own.examples, share), own.task.layout.vocabulary.frame.before_prompt
    whole = collate(own.examples, Share.BEGINNING)
    assert len(whole.source.tokens) - len(batch.source.tokens) >= 11 * len(before) > 11
    own.check(batch)
    own.model(collate([*own.examples[:1]] * 2, share))["loss_lm"].backward()
    assert Share.for_model(own.model.body.shape, compile=True, has_negatives=True) is Share.NOTHING


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        *((kind, "flash") for kind in ("gpt2 by layer", "short t5", "mistral", "chat")),
        *(pytest.param(kind, "flex", marks=pytest.mark.slow) for kind in ("short t5", "gemma2")),
    ],
)
def test_a_gpus_kernels_give_the_same(made, monkeypatch, kind, kernel):
    own = made(kind)
    shape = own.model.body.shape
    eager, fixed = (collate(own.examples, Share.for_model(shape, on, True)) for on in (False, True))
    with (flash_everywhere if kernel == "flash" else flex_everywhere)(monkeypatch) as calls:
        own.check(eager)
        own.check(own.shapes.fill(fixed))
    assert calls


@pytest.mark.parametrize("kind", KERNEL_KINDS)
def test_a_gpus_passes_read_nothing_back(made, monkeypatch, kind):
    """The meta device has no values. A bias or a cap takes FlexAttention's rules here, without its kernel."""
    own, meta = made(kind), torch.device("meta")
    model = own.task.build_model().to(meta).train()
    monkeypatch.setattr(attention, "takes_flash", lambda *_: True)
    monkeypatch.setattr(attention, "takes_flex", lambda *_: True)
    monkeypatch.setattr(attention, "attend_flex", attention.attend_unfused)
    eager, fixed = (
        collate(own.examples, Share.for_model(model.body.shape, on, True)) for on in (False, True)
    )
    for batch in to_device([eager, own.shapes.fill(fixed)], meta):
        sums = model(batch)
        sum(sums.values()).backward()
        assert sums.keys() == own.task.terms.keys()


@pytest.mark.parametrize("kind", KERNEL_KINDS)
def test_recomputing_activations_keeps_less_and_changes_no_gradient_under_dropout(made, kind):
    own, found, kept = made(kind), [], []
    model, batch = own.task.build_model().train(), collate(own.examples)
    for on in (False, True):
        model.body.recompute_activations(on)
        torch.manual_seed(0)
        kept.append([])
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept[-1].append(t.numel()) or t, lambda t: t):
            loss = model(batch)["loss_lm"]
        found.append(torch.autograd.grad(loss, list(model.body.parameters())))
    torch.testing.assert_close(*found)
    assert sum(kept[1]) < sum(kept[0]) / 2


@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        ("mistral", "flash"),
        *(pytest.param(kind, "lora", marks=pytest.mark.slow) for kind in ("mistral", "short t5")),
        *(pytest.param(kind, "cpu", marks=pytest.mark.slow) for kind in KERNEL_KINDS),
        *(pytest.param(kind, "flex", marks=pytest.mark.slow) for kind in ("short t5", "gemma2")),
    ],
)
def test_a_step_of_fixed_shape_is_one_graph_and_passes_its_check(made, monkeypatch, kind, kernel):
    own = made(kind)
    if kernel == "lora":
        recipe = replace(own.task.recipe, lora=Lora(rank=2, dropout=0.1), weights="bf16")
        model = model_to_train(make_task(recipe, own.task.corpus))
        use_our_lora_forward(model)
    else:
        model = own.task.build_model()
    model.body.recompute_activations(kind in ("mistral", "short t5"))
    for name, weight in model.named_parameters():
        if kernel == "flex" and "relative_attention_bias" in name:
            weight.requires_grad_(False)  # Inside a traced graph, the plain kernel gives a bias no gradient.
    sample = [collate(own.examples, Share.for_model(model.body.shape, True, True))]
    with {"flash": flash_everywhere, "flex": flex_everywhere}.get(kernel, nullcontext)(monkeypatch):
        passes = CompiledPasses(
            model, own.task.terms, own.shapes, "fp32", lambda *a: compiled(*a, "aot_eager")
        )
        passes.check(sample)
    assert any(gradient.any() for gradient in passes.gradients)


@pytest.mark.parametrize("kind", ["llama", "gpt2 by layer", "mt5"])
def test_our_lora_forward_gives_pefts_gradients_and_is_as_near_them_in_bf16(made, kind):
    own = made(kind)
    model = own.task.build_model().eval()
    settings = peft.LoraConfig(r=2, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    settings.fan_in_fan_out = "gpt2" in kind
    torch.manual_seed(0)
    peft.inject_adapter_in_model(settings, model.body.network)
    adapters = [weight for name, weight in model.named_parameters() if "lora_" in name]

    def gradients(precision):
        with computing_in(precision, torch.device("cpu")):
            loss = model(collate(own.examples))["loss_lm"]
        return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, adapters)])

    exact, rounded = gradients("fp32"), gradients("bf16")
    use_our_lora_forward(model)
    assert any(type(layer).forward is lora_forward._forward for layer in model.modules())
    assert (gradients("fp32") - exact).norm() < 1e-4 * exact.norm()
    assert (gradients("bf16") - exact).norm() < 2 * (rounded - exact).norm()


@pytest.mark.parametrize("kind", KERNEL_KINDS)
def test_gradients_in_bf16_are_near_the_exact_ones(made, kind, monkeypatch):
    monkeypatch.setattr(attention, "_HAS_AMX", False)
    monkeypatch.setattr(attention, "_LEAST_FOR_BLOCKS", 0)
    own = made(kind)
    with computing_in("bf16", torch.device("cpu")):
        _, gradients = own.of_batch(collate(own.examples, Share.BEGINNING))
    require_close("the gradients", list(gradients.values()), list(own.expected[1].values()), 0.1)


def test_a_model_whose_texts_see_each_other_is_refused(tmp_path, monkeypatch):
    def all_one_text(context, module, q, k, v, rate, scoring):
        return attention.attend(q, k, v, spans_of([len(q)]), spans_of([len(q)]), True, rate, scoring)

    monkeypatch.setattr(decoder_only.PackedContext, "__call__", all_one_text)
    with pytest.raises(InputError, match="other logits in a batch than alone"):
        load_body(make_backbone("llama", tmp_path), open_backbone(tmp_path)[0], torch.device("cpu"))


def test_any_other_type_is_padded_and_says_so(made, tmp_path):
    shape = open_backbone(make_backbone("untied bart", tmp_path))[0]
    assert not shape.is_packed and "'bart'" in shape.padding_notice
    assert Share.for_model(shape, False, True) is Share.NOTHING
    assert made("llama").model.body.shape.padding_notice is None
