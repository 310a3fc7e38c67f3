"""Decoding on a GPU. These need a CUDA device, but neither Ray, MLflow nor any download."""

import pytest
import torch
from torch._dynamo.utils import counters

import longloom
from longloom.trainer.decoding import continuous
from longloom.trainer.hardware import computing_in
from longloom.trainer.tasks.task import make_task
from tests.causal import SOURCES, TEXTS, forced_logits, pair_of
from tests.samples import lively_model, make_corpus, save_model, stories, tiny_recipe
from tests.trainer.test_compiled_decoding import DOCUMENTS, METHODS, PROMPTS, saved_translator

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")]


@pytest.fixture
def story_model(tmp_path):
    corpus = make_corpus(tmp_path / "corpus", stories(20), stories(4, 1))
    task = make_task(tiny_recipe(corpus, "unused"), corpus)
    model = lively_model(task)
    model.body.output.bias[[task.layout.sen, task.layout.vocabulary.end]] += 2
    return save_model(task, model, tmp_path / "model")


def check_replays(folder, precision, decode):
    """In bf16, rounding changes tokens, so only the model's own check compares the two ways."""
    torch.compiler.reset()
    counters.clear()
    plain, model = (
        longloom.load(folder, device="cuda", precision=precision, compile=on) for on in (False, True)
    )
    rounds = [decode(model) for _ in range(5)]  # The last ones are past every shape's checks.
    assert model.compiler.works and not counters["inductor"]["cudagraph_skips"]
    assert rounds[-1] == rounds[0]
    if precision == "fp32":
        assert rounds[-1] == decode(plain)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_replayed_sampling_is_the_plain_one(story_model, precision):
    check_replays(story_model, precision, lambda model: model.write(PROMPTS, batch=4, max_tokens=30))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("method", METHODS)
def test_replayed_translation_is_the_plain_one(parallel, tmp_path, method, precision):
    folder = saved_translator(parallel, tmp_path / "model", method)
    check_replays(folder, precision, lambda model: model.translate([*DOCUMENTS, ["cat"]]))


def test_the_host_waits_for_the_device_once_a_step(story_model):
    teller = longloom.load(story_model, device="cuda", precision="bf16", compile=True)
    teller.model.body.output.bias[[teller.layout.sen, teller.layout.vocabulary.end]] -= 100
    for _ in range(2):
        teller.write(PROMPTS[:4], max_tokens=21)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            teller.write(PROMPTS[:4], max_tokens=21)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing CUDA operation" in str(wait.message) for wait in waits) == 20


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("bf16", 0.04)])
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt2", "longrope"])
def test_a_decoder_only_model_has_its_stock_logits_through_refills(family, precision, tolerance, monkeypatch):
    monkeypatch.setattr(continuous, "_PROMPT_TOKENS", 9)
    pair = pair_of(family)
    with computing_in(precision, torch.device("cuda")):
        assert pair.error_of(forced_logits(pair.body.cuda(), TEXTS, 3)) < tolerance


def test_a_decoder_only_model_samples_what_it_does_on_a_cpu():
    pair = pair_of("llama")
    expected = pair.sample(SOURCES, 3)
    pair.body.cuda()
    assert pair.sample(SOURCES, 3) == expected
