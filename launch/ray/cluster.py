"""Starting a private Ray that talks to loopback alone, or joining the user's cluster."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from longloom.errors import InputError, first_line
from longloom.launch.distributed.process_group import loopback_only
from longloom.launch.process_state import restoring_environment
from longloom.launch.ray.capacity import await_room
from longloom.launch.ray.lean_node import LEAN_SETTINGS, lean_node
from longloom.launch.resources import NO_CLUSTER, cluster_address, cores, most_local_workers
from longloom.progress import waiting
from longloom.trainer.hardware import gpu_count

log = logging.getLogger(__name__)

_OBJECT_STORE_BYTES = 200 * 2**20  # Batches and weights never pass through Ray.
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # A head reports once even with statistics off.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@dataclass(frozen=True)
class Cluster:
    private: bool
    logs: Path | None = None

    def has_gpus(self) -> bool:
        import ray

        return bool(ray.cluster_resources().get("GPU"))

    def threads(self, processes: int) -> int:
        """This machine's cores are shared out. On a cluster, a process gets one unless the recipe asks."""
        return max(1, cores() // max(processes, 1)) if self.private else 1

    def check_capacity(
        self, workers: int, threads: int, on_gpus: bool, actors: int = 0, actor_gpus: float = 0, wait: int = 0
    ) -> None:
        await_room(workers, threads, on_gpus, actors, actor_gpus, 0 if self.private else wait)


def is_connected() -> bool:
    """Whether the calling program has joined or started Ray itself."""
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def ray_cluster(named: str | None = None) -> Iterator[Cluster]:
    """Ray, connected. A connection that the calling program has made already is used and left open."""
    if named == NO_CLUSTER:
        raise InputError(
            "This work needs Ray, so the cluster cannot be none. Leave it out to start Ray on this machine."
        )
    address = cluster_address(named)
    with restoring_environment():
        for name, value in _QUIET.items():
            os.environ.setdefault(name, value)
        if address is None:
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Read at import; 0 is loopback.
        import ray

        if ray.is_initialized():
            yield Cluster(private=False)
            return
        if address is None:
            os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Else Ray stores one in ~/.ray.
        if "RAY_AUTH_TOKEN" in os.environ:
            # A private name. Ray remembers the token of an earlier connection, which may have been another.
            ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
        connection = _private_ray() if address is None else _joined_ray(address)
        # Ray reports a dead process on standard output, which belongs to the result.
        with _restoring_sigterm(), redirect_stdout(sys.stderr), connection as cluster:
            yield cluster


@contextmanager
def _joined_ray(address: str) -> Iterator[Cluster]:
    import ray

    try:
        if address != "auto":
            # Ray itself would try for many minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if place.scheme or not place.port:
                raise ValueError("it is not of the form HOST:PORT")
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        with _own_sigterm(), waiting("Joining the cluster"):
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        reason = first_line(error)
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {reason}. Give its head's HOST:PORT, "
            "and its token in RAY_AUTH_TOKEN."
        ) from None
    try:
        yield Cluster(private=False)
    finally:
        ray.shutdown()


@contextmanager
def _private_ray() -> Iterator[Cluster]:
    import ray

    log.info("Starting Ray on this machine.")
    # Not under TMPDIR if it is long: Ray's sockets go in here, and their paths are limited to 107 bytes.
    scratch = Path(tempfile.mkdtemp(prefix="loom", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp"))
    # Should Ray ever start its dashboard all the same, that asks the clouds' metadata addresses unless it
    # finds this file in its home.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    home = str(Path.home())
    for name, value in LEAN_SETTINGS.items():
        os.environ.setdefault(name, value)
    strangers = set(psutil.Process().children(recursive=True))
    try:
        try:
            os.environ["HOME"] = str(scratch)
            with _own_sigterm(), waiting("Starting Ray"), lean_node({"HOME": home, **loopback_only()}):
                ray.init(
                    address="local",
                    num_cpus=most_local_workers(),
                    num_gpus=gpu_count(),
                    object_store_memory=_OBJECT_STORE_BYTES,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    _temp_dir=str(scratch),
                )
        finally:
            os.environ["HOME"] = home
        yield Cluster(private=True, logs=scratch / "session_latest" / "logs")
    finally:
        with _undisturbed(), waiting("Stopping Ray"):
            # Listed first, because Ray's workers are no longer our descendants once their parent is gone.
            started = set(psutil.Process().children(recursive=True)) - strangers
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=2)
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _restoring_sigterm() -> Iterator[None]:
    """Where there is no handler of ours, Ray's ends the block in good order. It would then stay for good."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """Keep Ray from replacing our handler, and start its processes deaf to SIGTERM.

    A scheduler sends it to every process of a job, and Ray must last until the checkpoint is saved.
    """
    handler = signal.getsignal(signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
