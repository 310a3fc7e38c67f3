"""Run folders and node caches on file systems whose locks are missing, or hold on one node only."""

import errno
import fcntl
import shutil
from types import SimpleNamespace

import psutil
import pytest

from longloom.errors import InputError
from longloom.storage.node_cache import NodeCache
from longloom.trainer import run_folder
from longloom.trainer.run_folder import RunFolder


@pytest.fixture(autouse=True)
def _quick_heartbeat(monkeypatch):
    monkeypatch.setattr(f"{run_folder.lease.__module__}._BEAT_SECONDS", 0.1)


@pytest.fixture
def no_flock(monkeypatch):
    """As on Lustre mounted with `noflock`."""

    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_without_flock_a_job_that_died_on_another_host_loses_the_folder(no_flock, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "another-host")
        with RunFolder(tmp_path / "live").lease("driver"):
            remains = RunFolder(shutil.copytree(tmp_path / "live", tmp_path / "run"))
    with remains.lease("driver"), pytest.raises(InputError, match="Another job"), remains.lease("driver"):
        pass


def test_without_flock_a_run_that_comes_to_nothing_leaves_nothing(no_flock, cli, tmp_path):
    assert "nowhere" in cli("train", "tiny/hint", "data=nowhere", f"out={tmp_path / 'run'}").err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("option", ["localflock", "local_lock=all"])
def test_where_a_lock_holds_on_one_node_a_job_on_another_is_refused(option, tmp_path, monkeypatch):
    mounts = [SimpleNamespace(mountpoint=str(tmp_path.resolve()), opts=f"rw,{option},lazystatfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # Each job is granted its own node's lock.
    run = RunFolder(tmp_path / "run")
    with run.lease("driver"), pytest.raises(InputError, match="Another job"), run.lease("driver"):
        pass


def test_a_node_cache_without_flock_is_refused_at_once(no_flock, tmp_path):
    with pytest.raises(InputError, match=r"no locks.*LONGLOOM_NODE_CACHE"):
        NodeCache(tmp_path, most_bytes=10)
