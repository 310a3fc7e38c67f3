"""From a user's files to a corpus."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TypeVar

from longloom.data_shards.accents import join_accents
from longloom.data_shards.build import Build, Progress, styled_record
from longloom.data_shards.conventions import Conventions
from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, SPLITS, Corpus
from longloom.data_shards.errors import InputError, suggest
from longloom.data_shards.locations import Location, locate
from longloom.data_shards.pool import DEFAULT_SHARES as DEFAULT_SHARES
from longloom.data_shards.pool import Entry, Pool, counts_to_draw, shares_to_draw
from longloom.data_shards.readers.books import LAYOUTS, Passage, read_passages
from longloom.data_shards.readers.folders import list_files, suffix
from longloom.data_shards.readers.story import Reading, Story
from longloom.data_shards.readers.story_files import StoryFile, find_story_files, read_stories
from longloom.data_shards.sentences import split_sentences
from longloom.data_shards.spread import Spread, in_chunks

logger = logging.getLogger(__name__)

Source = TypeVar("Source")
_Changes = dict[str, int]
_Book = tuple[int, int]  # The number of its file, and its number in that file.

BOOK_SENTENCES = 10
WRITING_PROMPTS_SENTENCES = 10

_WORD_CHARACTER = re.compile(r"\w")
_WRITING_PROMPTS_TAG = re.compile(r"\s*\[ ?[A-Za-z]{2} ?\]")


def prepare_stories(
    files: Sequence[Path],
    out: Location | str,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str = DEFAULT_SHARES,
    reading: Reading | None = None,
    max_sentences: int | None = None,
    style: Conventions | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    teacher: str | None = None,
    overwrite: bool = False,
    keep_near_copies: bool = False,
    progress: Progress | None = None,
    spread: Spread = map,
    draw: str | None = None,
    seed: int = 0,
) -> Corpus:
    """Build a corpus of stories, rewritten in `style` if one is given.

    `max_sentences` cuts each story after its prompt. It defaults to ten for WritingPrompts, and 0 keeps all.
    `draw` takes the place of `split`: so many stories for each split, chosen by `seed`, and no others.
    """
    reading = reading or Reading()
    sources = find_story_files({"train": files, "val": val, "test": test}, reading)
    shares = shares_to_draw(split, sources)
    counts = None if draw is None else counts_to_draw(draw, sources)
    if counts and split != DEFAULT_SHARES:
        raise InputError("--draw and --split both say how large the splits are. Give only one of them.")
    if seed and not counts:
        logger.warning("--seed has no effect without --draw.")
    paths = [path for file in chain(*sources.values()) for path in file.paths]
    with Build.start(locate(out), overwrite, paths, style, progress, Pool, spread, teacher) as build:
        stories = (
            (
                name,
                (story, limit),
                build.has_read(len(story.prompt or "") + len("".join(story.text)), file.path),
            )
            for name, file in _each(sources)
            for story, limit in _stories(build, file, reading, max_sentences, is_given=name != "train")
        )
        results = in_chunks(spread, partial(_story_entry, build.style), stories)
        for name, run in groupby(results, lambda row: row[0]):
            build.pool.add_entries(name, _counting_changes(build, run))
        build.drop_repeats()
        if counts:
            build.pool.draw_counts(counts, seed)
            build.drop_near_copies(keep_near_copies)
            build.dropped["not_drawn"] = build.pool.cut_train(counts)
        else:
            build.pool.draw_records(shares)
            build.drop_near_copies(keep_near_copies)
        in_file_order = [name for name in ("val", "test") if sources[name]]
        build.write("stories", in_file_order, {} if counts else shares, shard_size)
    return Corpus(out)


def prepare_books(
    files: Sequence[Path],
    out: Location | str,
    *,
    val: Sequence[Path] = (),
    test: Sequence[Path] = (),
    split: str = DEFAULT_SHARES,
    encoding: str | None = None,
    layout: str | None = None,
    sentences: int = BOOK_SENTENCES,
    style: Conventions | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    teacher: str | None = None,
    overwrite: bool = False,
    keep_near_copies: bool = False,
    progress: Progress | None = None,
    spread: Spread = map,
) -> Corpus:
    """Build a corpus of windows from books: one sentence as the prompt, and the next `sentences`."""
    if layout not in (None, *LAYOUTS):
        raise InputError(f"Unknown format '{layout}'. {suggest(str(layout), LAYOUTS)}")
    sources = {name: _book_files(paths) for name, paths in zip(SPLITS, (files, val, test), strict=True)}
    shares = shares_to_draw(split, sources)
    named = _each(sources)
    every = [path for _, path in named]
    with Build.start(locate(out), overwrite, every, style, progress, Pool, spread, teacher) as build:
        passages = in_chunks(spread, Passage.sentences, _passages(build, every, encoding, layout))
        results = in_chunks(spread, partial(_entry, build.style), _windows(build, every, passages, sentences))
        for (file, _), run in groupby(results, lambda row: row[0]):
            build.pool.add_entries(named[file][0], _counting_changes(build, run), is_book=True)
        for name, paths in sources.items():
            if paths and not build.pool.count(name):
                raise InputError(
                    f"No book in {paths[0]}{' and the rest' * (len(paths) > 1)} has the {sentences + 1} "
                    "sentences that one window needs. Give longer texts, or a smaller --sentences."
                )
        build.drop_repeats()
        if cut := build.pool.draw_books(shares):
            logger.info(f"{cut} file(s) were split in contiguous blocks, for lack of separate books.")
        build.drop_near_copies(keep_near_copies)
        build.write("books", (), shares, shard_size)
    return Corpus(out)


def _book_files(paths: Sequence[Path]) -> list[Path]:
    """Each once, however often it is named."""
    files = (file for path in paths for file in list_files(Path(path), [".txt"]))
    return list({file.resolve(): file for file in files}.values())


def _each(sources: Mapping[str, Sequence[Source]]) -> list[tuple[str, Source]]:
    return [(name, source) for name in SPLITS for source in sources[name]]


def _counting_changes(
    build: Build[Pool], results: Iterable[tuple[object, tuple[Entry, _Changes]]]
) -> Iterator[Entry]:
    for _, (entry, changes) in results:
        build.changed.update(changes)
        yield entry


def _entry(style: Conventions, texts: Sequence[str]) -> tuple[Entry, _Changes]:
    """Of a prompt and the sentences after it."""
    joined = [join_accents(text) for text in texts]
    record, replaced = styled_record(style, joined[0], joined[1:])
    return Pool.entry(record), {"names_replaced": replaced, "accents_joined": int(joined != list(texts))}


def _stories(
    build: Build[Pool], file: StoryFile, reading: Reading, max_sentences: int | None, is_given: bool
) -> Iterator[tuple[Story, int | None]]:
    """The file's stories that are not empty, each with its limit of sentences."""
    stories = read_stories(file, reading, build.dropped)
    sample = list(islice(stories, 50))
    if max_sentences is None and _is_writing_prompts(file, sample):
        max_sentences = WRITING_PROMPTS_SENTENCES
    has_any = False
    for story in chain(sample, stories):
        prompt = None if story.prompt is None else _one_line(story.prompt)
        text = story.text if isinstance(story.text, str) else " ".join(story.text)
        if not _WORD_CHARACTER.search(text.replace("<newline>", " ")) or (prompt == "" and not is_given):
            build.dropped["empty"] += 1
        else:
            has_any = True
            yield Story(prompt, story.text), max_sentences
    if not has_any:
        raise InputError(f"{file.path} holds no stories. Check the file, or how it is read (--format).")


def _story_entry(style: Conventions, item: tuple[Story, int | None]) -> tuple[Entry, _Changes]:
    story, limit = item
    if isinstance(story.text, str):
        sentences = split_sentences(story.text.replace("<newline>", "\n"))
    else:
        sentences = [sentence for sentence in map(_one_line, story.text) if sentence]
    if (prompt := story.prompt) is None:
        prompt = sentences.pop(0) if len(sentences) > 1 else ""
    kept = sentences[: limit or None]
    entry, changes = _entry(style, [prompt, *kept])
    if not prompt:
        changes["stories_without_prompt"] = 1
    if cut := len(sentences) - len(kept):
        changes |= {"stories_cut": 1, "sentences_cut": cut}
    return entry, changes


def _is_writing_prompts(file: StoryFile, sample: Sequence[Story]) -> bool:
    marked = sum(bool(_WRITING_PROMPTS_TAG.match(s.prompt or "")) or "<newline>" in s.text for s in sample)
    return suffix(file.path) == ".wp_source" or marked > len(sample) / 2


def _one_line(text: str) -> str:
    return " ".join(text.replace("<newline>", " ").split())


def _passages(
    build: Build[Pool], paths: Sequence[Path], encoding: str | None, layout: str | None
) -> Iterator[tuple[_Book, Passage, int]]:
    for file, path in enumerate(paths):
        yield (file, 0), Passage("", True), 0  # So that `_windows` hears of a file with no text too.
        for number, book in enumerate(read_passages(path, encoding, layout, build.dropped, build.changed)):
            for passage in book:
                yield (file, number), passage, build.has_read(len(passage.text), path)


def _windows(
    build: Build[Pool], paths: Sequence[Path], passages: Iterable[tuple[_Book, list[str]]], sentences: int
) -> Iterator[tuple[_Book, list[str], int]]:
    for file, in_file in groupby(passages, lambda row: row[0][0]):
        has_any = False
        for book, in_book in groupby(in_file, lambda row: row[0]):
            rest = chain.from_iterable(texts for _, texts in in_book)
            while len(window := list(islice(rest, sentences + 1))) > sentences:
                has_any = True
                yield book, window, sum(map(len, window))
            build.dropped["leftover_sentences"] += len(window)
        if not has_any:
            build.dropped["short_files"] += 1
            logger.warning(f"{paths[file]} has fewer than {sentences + 1} sentences, so it adds nothing.")
