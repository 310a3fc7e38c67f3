import json
import sys
from dataclasses import asdict

import pytest

from tests.clusters.runs import Run
from tests.hosts import hosts
from tests.processes import running
from tests.samples import losses


@pytest.fixture(scope="session")
def runs(corpus, parallel):
    return {
        "hint": Run("tiny/hint", str(corpus.path), 6),
        "big-bird": Run("tiny/big-bird", str(parallel.path), 6),
        "long": Run("tiny/hint", str(corpus.path), 100),  # Long enough to be interrupted.
    }


@pytest.fixture(scope="session")
def oracle(runs, tmp_path_factory):
    """Each run's losses by step, from one process with neither Ray nor a launcher."""
    folder = tmp_path_factory.mktemp("oracle")
    wanted = json.dumps({name: asdict(run) for name, run in runs.items()})
    with hosts(1) as (host,):
        command = [*host.prefix, sys.executable, "-m", "tests.clusters.runs", wanted]
        with running(command, folder, RANK="0", LOCAL_RANK="0", WORLD_SIZE="1") as job:
            assert job.process.wait() == 0, job.err
    found = {name: losses(folder / name) for name in runs}
    assert all(list(found[name]) == list(range(1, run.steps + 1)) for name, run in runs.items())
    return found
