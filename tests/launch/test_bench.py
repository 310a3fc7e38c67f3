import math

import pytest
import torch

from longloom.benchmarks import texts
from longloom.benchmarks.sides import Side
from longloom.trainer.recipe_files import load_recipe


@pytest.mark.parametrize("name", ["hint/post-train", "hint/roc"])
def test_both_sides_take_the_same_step(task, exported, name):
    recipe = load_recipe(name, ["device=cpu", "precision=fp32"])
    batch = texts.examples(texts.generated_draws(texts.NOVELS, recipe.batch, 1), task.layout, recipe)
    ours, stock = (Side(stock, exported, recipe, torch.get_num_threads()) for stock in (False, True))
    assert len(batch) == 10
    before = ours.loss_without_dropout(batch)
    assert stock.loss_without_dropout(batch) == pytest.approx(before, rel=1e-5)
    for side in (ours, stock):
        side.timed_step(batch)
        assert side.loss_without_dropout(batch) < before


def test_the_command_reports_a_ratio_and_memory(cli, corpus, exported):
    found = cli(
        "bench", "train", corpus.path, "--backbone", exported, "--cases=post-train", "--steps=2", "--json"
    ).json
    case = found["cases"]["post-train"]
    assert math.isclose(
        found["ratios"]["post-train"], case["seconds_per_step"]["stock"] / case["seconds_per_step"]["ours"]
    )
    assert min(case["peak_gb"].values()) > 0 and 0 < case["padding"] < 1
