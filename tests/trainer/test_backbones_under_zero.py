"""GPT-2, T5 and Llama in real Ray Train workers, against one plain process."""

import pytest
import torch
from safetensors.torch import load_file

import longloom
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.backbones.packing import Packed
from longloom.trainer.run_folder import RunFolder
from tests.backbones import MAIN_KINDS, make_backbone, own_pass, stock_model
from tests.samples import begun, losses, tiny_recipe
from tests.trainer.test_engine import EXACT, plain_losses
from tests.training import killed_after

pytestmark = pytest.mark.slow
# Three texts on two workers, one at a time, so that a rank runs an empty batch at every step.
SHORT = EXACT | {
    "batch": 3,
    "micro_batch": 1,
    "steps": 4,
    "checkpoint_every": 2,
    "max_tokens": 64,
    "validation_limit": 3,
}
RESUMED_AT = {"gpt2": 0, "t5": 1, "llama": 2, "untied bart": 0, "biased": 2}


@pytest.fixture(scope="module")
def recipe(shared_ray, corpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    def recipe(kind, name, **keys):
        return tiny_recipe(corpus, root / f"{kind}-{name}", backbone=root / kind, **SHORT | keys)

    pairs = []
    for kind, stage in RESUMED_AT.items():
        make_backbone(kind, root / kind)
        first = begun(recipe(kind, "whole", zero=3, activation_checkpointing=kind in MAIN_KINDS)).recipe
        pairs.append((first, recipe(kind, "resumed", zero=stage)))

    def work():
        for first, second in pairs:
            run_worker(first, 1)
            planned = [None]
            if torch.distributed.get_rank() == 0:
                killed_after(first.out, second.out, 2)
                planned = [begun(second).recipe]
            torch.distributed.broadcast_object_list(planned)
            run_worker(planned[0], 1)

    run_workers(work, Placement(2, 1, "cpu"), root / "error.log")
    return recipe


@pytest.mark.parametrize("kind", RESUMED_AT)
def test_two_workers_at_stage_3_and_a_run_resumed_at_another_match_one_process(recipe, kind):
    expected, runs = (
        plain_losses(recipe(kind, "plain")),
        [recipe(kind, name).out for name in ("whole", "resumed")],
    )
    for out in runs:
        assert losses(out) == pytest.approx(expected, rel=1e-4)
    whole, resumed = (load_file(RunFolder(out).checkpoints.folder(4) / "model.safetensors") for out in runs)
    torch.testing.assert_close(whole, resumed, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", RESUMED_AT)
@torch.no_grad()
def test_the_export_from_stage_3_opens_in_transformers_with_the_same_logits(recipe, kind):
    folder = RunFolder(recipe(kind, "whole").out).model
    teller = longloom.load(folder, precision="fp32")
    story, body = teller.layout.story("Day began.", ["Ann ran.", "We sang."]), teller.model.body
    ours = body.output.logits(body(Packed.of([story.source]), Packed.of([story.inputs])))
    torch.testing.assert_close(
        ours, own_pass(stock_model(folder), story.source, story.inputs)[0], atol=1e-4, rtol=1e-4
    )
    assert teller.model.heads.order.weight.any() and teller.model.heads.similarity.weight.any()
