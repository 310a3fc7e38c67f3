import os
import subprocess
import sys
import threading

import pytest

from longloom.errors import InputError, RunError
from longloom.storage import lease
from longloom.trainer.record.checkpoint import Progress
from longloom.trainer.run_folder import RunFolder
from tests.samples import begun, tiny_recipe


@pytest.fixture(params=["disk", "disk with local locks", "s3"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.1)
    if request.param == "disk with local locks":
        monkeypatch.setattr(lease, "_NODE_LOCAL_LOCKS", {"rw"})  # An option of every mount that is written.
    return RunFolder(request.getfixturevalue("s3") if request.param == "s3" else tmp_path)


def test_a_second_job_is_refused_until_the_first_lets_go(run):
    assert not lease.is_held(run.lock("driver"))
    with run.lease("driver"), run.lease("worker"):
        assert lease.is_held(run.lock("driver"))
        with pytest.raises(InputError, match="Another job is writing"), run.lease("driver"):
            pass
    assert not lease.is_held(run.lock("driver"))


def test_of_jobs_that_start_at_once_exactly_one_gets_in(run):
    start, decided, outcomes = threading.Barrier(4), threading.Barrier(4), []

    def contend():
        start.wait()
        try:
            with run.lease("driver"):
                outcomes.append("in")
                decided.wait(60)
        except InputError:
            outcomes.append("refused")
            decided.wait(60)

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["in", "refused", "refused", "refused"]


def test_a_killed_job_loses_its_lease(run):
    code = f"""
from longloom.storage.locations import locate
from longloom.storage import lease
lease._BEAT_SECONDS = 0.1
lease._NODE_LOCAL_LOCKS = {lease._NODE_LOCAL_LOCKS}
with lease.lease(locate({str(run.lock("driver"))!r})):
    input("held\\n")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"held\n" and lease.is_held(run.lock("driver"))
        job.kill()
    with run.lease("driver"):
        assert lease.is_held(run.lock("driver"))


def test_a_job_that_was_taken_for_dead_commits_nothing(s3):
    run = RunFolder(s3)

    def overtaken(folder):
        (folder / "weights").touch()
        (run.lock("worker") / "2").write_text("another job")

    with run.lease("worker"), pytest.raises(RunError, match="taken over"):
        run.checkpoints.commit(Progress(1, 1), overtaken)
    assert run.checkpoints.steps() == []


def test_nor_does_it_rewind_its_successors_run(corpus, s3):
    plan = begun(tiny_recipe(corpus, s3))
    plan.run.checkpoints.commit(Progress(5, 5), lambda folder: (folder / "weights").touch())
    with plan.run.lease("driver"):
        (plan.run.lock("driver") / "2").write_text("another job")
        for write in (lambda: plan.begin("late"), plan.run.recover, lambda: plan.run.export(5)):
            with pytest.raises(RunError, match="taken over"):
                write()
    assert plan.run.checkpoints.steps() == [5] and '"late"' not in plan.run.identity.read_text()


def test_a_lock_follows_the_umask(tmp_path):
    before = os.umask(0o007)
    try:
        with lease.lease(tmp_path / "lock"):
            assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o660
    finally:
        os.umask(before)
