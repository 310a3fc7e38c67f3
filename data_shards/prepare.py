"""From a user's files to a corpus."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from longloom.data_shards.build import Build, Progress
from longloom.data_shards.conventions import Conventions
from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, SPLITS, Corpus, Record
from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.pool import Pool, shares_to_draw
from longloom.data_shards.readers.books import LAYOUTS, read_books
from longloom.data_shards.readers.folders import list_files, suffix
from longloom.data_shards.readers.story import Reading, Story
from longloom.data_shards.readers.story_files import StoryFile, find_story_files, read_stories
from longloom.data_shards.sentences import split_sentences

logger = logging.getLogger(__name__)

Source = TypeVar("Source")

BOOK_SENTENCES = 10
WRITING_PROMPTS_SENTENCES = 10

_WORD_CHARACTER = re.compile(r"\w")
_WRITING_PROMPTS_TAG = re.compile(r"\s*\[ ?[A-Za-z]{2} ?\]")


def prepare_stories(
    files: Sequence[Path],
    out: Path,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str = "90/5/5",
    reading: Reading | None = None,
    max_sentences: int | None = None,
    style: Conventions | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    teacher: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Corpus:
    """Build a corpus of stories, rewritten in `style` if one is given.

    `max_sentences` cuts each story after its prompt. It defaults to ten for WritingPrompts, and 0 keeps all.
    """
    reading = reading or Reading()
    sources = find_story_files({"train": files, "val": val, "test": test}, reading)
    shares = shares_to_draw(split, sources)
    paths = [path for file in chain(*sources.values()) for path in file.paths]
    with Build.start(Path(out), overwrite, paths, style, progress, Pool) as build:
        for name, file in _each(sources):
            records = _story_records(build, file, reading, max_sentences, is_given=name != "train")
            if not build.pool.add(name, build.reading(records, file.path)):
                raise InputError(
                    f"{file.path} holds no stories. Check the file, or how it is read (--format)."
                )
        build.drop_repeats()
        build.pool.draw_records(shares)
        in_file_order = [name for name in ("val", "test") if sources[name]]
        build.write("stories", in_file_order, shares, shard_size, teacher)
    return Corpus(out)


def prepare_books(
    files: Sequence[Path],
    out: Path,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str = "90/5/5",
    encoding: str | None = None,
    layout: str | None = None,
    sentences: int = BOOK_SENTENCES,
    style: Conventions | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    teacher: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Corpus:
    """Build a corpus of windows from books: one sentence as the prompt, and the next `sentences`."""
    if layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown format '{layout}'. {suggest(str(layout), LAYOUTS)}")
    sources = {
        name: list(
            {file.resolve(): file for path in paths for file in list_files(Path(path), [".txt"])}.values()
        )
        for name, paths in zip(SPLITS, (files, val, test), strict=True)
    }
    shares = shares_to_draw(split, sources)
    with Build.start(Path(out), overwrite, list(chain(*sources.values())), style, progress, Pool) as build:
        for name, path in _each(sources):
            books = read_books(path, encoding, layout, build.dropped, build.changed)
            windows = (build.reading(_windows(build, book, sentences), path) for book in books)
            if not sum(build.pool.add(name, book, is_book=True) for book in windows):
                build.dropped["short_files"] += 1
                logger.warning(f"{path} has fewer than {sentences + 1} sentences, so it adds nothing.")
        for name, paths in sources.items():
            if paths and not build.pool.count(name):
                raise InputError(
                    f"No book in {paths[0]}{' and the rest' * (len(paths) > 1)} has the {sentences + 1} "
                    "sentences that one window needs. Give longer texts, or a smaller --sentences."
                )
        build.drop_repeats()
        if cut := build.pool.draw_books(shares):
            logger.info(f"{cut} file(s) were split in contiguous blocks, for lack of separate books.")
        build.write("books", (), shares, shard_size, teacher)
    return Corpus(out)


def _each(sources: Mapping[str, Sequence[Source]]) -> list[tuple[str, Source]]:
    return [(name, source) for name in SPLITS for source in sources[name]]


def _story_records(
    build: Build[Pool], file: StoryFile, reading: Reading, max_sentences: int | None, is_given: bool
) -> Iterator[Record]:
    stories = read_stories(file, reading, build.dropped)
    sample = list(islice(stories, 50))
    if max_sentences is None and _is_writing_prompts(file, sample):
        max_sentences = WRITING_PROMPTS_SENTENCES
    for story in chain(sample, stories):
        prompt = None if story.prompt is None else _one_line(story.prompt)
        if isinstance(story.text, str):
            sentences = split_sentences(story.text.replace("<newline>", "\n"))
        else:
            sentences = [sentence for sentence in map(_one_line, story.text) if sentence]
        if not any(map(_WORD_CHARACTER.search, sentences)) or (prompt == "" and not is_given):
            build.dropped["empty"] += 1
            continue
        if prompt is None:
            prompt = sentences.pop(0) if len(sentences) > 1 else ""
        if not prompt:
            build.changed["stories_without_prompt"] += 1
        if max_sentences and len(sentences) > max_sentences:
            build.changed["stories_cut"] += 1
            build.changed["sentences_cut"] += len(sentences) - max_sentences
            del sentences[max_sentences:]
        yield build.record(prompt, sentences)


def _is_writing_prompts(file: StoryFile, sample: Sequence[Story]) -> bool:
    marked = sum(bool(_WRITING_PROMPTS_TAG.match(s.prompt or "")) or "<newline>" in s.text for s in sample)
    return suffix(file.path) == ".wp_source" or marked > len(sample) / 2


def _one_line(text: str) -> str:
    return " ".join(text.replace("<newline>", " ").split())


def _windows(build: Build[Pool], book: Iterator[str], sentences: int) -> Iterator[Record]:
    while len(window := list(islice(book, sentences + 1))) > sentences:
        yield build.record(window[0], window[1:])
    build.dropped["leftover_sentences"] += len(window)
