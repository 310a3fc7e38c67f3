"""Memory, the cost of resuming and the downloads of each node, at 100 thousand and a million records."""

import json
import os
import random
import socket
import sys
import time

import pytest

from longloom.trainer.checkpoint import CHECKPOINT_FORMAT, MANIFEST
from longloom.trainer.run_folder import RunFolder
from tests.end_to_end.records import training
from tests.processes import running
from tests.samples import WHAT, WHO, make_corpus
from tests.servers import WebServer

pytestmark = pytest.mark.slow

SIZES = (100_000, 1_000_000)
BATCH, LANES, WINDOW = 64, 64, 1000  # The lanes and the window are the defaults.


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """With so many training records, in shards of the default size."""
    chance, sentences = random.Random(0), [f"{who} {what}." for who in WHO for what in WHAT]

    def records(count):
        return ({"prompt": f"Day {n}.", "sentences": chance.choices(sentences, k=4)} for n in range(count))

    return {
        size: make_corpus(tmp_path_factory.mktemp("corpus"), records(size), records(16)) for size in SIZES
    }


def one_worker(corpus, folder, steps):
    """Wall seconds, CPU seconds and peak MiB of a whole command, which is its own worker."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launcher = {
        "RANK": "0",
        "LOCAL_RANK": "0",
        "WORLD_SIZE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
    }
    keys = [f"batch={BATCH}", f"lanes={LANES}", f"shuffle_window={WINDOW}", "hint.similarity_weight=0"]
    keys += ["out=run", f"steps={steps}", "threads=1", "tracking.enabled=false", "evaluation.actors=0"]
    started = time.monotonic()
    with running(training(corpus, *keys), folder, **launcher) as job:
        _, status, usage = os.wait4(job.process.pid, 0)
        assert status == 0 and json.loads(job.out)["step"] == steps, job.err
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def test_resuming_late_takes_no_more_work_or_memory_in_a_larger_corpus(corpora, tmp_path_factory):
    found = {}
    for size, corpus in corpora.items():
        folder, late = tmp_path_factory.mktemp("run"), int(4.9 * size / BATCH)
        one_worker(corpus, folder, steps=1)
        # The data's whole state is the step, so a checkpoint can be given another.
        checkpoints = RunFolder(folder / "run").checkpoints
        manifest = checkpoints.folder(1).rename(checkpoints.folder(late)) / MANIFEST
        content = CHECKPOINT_FORMAT.read(manifest)
        content["progress"] |= {"step": late, "best_step": late}
        CHECKPOINT_FORMAT.write(manifest, content)
        resumes = [one_worker(corpus, folder, steps=late + more) for more in (2, 4, 6)]
        found[size] = tuple(map(min, zip(*resumes, strict=True)))  # Other jobs can only add.
        print(f"{size} records, from step {late}:", "{:.1f} s, {:.1f} CPU s, {:.0f} MiB".format(*found[size]))
    (_, small_work, small_memory), (_, work, memory) = found.values()
    assert memory < 1.2 * small_memory and work < 1.2 * small_work


NODE = f"""
import sys
from longloom.data_shards.corpus import Corpus
from longloom.data_shards.stream import TrainingStream

corpus, rank, lanes = Corpus(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
stream = TrainingStream(corpus, seed=0, batch={BATCH}, lanes=lanes, window={WINDOW})
for step in range(1, corpus.splits["train"] // {BATCH} + 1):
    [draw.neighbour for draw in stream.draws(step, rank, 4)]
"""


# A lane also fetches the shards that it shares with its neighbours. At 1.6 shards a lane, those count.
@pytest.mark.parametrize(
    ("size", "lanes", "most"), [(SIZES[1], 64, 0.4), (SIZES[0], 32, 0.4), (SIZES[0], 64, 0.45)]
)
def test_each_of_four_nodes_fetches_its_share_of_an_epoch(corpora, size, lanes, most, tmp_path):
    corpus, shares = corpora[size], []
    for rank in range(4):
        cache = {"LONGLOOM_NODE_CACHE": str(tmp_path / f"node-{rank}"), "LONGLOOM_NODE_CACHE_GB": "0.15"}
        with WebServer(corpus.path) as web:
            command = [sys.executable, "-c", NODE, web.url, str(rank), str(lanes)]
            with running(command, tmp_path, **cache) as node:
                assert node.process.wait() == 0, node.err
        shares.append(web.sent.total() / size_of(corpus.path))
        assert size_of(tmp_path / f"node-{rank}") <= 0.15e9
    print(f"{size} records in {lanes} lanes:", ", ".join(f"{share:.1%}" for share in shares))
    assert sum(shares) >= 0.99 and max(shares) <= most


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
