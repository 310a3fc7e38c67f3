"""The cases `causal` and `t5` of `bench train`."""

from dataclasses import replace

import pytest

from longloom.benchmarks.peers.trainers import Settings, StockTrainer
from longloom.benchmarks.train_backbones import OurTrainer, grouped_batches, spread, with_markers
from longloom.trainer.recipe import Lora
from longloom.trainer.recipe_files import load_recipe
from tests.backbones import make_backbone


@pytest.mark.parametrize(
    ("kind", "peer", "settings"),
    [
        ("llama", "SFTTrainer", Settings()),
        ("t5", "Seq2SeqTrainer", Settings()),
        pytest.param("llama", "SFTTrainer", Settings(2, padding_free=True), marks=pytest.mark.slow),
        pytest.param("llama", "Trainer", Settings(2), marks=pytest.mark.slow),
    ],
)
def test_both_sides_take_the_same_steps(corpus, tmp_path, kind, peer, settings):
    no_dropout = {"dropout_rate": 0.0} if kind == "t5" else {}
    backbone = make_backbone(kind, tmp_path / "backbone", **no_dropout)
    recipe = load_recipe("hint/wp", ["device=cpu", "precision=fp32", "max_tokens=64", "lr=1e-2"])
    task = with_markers(replace(recipe, data=str(corpus.path), backbone=str(backbone)), tmp_path / "model")
    batches, found = spread(grouped_batches(task, 6), 3), []
    for side in (
        OurTrainer(task.recipe),
        StockTrainer(tmp_path / "model", task.recipe, batches[0], peer, settings),
    ):
        before = side.loss_without_dropout(batches[0])
        tokens = sum(side.measure(batch).amount for batch in batches)
        found.append((before, side.loss_without_dropout(batches[0]), tokens))
    assert found[1] == pytest.approx(found[0], rel=1e-4) and found[0][1] < found[0][0] - 0.1


def test_both_sides_adapt_the_same_layers(corpus, tmp_path):
    recipe = load_recipe("hint/wp", ["device=cpu", "precision=fp32", "max_tokens=64"])
    recipe = replace(recipe, data=str(corpus.path), backbone=str(make_backbone("llama", tmp_path / "b")))
    task = with_markers(recipe, tmp_path / "model")
    recipe, first = replace(task.recipe, lora=Lora(rank=2)), grouped_batches(task, 1)[0]
    stock = StockTrainer(tmp_path / "model", recipe, first, "SFTTrainer", Settings())._trainer.model
    ours, theirs = (
        [
            weight.shape
            for name, weight in model.named_parameters()
            if weight.requires_grad and "lora_" in name
        ]
        for model in (OurTrainer(recipe)._loop._model, stock)
    )
    assert ours == theirs and len(ours) == 2 * 7 * 2 and not stock.is_gradient_checkpointing


def test_a_backbone_that_suits_no_case_is_refused(cli, exported):
    outcome = cli("bench", "train", "--backbone", exported, "--cases=causal")
    assert outcome.code == 2 and "--cases post-train" in outcome.err


@pytest.mark.slow
def test_the_ratio_is_the_lower_of_the_two(cli, corpus, tmp_path):
    backbone = make_backbone("llama", tmp_path, max_position_embeddings=1024)
    found = cli("bench", "train", corpus.path, "--backbone", backbone, "--steps=1", "--json").json
    ways = found["cases"]["causal"]["ways"]
    assert found["ratios"] == {"causal": min(ways["whole"]["ratio"], ways["lora"]["ratio"])}
    assert found["skipped"].keys() == {"post-train", "fine-tune"}
    assert found["cases"]["causal"]["peer"] == "SFTTrainer"
