"""`prepare` and `inspect`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.data_shards.conventions import Conventions
from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, Corpus
from longloom.data_shards.names import read_names
from longloom.data_shards.prepare import BOOK_SENTENCES, DEFAULT_SHARES, prepare_books, prepare_stories
from longloom.data_shards.prepare_acceptability import prepare_acceptability
from longloom.data_shards.prepare_parallel import DEFAULT_SPLIT, MAX_DRAWN_PAIRS, prepare_parallel
from longloom.data_shards.readers import documents
from longloom.data_shards.readers.books import LAYOUTS
from longloom.data_shards.readers.marks import MARKS
from longloom.data_shards.readers.story import Reading
from longloom.data_shards.readers.story_files import FORMATS
from longloom.launch.corpus_report import measure, report
from longloom.launch.output import JsonFlag, print_json, progress
from longloom.launch.ray_data import spread_over

prepare = typer.Typer(help="Build a corpus from your files.", no_args_is_help=True, rich_markup_mode=None)


def _option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **settings)


Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files, or folders of them.")]
Out = Annotated[str, _option("The folder for the corpus, or s3://BUCKET/FOLDER.", "CORPUS")]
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
KeepNearCopies = Annotated[
    bool, typer.Option("--keep-near-copies", help="Leave near-copies of val and test in train.")
]
Address = Annotated[
    str | None, _option("Spread the work with Ray Data: local, auto or HOST:PORT.", "ADDRESS")
]


@prepare.command()
def stories(
    files: Files,
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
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
    cluster: Address = None,
    keep_near_copies: KeepNearCopies = False,
    draw: Annotated[
        str | None, _option("In place of --split: so many stories, and no others.", "TRAIN/VAL/TEST")
    ] = None,
    seed: Annotated[int, _option("Chooses the stories of --draw.", "N", min=0)] = 0,
) -> None:
    """Stories from CSV, TSV, JSON Lines, .source and .target pairs, or plain text."""
    with spread_over(cluster) as spread, progress("Preparing") as update:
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
            spread=spread,
            keep_near_copies=keep_near_copies,
            draw=draw,
            seed=seed,
        )
    report(corpus, as_json)


@prepare.command()
def books(
    files: Files,
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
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
    cluster: Address = None,
    keep_near_copies: KeepNearCopies = False,
) -> None:
    """Windows of sentences from books in plain text, Project Gutenberg's among them."""
    with spread_over(cluster) as spread, progress("Preparing") as update:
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
            spread=spread,
            keep_near_copies=keep_near_copies,
        )
    report(corpus, as_json)


@prepare.command()
def parallel(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Aligned files, source then target, or files that hold both."),
    ],
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Annotated[
        str | None,
        _option(
            f"Shares for the splits that are not given. [default: {DEFAULT_SPLIT}, up to about "
            f"{MAX_DRAWN_PAIRS} pairs of each part]",
            "TRAIN/VAL/TEST",
        ),
    ] = None,
    languages: Annotated[str | None, _option("Such as en-de. Detected if left out.", "SOURCE-TARGET")] = None,
    format: Annotated[
        str | None, _option(f"{', '.join(documents.FORMATS)}. Detected if left out.", "NAME")
    ] = None,
    marks: Annotated[str, _option(f"What marks documents in lines: {', '.join(MARKS)}.", "NAME")] = "auto",
    document_ids: Annotated[
        list[str] | None,
        _option(
            "A document id for each line of TEXT, or of the text with the same stem. Can be repeated.",
            "[TEXT=]FILE",
        ),
    ] = None,
    empty_segments: Annotated[
        bool, typer.Option("--empty-segments", help="A line that is empty in one file only is never a break.")
    ] = False,
    pseudo_documents: Annotated[
        int, _option("Group sentence data into documents of N sentences.", "N", min=0, show_default=False)
    ] = 0,
    encoding: Encoding = None,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
    cluster: Address = None,
    keep_near_copies: KeepNearCopies = False,
) -> None:
    """Translated documents and sentences from aligned text, TSV, JSON Lines, or WMT's SGML and XML."""
    with spread_over(cluster) as spread, progress("Preparing") as update:
        corpus = prepare_parallel(
            files,
            out,
            val=val or (),
            test=test or (),
            split=split,
            languages=languages,
            format=format,
            marks=marks,
            document_ids=document_ids or (),
            empty_segments=empty_segments,
            pseudo_documents=pseudo_documents,
            encoding=encoding,
            shard_size=shard_size,
            overwrite=overwrite,
            progress=update,
            spread=spread,
            keep_near_copies=keep_near_copies,
        )
    report(corpus, as_json)


@prepare.command()
def acceptability(
    files: Files,
    out: Out,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
    encoding: Encoding = None,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Sentences labelled 1 (acceptable) or 0, such as CoLA's, for the probes' grammar filter."""
    with progress("Preparing") as update:
        corpus = prepare_acceptability(
            files,
            out,
            val=val or (),
            test=test or (),
            split=split,
            encoding=encoding,
            shard_size=shard_size,
            overwrite=overwrite,
            progress=update,
        )
    report(corpus, as_json)


def inspect(
    corpus: Annotated[str, typer.Argument(metavar="CORPUS", help="A folder or a URL.")],
    dump: Annotated[str | None, _option("Print this split's records as JSON lines.", "SPLIT")] = None,
    limit: Annotated[int | None, _option("Only the first N records of a split.", "N", min=0)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Verify a corpus and show its statistics, or print its records."""
    opened = Corpus(corpus)
    if dump is None:
        report(opened, as_json, measure(opened, limit))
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
