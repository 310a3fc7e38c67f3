"""Early stopping, and the cosine schedule."""

import pytest
import torch
import transformers

from longloom.trainer.loop import Loop
from longloom.trainer.optimizers import learning_rate
from longloom.trainer.recipe import Recipe
from longloom.trainer.record.card import Card
from longloom.trainer.run_folder import RunFolder
from tests.launch.test_in_process import train

VALIDATION = {1: 5.0, 2: 6.0, 3: 4.0, 4: 4.0, 5: 4.5, 6: 7.0, 7: 3.0, 8: 3.5}


def test_a_run_ends_after_so_many_checkpoints_in_a_row_without_a_better_loss(corpus, tmp_path, monkeypatch):
    def validate(loop):
        return dict.fromkeys(("loss", "loss_lm"), VALIDATION[loop.progress.step])

    def reached(patience):
        result = train(corpus, tmp_path / "run", steps=8, checkpoint_every=1, patience=patience)
        assert Card.read(RunFolder(result.out).model).step == result.best_step
        return result.step, result.best_step

    monkeypatch.setattr(Loop, "validate", validate)
    assert [reached(2), reached(3)] == [(5, 3), (6, 3)]
    optimizer = RunFolder(tmp_path / "run").checkpoints.folder(6) / "optimizer.safetensors"
    optimizer.rename(tmp_path / "aside")  # A run that has ended does without it.
    assert reached(3) == (6, 3)
    (tmp_path / "aside").rename(optimizer)
    assert reached(None) == (8, 7)


def test_after_its_warm_up_the_cosine_is_that_of_transformers():
    recipe = Recipe(schedule="cosine", steps=20, warmup=5, lr=0.1)
    optimizer = torch.optim.SGD([torch.zeros(1)], recipe.lr)
    stock = transformers.get_cosine_schedule_with_warmup(optimizer, 5, 20).lr_lambdas[0]
    # It counts steps from 0, and so spends its first at a rate of 0.
    expected = [stock(step if step <= 5 else step - 1) * recipe.lr for step in range(1, 21)]
    assert [learning_rate(recipe, step) for step in range(1, 21)] == pytest.approx(expected)
