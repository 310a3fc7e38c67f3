"""Big BIRD with SM3 and Muon under real DeepSpeed, against plain statements of the algorithms."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from longloom.trainer.optimizers import SM3, Muon, learning_rate
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import training_stream
from tests.samples import losses, tiny_recipe, translation_task
from tests.training import killed_after, train_all

STAGES = (0, 1, 2, 3)
SETTINGS = {
    "optimizer": "sm3",
    "lr": 0.03,
    "schedule": "quadratic-warmup",
    "warmup": 3,
    "clip": 0,
    "steps": 8,
    "checkpoint_every": 4,
    "micro_batch_tokens": 90,
    "random_model__layers": 1,
}
MUON = {"optimizer": "muon", "lr": 0.01, "clip": 1, "weight_decay": 0.1}


class PlainSM3:
    """SM3-II over a cover by rows and columns, or by single entries for a vector, with momentum 0.9."""

    def __init__(self, shape):
        places = np.arange(np.prod(shape)).reshape(shape)
        self.cover = [*places, *places.T] if len(shape) == 2 else [[place] for place in places]
        self.mu, self.velocity = np.zeros(len(self.cover)), 0

    def update(self, gradient):
        g = gradient.double().numpy().ravel()
        least = np.full(len(g), np.inf)
        for members, mu in zip(self.cover, self.mu, strict=True):
            least[members] = np.minimum(least[members], mu)
        nu = least + g**2
        self.mu = np.array([nu[members].max() for members in self.cover])
        self.velocity = 0.9 * self.velocity + 0.1 * np.divide(
            g, np.sqrt(nu), out=np.zeros_like(g), where=nu > 0
        )
        return torch.tensor(self.velocity).view(gradient.shape).float()


def plain_run(corpus, **keys):
    recipe = tiny_recipe(corpus, "unused", **SETTINGS | keys)
    task = translation_task(corpus, **SETTINGS | keys | {"micro_batch_tokens": 10**6})
    model, stream, found = task.build_model(), training_stream(recipe, corpus), {}
    states = {parameter: PlainSM3(parameter.shape) for parameter in model.parameters()}
    for step in range(1, 9):
        (batch,) = task.micro_batches(stream.draws(step))
        loss = model(batch)["loss_insertion"] / recipe.batch
        model.zero_grad()
        loss.backward()
        if recipe.clip:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip) > recipe.clip
        for parameter, state in states.items():
            parameter.data -= 0.03 * min(1, (step / 3) ** 2) * state.update(parameter.grad)
        found[step] = loss.item()
    return found, dict(model.named_parameters())


def test_two_steps_worked_by_hand():
    sm3 = SM3(torch.nn.Linear(2, 2, bias=False), momentum=0.0)
    assert sm3.direction("weight", torch.tensor([[3.0, -4], [0, 2]])).tolist() == [[1, -1], [0, 1]]
    # The rows hold 16 and 4, the columns 9 and 16. Adagrad would divide the lower left by √(0 + 1).
    expected = torch.tensor([[4 / (9 + 16) ** 0.5, 3 / (16 + 9) ** 0.5], [1 / (4 + 1) ** 0.5, 0]])
    torch.testing.assert_close(sm3.direction("weight", torch.tensor([[4.0, 3], [1, 0]])), expected)


def test_the_warm_up_is_quadratic_and_then_flat():
    rates = [learning_rate(load_recipe("big-bird/wmt19"), step) for step in (100, 5000, 10000, 800000)]
    assert rates == pytest.approx([1e-5, 0.025, 0.1, 0.1])


@pytest.fixture(scope="module")
def runs(shared_ray, parallel, tmp_path_factory):
    root = tmp_path_factory.mktemp("sm3")
    train_all([tiny_recipe(parallel, root / f"two-{z}", **SETTINGS | {"zero": z}) for z in STAGES], 2, root)
    return root


@pytest.fixture(scope="module")
def more_runs(runs, parallel):
    """In the same folder, for the slow tests."""
    root = runs

    def recipe(name, zero, after=None, **keys):
        if after:
            killed_after(root / f"{after}-{zero}", root / f"{name}-{zero}", 4)
        return tiny_recipe(parallel, root / f"{name}-{zero}", **SETTINGS | {"zero": zero} | keys)

    def moved(name, source, zero):
        killed_after(root / f"{source}-{3 - zero}", root / f"{name}-{zero}", 4)
        return recipe(name, zero)

    def offloaded(zero):
        parts = ["offload_optimizer", "offload_param"][: zero - 1]
        settings = root / f"{zero}.json"
        settings.write_text(json.dumps({"zero_optimization": {part: {"device": "cpu"} for part in parts}}))
        return recipe("offloaded", zero, after="clipped", clip=0.5, deepspeed=settings)

    train_all(
        [
            *(recipe("clipped", zero, clip=0.5) for zero in STAGES),
            *(recipe("muon", zero, **MUON) for zero in STAGES),
            *(recipe("dropout", zero, dropout=0.1) for zero in STAGES),
        ],
        2,
        root,
    )
    two_to_one = replace(moved("two-to-one", "two", 0), checkpoint_every=2, keep_checkpoints=3)
    train_all([*(recipe("one", zero) for zero in STAGES), recipe("muon-one", 0, **MUON), two_to_one], 1, root)
    killed_after(root / "two-to-one-0", root / "two-to-one-to-three-2", 6)
    train_all(
        [
            *(moved("one-to-two", "one", zero) for zero in STAGES),
            *map(offloaded, (2, 3)),
            *(recipe("resumed", zero, after="dropout", dropout=0.1) for zero in STAGES),
            *(recipe("muon-resumed", zero, after="muon", **MUON) for zero in STAGES),
        ],
        2,
        root,
    )
    train_all(
        [
            *(moved("two-to-three", "two", zero) for zero in STAGES),
            recipe("two-to-one-to-three", 2),
            *(recipe("sparse", z, batch=2) for z in STAGES),
        ],
        3,
        root,
    )
    return root


def stored(run, file):
    return load_file(RunFolder(run).checkpoints.folder(8) / f"{file}.safetensors")


def test_two_workers_take_plain_sm3s_steps_at_any_stage(runs, parallel):
    assert_are_plain_sm3(runs, parallel, ["two"], [], {})


@pytest.mark.parametrize(
    ("names", "others", "keys"),
    [
        (("one", "one-to-two", "two-to-three"), ("two-to-one-0", "two-to-one-to-three-2"), {}),
        (("clipped",), ("offloaded-2", "offloaded-3"), {"clip": 0.5}),
        (("sparse",), (), {"batch": 2}),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_losses_and_weights_are_plain_sm3s_on_any_workers_at_any_stage(runs, parallel, names, others, keys):
    assert_are_plain_sm3(runs, parallel, names, others, keys)


def assert_are_plain_sm3(runs, parallel, names, others, keys):
    expected, weights = plain_run(parallel, **keys)
    start = translation_task(parallel, **SETTINGS).build_model().state_dict()
    assert all((weights[name] - start[name]).abs().max() > 5e-3 for name in start if "fc1" in name)
    # The softmax hides a key's bias, so its gradient is rounding error, which SM3 scales up to full size.
    weights = {name: weight for name, weight in weights.items() if not name.endswith("k_proj.bias")}
    for run in map(runs.joinpath, [*(f"{name}-{zero}" for name in names for zero in STAGES), *others]):
        assert losses(run) == pytest.approx(expected, abs=1e-4), run
        found = stored(run, "model")
        torch.testing.assert_close({name: found[name] for name in weights}, weights, atol=2e-4, rtol=0)


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_a_resumed_run_is_exactly_the_unbroken_one_with_dropout_on(runs, zero):
    resumed, unbroken = runs / f"resumed-{zero}", runs / f"dropout-{zero}"
    assert losses(resumed) == losses(unbroken) != losses(runs / f"two-{zero}")
    for file in ("model", "optimizer"):
        torch.testing.assert_close(stored(resumed, file), stored(unbroken, file), atol=0, rtol=0)


def test_muon_is_torchs_on_linear_weights_and_adam_on_the_rest():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(9, 8), torch.nn.Linear(8, 24), torch.nn.Linear(24, 8))
    ours = Muon(model, load_recipe("big-bird/small"))
    matrices = [model[1].weight, model[2].weight]
    theirs = [
        torch.optim.Muon(matrices, lr=1.0, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([model[0].weight, model[1].bias, model[2].bias], 1.0, (0.9, 0.98), 1e-8),
    ]
    for _ in range(4):
        for parameter in model.parameters():
            parameter.data.zero_()
            parameter.grad = torch.randn_like(parameter)
        found = {name: ours.direction(name, p.grad.clone()) for name, p in model.named_parameters()}
        for optimizer in theirs:
            optimizer.step()
        for name, parameter in model.named_parameters():
            rounding = 0.03 if name in ("1.weight", "2.weight") else 1e-5  # torch's iterates in bf16.
            torch.testing.assert_close(found[name], -parameter.data, atol=rounding, rtol=0)


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_muon_is_the_same_on_any_workers_at_any_stage_and_after_a_resume(runs, zero):
    found = losses(runs / f"muon-{zero}")
    assert found == pytest.approx(losses(runs / "muon-one-0"), abs=1e-3) and found[8] < found[1]
    assert found == losses(runs / f"muon-resumed-{zero}") != losses(runs / f"two-{zero}")
