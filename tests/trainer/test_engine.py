"""The loop under real DeepSpeed in real Ray workers. Each group of workers runs many recipes."""

import json
from datetime import timedelta

import pytest
import torch
from safetensors.torch import load_file
from transformers import BartForConditionalGeneration

from longloom.errors import RunError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.loop import Loop
from longloom.trainer.plan import plan_run
from longloom.trainer.record.card import Card
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.examples import collate
from longloom.trainer.tasks.task import training_stream
from tests.samples import begun, lively_model, losses, make_corpus, save_model, stories, tiny_recipe
from tests.trainer.plain_loop import train_plainly
from tests.training import killed_after, train_all

STAGES = (0, 1, 2, 3)
# A large epsilon and a tight clip make the update depend on the gradient's scale, which Adam would hide.
EXACT = {"dropout": 0, "batch": 5, "adam_epsilon": 1e-2, "lr": 0.02, "clip": 1.5, "keep_checkpoints": 9}
CPU = {"device": "cpu"}
OFFLOAD = {
    2: {"offload_optimizer": CPU, "overlap_comm": True, "reduce_bucket_size": 2e4},
    3: {"offload_optimizer": CPU, "offload_param": CPU, "sub_group_size": 1e4},
}


def plain_losses(recipe):
    plan = plan_run(recipe)
    model, stream = plan.task.build_model(), training_stream(recipe, plan.corpus)

    def loss_at(step):
        batch = collate([example for draw in stream.draws(step) for example in plan.task.examples(draw)])
        mean = {name: value / max(batch.counts[name], 1) for name, value in model(batch).items()}
        return mean["loss_lm"] + 0.1 * mean["loss_order"] + 0.1 * mean["loss_similarity"]

    return train_plainly(model, recipe, loss_at)


def exact(corpus, out, **keys):
    return tiny_recipe(corpus, out, **EXACT | keys)


def accumulated(corpus, root, zero):
    return exact(
        corpus, root / f"accumulated-{zero}", zero=zero, micro_batch=1, activation_checkpointing=True
    )


def with_dropout(corpus, out, zero):
    return tiny_recipe(corpus, out, zero=zero, steps=8, checkpoint_every=4, micro_batch=1)


@pytest.fixture(scope="module")
def runs(shared_ray, corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    small = make_corpus(root / "small-corpus", stories(2, sizes=(1, 3)))
    fine_tuning = {"hint__order_weight": 0, "hint__similarity_weight": 0, "steps": 3}
    train_all(
        [
            *(exact(corpus, root / f"2-{zero}", zero=zero) for zero in STAGES),
            accumulated(corpus, root, 2),
            *(exact(corpus, root / f"bf16-{zero}", zero=zero, precision="bf16", steps=3) for zero in STAGES),
            exact(corpus, root / "fine-tuned", zero=3, init=_export(corpus, root / "start"), **fine_tuning),
            tiny_recipe(small, root / "small", zero=2, steps=3),
        ],
        2,
        root,
    )
    two_to_one = exact(corpus, killed_after(root / "2-3", root / "2-to-1", 10), zero=0, checkpoint_every=5)
    train_all([*(exact(corpus, root / f"1-{zero}", zero=zero) for zero in STAGES), two_to_one], 1, root)
    return root


@pytest.fixture(scope="module")
def more_runs(runs, corpus):
    """In the same folder, for the slow tests."""
    root = runs

    def moved(source, name, step=10, **keys):
        return exact(corpus, killed_after(root / source, root / name, step), **keys)

    def offloaded(zero):
        (settings := root / f"{zero}.json").write_text(json.dumps({"zero_optimization": OFFLOAD[zero]}))
        return moved("2-to-1", f"offloaded-{zero}", 15, zero=zero, micro_batch=1, deepspeed=settings)

    unbroken = [with_dropout(corpus, root / f"unbroken-{zero}", zero) for zero in STAGES]
    train_all([*unbroken, *(accumulated(corpus, root, zero) for zero in (0, 1, 3))], 2, root)
    train_all(
        [
            *(exact(corpus, root / f"sparse-{z}", zero=z, batch=2, steps=6, micro_batch=1) for z in STAGES),
            moved("2-to-1", "2-to-1-to-3", 15, zero=2),
            moved("1-0", "1-to-3", zero=3),
        ],
        3,
        root,
    )
    for zero in STAGES:
        killed_after(root / f"unbroken-{zero}", root / f"resumed-{zero}", 4)
    last = [*(with_dropout(corpus, root / f"resumed-{z}", z) for z in STAGES), *map(offloaded, OFFLOAD)]
    last = [begun(recipe).recipe for recipe in last]

    def work():
        for recipe in last:
            run_worker(recipe, 1)
        engine = Loop(last[-1], torch.device("cpu")).engine
        zero = engine._engine.optimizer
        offloads = [zero.offload_optimizer, zero.offload_param, zero.sub_group_size]
        (root / f"seen-{engine.rank}").write_text(json.dumps({"offloads": offloads}))

    run_workers(work, Placement(2, 1, "cpu"), root / "error.log")
    return root


def _export(corpus, folder):
    task = plan_run(tiny_recipe(corpus, folder)).task
    return save_model(task, lively_model(task), folder)


@pytest.fixture(scope="module")
def expected(corpus, tmp_path_factory):
    found = plain_losses(tiny_recipe(corpus, tmp_path_factory.mktemp("plain"), **EXACT))
    assert len(found) == 20 and found[20] < found[1] - 1
    return found


def slow(*names):
    return [pytest.param("more_runs", name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize(
    ("fixture", "name"),
    [
        *(("runs", f"{workers}-{zero}") for workers in (1, 2) for zero in STAGES),
        ("runs", "accumulated-2"),
        *slow("accumulated-0", "accumulated-1", "accumulated-3"),
    ],
)
def test_losses_are_a_plain_loops_at_any_workers_stage_and_accumulation(request, expected, fixture, name):
    runs = request.getfixturevalue(fixture)
    assert losses(runs / name) == pytest.approx(expected, abs=1e-4)
    assert losses(runs / name, "val_loss") == pytest.approx(losses(runs / "1-0", "val_loss"), abs=1e-4)


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_workers_with_no_text_or_no_shuffled_text_change_nothing(runs, corpus, tmp_path, zero):
    plain = plain_losses(tiny_recipe(corpus, tmp_path, **EXACT | {"batch": 2, "steps": 6}))
    assert losses(runs / f"sparse-{zero}") == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize(
    ("fixture", "name"), [("runs", "2-to-1"), *slow("2-to-1-to-3", "1-to-3", "offloaded-2", "offloaded-3")]
)
def test_a_run_resumes_on_other_workers_at_another_stage(request, expected, fixture, name):
    runs = request.getfixturevalue(fixture)
    assert losses(runs / name) == pytest.approx(expected, abs=1e-4)
    torch.testing.assert_close(_moments(runs / name), _moments(runs / "1-0"), atol=1e-5, rtol=0)


def _moments(run):
    return load_file(RunFolder(run).checkpoints.folder(20) / "optimizer.safetensors")


@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_the_users_settings_reach_deepspeed(runs):
    assert json.loads((runs / "seen-1").read_text())["offloads"] == [True, True, 10_000]


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.slow
@pytest.mark.usefixtures("more_runs")
def test_a_resumed_run_is_exactly_the_unbroken_one_with_dropout_on(runs, zero):
    resumed, unbroken = runs / f"resumed-{zero}", runs / f"unbroken-{zero}"
    assert losses(resumed) == losses(unbroken) and len(losses(resumed)) == 8
    for file in ("model.safetensors", "heads.safetensors", "optimizer.safetensors"):
        ours, theirs = (load_file(RunFolder(run).checkpoints.folder(8) / file) for run in (resumed, unbroken))
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.parametrize("zero", STAGES)
def test_bf16_is_really_used_and_stays_near_fp32(runs, expected, zero):
    found = losses(runs / f"bf16-{zero}")
    assert 1e-6 < abs(found[2] - expected[2]) < 0.05


def test_one_shard_smaller_than_a_batch_trains_on_two_workers(runs):
    assert list(losses(runs / "small")) == [1, 2, 3]
    assert Card.read(runs / "small" / "model").step == 3


def test_the_export_of_stage_3_is_whole_and_the_best(runs):
    tokens = torch.tensor([[0, 50, 60, 2]])
    sharded, whole = (
        BartForConditionalGeneration.from_pretrained(runs / name / "model") for name in ("2-3", "1-0")
    )
    torch.testing.assert_close(sharded(tokens).logits, whole(tokens).logits, atol=1e-3, rtol=0)
    validation = losses(runs / "2-3", "val_loss")
    assert Card.read(runs / "2-3" / "model").step == min(validation, key=validation.get)


def test_fine_tuning_starts_from_init_and_carries_its_heads_along(runs):
    def stored(name, file):
        return load_file(runs / name / f"{file}.safetensors")

    torch.testing.assert_close(stored("fine-tuned/model", "heads"), stored("start", "heads"), atol=0, rtol=0)
    before, after = (stored(name, "model")["model.shared.weight"] for name in ("start", "fine-tuned/model"))
    assert 0 < (after - before).abs().max() < 0.07
    assert not losses(runs / "fine-tuned", "loss_order")


def test_the_best_survives_worse_steps_and_a_nan_stops_the_run(shared_ray, corpus, tmp_path):
    keys = {"checkpoint_every": 2, "keep_checkpoints": 1, "log_every": 4, "peer_timeout": 777}
    recipe = begun(tiny_recipe(corpus, tmp_path, **keys)).recipe
    cpu = torch.device("cpu")

    def work():
        import deepspeed

        from longloom.trainer import loop

        rates = {1: 1e-2, 2: 1e-2, 3: 5.0, 4: 5.0, 5: float("nan")}
        loop.learning_rate = lambda recipe, step: rates.get(step, 0.0)
        # The private names that the engine uses.
        assert deepspeed.runtime.zero.stage_1_and_2.DeepSpeedZeroOptimizer._relink_hp_params_optimizer_state
        assert "deepspeed_shm_comm" in deepspeed.ops.__compatible_ops__
        assert deepspeed.utils.groups._WORLD_GROUP is None
        try:
            run_worker(recipe, 1)
        finally:
            group = deepspeed.utils.groups._clone_world_group()
            assert group._get_backend(cpu).options._timeout == timedelta(seconds=777)

    with pytest.raises(RunError, match=r"at step 6.*step 4 is kept"):
        run_workers(work, Placement(1, 1, "cpu"), tmp_path / "error.log")
    run = RunFolder(tmp_path)
    assert run.checkpoints.steps() == [2, 4] and run.checkpoints.newest_whole().step == 4
    assert Card.read(run.model).step == 2
