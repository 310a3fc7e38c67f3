"""`ray job submit` on a cluster of several hosts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from longloom.launch.tracking.store import open_store
from longloom.trainer.run_folder import RunFolder
from tests.clusters.runs import assert_same_losses
from tests.hosts import hosts, ray_on
from tests.processes import build_wheel, copy_checkout, titled
from tests.samples import losses

pytestmark = pytest.mark.slow

MODULE = ["python", "-m", "longloom"]
WITNESS = """

def _testify(role):
    import json, os

    with open({record!r}, "a") as record:
        record.write(json.dumps([role, os.environ["LONGLOOM_TEST_HOST"], __file__]) + "\\n")

"""
STUCK_AT_FIRST = """
import pathlib, sys, time
from longloom.launch.ray import actors
from longloom.launch.ray.cluster import ray_cluster

begun = pathlib.Path(sys.argv[1])

class Work:
    def shares(self, count): return [range(1)]
    def evaluator(self): return self
    def marked(self, findings): return findings.found

    def measure(self, indices):
        if not begun.exists():
            begun.touch()
            time.sleep(3600)
        return ["again"]

    def summarise(self, found):
        self.found = found
        return self

def report(done):
    if begun.exists():
        actors.START_SECONDS = int(sys.argv[2])

with ray_cluster(), actors.Actors(1, gpus=1) as pool:
    print("Found", pool.evaluate(Work(), report), flush=True)
"""


@pytest.fixture(scope="module")
def machines():
    with hosts(3) as made:
        yield made


@pytest.fixture(scope="module")
def _cluster(machines, tmp_path_factory):
    with ray_on(machines[:2], tmp_path_factory.mktemp("ray")) as cluster:
        yield cluster


@pytest.fixture
def ray(_cluster):
    """Nodes on the first two machines."""
    _cluster.settle()
    return _cluster


def witnessed_checkout(folder):
    """A copy of the code that records on which hosts, and from which files, it ran. No other copy does."""
    source = copy_checkout(folder / "source")
    hooks = {
        "longloom/__init__.py": "import sys\nif 'train' in sys.argv:\n    _testify('driver')\n",
        "trainer/loop.py": "_train = Loop.train\nLoop.train = lambda *a: _testify('worker') or _train(*a)\n",
    }
    for name, hook in hooks.items():
        with (source / name).open("a") as file:
            file.write(WITNESS.format(record=str(folder / "witnesses")) + hook)
    return source


def witnessed_files(folder, machines):
    """The code's files, given that it ran as the driver and as one worker on each of two hosts."""
    seen = [json.loads(line) for line in (folder / "witnesses").read_text().splitlines()]
    first, second = (machine.address for machine in machines[:2])
    places = sorted((role, address) for role, address, _ in seen)
    assert places == [("driver", first), ("worker", first), ("worker", second)]
    return [Path(file) for _, _, file in seen]


def refusal(job):
    """The output of a job whose command has refused its input."""
    assert job.process.wait() != 0, job.out
    output = job.out + job.err
    assert "exit code 2" in output and "Traceback" not in output, output
    return output


def test_a_checkout_trains_on_two_hosts(ray, machines, runs, oracle, tmp_path):
    out, store = tmp_path / "run", f"sqlite:///{tmp_path}/mlflow.db"
    keys = ["workers=2", "zero=2", "tracking.enabled=true", "evaluation.actors=1", "evaluation.limit=2"]
    command = [*MODULE, *runs["hint"].arguments(out, *keys)]
    with ray.submit(command, witnessed_checkout(tmp_path), {"MLFLOW_TRACKING_URI": store}) as job:
        result = job.result(launcher=True)
    assert_same_losses(out, oracle["hint"])
    assert all("working_dir_files" in file.parts for file in witnessed_files(tmp_path, machines))
    client, _ = open_store(store, "longloom")
    logged = client.get_metric_history(result["mlflow_run"], "loss")
    assert sorted((point.step, point.value) for point in logged) == list(losses(out).items())
    assert client.get_run(result["mlflow_run"]).data.metrics["d-4"] == result["metrics"]["d-4"]


def test_an_installed_wheel_trains_on_two_hosts(ray, machines, runs, oracle, tmp_path):
    out, site, wheel = tmp_path / "run", tmp_path / "site", build_wheel(witnessed_checkout(tmp_path))
    install = ["install", "--no-deps", "--no-index", "--disable-pip-version-check", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    command = [site / "bin" / "longloom", *runs["big-bird"].arguments(out, "workers=2", "zero=3")]
    with ray.submit(command, env={"PYTHONPATH": site}) as job:
        assert job.result(launcher=True)["step"] == 6
    assert_same_losses(out, oracle["big-bird"])
    assert all(file.is_relative_to(site) for file in witnessed_files(tmp_path, machines))


def test_a_run_folder_that_ray_would_delete_is_refused(ray, runs, tmp_path):
    with ray.submit([*MODULE, *runs["hint"].arguments("run")], copy_checkout(tmp_path / "source")) as job:
        assert "Give out as an absolute path" in refusal(job)


def test_a_store_that_ray_would_delete_is_refused(ray, runs, tmp_path):
    command = [*MODULE, *runs["hint"].arguments(tmp_path / "run", "tracking.enabled=true")]
    with ray.submit(command, copy_checkout(tmp_path / "source")) as job:
        assert "Set MLFLOW_TRACKING_URI" in refusal(job)
    assert not (tmp_path / "run").exists()


def test_more_workers_than_the_cluster_holds_are_refused(ray, runs, tmp_path):
    with ray.submit([*MODULE, *runs["hint"].arguments(tmp_path / "run", "workers=3")]) as job:
        output = refusal(job)
    assert "has room for 2" in output and "Waiting" not in output
    assert not (tmp_path / "run").exists()


def test_a_run_folder_that_one_host_cannot_see_is_refused(ray, runs):
    out = ray.head.private / "run"
    with ray.submit([*MODULE, *runs["hint"].arguments(out, "workers=2")]) as job:
        assert "cannot reach" in refusal(job)
    assert losses(ray.head.seen(out)) == {}


def test_a_job_that_is_stopped_saves_its_step(ray, runs, tmp_path):
    out = tmp_path / "run"
    command = [*MODULE, *runs["hint"].arguments(out, "workers=2", "steps=100000", "checkpoint_every=100000")]
    with ray.submit(command, env={"RAY_JOB_STOP_WAIT_TIME_S": 120}) as job:  # Leaving it is `ray job stop`.
        job.wait_until(lambda: losses(out))
    assert RunFolder(out).checkpoints.steps() == [max(losses(out))]


def test_a_job_waits_for_a_node_whose_gpu_its_actor_then_takes(ray, machines, runs, oracle, tmp_path):
    keys = [
        "workers=3",
        "wait_for_nodes=300",
        "evaluation.actors=1",
        "evaluation.gpus=1",
        "evaluation.limit=2",
    ]
    keys.append(f"cache={tmp_path / 'cache'}")  # A new one, which Ray fills.
    with ray.submit([*MODULE, *runs["hint"].arguments(tmp_path / "run", *keys)]) as job:
        job.wait_until(lambda: "Waiting" in job.out)
        try:
            node = ray.add_node(machines[2], gpus=1)
            job.wait_until(lambda: titled(node, "actor"))
            assert job.result(launcher=True)["metrics"]["ppl"] > 1
        finally:
            ray.kill_node(machines[2])
    assert_same_losses(tmp_path / "run", oracle["hint"])


@pytest.mark.parametrize(
    ("replaced", "patience", "ending"),
    [(True, 300, "Found ['again']"), (False, 5, "No GPU came free for an actor within 5 s")],
)
def test_an_actor_whose_gpu_node_dies_moves_or_gives_up(ray, machines, tmp_path, replaced, patience, ending):
    (script := tmp_path / "evaluate.py").write_text(STUCK_AT_FIRST)
    ray.add_node(machines[2], gpus=1)
    with ray.submit(["python", script, tmp_path / "begun", str(patience)]) as job:
        try:
            job.wait_until((tmp_path / "begun").exists)
            if replaced:
                ray.kill_node(machines[2])
                ray.settle()
                ray.add_node(machines[2], gpus=1)
                job.wait_until(lambda: "Found" in job.out)
        finally:
            ray.kill_node(machines[2])
        job.process.wait(timeout=300)
        assert ending in job.out


def test_a_job_goes_on_when_a_dead_node_is_replaced(ray, machines, runs, oracle, tmp_path):
    out = tmp_path / "run"
    keys = ["workers=2", "zero=2", "checkpoint_every=5", "wait_for_nodes=300"]
    with ray.submit([*MODULE, *runs["long"].arguments(out, *keys)]) as job:
        job.wait_until(RunFolder(out).checkpoints.steps)
        ray.kill_node(machines[1])
        reached = max(losses(out))
        ray.add_node(machines[1])
        assert reached < runs["long"].steps, "The run was over before the node died."
        job.result(launcher=True)
        assert "restarted" in job.out
    assert_same_losses(out, oracle["long"])
    assert [line["step"] for line in RunFolder(out).metrics.read() if "loss" in line] == list(oracle["long"])
