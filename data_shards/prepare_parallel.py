"""From a user's parallel text to a corpus of documents and sentence pairs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path

from longloom.data_shards.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.build import Build, Progress
from longloom.data_shards.corpus import (
    DEFAULT_SHARD_SIZE,
    DOCUMENTS,
    PARALLEL,
    SENTENCES,
    SPLITS,
    Corpus,
    Record,
)
from longloom.data_shards.errors import InputError
from longloom.data_shards.locations import Location, locate
from longloom.data_shards.pair_pool import PairPool
from longloom.data_shards.pool import DEFAULT_SHARES, shares_to_draw
from longloom.data_shards.readers.languages import UNKNOWN, Languages, agree, parse_languages
from longloom.data_shards.readers.marks import check_marks
from longloom.data_shards.readers.pair_lines import LineReading
from longloom.data_shards.readers.parallel_files import (
    ParallelFile,
    assign_ids,
    find_parallel_files,
    read_parallel,
)
from longloom.data_shards.readers.side import Bitext
from longloom.data_shards.spread import Spread, in_chunks

logger = logging.getLogger(__name__)

DEFAULT_SPLIT = DEFAULT_SHARES
# About the size of a WMT test set. A twentieth of WMT's training data would take days to translate.
MAX_DRAWN_PAIRS = 3000


def prepare_parallel(
    files: Sequence[Path],
    out: Location | str,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str | None = None,
    languages: str | None = None,
    format: str | None = None,
    marks: str = "auto",
    document_ids: Sequence[str | Path] = (),
    empty_segments: bool = False,
    pseudo_documents: int = 0,
    encoding: str | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    overwrite: bool = False,
    keep_near_copies: bool = False,
    progress: Progress | None = None,
    spread: Spread = map,
) -> Corpus:
    """Build a parallel corpus. Aligned files come source first, then target.

    Without `split`, the splits that are not given take 5% of each part, up to `MAX_DRAWN_PAIRS`.
    """
    check_marks(marks)
    if pseudo_documents < 0:
        raise InputError(f"--pseudo-documents cannot be {pseudo_documents}. Give a number of sentences.")
    wanted = parse_languages(languages) if languages else UNKNOWN
    sources = {
        name: find_parallel_files(paths, format, encoding, wanted)
        for name, paths in zip(SPLITS, (files, val, test), strict=True)
    }
    shares = shares_to_draw(split or DEFAULT_SPLIT, sources)
    assign_ids(sources, document_ids)
    paths = [path for file in chain(*sources.values()) for path in file.paths]
    with Build.start(locate(out), overwrite, paths, None, progress, PairPool, spread) as build:
        pool = build.pool
        direction = _read(build, sources, LineReading(encoding, marks, empty_segments), wanted)
        build.drop_repeats()
        # Before the draw, so that no given pair is drawn as well, and again for the pairs that it moves.
        build.dropped["leaks"] += pool.drop_held_out_sentences()
        pool.draw_parts(shares, None if split else MAX_DRAWN_PAIRS)
        build.dropped["leaks"] += pool.drop_held_out_sentences()
        build.changed["stock_phrases_shared"] = pool.cut_held_out_pairs(build.dropped)
        build.drop_near_copies(keep_near_copies)
        if pseudo_documents and not any(SENTENCES in pool.parts(name) for name in SPLITS):
            logger.warning("All the text is in documents already, so --pseudo-documents changes nothing.")
            pseudo_documents = 0
        for name in SPLITS if pseudo_documents else ():
            pool.group_sentences(name, pseudo_documents)
        build.write_shards(
            [name for name in ("val", "test") if sources[name]],
            shares,
            shard_size,
            kind=PARALLEL,
            languages=direction if all(direction) else (),
            pseudo_documents=pseudo_documents,
        )
    return Corpus(out)


def _read(
    build: Build[PairPool],
    sources: Mapping[str, Sequence[ParallelFile]],
    reading: LineReading,
    wanted: Languages,
) -> Languages:
    """Fill the pool, and return the languages. Every file is checked before the slow work starts."""
    opened = []
    for name in SPLITS:
        for file in sources[name]:
            build.progress(0, build.total_bytes // 1000 + 1, f"kB, checking {file.paths[0].name}")
            opened.append((name, file, read_parallel(file, reading, wanted, build.dropped)))
    direction = _direction([(file, bitext.languages) for _, file, bitext in opened], wanted)
    records = chain.from_iterable(_records(build, *each) for each in opened)
    for (name, part), run in groupby(in_chunks(build.spread, PairPool.entry, records), lambda row: row[0]):
        build.pool.add_entries(name, (entry for _, entry in run), part=part)
    return direction


def _records(
    build: Build[PairPool], split: str, file: ParallelFile, bitext: Bitext
) -> Iterator[tuple[tuple[str, str], Record, int]]:
    has_any, split_accents = False, 0
    for part, record in _for_training(build, file, bitext) if split == "train" else _as_given(build, bitext):
        has_any = True
        segments = [*record["source"], *record["target"]]
        split_accents += sum(map(has_split_accents, segments))
        characters = sum(map(len, segments))
        yield (split, part), record, build.has_read(characters, file.paths[0])
    if not has_any:
        raise InputError(f"{file} holds no sentence pairs. Check the text, or how it is read (--format).")
    warn_of_split_accents(file, split_accents)


def _direction(found: Sequence[tuple[ParallelFile, Languages]], wanted: Languages) -> Languages:
    direction, witness = wanted, "--languages"
    for file, languages in found:
        if not all(map(agree, languages, direction)):
            raise InputError(
                f"{file} is {_shown(languages)}, but {witness} is {_shown(direction)}. Give each source "
                "before its target. With --languages, files named by language may come in either order."
            )
        if languages[0] and languages[0] == languages[1] and not any(wanted):
            raise InputError(
                f"{file} has {languages[0]} on both sides. Give each source directly before its target or, "
                f"if that is meant, --languages {_shown(languages)}."
            )
        if any(languages) and not any(direction):
            witness = str(file)
        direction = (direction[0] or languages[0], direction[1] or languages[1])
    if all(direction) and not any(wanted):
        logger.info(f"Translating {direction[0]} into {direction[1]}, as in {witness}. See --languages.")
    return direction


def _shown(languages: Languages) -> str:
    return "-".join(language or "?" for language in languages)


def _for_training(build: Build[PairPool], file: ParallelFile, bitext: Bitext) -> Iterator[tuple[str, Record]]:
    for record in bitext.records:
        source, target = record["source"], record["target"]
        if "references" in record:
            build.dropped["further_references"] += len(record.pop("references"))
        # Only JSON Lines can hold documents and sentence pairs side by side.
        is_alone = file.formats == ("jsonl",) and len(source) == 1 and "id" not in record
        if not (source and all(source) and all(target)):
            pairs = [pair for pair in zip(source, target, strict=True) if all(pair)]
            build.dropped["empty"] += max(1, len(source)) - len(pairs)
            if not pairs:
                continue
            record["source"], record["target"] = map(list, zip(*pairs, strict=True))
        yield DOCUMENTS if bitext.mark and not is_alone else SENTENCES, record


def _as_given(build: Build[PairPool], bitext: Bitext) -> Iterator[tuple[str, Record]]:
    for record in bitext.records:
        pairs = zip(record["source"], record["target"], strict=True)
        build.changed["empty_pairs_kept"] += sum(not all(pair) for pair in pairs)
        if record["source"]:
            yield DOCUMENTS if bitext.mark else SENTENCES, record
        else:
            build.dropped["empty"] += 1
