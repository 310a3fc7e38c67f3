"""Runs with adapters, against `peft` and `transformers` on their own."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional as F

import longloom
from longloom.errors import InputError
from longloom.storage.hub import cached_folder, weight_files
from longloom.trainer.record.card import find_model
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.task import make_task, model_to_train, training_stream
from longloom.trainer.tensor_file import state_of
from tests.backbones import KINDS, make_backbone, own_pass, stock_model
from tests.plugins.own_code import Bigram, NextByte
from tests.samples import losses, tiny_recipe
from tests.trainer.test_backbones import batch_of, task_of
from tests.training import killed_after

COMMIT = "1" * 40
LORA = {"rank": 2, "alpha": 6}
QUIET = {"cluster": "none", "device": "cpu", "evaluation": {"actors": 0}, "tracking": {"enabled": False}}
SHORT = {
    "steps": 4,
    "checkpoint_every": 2,
    "lr": 0.02,
    "max_tokens": 64,
    "validation_limit": 4,
    "keep_checkpoints": 2,
    "lora": LORA,
}
TEXT = "Day began.", ["Ann ran.", "We sang."]

pytestmark = pytest.mark.usefixtures("node_cache")


def train(data, out, recipe="tiny/hint", **keys):
    longloom.train(recipe, **{"data": data, "out": out, **QUIET, **SHORT, **keys})
    return RunFolder(out)


@pytest.fixture
def on_hub(corpus, tmp_path, monkeypatch):
    """Puts a tiny model into a cache of the hub, beside the teacher, and returns its name there."""
    teacher = cached_folder(corpus.teacher, ["modules.json"]).parents[1]
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub" / teacher.name).symlink_to(teacher)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(make):
        repository = tmp_path / "hub" / "models--tiny--base"
        make(repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text(COMMIT)
        return "tiny/base"

    return publish


def mean_loss(model, layout, records):
    stories = [layout.story(record["prompt"], record["sentences"]) for record in records]
    logits = torch.cat([own_pass(model, story.source, story.inputs)[0] for story in stories])
    return F.cross_entropy(
        logits, torch.tensor([label for story in stories for label in story.labels])
    ).item()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "kind", ["llama", "untied t5", *map(slow, ("gpt2", "t5", "bart", "untied bart", "capped", "biased"))]
)
@torch.no_grad()
def test_the_export_in_transformers_and_the_adapter_in_peft_have_the_validation_loss(
    corpus, exported, on_hub, tmp_path, monkeypatch, kind
):
    monkeypatch.setitem(KINDS, "untied t5", (*KINDS["untied t5"][:3], 5))  # Flan-T5 has rows to spare.
    base = on_hub(lambda to: shutil.copytree(exported, to) if kind == "bart" else make_backbone(kind, to))
    with torch.enable_grad():
        run = train(corpus, tmp_path / "run", backbone=base)
    layout, records = longloom.load(run.path).layout, list(corpus.records("val", 4))
    best = run.checkpoints.latest().best_step
    expected = losses(run.path, "val_loss_lm")[best]
    assert abs(expected - losses(run.path, "val_loss_lm")[6 - best]) > 0.01

    merged = stock_model(run.model)
    opener = (
        peft.AutoPeftModelForSeq2SeqLM if merged.config.is_encoder_decoder else peft.AutoPeftModelForCausalLM
    )
    # To make room for the markers, transformers ties an untied BART's embeddings, and so spoils that base.
    folders = [] if kind == "untied bart" else [run.model / "adapter"]
    if kind not in ("untied t5", "untied bart", "biased"):
        folders.append(run.checkpoints.folder(best))
    for model in (merged, *map(opener.from_pretrained, folders)):
        assert mean_loss(model.eval(), layout, records) == pytest.approx(expected, rel=1e-4)
    config = json.loads((run.model / "adapter" / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (base, COMMIT)
    assert not (run.path / "base").exists()


@pytest.mark.parametrize("kind", ["llama", "untied t5", "capped"])
def test_gradients_are_those_of_the_whole_model_by_the_chain_rule(corpus, tmp_path, kind):
    task = task_of(corpus, backbone=make_backbone(kind, tmp_path), lora__rank=2, lora__alpha=6)
    adapted, whole, batch = model_to_train(task).eval(), task.build_model().eval(), batch_of(task)[1]
    for model in (adapted, whole):
        model(batch)["loss_lm"].backward()
    full, markers, seen = state_of(whole), [task.layout.sen, task.layout.dis], set()
    for name, layer in adapted.named_modules():
        if hasattr(layer, "lora_A"):  # B starts at 0, so A has no gradient yet.
            expected = 3 * full[f"{name}.weight"].grad @ layer.lora_A["default"].weight.T
            torch.testing.assert_close(layer.lora_B["default"].weight.grad, expected, atol=1e-3, rtol=1e-3)
            seen.add("adapter")
        elif getattr(layer, "marker_rows", None) is not None:
            expected = whole.get_submodule(name).weight.grad[markers]
            torch.testing.assert_close(layer.marker_rows.grad, expected, atol=1e-3, rtol=1e-3)
            seen.add("markers")
    trained = {name for name, weight in adapted.named_parameters() if weight.requires_grad}
    assert seen == {"adapter", "markers"}
    assert all("lora_" in name or "marker_rows" in name or name.startswith("heads.") for name in trained)


def test_a_checkpoint_holds_only_what_is_trained_and_resumes_exactly(corpus, on_hub, tmp_path):
    keys = {"backbone": on_hub(lambda to: make_backbone("llama", to)), "lora": LORA | {"dropout": 0.2}}
    run = train(corpus, tmp_path / "run", **keys)
    checkpoint = run.checkpoints.folder(4)
    stored = load_file(checkpoint / "adapter_model.safetensors")
    assert not list(checkpoint.glob("model*")) and len(stored) == 2 * 7 * 2 + 2
    assert all(2 in tensor.shape for tensor in stored.values())
    heads = load_file(checkpoint / "heads.safetensors")
    assert all(head.any() for head in heads.values())
    assert len(load_file(checkpoint / "optimizer.safetensors")) == 2 * (len(stored) + len(heads))

    # As if this release found a template in the backbone, where the one that began the run had not.
    template = (
        "{% for turn in messages %}<s>{{ turn.content }}</s>{% endfor %}{{ '<s>' if add_generation_prompt }}"
    )
    (cached_folder(keys["backbone"], ["config.json"]) / "chat_template.jinja").write_text(template)
    assert task_of(corpus, backbone=keys["backbone"]).layout.vocabulary.frame.chat
    resumed = train(corpus, killed_after(run.path, tmp_path / "resumed", 2), **keys)
    assert losses(resumed.path) == losses(run.path)
    assert resumed.checkpoints.checksums(4) == run.checkpoints.checksums(4)


def test_a_base_in_a_folder_is_copied_so_that_the_run_outlives_it(corpus, tmp_path):
    backbone = make_backbone("gpt2", tmp_path / "private" / "gpt2")
    run = train(corpus, tmp_path / "run", backbone=backbone)
    assert "gpt2" not in (run.model / "adapter" / "adapter_config.json").read_text()
    shutil.rmtree(backbone)
    moved = RunFolder(killed_after(run.path, tmp_path / "moved", 2))
    longloom.train(moved.recipe)
    assert losses(moved.path) == losses(run.path)

    alone = shutil.copytree(run.checkpoints.folder(2), tmp_path / "elsewhere" / "alone")
    with pytest.raises(InputError, match="holds only adapters"):
        longloom.load(alone)
    (run.path / "base" / "model.safetensors").write_text("")
    with pytest.raises(InputError, match=r"base/model.safetensors is missing or damaged"):
        longloom.train(run.recipe, steps=6)


BASELINE = {"hint": {"order_weight": 0, "similarity_weight": 0}}


@pytest.mark.parametrize(
    ("recipe", "keys", "trained_whole"),
    [
        ("tiny/hint", {"task": "plan-and-write", **BASELINE}, ()),
        slow("tiny/hint", {"task": "multi-task", **BASELINE}, ("weight", "bias")),
        slow("tiny/judge", {}, ("classifier.",)),
        slow("tiny/big-bird", {"tuning": {"end_penalties": []}}, ("slot.",)),
    ],
)
def test_every_task_goes_on_from_a_model_with_adapters_and_resumes(
    corpus, parallel, tmp_path, recipe, keys, trained_whole
):
    data = parallel if "big-bird" in recipe else corpus
    start = train(data, tmp_path / "start", recipe, **keys, steps=2, lora={"rank": 0})
    run = train(data, tmp_path / "run", recipe, **keys, init=start.path)
    resumed = train(data, killed_after(run.path, tmp_path / "resumed", 2), recipe, **keys, init=start.path)
    assert losses(resumed.path) == losses(run.path)

    merged = find_model(run.checkpoints.folder(4))
    for file in {"model.safetensors", "planner.safetensors"} & {path.name for path in start.model.iterdir()}:
        before, after = load_file(start.model / file), load_file(merged / file)
        assert before.keys() == after.keys()
        changes = {name: after[name] - before[name] for name in before if not name.startswith(trained_whole)}
        changed = [change for change in changes.values() if change.any()]
        assert len(changed) >= 12 and all(torch.linalg.matrix_rank(c, atol=1e-5) <= 2 for c in changed)
    # The merged model has the loss that the run measured with its adapters.
    again = train(data, tmp_path / "again", recipe, **keys, init=merged, steps=1, lr=0, lora={"rank": 0})
    assert losses(again.path, "val_loss")[1] == pytest.approx(losses(run.path, "val_loss")[4], rel=1e-4)


@torch.no_grad()
def test_a_judges_adapter_opens_in_peft_with_its_head(corpus, tmp_path):
    with torch.enable_grad():
        start = train(corpus, tmp_path / "start", "tiny/judge", steps=1, lora={"rank": 0})
        run = train(corpus, tmp_path / "run", "tiny/judge", init=start.path, evaluation={"actors": 1})
    assert 4 in run.own_evaluations()
    opened = transformers.AutoModelForSequenceClassification.from_pretrained
    tokens = torch.tensor([[0, 50, 60, 70, 2]])
    adapted = peft.PeftModel.from_pretrained(opened(start.model), run.model / "adapter")
    torch.testing.assert_close(adapted(tokens).logits, opened(run.model)(tokens).logits)
    assert not torch.allclose(adapted(tokens).logits, opened(start.model)(tokens).logits, atol=1e-3)


def test_targets_choose_the_layers_and_a_wrong_one_is_refused_before_any_work(corpus, tmp_path):
    backbone = make_backbone("llama", tmp_path / "llama")
    model = model_to_train(
        task_of(corpus, backbone=backbone, lora__rank=2, lora__targets="[q_proj, 1.mlp.up_proj]")
    )
    adapted = [
        name.partition("layers.")[2] for name, layer in model.named_modules() if hasattr(layer, "lora_A")
    ]
    assert adapted == ["0.self_attn.q_proj", "1.self_attn.q_proj", "1.mlp.up_proj"]
    with pytest.raises(InputError, match=r"no layer 'qproj'.*q_proj"):
        train(corpus, tmp_path / "run", backbone=backbone, lora={"rank": 2, "targets": ["qproj"]})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("kind", ["gpt2", "t5", "llama", "bart"])
def test_frozen_weights_in_bf16_train_like_the_same_values_in_fp32(
    corpus, exported, tmp_path, kind, precision
):
    backbone = exported if kind == "bart" else make_backbone(kind, tmp_path)
    recipe = tiny_recipe(corpus, "unused", backbone=backbone, max_tokens=64, lora__rank=2, weights="bf16")
    task = make_task(recipe, corpus)
    half = model_to_train(task).eval()
    recipe.weights = "fp32"
    full = model_to_train(task).eval()
    full.load_state_dict(half.state_dict())
    for name, weight in half.named_parameters():
        is_frozen_matrix = not weight.requires_grad and weight.ndim == 2 and name.startswith("body.")
        assert weight.dtype == (torch.bfloat16 if is_frozen_matrix else torch.float32), name
    batch, found = task.batch(training_stream(recipe, corpus).draws(1)), []
    for model in (half, full):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(batch)["loss_lm"]
        loss.backward()
        found.append(torch.cat([w.grad.flatten() for w in model.body.parameters() if w.requires_grad]))
    assert (found[0] - found[1]).norm() <= (1e-4 if precision == "fp32" else 0.05) * found[1].norm()


def test_with_bf16_weights_the_export_is_in_bf16(corpus, on_hub, tmp_path):
    run = train(
        corpus, tmp_path / "run", backbone=on_hub(lambda to: make_backbone("llama", to)), weights="bf16"
    )
    (file,) = weight_files(run.model)
    assert {tensor.dtype for tensor in load_file(file).values() if tensor.ndim == 2} == {torch.bfloat16}
    assert transformers.AutoModelForCausalLM.from_pretrained(run.model).dtype == torch.bfloat16
    layout, best = longloom.load(run.path).layout, run.checkpoints.latest().best_step
    found = mean_loss(stock_model(run.model), layout, corpus.records("val", 4))
    assert found == pytest.approx(losses(run.path, "val_loss_lm")[best], rel=0.01)


class TiedEncoder(Bigram):
    def __init__(self, width):
        super().__init__(width)
        layer = torch.nn.TransformerEncoderLayer(width, 2, 16, dropout=0, batch_first=True)
        self.embedding = torch.nn.Sequential(self.embedding, torch.nn.Unflatten(0, (1, -1)), layer)
        self.embedding.append(torch.nn.Flatten(0, 1))
        self.output.weight = self.embedding[0].weight


class OwnNetwork(NextByte):
    @staticmethod
    def new_model(keys):
        return TiedEncoder(keys.width)


@pytest.mark.parametrize("weights", ["fp32", "bf16"])
def test_a_users_network_of_torchs_layers_has_the_merged_models_validation_loss(corpus, tmp_path, weights):
    def validation(out, **keys):
        keys = {"data": corpus, "out": tmp_path / out, "task": OwnNetwork, **QUIET, **SHORT, **keys}
        return longloom.train("tiny/hint", **keys).metrics["val_loss"]

    adapted = validation("adapted", weights=weights, lr=0.1)
    merged = validation("merged", init=tmp_path / "adapted", steps=1, lr=0, lora={"rank": 0})
    assert adapted == pytest.approx(merged, rel=1e-4 if weights == "fp32" else 5e-3)


def test_damage_to_a_shard_of_the_base_leaves_the_run_as_it_is(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.trainer.tensor_file.SHARD_BYTES", 10_000)
    run = train(corpus, tmp_path / "run", backbone=make_backbone("llama", tmp_path / "llama"))
    shard = next((run.path / "base").glob("model-00002*"))
    shard.write_bytes(shard.read_bytes()[:-1] + bytes([shard.read_bytes()[-1] ^ 1]))
    before = losses(run.path), {file.name: file.read_bytes() for file in run.model.glob("*.safetensors")}
    with pytest.raises(InputError, match="base/model-00002"):
        longloom.train(run.recipe, steps=6)
    assert run.checkpoints.steps() == [2, 4]
    assert (
        losses(run.path),
        {file.name: file.read_bytes() for file in run.model.glob("*.safetensors")},
    ) == before
