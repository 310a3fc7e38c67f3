"""torch asks this flag before it chooses cuDNN for attention, so a CPU shows what a GPU would be allowed."""

import pytest
import torch
from torch.nn import functional as F

import longloom
from longloom.trainer.tasks.task import make_task, training_stream
from tests.backbones import make_backbone
from tests.judges import judge_recipe
from tests.samples import save_model, tiny_recipe, translation_task


@pytest.fixture
def cudnn_allowed(monkeypatch):
    """The flag at each call of attention."""
    flags, attention = [], F.scaled_dot_product_attention

    def noting(*arguments, **options):
        flags.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", noting)
    yield flags
    assert torch.backends.cuda.cudnn_sdp_enabled()


def train_a_step(recipe, corpus, flags):
    task = make_task(recipe, corpus)
    model, batch = task.build_model(), task.micro_batches(training_stream(recipe, corpus).draws(1))[0]
    flags.clear()
    loss = model(batch)[next(iter(task.terms))]
    forward = len(flags)
    loss.backward()
    assert len(flags) == 2 * forward > 0 and not any(flags)
    return task, model


@pytest.mark.parametrize("kind", ["random", "llama", "untied bart"])
def test_story_models_train_recompute_and_write_without_cudnn(corpus, tmp_path, cudnn_allowed, kind):
    backbone = kind if kind == "random" else make_backbone(kind, tmp_path / "backbone")
    keys = {"max_tokens": 64, "dropout": 0, "activation_checkpointing": True, "hint__similarity_weight": 0}
    recipe = tiny_recipe(corpus, "unused", backbone=backbone, **keys)
    teller = longloom.load(save_model(*train_a_step(recipe, corpus, cudnn_allowed), tmp_path / "model"))
    cudnn_allowed.clear()
    teller.generate("Go.", max_tokens=4)
    assert cudnn_allowed and not any(cudnn_allowed)


def test_a_judge_trains_and_recomputes_without_cudnn(corpus, cudnn_allowed):
    train_a_step(judge_recipe(corpus, activation_checkpointing=True), corpus, cudnn_allowed)


@pytest.mark.parametrize("name", ["big-bird", "left-to-right"])
def test_translators_decode_without_cudnn(parallel, tmp_path, cudnn_allowed, name):
    task = translation_task(parallel, task=name)
    longloom.load(save_model(task, task.build_model(), tmp_path / "model")).translate("cat")
    assert cudnn_allowed and not any(cudnn_allowed)
