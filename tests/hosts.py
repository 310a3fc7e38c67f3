"""Simulated hosts that can reach one another and nothing else, and a real Ray cluster on them."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from tests.processes import running

BIN = Path(sys.executable).parent
INTERFACE = "eth0"

_SWITCH = ["unshare", "--net", "--map-root-user"]
# With processes of its own, a host shows Ray no other host's raylet, and all of them end with its first.
_MACHINE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
# It reaps orphans, and ends when its input closes, so even a killed pytest leaves no host behind.
_HOLDER = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(); sys.stdin.read()"


def _run(*command):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _entering(pid, *namespaces):
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *namespaces]


@contextmanager
def _held(unshare):
    """The process whose life is that of some new namespaces."""
    command = [*unshare, sys.executable, "-I", "-S", "-u", "-c", _HOLDER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "The namespaces could not be made."
        yield holder.pid


class Host:
    """It shares the machine's files, apart from `private`, which is its home and its temporary folder."""

    def __init__(self, pid, address, private):
        self._pid, self.address, self.private = pid, address, private
        settings = {
            "HOME": private,
            "TMPDIR": private,
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "LONGLOOM_TEST_HOST": address,
        }
        # Entering a mount namespace loses the working folder.
        enter = " ".join(_entering(pid, "--net", "--mount", "--pid"))
        self.prefix = ["sh", "-c", f'exec {enter} env -C "$PWD" "$@"', "sh"]
        self.prefix += [f"{name}={value}" for name, value in settings.items()]

    def run(self, *command):
        """The output of a short command that must succeed."""
        return _run(*self.prefix, *command)

    def seen(self, path):
        """Where a test finds what this host has at a path."""
        return Path(f"/proc/{self._pid}/root{path}")

    def unplug(self):
        self.run("ip", "link", "set", INTERFACE, "down")


def _skip_without_namespaces():
    links = "ip link add bridge0 type bridge && ip link add veth0 type veth peer name veth1"
    probe = [*_SWITCH, *_MACHINE, "sh", "-c", links]
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not tools or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("Network namespaces are not available.")


@contextmanager
def hosts(count):
    """A list of hosts. Their bridge has a namespace of its own, so the machine's network is not touched."""
    _skip_without_namespaces()
    with ExitStack() as stack:
        # Not under TMPDIR, which may be long: Ray's sockets go in here, and their paths are limited.
        private = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="host", dir="/tmp")))
        switch = _entering(stack.enter_context(_held(_SWITCH)), "--net")
        _run(*switch, "ip", "link", "add", "bridge0", "up", "type", "bridge")
        made = []
        for number in range(1, count + 1):
            (first,) = psutil.Process(stack.enter_context(_held([*switch, *_MACHINE]))).children()
            port, host = f"port{number}", Host(first.pid, f"10.77.0.{number}", private)
            _run(*switch, "ip", "link", "add", port, "type", "veth", "peer", INTERFACE, "netns", first.pid)
            _run(*switch, "ip", "link", "set", port, "master", "bridge0", "up")
            host.run("ip", "address", "add", f"{host.address}/24", "dev", INTERFACE)
            for link in ("lo", INTERFACE):
                host.run("ip", "link", "set", link, "up")
            for folder in (private, "/dev/shm"):
                host.run("mount", "-t", "tmpfs", "tmpfs", folder)
            made.append(host)
        yield made


_LIST_NODES = """
import os, sys, urllib.request
token = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
print(urllib.request.urlopen(urllib.request.Request(sys.argv[1], headers=token), timeout=60).read().decode())
"""


class Ray:
    """A cluster with one CPU on each node, so that no two workers can share a host."""

    def __init__(self, head, folder, stack, settings):
        self.head, self._folder, self._stack, self._nodes = head, folder, stack, {}
        self.address, self._job_server = f"{head.address}:6379", "http://127.0.0.1:8265"
        self._settings = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        } | settings

    def _running(self, host, name, *arguments):
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self._folder))
        return running([*host.prefix, "ray", *map(str, arguments)], folder, **self._settings)

    def add_node(self, host, gpus=0):
        """Its GPUs exist only in Ray's books."""
        # Ray's dashboard asks the clouds' metadata addresses unless it finds this file in its home.
        host.seen(host.private / "ray_bootstrap_config.yaml").write_text("{}\n")
        role = ["--head", "--disable-usage-stats"] if host is self.head else [f"--address={self.address}"]
        size = ["--num-cpus=1", f"--num-gpus={gpus}", f"--object-store-memory={100 * 2**20}"]
        start = self._running(host, "node", "start", *role, *size, f"--node-ip-address={host.address}")
        node = self._nodes[host] = self._stack.enter_context(start)
        assert node.process.wait() == 0, node.out + node.err
        return node

    def kill_node(self, host):
        """As a power cut does: all are stopped before any is killed, so none can tell of another's end."""
        node = self._nodes.pop(host)
        while processes := node.processes():
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        end(process)

    def settle(self):
        """Wait until the head knows which nodes are alive. It learns of a death only after a while."""
        token = f"RAY_AUTH_TOKEN={self._settings['RAY_AUTH_TOKEN']}"
        ask = [token, sys.executable, "-I", "-S", "-c", _LIST_NODES, f"{self._job_server}/api/v0/nodes"]
        wanted, deadline = sorted(host.address for host in self._nodes), time.monotonic() + 300
        while True:
            nodes = json.loads(self.head.run(*ask))["data"]["result"]["result"]
            if sorted(node["node_ip"] for node in nodes if node["state"] == "ALIVE") == wanted:
                return
            assert time.monotonic() < deadline, nodes
            time.sleep(1)

    @contextmanager
    def submit(self, command, working_dir=None, env=None):
        """`ray job submit` as a `Job`, whose `out` has both of the command's streams."""
        name = f"job-{secrets.token_hex(4)}"
        options = [f"--address={self._job_server}", f"--submission-id={name}"]
        if working_dir:
            options.append(f"--working-dir={working_dir}")
        if env:
            variables = {variable: str(value) for variable, value in env.items()}
            options.append(f"--runtime-env-json={json.dumps({'env_vars': variables})}")
        with self._running(self.head, name, "job", "submit", *options, "--", *command) as job:
            try:
                yield job
            finally:
                if job.process.poll() is None:  # The job would outlive its submitter, and keep the CPUs.
                    with self._running(self.head, "stop", "job", "stop", options[0], name) as stop:
                        stop.process.wait()


@contextmanager
def ray_on(hosts, folder, **settings):
    """A head and its job server on the first host, and a node on each other. `folder` gets their output."""
    with ExitStack() as stack:
        cluster = Ray(hosts[0], folder, stack, settings)
        for host in hosts:
            cluster.add_node(host)
        cluster.settle()
        yield cluster
