"""From a user's parallel text to a corpus of documents and sentence pairs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Unpack

from longloom.data_shards.corpus import DOCUMENTS, PARALLEL, SENTENCES, SPLITS, Corpus, Record
from longloom.data_shards.parallel_map import in_chunks
from longloom.data_shards.prepare.build import Build, Options
from longloom.data_shards.prepare.pair_pool import PairPool
from longloom.data_shards.prepare.pool import DEFAULT_SHARES, shares_to_draw
from longloom.data_shards.sources.folders import Name, files_by_split
from longloom.data_shards.sources.formats.detection import has_data_suffix
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.parallel.file_pairs import ParallelFile, assign_ids, pair_up
from longloom.data_shards.sources.parallel.reader import Bitext, read_parallel
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.text.accents import has_split_accents, warn_of_split_accents
from longloom.data_shards.text.languages import Languages, agree, base_language
from longloom.errors import InputError
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

# About the size of a WMT test set. A twentieth of WMT's training data would take days to translate.
MAX_DRAWN_PAIRS = 3000


def prepare_parallel(
    files: Sequence[Name],
    out: Location | str,
    *,
    val: Sequence[Name] = (),
    test: Sequence[Name] = (),
    split: str | None = None,
    reading: Reading | None = None,
    document_ids: Sequence[str | Path] = (),
    pseudo_documents: int = 0,
    **options: Unpack[Options],
) -> Corpus:
    """Build a parallel corpus. Aligned files come source first, then target.

    Without `split`, the splits that are not given take 5% of each part, up to `MAX_DRAWN_PAIRS`.
    """
    reading = reading or Reading()
    given = {"train": files, "val": val, "test": test}
    found = files_by_split(given, reading, lambda file: has_data_suffix(file) or bool(file.language))
    sources = {name: pair_up(own) for name, own in found.items()}
    shares = shares_to_draw(split or DEFAULT_SHARES, sources)
    assign_ids(sources, document_ids)
    with Build.start(out, list(chain(*found.values())), reading, PairPool, **options) as build:
        pool = build.pool
        dropped = build.ledger.dropped
        direction = _read(build, sources)
        build.drop_repeats()
        with build.dropping("leaks"):
            # Before the draw, so that no given pair is drawn as well, and again for the pairs that it moves.
            dropped["leaks"] += pool.drop_held_out_sentences()
            pool.draw_parts(shares, None if split else MAX_DRAWN_PAIRS)
            dropped["leaks"] += pool.drop_held_out_sentences()
            build.ledger.changed["stock_phrases_shared"] = pool.cut_held_out_pairs(dropped)
        build.drop_near_copies()
        remedy = "Documents are drawn whole. If the lines that part them are stray, give --marks none."
        build.check_sizes(shares, "pairs", remedy)
        if pseudo_documents and not any(SENTENCES in pool.parts(name) for name in SPLITS):
            log.warning("All the text is in documents already, so --pseudo-documents changes nothing.")
            pseudo_documents = 0
        if pseudo_documents:
            for name in SPLITS:
                pool.group_sentences(name, pseudo_documents)
        build.write_shards(
            [name for name in ("val", "test") if sources[name]],
            shares,
            kind=PARALLEL,
            languages=direction if all(direction) else (),
            pseudo_documents=pseudo_documents,
        )
    return Corpus(out)


def _read(build: Build[PairPool], sources: Mapping[str, Sequence[ParallelFile]]) -> Languages:
    """Fill the pool, and return the languages. Every file is checked before the slow work starts."""
    opened = []
    for name in SPLITS:
        for file in sources[name]:
            build.progress(0, build.total_bytes // 1000 + 1, f"kB, checking {file.files[0].name}")
            opened.append((name, file, read_parallel(file, build.ledger)))
    direction = _direction([(file, bitext) for _, file, bitext in opened], build.reading)
    records = chain.from_iterable(_records(build, *each) for each in opened)
    entries = in_chunks(build.parallel_map, PairPool.entry, records)
    for (name, part), run in groupby(entries, lambda row: row[0]):
        build.pool.add_entries(name, (entry for _, entry in run), part=part)
    return direction


def _records(
    build: Build[PairPool], split: str, file: ParallelFile, bitext: Bitext
) -> Iterator[tuple[tuple[str, str], Record, int]]:
    has_any = False
    split_accents = 0
    for is_document, record in bitext.records:
        if split == "train":
            _keep_for_training(record, build.ledger)
        else:
            pairs = zip(record["source"], record["target"], strict=True)
            build.ledger.changed["empty_pairs_kept"] += sum(not all(pair) for pair in pairs)
        segments = record["source"] + record["target"]
        if segments:
            has_any = True
            split_accents += sum(map(has_split_accents, segments))
            characters = build.has_read(sum(map(len, segments)), file.files[0])
            yield (split, DOCUMENTS if is_document else SENTENCES), record, characters
    if not has_any:
        raise InputError(f"{file} holds no sentence pairs. Check the text, or how it is read (--format).")
    warn_of_split_accents(file, split_accents)


def _keep_for_training(record: Record, ledger: Ledger) -> None:
    for reference in record.pop("references", ()):
        ledger.drop("further_references", "".join(reference))
    if not (all(record["source"]) and all(record["target"])):
        pairs = list(zip(record["source"], record["target"], strict=True))
        for pair in pairs:
            ledger.drop("empty", "" if all(pair) else "".join(pair), count=not all(pair))
        record["source"] = [source for source, target in pairs if source and target]
        record["target"] = [target for source, target in pairs if source and target]


def _direction(found: Sequence[tuple[ParallelFile, Bitext]], reading: Reading) -> Languages:
    """As given or as the files state it, and otherwise as their text shows."""
    direction = reading.languages
    witness = "--languages"  # What first showed the direction, for messages.
    for file, bitext in found:
        stated = bitext.languages
        if not all(map(agree, stated, direction)):
            raise InputError(
                f"{file} is {_shown(stated)}, but {witness} is {_shown(direction)}. Give each source "
                "before its target. With --languages, files named by language may come in either order."
            )
        if stated[0] and stated[0] == stated[1] and not any(reading.languages):
            raise InputError(
                f"{file} has {stated[0]} on both sides. Give each source directly before its target or, "
                f"if that is meant, --languages {_shown(stated)}."
            )
        if any(stated) and not any(direction):
            witness = str(file)
        direction = (direction[0] or stated[0], direction[1] or stated[1])
    for file, bitext in found:
        guessed = bitext.guessed
        are_known = all(guessed) and all(direction)
        if are_known and not agree(*guessed) and all(map(agree, guessed, direction[::-1])):
            reading.stop_unless_allowed(
                "misalignment",
                f"The text of {file} is {_shown(guessed)}, but {witness} is {_shown(direction)}. Give the "
                "source first, or turn a table round with --columns.",
            )
        # A language with no code of two letters is taken for its nearest relative.
        are_common = all(len(base_language(language)) == 2 for language in direction if language)
        if bitext.is_monolingual and are_common and not all(map(agree, guessed, direction)):
            reading.stop_unless_allowed(
                "misalignment",
                f"Both sides of {file} are in {guessed[0]}, but {witness} is {_shown(direction)}. Give each "
                "source directly before its target, or name the columns with --columns.",
            )
        if any(guessed) and not any(direction):
            witness = f"the text of {file}"
        direction = (direction[0] or guessed[0], direction[1] or guessed[1])
    if all(direction) and not any(reading.languages):
        log.info(f"Translating {direction[0]} into {direction[1]}, as in {witness}. See --languages.")
    return direction


def _shown(languages: Languages) -> str:
    return "-".join(language or "?" for language in languages)
