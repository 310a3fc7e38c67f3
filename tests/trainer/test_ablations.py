"""The bundled recipes of the ablations and of Seq2Seq do what their names say."""

import pytest
import torch

from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.recipe_keys import fixed_differences
from longloom.trainer.tasks.task import make_task, training_stream
from tests.samples import tiny_recipe


def step_gradients(corpus, exported, name, *overrides):
    """The human texts of one step, and each term's part in the gradient, weighed as the loop does."""
    recipe = load_recipe(name, [f"init={exported}", "lanes=4", *overrides])
    task = make_task(recipe, corpus)
    model, draws = task.build_model().eval(), training_stream(recipe, corpus).draws(2)
    (batch,) = task.micro_batches(draws)
    sums, parts = model(batch), {}
    for term, weight in task.terms.items():
        if weight:
            model.zero_grad()
            (weight * sums[term] / batch.counts[term]).backward(retain_graph=True)
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
            parts[term] = torch.cat([grad.flatten() for grad in grads])
    return batch.labels.tolist(), parts


@pytest.mark.parametrize(
    ("recipe", "keys", "left_out"),
    [
        (["hint/post-train-no-sen"], ["similarity_weight"], ["loss_similarity"]),
        (["hint/post-train-no-dis"], ["order_weight"], ["loss_order"]),
        (["hint/post-train-lm"], ["order_weight", "similarity_weight"], ["loss_order", "loss_similarity"]),
        (["hint/post-train", "hint.margin=1"], ["margin"], ["loss_similarity"]),
    ],
)
def test_an_ablations_gradient_is_hints_minus_its_own_terms(corpus, exported, recipe, keys, left_out):
    texts, full = step_gradients(corpus, exported, "hint/post-train")
    same_texts, ablated = step_gradients(corpus, exported, *recipe)
    assert same_texts == texts
    assert len(full) == 3 and all(part.abs().max() > 1e-3 for part in full.values())
    expected = sum(full.values()) - sum(full[term] for term in left_out)
    torch.testing.assert_close(sum(ablated.values()), expected, atol=1e-6, rtol=1e-4)
    changed = fixed_differences(load_recipe("hint/post-train"), load_recipe(recipe[0], recipe[1:]))
    assert [difference.split()[0] for difference in changed] == [f"hint.{key}" for key in keys]


def test_bart_post_has_hints_schedule_and_texts():
    changed = fixed_differences(load_recipe("hint/post-train"), load_recipe("hint/post-train-denoising"))
    assert [line.split()[0] for line in changed] == ["task"]  # That task has none of HINT's keys.


@pytest.mark.parametrize("name", ["roc-seq2seq", "wp-seq2seq", "roc-plan-and-write", "wp-plan-and-write"])
def test_training_from_scratch_takes_the_backbones_shape_and_none_of_its_weights(corpus, exported, name):
    def built(recipe, *overrides):
        return make_task(load_recipe(recipe, [f"backbone={exported}", *overrides]), corpus).build_model()

    backbone, model = built("hint/roc").body, built(f"hint/{name}", "seed=5")
    # The backbone is the tiny model with noise on every weight, so that one, built anew, owes it nothing.
    fresh = make_task(tiny_recipe(corpus, "unused", seed=5), corpus).build_model().body.state_dict()
    assert not any(torch.equal(fresh[key], value) for key, value in backbone.state_dict().items())
    for body in (model.body, getattr(model, "planner", model.body)):
        assert body.shape == backbone.shape
        torch.testing.assert_close(body.state_dict(), fresh, atol=0, rtol=0)
        assert body.shared.weight.std().item() == pytest.approx(0.02, rel=0.05)
