"""`prepare` and `inspect`."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, Corpus
from longloom.data_shards.names import read_names
from longloom.data_shards.prepare import BOOK_SENTENCES, prepare_books, prepare_stories
from longloom.data_shards.readers.books import LAYOUTS
from longloom.data_shards.readers.story import Reading
from longloom.data_shards.readers.story_files import FORMATS
from longloom.launch.output import JsonFlag, print_json, print_table, progress, results

prepare = typer.Typer(help="Build a corpus from your files.", no_args_is_help=True, rich_markup_mode=None)


def _option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **settings)


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, or folders of them.")]
Out = Annotated[Path, _option("The folder for the corpus.", "CORPUS")]
Val = Annotated[list[Path] | None, _option("Validation data. Can be repeated.", "FILE")]
Test = Annotated[list[Path] | None, _option("Test data. Can be repeated.", "FILE")]
Split = Annotated[str, _option("Shares for the splits that are not given.", "TRAIN/VAL/TEST")]
Encoding = Annotated[str | None, _option("For files in neither Unicode nor Windows-1252.", "NAME")]
MaleNames = Annotated[Path | None, _option("Names to replace with [MALE], one a line.", "FILE")]
FemaleNames = Annotated[Path | None, _option("The same for [FEMALE]. In both lists: [NEUTRAL].", "FILE")]
PaperStyle = Annotated[bool, typer.Option("--paper-style", help="Lower case and spaced punctuation.")]
ShardSize = Annotated[int, _option("Records in a shard.", "N", min=1)]
Teacher = Annotated[str | None, _option("A sentence-transformers model. [default: all-MiniLM-L6-v2]", "NAME")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another corpus at --out.")]

_MEANINGS = {
    "duplicates": "copies of a training record",
    "leaks": "training records that are also in val or test",
    "empty": "records with no story, or an empty prompt",
    "title_lines": "titles above the first story",
    "repeated_headers": "header rows inside a table",
    "gutenberg_lines": "Project Gutenberg's header, credits and licence",
    "heading_lines": "titles, lists of contents and ornaments",
    "bracketed_notes": "[Illustration] and the like",
    "leftover_sentences": "the end of a book, too short for a window",
    "short_files": "files too short for a window",
    "stories_cut": "longer than the limit; --max-sentences 0 keeps all",
    "sentences_cut": "past the limit",
    "stories_without_prompt": "kept with an empty prompt",
    "names_replaced": "now placeholders",
    "italics_marks_removed": "underscores around words",
}


@prepare.command()
def stories(
    files: Files,
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Split = "90/5/5",
    format: Annotated[str | None, _option(f"{', '.join(FORMATS)}. Detected if left out.", "NAME")] = None,
    prompt_column: Annotated[str | None, _option("The prompt's column or key.", "NAME")] = None,
    story_column: Annotated[
        list[str] | None, _option("The story's column or key. Repeat it for a sentence in each.", "NAME")
    ] = None,
    encoding: Encoding = None,
    max_sentences: Annotated[
        int | None, _option("Cut stories here; 0 keeps all. [default: 10 for WritingPrompts]", "N", min=0)
    ] = None,
    male_names: MaleNames = None,
    female_names: FemaleNames = None,
    paper_style: PaperStyle = False,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    teacher: Teacher = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Stories from CSV, TSV, JSON Lines, .source and .target pairs, or plain text."""
    with progress("Preparing") as update:
        corpus = prepare_stories(
            files,
            out,
            val=val or (),
            test=test or (),
            split=split,
            reading=Reading(format, encoding, prompt_column, story_column or ()),
            max_sentences=max_sentences,
            style=_style(male_names, female_names, paper_style),
            shard_size=shard_size,
            teacher=teacher,
            overwrite=overwrite,
            progress=update,
        )
    _report(corpus, as_json)


@prepare.command()
def books(
    files: Files,
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Split = "90/5/5",
    format: Annotated[
        str | None, _option(f"What a line holds: {', '.join(LAYOUTS)}. Detected if left out.", "NAME")
    ] = None,
    encoding: Encoding = None,
    sentences: Annotated[int, _option("Sentences after each prompt.", "N", min=1)] = BOOK_SENTENCES,
    male_names: MaleNames = None,
    female_names: FemaleNames = None,
    paper_style: PaperStyle = False,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    teacher: Teacher = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Windows of sentences from books in plain text, Project Gutenberg's among them."""
    with progress("Preparing") as update:
        corpus = prepare_books(
            files,
            out,
            val=val or (),
            test=test or (),
            split=split,
            encoding=encoding,
            layout=format,
            sentences=sentences,
            style=_style(male_names, female_names, paper_style),
            shard_size=shard_size,
            teacher=teacher,
            overwrite=overwrite,
            progress=update,
        )
    _report(corpus, as_json)


def inspect(
    corpus: Annotated[Path, typer.Argument(metavar="CORPUS")],
    dump: Annotated[str | None, _option("Print this split's records as JSON lines.", "SPLIT")] = None,
    limit: Annotated[int | None, _option("Only the first N records of a split.", "N", min=0)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Verify a corpus and show its statistics, or print its records."""
    opened = Corpus(corpus)
    if dump is None:
        _report(opened, as_json, _statistics(opened, limit))
    elif as_json:
        print_json({"split": dump, "records": list(opened.records(dump, limit))})
    else:
        can_print_all = (sys.stdout.encoding or "").lower() == "utf-8"
        for record in opened.records(dump, limit):
            sys.stdout.write(json.dumps(record, ensure_ascii=not can_print_all) + "\n")


def _style(male: Path | None, female: Path | None, paper_style: bool) -> Conventions:
    return Conventions(
        lower_case=paper_style,
        spaced_punctuation=paper_style,
        placeholders=bool(male or female),
        male_names=read_names(male) if male else (),
        female_names=read_names(female) if female else (),
    )


def _statistics(corpus: Corpus, limit: int | None) -> dict[str, dict[str, float]]:
    statistics: dict[str, dict[str, float]] = {}
    with progress("Reading", total=sum(corpus.splits.values())) as update:
        done = 0
        for split in corpus.splits:
            lengths, words = Counter[int](), 0
            for record in corpus.records(split, limit):
                lengths[len(record["sentences"])] += 1
                words += sum(len(sentence.split()) for sentence in record["sentences"])
                if (done := done + 1) % 1000 == 0:
                    update(done)
            count = max(lengths.total(), 1)
            statistics[split] = {
                "shards": len(corpus.shards(split)),
                "mean_sentences": round(sum(length * times for length, times in lengths.items()) / count, 2),
                "max_sentences": max(lengths, default=0),
                "mean_words": round(words / count, 2),
            }
    return statistics


def _report(corpus: Corpus, as_json: bool, statistics: dict[str, dict[str, float]] | None = None) -> None:
    facts = {key: getattr(corpus, key) for key in ("kind", "fingerprint", "teacher", "splitter")}
    counts = {"dropped": corpus.dropped, "changed": corpus.changed}
    if as_json:
        flags = {key: value for key, value in corpus.conventions.to_json().items() if isinstance(value, bool)}
        extra = {"statistics": statistics} if statistics else {}
        print_json({"splits": corpus.splits, **counts, **facts, "conventions": flags, **extra})
        return
    for name, value in {"corpus": corpus.path, **facts, "style": corpus.conventions.describe()}.items():
        results.print(f"{name:<13}{value}", soft_wrap=True)
    results.print()
    figures = statistics or {split: {} for split in corpus.splits}
    print_table(
        ["split", "records", *(name.replace("_", " ") for name in figures["train"])],
        ([split, count, *map(str, figures[split].values())] for split, count in corpus.splits.items()),
    )
    for title, reasons in counts.items():
        if rows := [[reason, count, _MEANINGS.get(reason, "")] for reason, count in reasons.items() if count]:
            results.print()
            print_table([title, "count", ""], rows)
