"""Running commands as a user does, and leaving none of their processes behind."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("benchmarks", "configs", "data_shards", "eval", "launch", "trainer")
LONGLOOM = [sys.executable, "-m", "longloom"]
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Job:
    """A command whose descendants are known by a mark in their environment, even when orphaned."""

    def __init__(self, command, folder, **settings):
        self._mark, self._folder = uuid.uuid4().hex, folder
        unset = ("RAY_", "MLFLOW_", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
        # The installed Longloom may be another checkout's.
        inherited["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), inherited.get("PYTHONPATH")]))
        # Renaming a process, as Ray does, would overwrite the environment that others can read.
        environment = inherited | {"LONGLOOM_TEST_JOB": self._mark, "SPT_NOENV": "1"} | settings
        with (folder / "out.txt").open("w") as out, (folder / "err.txt").open("w") as err:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and so would its children.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def out(self):
        return (self._folder / "out.txt").read_text()

    @property
    def err(self):
        return (self._folder / "err.txt").read_text()

    def processes(self):
        found = psutil.process_iter(["environ", "name"])
        return [p for p in found if (p.info["environ"] or {}).get("LONGLOOM_TEST_JOB") == self._mark]

    def wait_until(self, condition):
        while not condition():
            assert self.process.poll() is None, self.out + self.err
            time.sleep(0.05)

    def result(self, launcher=False):
        """What `--json` printed. A launcher writes lines of its own to standard output too."""
        assert self.process.wait() == 0, self.out + self.err
        if not launcher:
            return json.loads(self.out)
        found = json_objects(self.out)
        assert found, self.out + self.err
        return found[-1]


def json_objects(text):
    found = []
    for line in text.splitlines():
        if line.startswith("{"):
            with suppress(ValueError):
                found.append(json.loads(line))
    return found


@contextmanager
def running(*arguments, **settings):
    job = Job(*arguments, **settings)
    try:
        yield job
    finally:
        for process in job.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        job.process.wait()


def open_sockets(process):
    with suppress(psutil.NoSuchProcess):
        return process.net_connections()
    return []


def copy_checkout(target):
    for folder in (*FOLDERS, "longloom"):
        shutil.copytree(
            ROOT / folder, target / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, target)
    return target


def build_wheel(source):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    return next((source / "dist").glob("*.whl"))


def titled(job, role):
    """A job's Ray workers or evaluation actors."""
    title, found = {"worker": ("ray::RayTrainWorker", "ray::LoneWorker"), "actor": "ray::_Actor"}[role], []
    for process in job.processes():
        with suppress(psutil.NoSuchProcess):
            if " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found
