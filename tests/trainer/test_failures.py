"""What goes wrong under two real workers. One group meets every case, as starting one is slow."""

import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load

import longloom
from longloom.data_shards.corpus import Corpus
from longloom.errors import InputError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.plan import plan_run
from longloom.trainer.ranks import AllRanksError
from longloom.trainer.record.checkpoint import MANIFEST
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, losses, tiny_recipe
from tests.servers import S3Server, WebServer, upload

KEYS = {"steps": 6, "checkpoint_every": 3, "zero": 2, "workers": 2, "keep_checkpoints": 9}


def after(steps, action=lambda: True, rank=1):
    """A `stop` function that acts on one rank alone, as the step after `steps` begins."""
    calls = iter(range(10**6))
    return lambda: dist.get_rank() == rank and next(calls) == steps and action()


@contextmanager
def disk_full_beyond(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def meet_every_case(recipes, root, environment):
    os.environ.update(environment)

    def case(name, **options):
        try:
            outcome = run_worker(recipes[name], 1, **options).step
        except AllRanksError as error:
            outcome = f"{'Bad input' if isinstance(error, InputError) else 'Failed'}: {error}"
        with (root / f"rank-{dist.get_rank()}.jsonl").open("a") as file:
            file.write(json.dumps([name, outcome]) + "\n")

    if not (root / "killed-once").exists():
        for name in sorted(recipes.keys() & {"unbroken", "damaged", "s3", "web"}):
            case(name)
        case("unseen", mark=".job-known" if dist.get_rank() == 0 else ".job-of-another-disk")
        case("stopped", stop=after(1))
        case("stopped")
        case("asked", stop=after(3, RunFolder(recipes["asked"].out).ask_to_stop, rank=0))
        # The weights fit and the moments, twice their size, do not; then not even the weights.
        weights = (root / "unbroken" / "model" / "model.safetensors").stat().st_size
        case("full", stop=after(2))
        for size in (weights + 1000, weights // 2, None):
            with disk_full_beyond(size):
                case("full")
        (root / "killed-once").touch()
        case("killed", stop=after(5, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    case("killed")


@pytest.fixture(scope="module")
def world(shared_ray, corpus, tmp_path_factory, request):
    root, environment = tmp_path_factory.mktemp("failures"), {}
    names = ("unbroken", "unseen", "stopped", "asked", "full", "killed")
    recipes = {name: tiny_recipe(corpus, root / name, **KEYS) for name in names}
    copy = Corpus(shutil.copytree(corpus.path, root / "copy"))
    recipes["damaged"] = tiny_recipe(copy, root / "damaged", **KEYS)
    with WebServer(corpus.path, login="me:hush") as web:
        recipes["web"] = tiny_recipe(corpus, root / "web", data=web.url.replace("//", "//me:hush@"), **KEYS)
        if S3Server.program():
            server = request.getfixturevalue("s3_server")
            data, environment = upload(corpus.path, server.bucket / "failures"), server.environment
            recipes["s3"] = tiny_recipe(corpus, server.bucket / "failures-run", data=data, **KEYS)
        recipes = {name: begun(recipe).recipe for name, recipe in recipes.items()}
        (root / "unseen" / ".job-known").touch()
        (copy.path / "train-000002.tar").write_bytes(b"?" * copy.shards("train")[2].size)
        placement = Placement(2, 1, "cpu", restarts=1)
        run_workers(lambda: meet_every_case(recipes, root, environment), placement, root / "error.log")
    return root, recipes


def outcomes(world, name):
    """Of each attempt at a case. Both ranks must have come to the same ones."""
    first, second = ((world[0] / f"rank-{rank}.jsonl").read_text() for rank in (0, 1))
    assert first == second
    return [outcome for case, outcome in map(json.loads, first.splitlines()) if case == name]


def assert_is_the_unbroken_run(world, name):
    run, unbroken = RunFolder(world[1][name].out), RunFolder(world[0] / "unbroken")
    history, expected = (
        [line | {"tokens_per_second": 0} for line in r.metrics.read()] for r in (run, unbroken)
    )
    assert history == expected and len(losses(run.path)) == 6
    for folder in (lambda r: r.checkpoints.folder(6), lambda r: r.model):
        ours, theirs = (load((folder(r) / "model.safetensors").read_bytes()) for r in (run, unbroken))
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_signal_to_one_rank_saves_that_step_and_the_run_goes_on_unchanged(world):
    assert outcomes(world, "stopped") == [2, 6]
    assert RunFolder(world[0] / "stopped").checkpoints.steps() == [2, 3, 6]
    assert_is_the_unbroken_run(world, "stopped")


def test_a_run_cannot_end_on_a_first_checkpoint_that_was_never_validated(world, corpus, tmp_path):
    run = RunFolder(shutil.copytree(world[0] / "stopped", tmp_path / "run"))
    for step in (3, 6):
        shutil.rmtree(run.checkpoints.folder(step))
    with pytest.raises(InputError, match="Give steps=3 or more"):
        plan_run(tiny_recipe(corpus, run.path, **KEYS | {"steps": 2}))


def test_the_driver_can_ask_for_the_same_through_the_run_folder(world):
    assert outcomes(world, "asked") == [4]
    assert RunFolder(world[0] / "asked").checkpoints.latest().step == 4


def test_a_full_disk_stops_every_rank_with_the_last_checkpoint_kept(world):
    stopped, *failures, finished = outcomes(world, "full")
    assert (stopped, len(failures), finished) == (3, 2, 6)
    for message in failures:
        assert message.startswith("Failed: Cannot write the checkpoint") and "step 3 is kept" in message
    assert_is_the_unbroken_run(world, "full")


def test_a_shard_that_is_damaged_after_the_start_stops_every_rank_by_name(world):
    (message,) = outcomes(world, "damaged")
    assert message.startswith("Bad input") and "train-000002.tar was altered" in message


def test_a_run_folder_that_one_rank_does_not_share_is_caught_before_any_step(world):
    (message,) = outcomes(world, "unseen")
    assert "cannot reach the run folder" in message and "Rank 1" in message
    assert not losses(world[0] / "unseen")


def test_ray_train_restarts_the_group_from_the_last_checkpoint(world):
    assert outcomes(world, "killed") == [6]
    assert RunFolder(world[0] / "killed").take_worker_warnings() == [
        "The workers were restarted, and go on from step 3."
    ]
    assert_is_the_unbroken_run(world, "killed")


def test_a_corpus_on_a_web_server_trains_alike_and_its_password_is_stored_nowhere(world):
    assert_is_the_unbroken_run(world, "web")
    files = [file for file in (world[0] / "web").rglob("*") if file.is_file()]
    assert any(file.parent.parent.name == "cache" for file in files)
    assert not [file for file in files if b"hush" in file.read_bytes()]


def test_a_run_in_object_storage_is_the_same_and_serves_every_command(world, corpus, s3, cli, tmp_path):
    assert_is_the_unbroken_run(world, "s3")
    out, local = world[1]["s3"].out, world[0] / "unbroken"
    assert longloom.load(out).generate("Go.") == longloom.load(local).generate("Go.")
    assert cli("generate", out, "Go.", "--json").json == cli("generate", local, "Go.", "--json").json
    assert plan_run(tiny_recipe(corpus, tmp_path / "next", init=out)).recipe.init == out

    run = RunFolder(out)
    (run.checkpoints.folder(6) / "config.json").write_text("{}")
    assert begun(tiny_recipe(corpus, out, **KEYS)).start.step == 3
    assert (run.checkpoints.folder(6).with_suffix(".damaged-1") / MANIFEST).exists()
    assert (
        list(losses(out)) == [1, 2, 3] and json.loads((run.model / "longloom.json").read_text())["step"] == 3
    )
