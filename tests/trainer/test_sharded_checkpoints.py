"""Checkpoints in shards, which real Ray workers write, check and read, each its own."""

import json
import os
import shutil

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

import longloom
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.storage.locations import remove_folder
from longloom.trainer import tensor_file
from longloom.trainer.plan import plan_run
from longloom.trainer.record import checkpoint, checkpoint_files
from longloom.trainer.record.card import find_model
from longloom.trainer.run_folder import RunFolder
from tests.backbones import make_backbone, stock_model
from tests.samples import begun, losses, tiny_recipe
from tests.servers import S3Server
from tests.trainer.test_engine import EXACT, plain_losses
from tests.training import killed_after

SHARD_BYTES = 10_000
KEYS = EXACT | {"batch": 3, "micro_batch": 1, "steps": 4, "checkpoint_every": 2, "max_tokens": 64}
LORA = {"lora__rank": 2, "weights": "bf16", "activation_checkpointing": True}


def flip_last_byte(file):
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def meet_every_case(recipe, root, bucket, environment):
    os.environ.update(environment, LONGLOOM_NODE_CACHE=str(root / f"node-{dist.get_rank()}"))
    seen = {}

    def case(name, out, prepare=lambda: None, **keys):
        planned = [None]
        if dist.get_rank() == 0:
            prepare()
            planned = [begun(recipe(out, **keys)).recipe]
        dist.broadcast_object_list(planned)
        own = seen[name] = {"written": [], "hashed": []}
        write, hash_file = checkpoint.write_tensors, checkpoint_files.file_sha256
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tensor_file, "SHARD_BYTES", SHARD_BYTES)
            patch.setattr(
                checkpoint, "write_tensors", lambda *a: own["written"].append(a[0].name) or write(*a)
            )
            patch.setattr(
                checkpoint_files, "file_sha256", lambda f: own["hashed"].append(f.name) or hash_file(f)
            )
            run_worker(planned[0], 1)

    def damage():
        shutil.copytree(root / "whole", root / "damaged")
        flip_last_byte(sorted(RunFolder(root / "damaged").checkpoints.folder(4).glob("optimizer-*"))[1])

    case("whole", root / "whole", zero=3)
    case("resumed", root / "resumed", lambda: killed_after(root / "whole", root / "resumed", 2), zero=1)
    case("damaged", root / "damaged", damage, zero=3, steps=5)
    case("adapters", root / "adapters", zero=3, **LORA)
    if bucket:
        for name, keys in (("s3", {}), ("s3-adapters", LORA)):
            case(name, bucket / name, zero=3, **keys)
            case(name, bucket / name, lambda n=name: cut_back(RunFolder(bucket / n)), zero=2, **keys)
    (root / f"seen-{dist.get_rank()}.json").write_text(json.dumps(seen))


def cut_back(run):
    remove_folder(run.checkpoints.folder(4))


@pytest.fixture(scope="module")
def world(shared_ray, corpus, tmp_path_factory, request):
    root = tmp_path_factory.mktemp("sharded")
    backbone = make_backbone("llama", root / "llama")

    def recipe(out, **keys):
        return tiny_recipe(corpus, out, backbone=backbone, validation_limit=3, **KEYS | keys)

    server = request.getfixturevalue("s3_server") if S3Server.program() else None
    bucket, environment = (server.bucket / "sharded", server.environment) if server else (None, {})
    address = bucket and str(bucket)

    def work():
        meet_every_case(recipe, root, address and RunFolder(address).path, environment)

    run_workers(work, Placement(2, 1, "cpu"), root / "error.log")
    return root, recipe, bucket


def seen(world, case, what):
    return [json.loads((world[0] / f"seen-{rank}.json").read_text())[case][what] for rank in (0, 1)]


def shards(folder):
    return sorted(file.name for file in folder.glob("*-of-*.safetensors"))


def test_two_workers_and_a_run_resumed_at_another_stage_match_one_process(world):
    root, recipe, _ = world
    expected = plain_losses(recipe(root / "plain"))
    for name in ("whole", "resumed"):
        assert losses(root / name) == pytest.approx(expected, rel=1e-4)


def test_each_rank_writes_and_checks_its_own_shards(world):
    names = shards(RunFolder(world[0] / "whole").checkpoints.folder(2))
    assert len(names) > 8
    written = seen(world, "whole", "written")
    assert abs(len(written[0]) - len(written[1])) <= 4 and len(written[0] + written[1]) == 2 * (
        len(names) + 1
    )
    checked = [[name for name in own if name in names] for own in seen(world, "resumed", "hashed")]
    assert sorted(checked[0] + checked[1]) == names and abs(len(checked[0]) - len(checked[1])) <= 1


def test_the_sharded_export_opens_in_transformers_and_here(world):
    run = RunFolder(world[0] / "whole")
    assert len(shards(run.model)) > 2 and not list(run.model.glob("optimizer*"))
    ours = longloom.load(run.path, precision="fp32").model.body.network
    torch.testing.assert_close(ours.state_dict(), stock_model(run.model).state_dict(), atol=0, rtol=0)


def test_one_worker_goes_on_from_the_shards_of_two_and_leaves_no_stale_ones(world, corpus, tmp_path):
    root = world[0]
    run = RunFolder(killed_after(root / "whole", tmp_path / "run", 2))
    longloom.train(run.recipe, zero=0, cluster="none", evaluation={"actors": 0}, tracking={"enabled": False})
    assert losses(run.path) == pytest.approx(losses(root / "whole"), rel=1e-4)
    assert run.checkpoints.latest().best_step == 4
    assert [file.name for file in run.model.glob("model*")] == ["model.safetensors"]
    whole = RunFolder(root / "whole").checkpoints.folder(4)
    moments = {name: t for file in whole.glob("optimizer-*") for name, t in load_file(file).items()}
    found = load_file(run.checkpoints.folder(4) / "optimizer.safetensors")
    torch.testing.assert_close(found, moments, atol=1e-5, rtol=1e-3)


def test_a_shard_that_one_rank_finds_damaged_sends_the_run_back(world):
    run = RunFolder(world[0] / "damaged")
    assert (run.checkpoints.root / "step-00000004.damaged-1").exists() and run.checkpoints.steps() == [
        2,
        4,
        5,
    ]
    assert [line["step"] for line in run.metrics.read() if "loss" in line] == [1, 2, 3, 4, 5]
    assert "Skipping the checkpoint of step 4" in " ".join(run.take_worker_warnings())


@pytest.mark.parametrize("stem", ["model", "optimizer"])
def test_planning_skips_a_checkpoint_that_has_lost_a_shard_or_its_end(world, tmp_path, stem):
    run = RunFolder(shutil.copytree(world[0] / "whole", tmp_path / "run"))
    shard = next(run.checkpoints.folder(4).glob(f"{stem}-00002*"))
    if stem == "model":
        shard.write_bytes(shard.read_bytes()[:-4])
    else:
        shard.unlink()
    assert plan_run(world[1](run.path, steps=6)).start.step == 2


def test_a_finished_run_is_checked_in_full(world, tmp_path):
    run = RunFolder(shutil.copytree(world[0] / "whole", tmp_path / "run"))
    flip_last_byte(next(run.checkpoints.folder(4).glob("model-00002*")))
    assert plan_run(world[1](run.path)).start.step == 2


def test_adapters_on_bf16_weights_at_stage_3_match_one_process(world, tmp_path):
    root, recipe, _ = world
    alone = begun(recipe(tmp_path / "alone", **LORA)).run
    longloom.train(alone.recipe, cluster="none", evaluation={"actors": 0}, tracking={"enabled": False})
    assert losses(root / "adapters") == pytest.approx(losses(alone.path), rel=1e-4)
    ours, theirs = (stock_model(run.model).state_dict() for run in (RunFolder(root / "adapters"), alone))
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize(("remote", "local"), [("s3", "whole"), ("s3-adapters", "adapters")])
def test_the_same_holds_in_object_storage(world, s3, remote, local):
    root, _, bucket = world
    run, expected = RunFolder(bucket / remote), RunFolder(root / local)
    assert losses(run.path) == pytest.approx(losses(expected.path), rel=1e-4)
    for folder in (lambda r: r.model, lambda r: r.checkpoints.folder(2)):
        found = (stock_model(find_model(folder(r))).state_dict() for r in (run, expected))
        torch.testing.assert_close(*found, atol=0.01, rtol=0)
    assert (run.model / "adapter" / "adapter_config.json").exists() == (local == "adapters")


def test_in_object_storage_a_node_fetches_only_its_ranks_moments(world, s3):
    names = shards(RunFolder(world[0] / "whole").checkpoints.folder(2))
    fetched = [[file.name for file in (world[0] / f"node-{rank}").rglob("optimizer-*")] for rank in (0, 1)]
    assert all(fetched) and not set(fetched[0]) & set(fetched[1]) & set(names)
