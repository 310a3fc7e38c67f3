"""`prepare` deletes only what a manifest lists, and not while a job reads it."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from longloom.data_shards.corpus import Corpus

READER = """
import sys
from longloom.data_shards.corpus.in_use import reading
from longloom.storage.locations import locate
with reading(locate(sys.argv[1])):
    print("reading", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def prepare(cli, tmp_path):
    file = tmp_path / "stories.csv"
    rows = (f"Day {n} began.,We ran {n} miles. It fell {n * 7} times.\n" for n in range(30))
    file.write_text("prompt,story\n" + "".join(rows))
    return lambda out, *options: cli("prepare", "stories", file, "--out", out, "--split=1/0/0", *options)


@pytest.fixture(params=["path", "s3"])
def out(request, tmp_path):
    return tmp_path / "c" if request.param == "path" else request.getfixturevalue("s3")


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr("longloom.storage.lease._BEAT_SECONDS", 0.2)


def put(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("Mine.")
    return file


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("options", [(), ("--overwrite", "--shard-size=30")])
def test_files_that_no_manifest_lists_are_kept(prepare, out, options):
    assert prepare(out, "--shard-size=10").code == 0
    mine = [put(out / name) for name in ("test-2024.tar", "cache/notes.txt", ".preparing-notes/a.txt")]
    assert prepare(out, "--shard-size=10", *options).code == 0
    assert [file.read_bytes() for file in mine if file.exists()] == [b"Mine."] * 3
    assert (out / "train-000002.tar").exists() == (not options)


def test_a_file_that_has_a_new_shards_name_is_kept(prepare, out):
    assert prepare(out).code == 0
    mine, before = put(out / "train-000001.tar"), Corpus(out).fingerprint
    refused = prepare(out, "--shard-size=10", "--overwrite")
    assert mine.read_bytes() == b"Mine." and Corpus(out).fingerprint == before
    assert refused.code == 2 and "train-000001.tar" in refused.err.replace("\n", "")


def test_the_caches_of_the_old_corpus_go_with_it(prepare, tmp_path):
    from longloom.data_shards.corpus.teacher_cache import TeacherCache

    assert prepare(tmp_path / "c").code == 0
    old = Corpus(tmp_path / "c")
    TeacherCache(old, old.teacher).fill(old.shards("train"), lambda done, total: None)
    mine = put(old.path / "cache" / "notes.txt")
    assert prepare(old.path, "--shard-size=10", "--overwrite").code == 0
    assert list((old.path / "cache").rglob("*")) == [mine]


def test_a_replacement_that_broke_off_is_finished_by_the_same_command(prepare, tmp_path, monkeypatch):
    out, replace = tmp_path / "c", Path.replace
    assert prepare(out, "--shard-size=10").code == 0
    mine = put(out / "test-2024.tar")

    def fail(path, target):
        if target == out / "manifest.json":
            raise OSError(errno.EIO, "Input/output error")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        assert prepare(out, "--overwrite").code == 1
    assert prepare(out, "--overwrite").code == 0
    assert names(out) == {"manifest.json", "train-000000.tar", "train-000000.idx", mine.name}


def test_a_corpus_is_replaced_only_once_its_last_reader_has_ended(prepare, out, quick_leases):
    from longloom.data_shards.corpus.in_use import reading

    assert prepare(out).code == 0
    before = Corpus(out).fingerprint
    with reading(out):
        with reading(out):
            assert prepare(out).code == 0  # The same corpus again harms nobody.
        refused = prepare(out, "--shard-size=10", "--overwrite")
        assert refused.code == 2 and "A job is reading" in refused.err
        assert Corpus(out).fingerprint == before and len(list(Corpus(out).records("train"))) == 30
    assert prepare(out, "--shard-size=10", "--overwrite").code == 0
    assert Corpus(out).fingerprint != before and ".readers" not in names(out)


def test_a_job_that_starts_while_the_new_corpus_is_built_is_seen(prepare, out, quick_leases, tmp_path):
    from contextlib import ExitStack

    from longloom.data_shards.corpus.in_use import reading
    from longloom.data_shards.prepare.stories import prepare_stories
    from longloom.errors import InputError

    assert prepare(out).code == 0
    before = Corpus(out).fingerprint
    with ExitStack() as jobs, pytest.raises(InputError, match="A job is reading"):
        prepare_stories(
            [tmp_path / "stories.csv"],
            out,
            overwrite=True,
            progress=lambda *_: jobs.enter_context(reading(out)),
        )
    assert Corpus(out).fingerprint == before


def test_a_killed_job_does_not_block(prepare, out, request):
    assert prepare(out).code == 0
    command = [sys.executable, "-c", READER, str(out)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "reading\n"
            assert prepare(out, "--shard-size=10", "--overwrite").code == 2
        finally:
            job.kill()
    request.getfixturevalue("quick_leases")
    assert prepare(out, "--shard-size=10", "--overwrite").code == 0 and ".readers" not in names(out)


def test_reading_writes_nothing_into_a_corpus_that_may_be_read_only(prepare, tmp_path):
    from longloom.data_shards.corpus.in_use import reading

    out = tmp_path / "c"
    assert prepare(out).code == 0
    before = {path: path.stat().st_mtime_ns for path in (out, *out.iterdir())}
    with reading(out):
        assert {path: path.stat().st_mtime_ns for path in (out, *out.iterdir())} == before


def test_a_file_system_without_locks_is_guarded_by_leases(prepare, tmp_path, quick_leases, monkeypatch):
    from longloom.data_shards.corpus.in_use import reading

    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    out = tmp_path / "c"
    assert prepare(out).code == 0
    with reading(out):
        assert "A job is reading" in prepare(out, "--shard-size=10", "--overwrite").err
    assert prepare(out, "--shard-size=10", "--overwrite").code == 0 and ".readers" not in names(out)


def test_train_keeps_its_corpus_from_being_replaced(cli, prepare, tmp_path, monkeypatch):
    from longloom.data_shards.prepare.stories import prepare_stories
    from longloom.errors import InputError, RunError

    out, refusals = tmp_path / "c", []
    assert prepare(out, "--split=8/1/1").code == 0

    def replace_and_end_the_job(*_):
        try:
            prepare_stories([tmp_path / "stories.csv"], out, shard_size=2, overwrite=True)
        except InputError as error:
            refusals.append(error)
        raise RunError("No workers are needed.")

    monkeypatch.setattr("longloom.launch.job.checked_plan", replace_and_end_the_job)
    assert cli("train", "tiny/hint", f"data={out}", f"out={tmp_path / 'run'}").code == 1 and refusals


def test_a_run_goes_on_when_its_replaced_corpus_is_prepared_again(prepare, tmp_path):
    from longloom.errors import InputError
    from longloom.trainer.plan import plan_run
    from tests.samples import begun, tiny_recipe

    def recipe(corpus):
        return tiny_recipe(Corpus(tmp_path / corpus), tmp_path / "run", hint__similarity_weight=0)

    assert prepare(tmp_path / "c").code == 0
    begun(recipe("c"))
    assert prepare(tmp_path / "c", "--shard-size=10", "--overwrite").code == 0
    with pytest.raises(InputError, match=r"(?i)prepare"):
        plan_run(recipe("c"))
    assert prepare(tmp_path / "again").code == 0
    assert plan_run(recipe("again")).corpus.path.name == "again"


def test_evaluate_keeps_its_corpus_from_being_replaced(cli, prepare, exported, tmp_path, monkeypatch):
    from longloom.data_shards.prepare.stories import prepare_stories
    from longloom.errors import InputError
    from longloom.launch.evaluation import stored_model

    out, evaluate_here, refusals = tmp_path / "c", stored_model.evaluate_here, []
    assert prepare(out, "--split=8/1/1").code == 0

    def replace_meanwhile(*arguments):
        try:
            prepare_stories([tmp_path / "stories.csv"], out, shard_size=2, overwrite=True)
        except InputError as error:
            refusals.append(error)
        return evaluate_here(*arguments)

    monkeypatch.setattr(stored_model, "evaluate_here", replace_meanwhile)
    assert cli("evaluate", exported, out, "--actors=0", "--metrics=ppl").code == 0 and refusals
