"""The `deepspeed` launcher and `torchrun` on two hosts that have no Ray."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from longloom.trainer.run_folder import RunFolder
from tests.clusters.runs import assert_same_losses
from tests.hosts import hosts
from tests.processes import ROOT, json_objects, running
from tests.samples import losses

pytestmark = pytest.mark.slow


@pytest.fixture
def pair():
    with hosts(2) as made:
        yield made


def deepspeed(pair, rank, folder):
    (folder / "hostfile").write_text("".join(f"{host.address} slots=1\n" for host in pair))
    place = ["--node_rank", str(rank), "--master_addr", pair[0].address]
    return ["deepspeed", "--hostfile", "hostfile", "--no_ssh", *place, "--module"]


def torchrun(pair, rank, folder):
    return ["torchrun", "--nnodes", "2", "--node-rank", str(rank), "--master-addr", pair[0].address, "-m"]


@contextmanager
def launched(launcher, pair, folder, arguments, module="longloom"):
    """A job on each host."""
    (folder / "sitecustomize.py").write_text("import sys\n\nsys.modules['ray'] = None\n")
    path = os.pathsep.join([str(folder), str(ROOT)])
    with ExitStack() as stack:
        jobs = []
        for rank, host in enumerate(pair):
            own = folder / f"host-{rank}"
            own.mkdir()
            command = [*host.prefix, *launcher(pair, rank, own), module, *arguments]
            jobs.append(stack.enter_context(running(command, own, PYTHONPATH=path)))
        yield jobs


def failure(launcher, job):
    """The command's exit code and its standard error."""
    code = job.process.wait(600)
    if launcher is deepspeed:
        return code, job.err
    # torchrun exits with 1 whatever the command's code, which it reports before a traceback of its own.
    own, _, report = job.err.partition("failed (exitcode: ")
    assert code and report, job.err
    return int(report.partition(")")[0]), own


@pytest.mark.parametrize(
    ("launcher", "name", "zero"), [(deepspeed, "hint", 3), (deepspeed, "big-bird", 2), (torchrun, "hint", 1)]
)
def test_two_hosts_train_as_one_process_does(launcher, name, zero, pair, runs, oracle, tmp_path):
    out = tmp_path / "run"
    with launched(launcher, pair, tmp_path, runs[name].arguments(out, f"zero={zero}")) as (first, second):
        first.wait_until(lambda: losses(out) or second.process.poll())
        assert second.process.wait() == 0, second.err + first.err
        assert first.result(launcher=True)["step"] == 6
    assert len(json_objects(first.out)) == 1 and json_objects(second.out) == []
    assert "Workers: 2" in first.err
    assert_same_losses(out, oracle[name])


@pytest.mark.parametrize("launcher", [deepspeed, torchrun])
def test_a_users_task_and_objective_train_on_two_hosts(launcher, cli, pair, runs, tmp_path):
    own = ["task=tests.plugins.own_code:Backwards", "objectives=tests.plugins.own_code:ParityProbe"]
    assert cli(*runs["hint"].arguments(tmp_path / "alone", *own, "cluster=none")).json["step"] == 6
    out = tmp_path / "run"
    with launched(launcher, pair, tmp_path, runs["hint"].arguments(out, *own, "zero=3")) as (first, second):
        assert second.process.wait() == 0, second.err + first.err
        assert first.result(launcher=True)["metrics"]["loss_parity_probe"] > 0
    assert_same_losses(out, losses(tmp_path / "alone"))


@pytest.mark.parametrize("launcher", [deepspeed, torchrun])
def test_a_run_folder_that_one_host_cannot_see_is_refused(launcher, pair, runs, tmp_path):
    out = pair[0].private / "run"
    with launched(launcher, pair, tmp_path, runs["hint"].arguments(out)) as jobs:
        for job in jobs:
            code, err = failure(launcher, job)
            assert code == 2 and "cannot reach" in err and "Traceback" not in err, err
    assert losses(pair[0].seen(out)) == {}


def test_torchrun_restarts_a_killed_worker_though_the_masters_name_is_loopback_to_itself(
    pair, runs, oracle, tmp_path
):
    def elastic(pair, rank, folder):
        master = "127.0.1.1" if rank == 0 else pair[0].address  # As a host's own name resolves on Debian.
        place = ["--node-rank", str(rank), "--master-addr", master]
        return ["torchrun", "--nnodes", "2", *place, "--max-restarts", "1", "-m"]

    out = tmp_path / "run"
    with launched(elastic, pair, tmp_path, runs["long"].arguments(out, "checkpoint_every=5")) as (
        first,
        second,
    ):
        first.wait_until(RunFolder(out).checkpoints.steps)
        next(process for process in second.processes() if "RANK" in process.environ()).kill()
        assert first.result(launcher=True)["step"] == runs["long"].steps
    assert "lost contact" in first.err and "Training from step" in first.err
    assert_same_losses(out, oracle["long"])


def test_an_unplugged_host_ends_the_run_on_both(pair, runs, tmp_path):
    out = tmp_path / "run"
    arguments = runs["hint"].arguments(out, "steps=100000", "zero=2", "peer_timeout=20")
    with launched(deepspeed, pair, tmp_path, arguments) as jobs:
        jobs[0].wait_until(lambda: losses(out) or jobs[1].process.poll())
        assert losses(out), jobs[1].err
        pair[1].unplug()
        for job in jobs:
            code, err = failure(deepspeed, job)
            assert code == 1 and "lost contact" in err and "Traceback" not in err, err
