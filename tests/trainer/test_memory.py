"""The estimate of a run's memory, against counts by hand and against what a real step holds."""

import logging
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import transformers

import longloom
from longloom.errors import InputError
from longloom.launch import job
from longloom.launch.machine_memory import main_memory
from longloom.launch.ray import node_memory
from longloom.launch.ray.worker_group import Placement
from longloom.trainer.hardware import computing_in
from longloom.trainer.memory import Estimator, Machine, check_memory
from longloom.trainer.plan import plan_run
from longloom.trainer.tasks.task import training_stream
from tests.backbones import make_backbone
from tests.judges import judge_recipe
from tests.samples import tiny_recipe

GB = 10**9
WEIGHTS = 8_030_261_248  # Llama 3 8B's, by its model card.
LORA_16 = 41_943_040  # What peft prints for it at rank 16 on all linear layers.
EIGHT_GPUS = Machine("cuda", 8, 1000 * GB, 0, 80 * GB, range(1, 9))
ONE_GPU = Machine("cuda", 1, 64 * GB, 0, 24 * GB)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The configuration alone, so that a run which read a weight would fail."""
    folder = make_backbone("llama", tmp_path_factory.mktemp("llama"))
    for file in folder.glob("model*"):
        file.unlink()
    shape = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    transformers.LlamaConfig(**shape, max_position_embeddings=8192).save_pretrained(folder)
    return folder


@pytest.fixture
def large(corpus, llama, tmp_path):
    def plan(**keys):
        keys = {"backbone": llama, "pretrained": False, "batch": 16, "precision": "bf16"} | keys
        return plan_run(tiny_recipe(corpus, tmp_path / "run", **keys))

    return plan


def needs(plan, machine):
    return Estimator(plan, plan.task.footprint(), machine).needs(plan.recipe)


def state_of(plan, machine=EIGHT_GPUS):
    parts = needs(plan, machine)["cuda"].parts
    return sum(parts[name] for name in ("weights", "gradients", "optimizer", "Muon") if name in parts)


def remedy_of(text):
    return dict(pair.split("=") for pair in re.search("With (.*) it needs", text)[1].split())


def test_the_state_is_what_a_hand_count_gives(large):
    assert state_of(large()) == 16 * WEIGHTS
    assert state_of(large(zero=3, workers=8)) == 20 * WEIGHTS / 8
    assert state_of(large(lora__rank=16, weights="bf16")) == 2 * WEIGHTS + 16 * LORA_16
    assert state_of(large(optimizer="sm3")) == 12 * WEIGHTS
    tables = 2 * 128256 * 4096 + 65 * 4096  # With the norms, they have Adam's two moments.
    assert state_of(large(optimizer="muon", zero=3, workers=8)) == 12 * WEIGHTS / 8 + 4 * (WEIGHTS + tables)


def test_offloading_moves_the_optimizer_to_the_host_which_must_hold_it(large, tmp_path):
    (tmp_path / "ds.json").write_text('{"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}')
    plan = large(zero=3, workers=8, deepspeed=tmp_path / "ds.json")
    assert state_of(plan) == 4 * WEIGHTS / 8
    assert needs(plan, EIGHT_GPUS)["cpu"].parts["optimizer"] == 12 * WEIGHTS
    with pytest.raises(InputError, match="of main memory for 8 worker"):
        check_memory(plan, replace(EIGHT_GPUS, memory=32 * GB))


@pytest.mark.parametrize(
    ("machine", "keys", "wanted"),
    [
        (EIGHT_GPUS, {"workers": 8}, {"zero"}),
        (EIGHT_GPUS, {}, {"zero", "workers"}),
        (ONE_GPU, {"batch": 2}, {"lora.rank", "weights"}),
        (ONE_GPU, {"batch": 2, "lora__rank": 8}, {"weights"}),
        (ONE_GPU, {"batch": 256, "lora__rank": 8, "weights": "bf16"}, {"micro_batch"}),
    ],
)
def test_a_refusal_names_the_fewest_keys_and_the_run_fits_with_them(large, caplog, machine, keys, wanted):
    with pytest.raises(InputError, match="cannot fit") as refusal:
        check_memory(large(**keys), machine)
    remedy = remedy_of(str(refusal.value))
    assert remedy.keys() == wanted
    with caplog.at_level(logging.INFO, "longloom"):
        check_memory(
            large(**keys | {key.replace(".", "__"): value for key, value in remedy.items()}), machine
        )
    promised, found = (
        float(re.findall(r"about ([\d.]+) GB", text)[-1]) for text in (str(refusal.value), caplog.text)
    )
    assert "The run needs" in caplog.text and found == pytest.approx(promised, rel=0.05)


def test_doubt_is_a_warning_and_an_unknown_memory_is_no_limit(large, caplog):
    plan = large(zero=3, workers=8)
    need = needs(plan, EIGHT_GPUS)["cuda"]
    check_memory(plan, replace(EIGHT_GPUS, gpu_memory=int(need.floor) + 1))
    assert "may not fit" in caplog.text
    caplog.clear()
    check_memory(large(), Machine("cuda", memory=GB))
    assert not caplog.text
    check_memory(large(), Machine("cpu", memory=GB, swap=200 * GB))
    assert "may not fit" in caplog.text


def test_all_workers_of_a_machine_count_on_a_cpu(large):
    machine = Machine("cpu", 1, 200 * GB)
    check_memory(large(), machine)
    with pytest.raises(InputError, match="With workers=1 it needs"):
        check_memory(large(workers=2), replace(machine, workers=2, worker_choices=[1]))


def held_by_a_step(plan):
    """The bytes of the trained weights, of the frozen ones, and of what waits for the backward pass."""
    recipe, model = plan.recipe, plan.task.build_model()
    if recipe.lora.rank:
        plan.task.adapt(model)
    weights, waiting = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, [0]
    for batch in plan.task.micro_batches(training_stream(recipe, plan.corpus).draws(2)):
        saved = {}

        def note(tensor, saved=saved):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
        with hooks, computing_in(recipe.precision, torch.device("cpu")):
            sums = model(batch)
        waiting.append(sum(size for place, size in saved.items() if place not in weights))
        del sums
    sizes = [sum(w.nbytes for w in model.parameters() if w.requires_grad is own) for own in (True, False)]
    return *sizes, max(waiting)


@pytest.mark.parametrize("keys", [{}, {"lora__rank": 2}, {"precision": "bf16", "micro_batch": 2}])
@pytest.mark.parametrize("kind", ["bart", "llama", "t5", "gpt2", "biased", "judge", "translator"])
def test_the_floor_is_below_what_a_step_holds_and_the_estimate_near_it(
    corpus, parallel, tmp_path, kind, keys
):
    keys = {"steps": 2, "batch": 8, "precision": "fp32", "max_tokens": 64} | keys
    if kind == "judge":
        recipe = judge_recipe(corpus, tmp_path / "run", **keys)
    elif kind == "translator":
        recipe = tiny_recipe(parallel, tmp_path / "run", **keys)
    else:
        backbone = "random" if kind == "bart" else make_backbone(kind, tmp_path / "base")
        recipe = tiny_recipe(corpus, tmp_path / "run", backbone=backbone, hint__similarity_weight=0, **keys)
    plan = plan_run(recipe)
    need = needs(plan, Machine("cpu"))["cpu"]
    trained, frozen, waiting = held_by_a_step(plan)
    assert need.floor <= 3 * trained + frozen + max(trained, waiting)
    assert need.parts["weights"] == pytest.approx(trained + frozen, rel=0.1)
    assert need.parts["activations"] + need.parts["output layer"] > 0.6 * waiting  # Its gradient waits too.
    assert need.parts["activations"] < 4 * waiting  # With gaps, and one of only two layers again.


def test_a_run_that_cannot_fit_is_refused_before_any_work(corpus, llama, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "main_memory", lambda: (16 * GB, 0))
    monkeypatch.setattr(job, "fill_caches", lambda *_: pytest.fail("The work began."))
    monkeypatch.setattr("longloom.launch.ray.training.is_connected", lambda: False)
    keys = {"backbone": str(llama), "pretrained": False, "device": "cpu", "tracking": {"enabled": False}}
    for cluster in ("none", "local"):
        with pytest.raises(InputError, match=r"cannot fit.* there are 16\.0 GB"):
            longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", cluster=cluster, **keys)
        assert not (tmp_path / "run").exists()


def test_a_cluster_is_judged_by_its_largest_node_that_can_take_a_worker(monkeypatch):
    nodes = {"head": (0, 8 * GB, None), "old": (4, 64 * GB, 16 * GB), "new": (4, 500 * GB, 80 * GB)}
    listed = [
        {"NodeID": n, "Alive": True, "Resources": {"CPU": 8, "GPU": has[0]}} for n, has in nodes.items()
    ]
    monkeypatch.setattr("ray.nodes", lambda: listed)
    monkeypatch.setattr(node_memory, "_ask", lambda asked, _: [(nodes[n][1], 0, nodes[n][2]) for n in asked])
    found = node_memory.largest_node(Placement(5, 1, "cuda"))
    assert (found.gpu_memory, found.memory, found.workers, max(found.worker_choices)) == (
        80 * GB,
        500 * GB,
        3,
        8,
    )
    nodes["new"] = (4, 500 * GB, None)
    assert node_memory.largest_node(Placement(5, 1, "cuda")).gpu_memory is None


def test_on_a_cluster_a_node_is_asked_and_not_the_drivers_machine(
    shared_ray, corpus, llama, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "main_memory", lambda: pytest.fail("The driver's machine was judged."))
    vast = shutil.copytree(llama, tmp_path / "vast")
    transformers.LlamaConfig(hidden_size=2**18).save_pretrained(vast)
    keys = {"backbone": str(vast), "pretrained": False, "device": "cpu", "tracking": {"enabled": False}}
    with pytest.raises(InputError, match=rf"cannot fit.* there are {main_memory()[0] / GB:.1f} GB\. No keys"):
        longloom.train("tiny/hint", data=corpus, out=tmp_path / "run", hint={"similarity_weight": 0}, **keys)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/gone", "memory/memory.limit_in_bytes")],
)
def test_a_control_group_above_the_process_limits_it(tmp_path, line, file):
    texts = {"proc/self/cgroup": f"1:cpu:/\n{line}\n", f"sys/fs/cgroup/{file}": "4096\n"}
    for name, text in (texts | {"sys/fs/cgroup/jobs/one/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main_memory(tmp_path)[0] == 4096


@pytest.mark.slow
def test_bart_is_estimated_without_transformers(corpus, tmp_path):
    code = (
        "import sys; from longloom.trainer import memory, plan, recipe_files\n"
        f"keys = ['data={corpus.path}', 'out={tmp_path / 'run'}']\n"
        "recipe = recipe_files.load_recipe('hint/roc', keys)\n"
        "memory.check_memory(plan.plan_run(recipe), memory.Machine('cpu'))\n"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
