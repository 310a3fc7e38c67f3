import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from types import SimpleNamespace

import pytest
import torch

import longloom
from longloom.launch.doctor import cluster, installation, machine


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(socket, "gethostname", lambda: "127.0.0.1")  # No name server is asked.


@pytest.fixture
def doctor(cli):
    """Findings by name, after checking what holds for every report."""

    def run(*arguments):
        outcome = cli("doctor", "--json", *arguments)
        report = json.loads(outcome.out)
        assert "hunter2" not in outcome.out + outcome.err
        assert all(bool(found["remedy"]) == (found["status"] != "ok") for found in report["findings"])
        has_failed = any(found["status"] == "failed" for found in report["findings"])
        assert (outcome.code, report["ok"]) == ((1, False) if has_failed else (0, True))
        return {found["name"]: SimpleNamespace(**found) for found in report["findings"]}

    return run


@contextmanager
def answering(code):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(code if self.path == "/health" else 404)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def refusing():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_sound_machine_passes_with_no_connection_process_or_file(cli, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    monkeypatch.setattr(cluster, "subprocess", None)
    monkeypatch.setenv("RAY_ADDRESS", "local")
    outcome = cli("doctor")
    assert outcome.code == 0, outcome.out
    assert torch.__version__ in outcome.out and "set GLOO_SOCKET_IFNAME" in outcome.out
    assert not attempts and not list(tmp_path.iterdir())


def test_libraries_are_held_to_their_ranges(doctor, monkeypatch):
    def version(name, real=metadata.version):
        if name in ("ray", "mlflow", "nltk"):
            raise metadata.PackageNotFoundError(name)
        return "0.1" if name == "deepspeed" else real(name)

    monkeypatch.setattr(installation.metadata, "version", version)
    monkeypatch.setattr(installation.platform, "python_version", lambda: "3.10.4")
    found = doctor()
    names = ("python", "deepspeed", "nltk", "ray", "mlflow", "torch")
    assert [found[name].status for name in names] == ["failed"] * 3 + ["warning"] * 2 + ["ok"]
    assert "pip install 'deepspeed" in found["deepspeed"].remedy


def test_an_installed_package_reads_its_metadata_and_leaves_out_extras(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(longloom, "__file__", str(tmp_path / "longloom" / "__init__.py"))
    found = doctor()
    assert found["deepspeed"].status == "ok" and "pytest" not in found


def test_it_runs_without_ray_and_mlflow_and_with_a_broken_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open shared object file')")
    program = (
        "import socket, sys; sys.modules.update(ray=None, mlflow=None); "
        "socket.gethostname = lambda: '127.0.0.1'; "
        "from longloom.launch.cli.main import main; main(['doctor', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    found = {finding["name"]: finding for finding in json.loads(done.stdout)["findings"]}
    assert found["devices"]["status"] == "failed" and "libcudnn" in found["devices"]["detail"]
    assert {"python", "memory", "backbone", "tracking"} <= set(found)


def test_gpus_are_listed_and_need_nccl(doctor, monkeypatch):
    card = SimpleNamespace(name="T4", total_memory=16 * 2**30)
    monkeypatch.setattr("longloom.trainer.hardware.gpu_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch, "ones", lambda *shape, dtype, device: torch.full(shape, 1, dtype=dtype))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    monkeypatch.setattr(torch.distributed, "is_backend_available", lambda name: name == "gloo")
    found = doctor()
    assert found["gpu 1"].detail == "T4, 16 GiB, fp32"
    assert (found["gloo"].status, found["nccl"].status) == ("ok", "failed")


def test_a_cramped_machine_gets_warnings(doctor, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text(f"{2**31}\n")
    monkeypatch.setattr(machine, "_CONTAINER_LIMITS", [tmp_path / "limit"])
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda path: SimpleNamespace(free=2**30))
    monkeypatch.setattr(machine.shutil, "which", lambda name: name)
    monkeypatch.setattr("longloom.trainer.hardware.gpu_count", lambda: 0)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("LONGLOOM_NODE_CACHE", str(tmp_path / "limit" / "cache"))
    found = doctor()
    names = ("memory", "working folder", "node cache", "gpu", "backbone", "teacher", "host name")
    assert {name: found[name].status for name in names} == dict.fromkeys(names, "warning")
    assert found["memory"].detail == "2.0 GiB" and "cannot be written" in found["node cache"].detail


def test_a_chosen_interface_makes_up_for_a_loopback_name(doctor, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    assert doctor()["host name"].status == "ok"


@pytest.mark.parametrize(("code", "status"), [(200, "ok"), (401, "warning"), (503, "failed")])
def test_a_tracking_server_is_asked_for_its_health(doctor, monkeypatch, code, status):
    with answering(code) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:hunter2@{address}/")
        found = doctor()["tracking"]
    assert found.status == status and f"http://{address}" in found.detail


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("http://ada:hunter2@{}", "refused"),
        ("postgresql+psycopg://{}/runs?password=hunter2", "refused"),
        ("http://ada:hunter2/x@{}", "no address"),
        ("file:///runs", "no server or database"),
        (f"sqlite:///{os.devnull}/mlflow.db", "cannot be written"),
    ],
)
def test_a_store_out_of_reach_fails_and_keeps_its_password(doctor, monkeypatch, refusing, uri, words):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(refusing))
    found = doctor()["tracking"]
    assert found.status == "failed" and words in found.detail


def test_a_silent_head_fails_in_time(doctor, monkeypatch):
    monkeypatch.setattr(cluster, "_JOIN_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        found = doctor("--timeout", 1)["cluster"]
    assert found.status == "failed" and "did not answer in 1 s" in found.detail


def test_a_node_that_differs_or_is_late_fails(shared_ray, monkeypatch):
    driver, pause = os.getpid(), 0

    def versions():
        if os.getpid() != driver:
            threading.Event().wait(pause)
        return {"longloom": "1", "torch": "2.13" if os.getpid() == driver else "2.11"}

    monkeypatch.setattr(cluster, "_version_reader", lambda: versions)
    _, node = cluster.survey(60)
    assert node.status == "failed" and node.detail.endswith("GiB; torch is 2.11 there and 2.13 here")
    pause = 60
    _, node = cluster.survey(0.1)
    assert node.status == "failed" and "no answer" in node.detail


@pytest.mark.slow
def test_it_joins_a_cluster_and_lists_its_nodes(doctor, shared_ray):
    import ray

    found = doctor("--cluster", ray.get_runtime_context().gcs_address)
    (node,) = (finding for name, finding in found.items() if name.startswith("node 127."))
    assert (found["cluster"].status, node.status) == ("ok", "ok")
    assert node.detail.startswith(f"{ray.cluster_resources()['CPU']:g} CPUs")
    assert f"deepspeed {metadata.version('deepspeed')}" in node.detail


@pytest.mark.slow
def test_a_cluster_that_refuses_fails(doctor, refusing):
    found = doctor("--cluster", refusing)["cluster"]
    assert found.status == "failed" and "refused" in found.detail
