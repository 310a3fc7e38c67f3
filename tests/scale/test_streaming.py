"""Memory, the cost of resuming and the downloads of each node, at 100 thousand and a million records."""

import json
import random
import socket
import sys

import pytest

from longloom.trainer.record.checkpoint import CHECKPOINT_FORMAT, MANIFEST
from longloom.trainer.run_folder import RunFolder
from tests.processes import running
from tests.samples import WHAT, WHO, make_corpus
from tests.scale.counted import COUNTED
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
    """The calls and the peak MB of a whole command, which is its own worker."""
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
    command = [*COUNTED, "train", "tiny/hint", f"data={corpus.path}", "device=cpu", *keys, "--json"]
    with running(command, folder, **launcher) as job:
        assert job.process.wait() == 0, job.err
    result, used = map(json.loads, job.out.splitlines())
    assert result["step"] == steps
    return used["calls"], used["peak_mb"]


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
        found[size] = one_worker(corpus, folder, steps=late + 2)
        print(f"{size} records, from step {late}:", "{:,} calls, {:.0f} MB".format(*found[size]))
    (small_work, small_memory), (work, memory) = found.values()
    assert memory < 1.2 * small_memory
    assert work - small_work < (SIZES[1] - SIZES[0]) / 2  # Walking through the records takes a call for each.


NODE = f"""
import sys
from longloom.data_shards.corpus import Corpus
from longloom.data_shards.corpus.stream import TrainingStream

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
