import json
import os
import sys
import uuid
from dataclasses import dataclass

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # Tests import MLflow themselves, to read what was logged.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several processes, a file stays in one, and all files that need Ray in the same."""
    with_ray = {item.path for item in items if "shared_ray" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if item.path in with_ray else item.path.stem))


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a `longloom` command in this process."""
    from longloom.launch.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """Commands keep a receipt of each file that they write, which must not land in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _one_thread():
    """As in a worker. Sums round differently on more threads, and tests compare bytes across processes."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared_ray():
    from longloom.launch.ray.cluster import ray_cluster

    with ray_cluster(), pytest.MonkeyPatch.context() as patch:
        # Ray tells of a killed actor seconds later, which would land in the output of some other test.
        patch.setattr("ray._private.worker.print_to_stdstream", lambda *args, **kwargs: None)
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.servers import S3Server

    with S3Server(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def s3(s3_server, node_cache):
    """An empty folder in a real S3 server."""
    return s3_server.bucket / uuid.uuid4().hex[:8]


@pytest.fixture
def node_cache(tmp_path_factory, monkeypatch):
    """A temporary folder of this test's own, and so the place of its node cache."""
    from longloom.storage.node_cache import _opened

    folder = tmp_path_factory.mktemp("node-cache")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    _opened.cache_clear()
    yield folder
    _opened.cache_clear()


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """23 training stories of 1 to 5 sentences in 4 shards, with the teacher's embeddings cached."""
    from longloom.data_shards.corpus.teacher_cache import TeacherCache
    from tests.samples import make_corpus, stories

    made = make_corpus(
        tmp_path_factory.mktemp("corpus"), stories(23), stories(7, 1), stories(9, 2), shard_size=6
    )
    TeacherCache(made, made.teacher).fill(made.shards("train") + made.shards("val"), lambda done, total: None)
    return made


@pytest.fixture(scope="session")
def task(corpus):
    from longloom.trainer.tasks.task import make_task
    from tests.samples import tiny_recipe

    return make_task(tiny_recipe(corpus, "unused"), corpus)


@pytest.fixture(scope="session")
def exported(task, tmp_path_factory):
    """The folder of a small random model, which ends sentences and stories often."""
    from tests.samples import lively_model, save_model

    model = lively_model(task)
    model.body.output.bias[[task.layout.sen, task.layout.dis]] += 3
    model.body.output.bias[task.layout.vocabulary.end] += 2
    return save_model(task, model, tmp_path_factory.mktemp("exported") / "model")


@pytest.fixture(scope="session")
def parallel(tmp_path_factory):
    """A toy translation: 19 training documents, some of them long, and 30 sentences."""
    from tests.samples import make_parallel, toy_documents

    documents, sentences = toy_documents(19, sizes=(2, 3, 25, 31)), toy_documents(30, 1, sizes=(1,))
    held_out = toy_documents(7, 2), toy_documents(9, 3)
    return make_parallel(tmp_path_factory.mktemp("parallel"), documents, sentences, *held_out, shard_size=6)
