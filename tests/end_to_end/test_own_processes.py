"""Commands that start a Ray or a server of their own, run as a user runs them."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from longloom.data_shards.teacher import DEFAULT_TEACHER, fetch_teacher
from longloom.launch.tracking.store import open_store
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import training
from tests.processes import LONGLOOM, LOOPBACK_ONLY, open_sockets, running, titled
from tests.samples import losses


@pytest.fixture
def isolated():
    """The prefix that gives a command a network with nothing but loopback."""
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        pytest.skip("Network namespaces are not available.")
    return LOOPBACK_ONLY


@pytest.mark.slow
def test_a_run_listens_on_loopback_and_ctrl_c_leaves_no_process(corpus, tmp_path):
    with running(training(corpus, "out=run", "steps=100000"), tmp_path) as job:
        job.wait_until(RunFolder(tmp_path / "run").checkpoints.steps)
        sockets = [found for process in job.processes() for found in open_sockets(process)]
        listening = {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN}
        assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
        assert any("ray::" in " ".join(process.cmdline()) for process in job.processes())
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.process.wait(120) == 130, job.err
        assert job.processes() == [] and "Traceback" not in job.err


@pytest.mark.slow
def test_a_dead_worker_ends_the_run_with_a_message(corpus, tmp_path):
    command = training(corpus, "out=run", "workers=2", "steps=100000", "evaluation.actors=0", "restarts=0")
    with running(command, tmp_path) as job:
        job.wait_until(RunFolder(tmp_path / "run").checkpoints.steps)
        titled(job, "worker")[0].kill()
        assert job.process.wait(120) == 1
        assert job.processes() == [] and "error.log" in job.err and "Traceback" not in job.err
    assert (tmp_path / "out.txt").read_text() == ""
    assert "--- worker-" in (tmp_path / "run" / "error.log").read_text()


@contextmanager
def traced_demo(isolated, folder):
    """The demo in a new home with its models cached. Afterwards, all that it addressed must be loopback."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed.")
    find_backbone("facebook/bart-base")
    fetch_teacher(DEFAULT_TEACHER)
    (folder / "home").mkdir()
    # With -D the tracer stands aside, so the demo is our child and its leftovers would be seen.
    trace = [
        "strace",
        "-DD",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-o",
        "trace.txt",
    ]
    settings = {"HOME": str(folder / "home"), "HF_HUB_CACHE": HF_HUB_CACHE}
    with running([*isolated, *trace, *LONGLOOM, "demo", "--json"], folder, **settings) as job:
        yield job
        assert [process for process in job.processes() if process.info["name"] != "strace"] == []
        psutil.wait_procs(job.processes(), timeout=30)
        assert "Traceback" not in job.err
    pattern = r'port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    targets = set(re.findall(pattern, (folder / "trace.txt").read_text(errors="replace")))
    loopback = re.compile(r"(::ffff:)?127\.|::1$")
    assert len(targets) >= 3  # The trace has seen at least Ray's server, its node and a worker.
    assert {(port, host) for port, host in targets if port == "53" or not loopback.match(host)} == set()


@pytest.mark.slow
def test_the_demo_attempts_no_outside_connection_and_leaves_no_process(isolated, tmp_path):
    with traced_demo(isolated, tmp_path) as job:
        result = job.result()
    assert result["metrics"]["ppl"] < 100 and all(text.count(".") >= 2 for text in result["texts"])


@pytest.mark.slow
def test_nor_does_it_after_ctrl_c(isolated, tmp_path):
    with traced_demo(isolated, tmp_path) as job:
        job.wait_until(lambda: losses(tmp_path / "runs" / "demo" / "post-train"))
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.process.wait(120) == 130, job.err


@pytest.mark.slow
def test_ui_serves_the_store_on_loopback(tmp_path):
    open_store(f"sqlite:///{tmp_path}/mlflow.db", "mine")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listed():
        with suppress(OSError):
            url = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/search?max_results=9"
            return b'"mine"' in urllib.request.urlopen(url, timeout=30).read()

    with running([*LONGLOOM, "ui", "--port", str(port)], tmp_path) as job:
        job.wait_until(listed)
        sockets = [connection for process in job.processes() for connection in open_sockets(process)]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
        os.killpg(job.process.pid, signal.SIGINT)
        job.process.wait(120)
        assert psutil.wait_procs(job.processes(), timeout=30)[1] == []


@pytest.mark.slow
def test_train_joins_the_cluster_that_it_is_given(isolated, corpus, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/"}
    settings = quiet | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_TOKEN": uuid.uuid4().hex}
    settings |= {
        "HOME": str(tmp_path),
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "RAY": str(Path(sys.executable).with_name("ray")),
    }
    head = '"$RAY" start --head --port 6391 --num-cpus 2 --include-dashboard false >&2 && exec "$@"'
    command = training(corpus, "out=run", "workers=2", "cluster=127.0.0.1:6391", "precision=auto")
    with running([*isolated, "sh", "-c", head, "sh", *command], tmp_path, **settings) as job:
        assert job.result()["metrics"]["ppl"] > 1
        assert "Starting Ray on this machine" not in job.err
        assert "raylet" in [process.name() for process in job.processes()], "The user's cluster must stay up."


def test_generate_prints_a_story_that_the_locale_cannot_hold(exported):
    command = [*LONGLOOM, "generate", exported, "Go."]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert done.returncode == 0 and b"\\ufffd" in done.stdout  # A random model writes broken UTF-8.
