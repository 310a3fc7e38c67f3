"""Shared beginnings, filler and the GPU's branch, each against the plain path's losses and gradients."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.corpus.stream import HeldOut
from longloom.trainer.backbones import attention, output_layer
from longloom.trainer.backbones.filling import filled, sizes_of
from longloom.trainer.backbones.packing import Packed, tensors_in, to_device
from longloom.trainer.step.shapes import Shapes
from longloom.trainer.tasks.hint.examples import Share, collate
from longloom.trainer.tasks.task import make_task, training_stream
from tests.flash_on_cpu import flash_everywhere
from tests.samples import lively_model, tiny_recipe

NO_HEADS = {"hint__order_weight": 0, "hint__similarity_weight": 0}
TASKS = {
    "post-train": {},
    "fine-tune": NO_HEADS,
    "multi-task": {"task": "multi-task", **NO_HEADS},
    "plan-and-write": {"task": "plan-and-write", **NO_HEADS},
    "big-bird": {"task": "big-bird"},
    "left-to-right": {"task": "left-to-right"},
}


@pytest.fixture(params=TASKS)
def batches(request, corpus, parallel):
    """A task, and its first micro-batches."""
    corpus = parallel if request.param in ("big-bird", "left-to-right") else corpus
    task = make_task(
        tiny_recipe(corpus, "unused", max_tokens=64, compile=True, **TASKS[request.param]), corpus
    )
    task.fill_caches(corpus.shards("train"), lambda done, total: None)
    stream = training_stream(task.recipe, corpus)
    return task, [batch for step in (1, 2, 3) for batch in task.micro_batches(stream.draws(step))]


def roomy(task, batches):
    return Shapes.fitted([batch.sizes() for batch in batches], task.recipe.max_tokens, 99)


def sums_and_gradients(model, batch):
    sums = model(batch)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return sums, torch.autograd.grad(sum(sums.values()), weights)


def assert_same(found, expected):
    assert max(gradient.abs().max() for gradient in expected[1]) > 0.01
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("flash", [False, True])
def test_filler_changes_no_sum_and_no_gradient(batches, monkeypatch, flash):
    monkeypatch.setitem(output_layer._MOST_ROWS, "cpu", 50)
    task, batches = batches
    model, shapes = lively_model(task), roomy(task, batches)
    full = [shapes.fill(batch) for batch in (*batches, task.empty_batch())]
    assert len({tuple(tensor.shape for tensor in tensors_in(batch)) for batch in full}) == 1
    expected = [sums_and_gradients(model, batch) for batch in batches]
    with flash_everywhere(monkeypatch) if flash else nullcontext([1]) as calls:
        for batch, plain in zip(full, expected, strict=False):
            assert_same(sums_and_gradients(model, batch), plain)
        sums, gradients = sums_and_gradients(model, full[-1])
    assert calls and not any(sums.values()) and not any(gradient.any() for gradient in gradients)


def test_a_gpus_passes_read_nothing_back(batches, monkeypatch):
    """The meta device has no values, and refuses to mix with a tensor that was left on the CPU."""
    monkeypatch.setattr(attention, "takes_flash", lambda *_: True)
    monkeypatch.setitem(output_layer._MOST_ROWS, "cuda", 50)
    (task, batches), meta = batches, torch.device("meta")
    model = task.build_model().to(meta).train()
    for batch in to_device([batches[0], roomy(task, batches).fill(batches[0])], meta):
        assert all(tensor.is_meta for tensor in tensors_in(batch))
        sums, _ = sums_and_gradients(model, batch)
        assert sums.keys() == task.terms.keys()


@pytest.mark.parametrize("kernel", ["fused", "with dropout", "flash"])
@pytest.mark.parametrize("share", [Share.PROMPT, Share.BEGINNING])
def test_what_a_negative_shares_is_computed_once(task, corpus, monkeypatch, kernel, share):
    records, model = HeldOut(corpus, "train", 12), lively_model(task)
    examples = [example for index in range(12) for example in task.examples(records[index])]
    apart, shared = collate(examples), collate(examples, share)
    assert len(shared.source.lengths) == 12 < len(apart.source.lengths)
    assert (len(shared.target.tokens) < 0.95 * len(apart.target.tokens)) == (share is Share.BEGINNING)
    assert shared.counts == apart.counts and task.collate(examples).target.borrowed
    expected = sums_and_gradients(model, apart)
    if kernel == "with dropout":
        real = attention._dense
        monkeypatch.setattr(attention, "_dense", lambda *given: real(*given[:4], 1e-9, *given[5:]))
    with flash_everywhere(monkeypatch) if kernel == "flash" else nullcontext():
        assert_same(sums_and_gradients(model, shared), expected)


def test_the_check_of_flash_passes_a_right_kernel(monkeypatch):
    with flash_everywhere(monkeypatch) as calls:
        assert attention.flash_works.__wrapped__(torch.device("cpu"), 8) and calls


LENGTHS = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5)


@given(LENGTHS, st.tuples(st.integers(0, 60), st.integers(0, 60), st.integers(0, 3)))
def test_every_row_belongs_to_a_sequence_within_the_bound_that_has_both_sides(lengths, spare):
    source, target = (Packed.of([[1] * length for length in side]) for side in zip(*lengths, strict=True))
    room = sizes_of(source, target)
    room |= {name: room[name] + n for name, n in zip(("source", "target", "sequences"), spare, strict=True)}
    sides = filled(source, target, room, longest=9)
    for side in sides:
        assert side.starts[-1] == len(side.tokens) and side.starts.diff().max() <= side.longest == 9
    assert torch.equal(*(side.starts.diff() > 0 for side in sides))


SIZES = st.lists(st.tuples(st.integers(1, 500), st.integers(1, 500), st.integers(0, 9)), min_size=2)


@given(SIZES)
def test_a_batch_gets_the_cheapest_of_a_few_shapes_or_a_larger_one(found):
    later, *sample = (dict(zip(("source", "target", "pairs"), sizes, strict=True)) for sizes in found)
    shapes = Shapes.fitted(sample, 8, 10**6)
    assert len(shapes.rooms) <= 8
    for sizes in sample:
        fitting = [room for room in shapes.rooms if all(sizes[name] <= room[name] for name in sizes)]
        assert shapes.room_for(sizes) == min(fitting, key=lambda room: room["source"] + room["target"])
    assert all(later[name] <= size for name, size in shapes.room_for(later).items())


def test_shapes_of_a_worked_example():
    sample = [{"target": size} for size in [10] * 50 + [20] * 30 + [50] * 20]
    assert Shapes.fitted(sample, 8, 100).rooms == [{"target": 50}]  # The sample is the whole run.
    assert Shapes.fitted(sample, 8, 300).rooms == [{"target": 20}, {"target": 50}, {"target": 50 + 35}]


def test_a_copy_to_the_device_keeps_values_shapes_and_lists(task, corpus, monkeypatch):
    batch = task.batch([HeldOut(corpus, "train", 2)[0]])
    grid = torch.arange(6).view(2, 3)
    real, copies = torch.Tensor.to, []
    monkeypatch.setattr(torch.Tensor, "to", lambda x, *_, **__: copies.append(x.dtype) or real(x, copy=True))
    moved = to_device([batch, grid, torch.tensor(7)], torch.device("meta"))
    assert sorted(map(str, copies)) == ["torch.float32", "torch.int32", "torch.int64"]
    assert moved[0].counts == batch.counts and moved[0].target.lengths == batch.target.lengths
    torch.testing.assert_close(list(tensors_in(moved)), [*tensors_in(batch), grid, torch.tensor(7)])


def test_a_model_may_change_one_tensor_of_its_batch_in_place():
    tokens, labels = to_device([torch.arange(3), torch.arange(3)], torch.device("meta"))
    table = torch.nn.Embedding(3, 2, device="meta")
    loss = table(tokens).sum()
    labels[0] = -100
    loss.backward()
    assert table.weight.grad is not None
