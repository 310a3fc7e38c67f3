"""Whole jobs on GPUs that exist only in the books of Ray or of a launcher. The work is done on the CPU."""

import json
import socket
import sys
from contextlib import ExitStack

import pytest

from tests.processes import copy_checkout, running

pytestmark = pytest.mark.slow

KEYS = ["steps=2", "checkpoint_every=1", "tracking.enabled=false", "evaluation.limit=2", "tuning.limit=2"]
ON_THE_CPU = '\ndef choose_device(wanted):\n    return torch.device("cpu")\n'
WITNESS = """

def _testify(role):
    import json, os, ray

    seen = {{"role": role, "visible": os.environ.get("CUDA_VISIBLE_DEVICES"), "reserved": ray.get_gpu_ids()}}
    with open({record!r}, "a") as record:
        record.write(json.dumps(seen) + "\\n")
"""
TRAINING_OUTLASTS_AN_EVALUATION = """
def _train(loop, stop, train=Loop.train):
    _testify("worker")
    train(loop, stop)
    while loop.recipe.evaluation.actors and not loop.run.own_evaluations():
        time.sleep(0.2)
Loop.train = _train
"""
EVALUATORS_TESTIFY = """
def _evaluator(request, make=TranslationRequest.evaluator):
    _testify("tuning" if request.model.name == "model" else "following")
    return make(request)
TranslationRequest.evaluator = _evaluator
"""
BESIDE_ANOTHER_JOB = """
import sys
from longloom.launch.ray import cluster
from longloom.launch.cli.main import main

cluster.gpu_count = lambda: 2
with cluster.ray_cluster():
    import ray

    other = ray.remote(num_cpus=0, num_gpus=1)(type("OtherJob", (), {"gpus": lambda self: ray.get_gpu_ids()}))
    job = other.remote()
    assert list(map(str, ray.get(job.gpus.remote()))) == ["0"]
    main(sys.argv[1:])
"""


@pytest.mark.parametrize("actors", [1, 0])
def test_actors_share_their_own_workers_gpu_and_reserve_it_to_tune(parallel, tmp_path, actors):
    source, record = copy_checkout(tmp_path / "source"), tmp_path / "witnesses"
    witness = WITNESS.format(record=str(record))
    for name, hook in {
        "trainer/hardware.py": ON_THE_CPU,
        "trainer/loop.py": witness + TRAINING_OUTLASTS_AN_EVALUATION,
        "eval/evaluators/translations.py": witness + EVALUATORS_TESTIFY,
    }.items():
        with (source / name).open("a") as file:
            file.write(hook)
    keys = [f"data={parallel.path}", f"out={tmp_path}/run", "cluster=auto", f"evaluation.actors={actors}"]
    command = [sys.executable, "-c", BESIDE_ANOTHER_JOB, "train", "tiny/big-bird", *keys, *KEYS]
    with running(command, source, PYTHONPATH=str(source)) as job:
        assert job.process.wait() == 0, job.err
    seen = [json.loads(line) for line in record.read_text().splitlines()]
    assert {found["role"] for found in seen} == {"worker", "tuning", *["following"] * actors}
    assert {found["visible"] for found in seen} == {"1"}
    assert all(found["reserved"] for found in seen if found["role"] == "tuning")


RANK = """
import os, pathlib, sys, time
import psutil, torch
from longloom.launch import job
from longloom.launch.distributed import launched
from longloom.launch.cli.main import main

case, peer = sys.argv[1], pathlib.Path("../peer")
if os.environ["RANK"] == "1":
    peer.write_text(str(os.getpid()))

def tune(*arguments):
    time.sleep(15)  # Time enough for a rank that does not wait to be gone.
    other = int(peer.read_text())
    is_there = psutil.pid_exists(other) and psutil.Process(other).status() != psutil.STATUS_ZOMBIE
    return {"peer_is_there": is_there}

def out_of_memory(*arguments, **options):
    raise torch.OutOfMemoryError("CUDA out of memory.")

def join(recipe, real=launched._join):
    real(recipe)
    return torch.device("cuda", 0)

if case == "tuning":
    job.tune = tune
elif case == "memory":
    launched.run_worker = out_of_memory
else:
    launched._join = join
main(sys.argv[2:])
"""


def two_ranks(case, corpus, folder, *keys):
    """Each rank's exit code, and rank 0's standard output and error."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    keys = [f"data={corpus.path}", f"out={folder}/run", "device=cpu", *KEYS, *keys]
    command = [sys.executable, "-c", RANK, case, "train", "tiny/big-bird", *keys, "--json"]
    with ExitStack() as stack:
        jobs = []
        for rank in "01":
            (folder / rank).mkdir()
            own = {"RANK": rank, "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}
            jobs.append(stack.enter_context(running(command, folder / rank, **place, **own)))
        return [job.process.wait() for job in jobs], jobs[0].out, " ".join(jobs[0].err.split())


def test_under_a_launcher_every_rank_stays_until_rank_zero_has_tuned(parallel, tmp_path):
    codes, out, err = two_ranks("tuning", parallel, tmp_path)
    assert codes == [0, 0], err
    assert json.loads(out)["metrics"]["peer_is_there"]


def test_under_a_launcher_running_out_of_gpu_memory_names_micro_batch(parallel, tmp_path):
    codes, _, err = two_ranks("memory", parallel, tmp_path)
    assert codes == [1, 1] and "Lower micro_batch" in err and "Traceback" not in err, err


def test_under_a_launcher_idle_gpus_are_refused(parallel, tmp_path):
    codes, _, err = two_ranks("idle", parallel, tmp_path, "batch=2")
    assert codes == [2, 2] and "1 of the 2 GPUs get no sample" in err, err
    assert not (tmp_path / "run").exists()
