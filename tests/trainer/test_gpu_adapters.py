"""Adapters, bf16 weights and sharded checkpoints on a CUDA device, with no Ray and no download."""

import pytest

import longloom
from longloom.launch.worker import run_worker
from longloom.trainer import tensor_file
from tests.backbones import make_backbone
from tests.samples import begun, losses, tiny_recipe
from tests.trainer.test_gpu import plain_corpus, process_group, pytestmark  # noqa: F401
from tests.training import killed_after

KEYS = {"device": "cuda", "precision": "bf16", "hint__similarity_weight": 0, "max_tokens": 64, "lr": 1e-2}


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("rank", [0, 4])
def test_a_run_at_stage_3_learns_and_resumes_at_stage_0(request, tmp_path, monkeypatch, rank):
    monkeypatch.setattr(tensor_file, "SHARD_BYTES", 10_000)
    corpus, first, second = request.getfixturevalue("plain_corpus"), tmp_path / "first", tmp_path / "second"
    keys = KEYS | {
        "backbone": make_backbone("llama", tmp_path / "llama"),
        "lora__rank": rank,
        "weights": "bf16",
    }
    run_worker(begun(tiny_recipe(corpus, first, zero=3, **keys)).recipe, 1)
    run_worker(begun(tiny_recipe(corpus, killed_after(first, second, 10), zero=0, **keys)).recipe, 1)
    assert losses(first)[20] < losses(first)[1] - 0.3
    assert losses(second) == pytest.approx(losses(first), rel=0.03)
    assert any(longloom.load(second, device="cuda").generate(["Day one.", "Day two."]))
