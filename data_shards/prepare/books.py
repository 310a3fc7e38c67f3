"""From a user's books to a corpus of windows."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from typing import Unpack

from longloom.data_shards.corpus import SPLITS, Corpus
from longloom.data_shards.parallel_map import in_chunks
from longloom.data_shards.prepare.build import Build, Options, story_entry
from longloom.data_shards.prepare.pool import DEFAULT_SHARES, Pool, shares_to_draw
from longloom.data_shards.prepare.style import in_language
from longloom.data_shards.sources.books import LAYOUTS, BookPassage, read_passages, sample_lines
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.folders import Name, files_by_split
from longloom.data_shards.sources.reading import Reading, check_choice
from longloom.data_shards.text.conventions import Conventions
from longloom.errors import InputError
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

BOOK_SENTENCES = 10

_Book = tuple[int, int]  # The number of its file, and its number in that file.


def prepare_books(
    files: Sequence[Name],
    out: Location | str,
    *,
    val: Sequence[Name] = (),
    test: Sequence[Name] = (),
    split: str = DEFAULT_SHARES,
    reading: Reading | None = None,
    language: str | None = None,
    sentences: int = BOOK_SENTENCES,
    style: Conventions | None = None,
    **options: Unpack[Options],
) -> Corpus:
    """Build a corpus of windows from books: one sentence as the prompt, and the next `sentences`."""
    reading = reading or Reading()
    check_choice("format", reading.format, LAYOUTS)
    found = files_by_split({"train": files, "val": val, "test": test}, reading, _is_book)
    sources = {name: list({file.identity: file for file in own}.values()) for name, own in found.items()}
    shares = shares_to_draw(split, sources)
    every = list(chain(*sources.values()))
    splits = [name for name in SPLITS for _ in sources[name]]
    style = in_language(style, language, [(file, file) for file in every], sample_lines)
    with Build.start(out, every, reading, Pool, style, **options) as build:
        passages = in_chunks(build.parallel_map, BookPassage.sentences, _passages(build, every))
        entries = in_chunks(
            build.parallel_map, partial(story_entry, style), _windows(build, every, passages, sentences)
        )
        for (file, _), run in groupby(entries, lambda row: row[0]):
            build.pool.add_entries(splits[file], build.counting(row[1] for row in run), is_book=True)
        for name, own in sources.items():
            if own and not build.pool.count(name):
                raise InputError(
                    f"No book in {own[0]}{' and the rest' * (len(own) > 1)} has the {sentences + 1} "
                    "sentences that one window needs. Give longer texts, or a smaller --sentences."
                )
        build.drop_repeats()
        cut = build.pool.draw_books(shares)
        if cut:
            log.info(f"{cut} file(s) were split in contiguous blocks, for lack of separate books.")
        build.drop_near_copies()
        build.check_sizes(shares, "windows", "Books are drawn whole. Choose them with --val and --test.")
        build.write("books", (), shares)
    return Corpus(out)


def _is_book(file: File) -> bool:
    """In a folder of books, a table or a JSON file is more likely their catalogue."""
    return file.suffix in (".txt", ".jsonl", ".parquet", ".arrow")


def _passages(build: Build[Pool], files: Sequence[File]) -> Iterator[tuple[_Book, BookPassage, int]]:
    language = build.style.language
    for index, file in enumerate(files):
        # So that `_windows` hears of a file with no text too.
        yield (index, 0), BookPassage("", True, language), 0
        for number, book in enumerate(read_passages(file, language, build.ledger)):
            for passage in book:
                yield (index, number), passage, build.has_read(len(passage.text), file)


def _windows(
    build: Build[Pool], files: Sequence[File], passages: Iterable[tuple[_Book, list[str]]], sentences: int
) -> Iterator[tuple[_Book, list[str], int]]:
    for index, in_file in groupby(passages, lambda row: row[0][0]):
        has_any = False
        for book, in_book in groupby(in_file, lambda row: row[0]):
            rest = chain.from_iterable(texts for _, texts in in_book)
            while len(window := list(islice(rest, sentences + 1))) > sentences:
                has_any = True
                yield book, window, sum(map(len, window))
            build.ledger.drop("leftover_sentences", "".join(window), len(window))
        if not has_any:
            build.ledger.dropped["short_files"] += 1
            log.warning(f"{files[index]} has fewer than {sentences + 1} sentences, so it adds nothing.")
