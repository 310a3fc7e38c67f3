import json
import math
import shutil
import subprocess
import sys

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from longloom.benchmarks import data, insertion, workloads
from longloom.benchmarks.insertion_training import InsertionTrainer
from longloom.benchmarks.timing import Measurement, summarise
from longloom.benchmarks.train import HintTrainer
from longloom.data_shards.corpus import Corpus
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint.task import HintKeys
from tests.processes import ROOT
from tests.samples import tiny_recipe


@pytest.mark.parametrize("name", ["hint/post-train", "hint/roc"])
def test_both_sides_take_the_same_step(task, exported, name):
    recipe = load_recipe(name, ["device=cpu", "precision=fp32"])
    batch = workloads.examples(
        workloads.generated_draws(workloads.NOVELS, recipe.batch, 1), task.layout, recipe.keys(HintKeys).hint
    )
    ours, stock = (HintTrainer(stock, exported, recipe) for stock in (False, True))
    assert len(batch) == 10
    before = ours.loss_without_dropout(batch)
    assert stock.loss_without_dropout(batch) == pytest.approx(before, rel=1e-5)
    for side in (ours, stock):
        side.measure(batch)
        assert side.loss_without_dropout(batch) < before


@pytest.mark.slow
def test_the_command_reports_a_ratio_and_memory_and_they_can_be_drawn(cli, corpus, exported, tmp_path):
    found = cli(
        "bench", "train", corpus.path, "--backbone", exported, "--cases=post-train", "--steps=2", "--json"
    ).json
    case = found["cases"]["post-train"]
    assert math.isclose(
        found["ratios"]["post-train"], case["seconds_per_step"]["stock"] / case["seconds_per_step"]["ours"]
    )
    assert min(case["peak_gb"].values()) > 0 and 0 < case["padding"] < 1
    (tmp_path / "train.json").write_text(json.dumps(found))
    plot = [sys.executable, ROOT / "benchmarks" / "scripts" / "plot_benchmarks.py", "plot.svg", "train.json"]
    subprocess.run(plot, cwd=tmp_path, check=True)
    assert f"{case['step_ratios']['median']:.2f}×" in (tmp_path / "plot.svg").read_text()


def counted(function, *arguments):
    """What a function returns, and torch's own count of its matrix products."""
    in_place = {torch.ops.aten.addmm_: lambda total, a, b, **_: 2 * a[0] * a[1] * b[1]}
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        return function(*arguments), counter.get_total_flops()


def translation_recipe(*keys):
    return load_recipe("tiny/big-bird", ["device=cpu", "max_tokens=200", "translation.vocabulary=300", *keys])


def test_figures_of_a_worked_example():
    ours = [Measurement(100, 1000, 1, 2e9), Measurement(300, 3000, 3, 3e9), Measurement(200, 2000, 1, 3e9)]
    stock = [Measurement(100, 2000, 4, 5e9), Measurement(100, 2000, 2, 5e9), Measurement(100, 2000, 4, 5e9)]
    found = summarise({"ours": ours, "stock": stock}, "tokens", peak_rate=2400)
    assert (found["per_second"], found["ratio"]) == ({"ours": 120, "stock": 30}, 4)
    assert found["step_ratios"] == {"least": 2, "median": 4, "most": 8}
    assert (found["flops_ratio"], found["matmul_share"]) == (2, {"ours": 0.5, "stock": 0.125})
    assert found["peak_gb"] == {"ours": 3, "stock": 5}
    assert summarise({"ours": ours}, "tokens", peak_rate=2400)["ratio"] == 0.5
    assert "ratio" not in summarise({"ours": ours}, "tokens")


@pytest.mark.parametrize("name", ["hint/post-train", "hint/roc"])
@pytest.mark.parametrize("stock", [False, True])
def test_a_steps_flops_are_those_that_torch_counts(task, exported, stock, name):
    recipe = load_recipe(name, ["device=cpu", "precision=fp32"])
    batch = workloads.examples(
        workloads.generated_draws(workloads.ROC_STORIES, 4, 1), task.layout, recipe.keys(HintKeys).hint
    )
    measured, expected = counted(HintTrainer(stock, exported, recipe).measure, batch)
    heads = 0.01 if name == "hint/post-train" else 0  # They are left out, and are large beside a tiny model.
    assert measured.flops == pytest.approx(expected, rel=1e-3 + heads)


@pytest.mark.parametrize("keys", [[], ["translation.pre_norm=false", "translation.sentence_positions=false"]])
def test_the_insertion_peer_takes_the_same_steps_and_pads(keys):
    recipe = translation_recipe("dropout=0", *keys)
    parts, found = insertion._RandomWorkload(recipe).batch(1), []
    assert [len(part) for part in parts] == [4, 4]
    for stock in (False, True):
        side = InsertionTrainer(stock, recipe, 300)
        before = side.loss_without_dropout(parts)
        measured, expected = counted(side.measure, parts)
        assert measured.flops == expected
        found.append((before, side.loss_without_dropout(parts), measured))
    ours, stock = found
    assert stock[:2] == pytest.approx(ours[:2], rel=1e-4) and ours[1] < ours[0]
    assert ours[2].amount == stock[2].amount and ours[2].flops < stock[2].flops


def test_a_benchmarks_steps_keep_to_the_warm_up():
    recipe = translation_recipe("optimizer=sm3", "lr=0.1", "schedule=quadratic-warmup", "warmup=10000")
    side, work = InsertionTrainer(False, recipe, 300), insertion._RandomWorkload(recipe).batch(1)
    before = side.loss_without_dropout(work)
    side.measure(work)
    assert side.loss_without_dropout(work) == pytest.approx(before, abs=1e-4)


def test_the_insertion_peer_has_our_loss_in_bf16():
    recipe = translation_recipe("precision=bf16")
    parts = insertion._RandomWorkload(recipe).batch(1)
    ours, stock = (
        InsertionTrainer(stock, recipe, 300).loss_without_dropout(parts) for stock in (False, True)
    )
    assert stock == pytest.approx(ours, rel=2e-2)


def test_both_streams_give_as_many_records_across_epochs(corpus, tmp_path):
    copy = Corpus(shutil.copytree(corpus.path, tmp_path / "my café"))
    recipe = tiny_recipe(copy, "unused", batch=7)
    assert [
        kind(recipe).measure(range(1, 11)).amount for kind in (data.OurStream, data.WebDatasetStream)
    ] == [70, 70]
    shares = [data.Batcher(recipe, rank, 2).measure(range(1, 4)).amount for rank in range(2)]
    assert sum(shares) == data.Batcher(recipe, 0, 1).measure(range(1, 4)).amount and all(shares)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("train --cases=post", "post-train"),
        ("step --cases=insert", "insertion"),
        ("train PARALLEL", "Give one of stories or books"),
        ("insertion STORIES", "Give one of parallel"),
        ("insertion --recipe=hint/roc", "Name one of big-bird"),
        ("generate --cases=ctranslate2", "Name a trained one"),
        ("data STORIES --cases=streams", "'stream'"),
        ("data PARALLEL", "--cases batches"),
        ("stack PARALLEL", "longloom prepare stories"),
    ],
)
def test_what_a_benchmark_cannot_use_is_refused(cli, corpus, parallel, arguments, said):
    paths = {"STORIES": corpus.path, "PARALLEL": parallel.path}
    outcome = cli("bench", *(paths.get(part, part) for part in arguments.split()))
    assert outcome.code == 2 and said in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cases"),
    [
        ("train STORIES --backbone MODEL --cases=large-batch", {"large-batch"}),
        ("insertion PARALLEL --recipe=tiny/big-bird", {"train", "decode-sentences"}),
        (
            "generate MODEL STORIES --prompts=5 --batch=2 --cases=transformers,ctranslate2",
            {"transformers", "ctranslate2"},
        ),
    ],
)
def test_every_benchmark_gives_its_ratios(cli, corpus, parallel, exported, arguments, cases):
    paths = {"STORIES": corpus.path, "PARALLEL": parallel.path, "MODEL": exported}
    given = [paths.get(part, part) for part in arguments.split()]
    found = cli("bench", *given, "--steps=2", "--precision=fp32", "--json").json
    assert set(found["ratios"]) == cases and all(0 < ratio < math.inf for ratio in found["ratios"].values())


@pytest.mark.slow
def test_the_data_benchmark_prints_its_table(cli, corpus):
    outcome = cli("bench", "data", corpus.path, "--recipe=tiny/hint", "--records=20", "--steps=2")
    assert outcome.code == 0, outcome.err
    assert all(label in outcome.out for label in (" records", " tokens", "cores: 1"))
