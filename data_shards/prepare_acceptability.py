"""From labelled sentences to the corpus on which a grammar filter is trained."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from longloom.data_shards.build import Build, Progress
from longloom.data_shards.corpus import ACCEPTABILITY, DEFAULT_SHARD_SIZE, SPLITS, Corpus
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import Location, locate
from longloom.data_shards.pool import DEFAULT_SHARES, Pool, shares_to_draw
from longloom.data_shards.readers.acceptability import read_judgements
from longloom.data_shards.readers.folders import list_files


def prepare_acceptability(
    files: Sequence[Path],
    out: Location | str,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str = DEFAULT_SHARES,
    encoding: str | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Corpus:
    """A record is a story of one sentence and no prompt, with the key `acceptable`."""
    sources = {
        name: [file for path in paths for file in list_files(Path(path), [".tsv", ".csv"])]
        for name, paths in zip(SPLITS, (files, val, test), strict=True)
    }
    shares = shares_to_draw(split, sources)
    with Build.start(locate(out), overwrite, list(chain(*sources.values())), None, progress, Pool) as build:
        for name, path in ((name, path) for name, paths in sources.items() for path in paths):
            judgements = read_judgements(path, encoding, build.dropped)
            records = ({"prompt": "", "sentences": [text], "acceptable": label} for text, label in judgements)
            if not build.pool.add(name, build.reading(records, path)):
                raise InputError(f"{path} has no sentences. Give another file.")
        build.drop_repeats()
        build.pool.draw_records(shares)
        build.write(ACCEPTABILITY, [name for name in SPLITS[1:] if sources[name]], shares, shard_size)
    return Corpus(out)
