"""From labelled sentences to the corpus on which a grammar filter is trained."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Unpack

from longloom.data_shards.corpus import ACCEPTABILITY, SPLITS, Corpus
from longloom.data_shards.prepare.build import Build, Options
from longloom.data_shards.prepare.pool import DEFAULT_SHARES, Pool, PoolEntry, shares_to_draw
from longloom.data_shards.sources.acceptability import read_judgements
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.folders import Name, files_by_split
from longloom.data_shards.sources.formats.detection import has_data_suffix
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError
from longloom.storage.locations import Location


def prepare_acceptability(
    files: Sequence[Name],
    out: Location | str,
    *,
    val: Sequence[Name] = (),
    test: Sequence[Name] = (),
    split: str = DEFAULT_SHARES,
    reading: Reading | None = None,
    **options: Unpack[Options],
) -> Corpus:
    """A record is a story of one sentence and no prompt, with the key `acceptable`."""
    reading = reading or Reading()
    given = {"train": files, "val": val, "test": test}
    sources = files_by_split(given, reading, lambda file: has_data_suffix(file) and file.suffix != ".txt")
    shares = shares_to_draw(split, sources)
    with Build.start(out, list(chain(*sources.values())), reading, Pool, **options) as build:
        for name in SPLITS:
            for file in sources[name]:
                if not build.pool.add_entries(name, _entries(file, build.ledger)):
                    raise InputError(f"{file} has no sentences. Give another file.")
        build.drop_repeats()
        build.pool.draw_records(shares)
        build.write(ACCEPTABILITY, [name for name in SPLITS[1:] if sources[name]], shares)
    return Corpus(out)


def _entries(file: File, ledger: Ledger) -> Iterator[PoolEntry]:
    for sentence, label in read_judgements(file, ledger):
        yield Pool.entry({"prompt": "", "sentences": [sentence], "acceptable": label})
