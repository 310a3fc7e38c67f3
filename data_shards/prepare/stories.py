"""From a user's stories to a corpus."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from typing import Unpack

from longloom.data_shards.corpus import SPLITS, Corpus
from longloom.data_shards.parallel_map import in_chunks
from longloom.data_shards.prepare.build import Build, Options, StyledEntry, story_entry
from longloom.data_shards.prepare.pool import DEFAULT_SHARES, Pool, counts_to_draw, shares_to_draw
from longloom.data_shards.prepare.style import in_language
from longloom.data_shards.sources.folders import Name
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.sources.stories.file_pairs import StoryFile, find_story_files
from longloom.data_shards.sources.stories.plain_text import RawStory
from longloom.data_shards.sources.stories.reader import read_stories
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.sentences import split_sentences
from longloom.data_shards.text.size import text_size
from longloom.errors import InputError
from longloom.storage.locations import Location

log = logging.getLogger(__name__)

WRITING_PROMPTS_SENTENCES = 10

_NEWLINE = "<newline>"  # As WritingPrompts writes a line break.
_WORD_CHARACTER = re.compile(r"\w")
_WRITING_PROMPTS_TAG = re.compile(r"\s*\[ ?[A-Za-z]{2} ?\]")
_SAMPLED_STORIES = 50

_Item = tuple[str | None, str | list[str], int | None]  # A prompt, a story, and its limit of sentences.


def prepare_stories(
    files: Sequence[Name],
    out: Location | str,
    *,
    val: Sequence[Name] = (),
    test: Sequence[Name] = (),
    split: str = DEFAULT_SHARES,
    reading: Reading | None = None,
    language: str | None = None,
    max_sentences: int | None = None,
    style: Conventions | None = None,
    draw: str | None = None,
    seed: int = 0,
    **options: Unpack[Options],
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
        log.warning("--seed has no effect without --draw.")
    every = list(chain(*sources.values()))
    style = in_language(style, language, [(each.file, each) for each in every], _first_texts)
    inputs = [file for source in every for file in (source.file, source.target) if file]
    with Build.start(out, inputs, reading, Pool, style, **options) as build:
        items = chain.from_iterable(
            _items(build, name, source, max_sentences) for name in SPLITS for source in sources[name]
        )
        entries = in_chunks(build.parallel_map, partial(_entry, style), items)
        for name, run in groupby(entries, lambda row: row[0]):
            build.pool.add_entries(name, build.counting(entry for _, entry in run))
        build.drop_repeats()
        if counts:
            build.pool.draw_counts(counts, seed)
            build.drop_near_copies()
            with build.dropping("not_drawn"):
                build.ledger.dropped["not_drawn"] = build.pool.cut_train(counts)
        else:
            build.pool.draw_records(shares)
            build.drop_near_copies()
        build.write("stories", [name for name in ("val", "test") if sources[name]], {} if counts else shares)
    return Corpus(out)


def _first_texts(source: StoryFile) -> Iterator[str]:
    stories = read_stories(source.file, Ledger(), target=source.target)
    return (story.whole_text for story in islice(stories, 4 * _SAMPLED_STORIES))


def _items(
    build: Build[Pool], split: str, source: StoryFile, limit: int | None
) -> Iterator[tuple[str, _Item, int]]:
    """The file's stories that are not empty."""
    stories = read_stories(source.file, build.ledger, target=source.target)
    sample = list(islice(stories, _SAMPLED_STORIES))
    if limit is None and _is_writing_prompts(source, sample):
        limit = WRITING_PROMPTS_SENTENCES
    has_any = False
    for story in chain(sample, stories):
        prompt = story.prompt and _one_line(story.prompt)
        text = story.whole_text
        if not _WORD_CHARACTER.search(text.replace(_NEWLINE, " ")) or (prompt == "" and split == "train"):
            build.ledger.drop("empty", (story.prompt or "") + text)
            continue
        newlines = text.count(_NEWLINE) + (story.prompt or "").count(_NEWLINE)
        if newlines:
            build.ledger.left_out["markup"] += newlines * len(_NEWLINE)
        has_any = True
        yield split, (prompt, story.text, limit), build.has_read(len(prompt or "") + len(text), source.file)
    if not has_any:
        raise InputError(f"{source.file} holds no stories. Check the file, or how it is read (--format).")


def _entry(style: Conventions, item: _Item) -> StyledEntry:
    prompt, text, limit = item
    if isinstance(text, str):
        sentences = split_sentences(text.replace(_NEWLINE, "\n"), style.language)
    elif _is_one_line(" ".join(text)):
        sentences = list(text)
    else:
        sentences = [sentence for sentence in map(_one_line, text) if sentence]
    if prompt is None:
        prompt = sentences.pop(0) if len(sentences) > 1 else ""
    entry, changed, left_out = story_entry(style, [prompt, *sentences[: limit or None]])
    if not prompt:
        changed["stories_without_prompt"] = 1
    if limit and len(sentences) > limit:
        changed |= {"stories_cut": 1, "sentences_cut": len(sentences) - limit}
        left_out["sentences_cut"] = text_size("".join(sentences[limit:]))
    return StyledEntry(entry, changed, left_out)


def _is_writing_prompts(source: StoryFile, sample: Sequence[RawStory]) -> bool:
    marked = sum(bool(_WRITING_PROMPTS_TAG.match(s.prompt or "")) or _NEWLINE in s.text for s in sample)
    return source.file.suffix == ".wp_source" or marked > len(sample) / 2


def _is_one_line(text: str) -> bool:
    """Whether `_one_line` would change nothing, which is much quicker to tell."""
    return text.isprintable() and "  " not in f" {text} " and _NEWLINE not in text


def _one_line(text: str) -> str:
    return " ".join(text.replace(_NEWLINE, " ").split())
