"""`compile=true` under real DeepSpeed. Only the slow tests wait for the compiler's own kernels."""

import json

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from longloom.errors import RunError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.backbones.packing import tensors_in
from longloom.trainer.compiler import compiled
from longloom.trainer.loop import Loop
from longloom.trainer.recipe import Recipe
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.step.compiled_passes import CompiledPasses
from longloom.trainer.step.shapes import Shapes
from longloom.trainer.step.update import Update
from longloom.trainer.tasks.task import make_task, training_stream
from tests.flash_on_cpu import flash_everywhere
from tests.samples import begun, lively_model, losses, tiny_recipe
from tests.training import killed_after, whole_weights

CPU = torch.device("cpu")
# A large epsilon and a tight clip make the update depend on the gradient's scale.
EXACT = {"dropout": 0, "adam_epsilon": 1e-2, "lr": 0.02, "clip": 1.5, "steps": 6, "checkpoint_every": 3}
EXACT |= {"micro_batch": 1, "batch": 3, "max_tokens": 64, "random_model__layers": 1}


def untraced(function, device):
    return function


def traced(function, device):
    """Forward and backward each become one graph, which torch's own kernels run."""
    return compiled(function, device, "aot_eager")


def wrong_on_rank_1(function, device):
    return (lambda batch: 1.01 * function(batch)) if dist.get_rank() else function


def weights(run, step=6):
    """The keys' biases have no gradient but rounding errors, which SM3 scales up to whole steps."""
    stored = load_file(RunFolder(run).checkpoints.folder(step) / "model.safetensors")
    return {name: value for name, value in stored.items() if "k_proj.bias" not in name}


@pytest.fixture(scope="module")
def runs(shared_ray, corpus, parallel, tmp_path_factory):
    root = tmp_path_factory.mktemp("compiling")
    sm3 = {"optimizer": "sm3", "micro_batch": 3, "batch": 8}
    cases = {
        "hint": (corpus, None, {}),
        "hint-0": (corpus, untraced, {}),
        "hint-2": (corpus, untraced, {"zero": 2}),
        "hint-3": (corpus, untraced, {"zero": 3}),
        "hint-wrong": (corpus, wrong_on_rank_1, {"zero": 2}),
        "big-bird": (parallel, None, sm3),
        "big-bird-0": (parallel, untraced, sm3),
        "big-bird-1": (parallel, untraced, sm3 | {"zero": 1}),
    }
    planned = {
        name: (begun(tiny_recipe(data, root / name, compile=bool(how), **EXACT | keys)).recipe, how)
        for name, (data, how, keys) in cases.items()
    }

    def work():
        import logging

        for name, (recipe, compiler) in planned.items():
            said = logging.FileHandler(root / f"{name}-{dist.get_rank()}.log")
            logging.getLogger("longloom").addHandler(said)
            loop = Loop(recipe, CPU)
            if compiler:
                loop.compile(compiler)
            loop.train()
            loop.engine.close()
            logging.getLogger("longloom").removeHandler(said)

    run_workers(work, Placement(2, 1, "cpu"), root / "error.log")
    return root


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("hint-0", ""),
        ("hint-2", ""),
        ("hint-3", "no effect at zero=3"),
        ("hint-wrong", "the losses are off by 1.0%"),
        ("big-bird-0", ""),
        ("big-bird-1", ""),
    ],
)
def test_a_run_of_fixed_shapes_is_the_plain_run(runs, name, warning):
    plain = runs / name.rpartition("-")[0]
    said = (runs / f"{name}-0.log").read_text()
    assert warning in said and ("compile" in said) == bool(warning)
    for key in ("loss", "val_loss"):
        assert losses(runs / name, key) == pytest.approx(losses(plain, key), abs=1e-4)
    torch.testing.assert_close(weights(runs / name), weights(plain), atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["stories", "parallel"])
def test_the_gpus_branch_is_one_graph_for_a_shape_and_passes_the_check(corpus, parallel, monkeypatch, kind):
    data = corpus if kind == "stories" else parallel
    keys = EXACT | {"compile": True, "micro_batch": 3, "activation_checkpointing": kind == "parallel"}
    task = make_task(tiny_recipe(data, "unused", **keys), data)
    task.fill_caches(data.shards("train"), lambda done, total: None)
    stream = training_stream(task.recipe, data)
    sample = [batch for step in (1, 2, 3) for batch in task.micro_batches(stream.draws(step))]
    assert len({tuple(tensor.shape for tensor in tensors_in(batch)) for batch in sample}) == 3
    shapes = Shapes.fitted([batch.sizes() for batch in sample], 64, 99)
    torch.compiler.reset()
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    with flash_everywhere(monkeypatch) as calls:
        CompiledPasses(lively_model(task), task.terms, shapes, "fp32", traced).check(sample)
    assert calls and graphs["unique_graphs"] == before + 1


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_the_check_finds_a_wrong_gradient_and_a_replay_that_keeps_its_first_input(corpus, dropout):
    def steeper(function, device):
        return lambda batch: 1.1 * (sums := function(batch)) - 0.1 * sums.detach()

    def frozen(function, device):
        first = []
        return lambda batch: first.append(batch) or function(first[min(len(first) - 1, 1)])

    task = make_task(tiny_recipe(corpus, "unused", compile=True, dropout=dropout), corpus)
    stream = training_stream(task.recipe, corpus)
    sample = [task.batch(stream.draws(step)) for step in (1, 2, 3)]
    shapes = Shapes.fitted([batch.sizes() for batch in sample], 512, 99)
    CompiledPasses(lively_model(task), task.terms, shapes, "fp32", untraced).check(sample)
    for compiler, fault in ((steeper, "the gradients are off by 10.0%"), (frozen, "the losses are off")):
        with pytest.raises(ArithmeticError, match=fault):
            CompiledPasses(lively_model(task), task.terms, shapes, "fp32", compiler).check(sample)


@pytest.mark.parametrize("optimizer", ["adam", "sm3"])
def test_a_weight_without_a_gradient_stays_as_it_is(optimizer):
    model = torch.nn.Linear(3, 4)
    update, before = Update(model, Recipe(optimizer=optimizer)), model.weight.detach().clone()
    model.bias.sum().backward()
    update.prepare()
    update.optimizer.step()
    assert torch.equal(model.weight, before) and model.weight in update.optimizer.state


@pytest.mark.parametrize("optimizer", ["sm3", "muon"])
def test_a_preconditioner_is_one_graph_and_its_check_leaves_no_trace(optimizer):
    found = []
    for compiler in (None, traced):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 4)
        update = Update(model, Recipe(optimizer=optimizer, lr=0.1))
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        if compiler:
            update.compile([weight.grad for weight in model.parameters()], compiler)
        for _ in range(2):
            update.prepare()
            update.optimizer.step()
        found.append((model.state_dict(), update.preconditioner.state))
    torch.testing.assert_close(*found)


def test_a_gradient_that_is_not_finite_changes_no_weight_and_is_named_later(shared_ray, corpus, tmp_path):
    keys = {"log_every": 6, "steps": 12, "checkpoint_every": 12, "weight_decay": 0.1}
    cases = [(0, "adam"), (0, "sm3"), (2, "adam"), (3, "adam"), (3, "muon")]
    recipes = [
        begun(tiny_recipe(corpus, tmp_path / f"{zero}-{name}", zero=zero, optimizer=name, **keys)).recipe
        for zero, name in cases
    ]

    def work():
        found = []
        for recipe in recipes:
            loop, sound = Loop(recipe, CPU), {}

            def spoil(module, given, states, loop=loop):
                if loop.progress.step == 2:
                    states.register_hook(lambda gradient: gradient * torch.nan)

            def keep_weights(loop=loop, sound=sound):
                if loop.progress.step == 2:
                    sound.update(whole_weights(loop.engine))
                return False

            loop.engine.model.body.register_forward_hook(spoil)
            with pytest.raises(RunError) as error:
                loop.train(keep_weights)
            kept = all(torch.equal(value, sound[name]) for name, value in whole_weights(loop.engine).items())
            found.append([str(error.value), kept, loop.progress.step, loop.run.checkpoints.steps()])
            loop.engine.close()
        (tmp_path / "found.json").write_text(json.dumps(found))

    run_workers(work, Placement(1, 1, "cpu"), tmp_path / "error.log")
    found = json.loads((tmp_path / "found.json").read_text())
    assert [rest for _, *rest in found] == [[True, 5, []]] * len(cases)
    assert all("at step 3, where the loss or its gradient" in message for message, *_ in found)


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_compilers_own_kernels_train_alike_and_resume_exactly(shared_ray, corpus, parallel, tmp_path):
    def recipe(data, name, **keys):
        return begun(tiny_recipe(data, tmp_path / name, **EXACT | keys)).recipe

    def train(*recipes):
        run_workers(
            lambda: [run_worker(r, 1) for r in recipes], Placement(1, 1, "cpu"), tmp_path / "error.log"
        )
        assert not any(RunFolder(r.out).take_worker_warnings() for r in recipes)

    train(
        *(recipe(corpus, f"hint-{on}", compile=on) for on in (False, True)),
        *(recipe(parallel, f"big-bird-{on}", compile=on, optimizer="sm3") for on in (False, True)),
        recipe(corpus, "unbroken", compile=True, dropout=0.1),
    )
    for name in ("hint", "big-bird"):
        assert losses(tmp_path / f"{name}-True") == pytest.approx(
            losses(tmp_path / f"{name}-False"), abs=1e-4
        )
    killed_after(tmp_path / "unbroken", tmp_path / "resumed", 3)
    train(recipe(corpus, "resumed", compile=True, dropout=0.1))
    assert losses(tmp_path / "resumed") == losses(tmp_path / "unbroken") != losses(tmp_path / "hint-True")
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
