"""`prepare` and `inspect`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, Corpus
from longloom.data_shards.prepare.books import BOOK_SENTENCES
from longloom.data_shards.prepare.parallel import MAX_DRAWN_PAIRS
from longloom.data_shards.prepare.pool import DEFAULT_SHARES
from longloom.data_shards.sources.books import LAYOUTS
from longloom.data_shards.sources.parallel.tables import FORMATS as PARALLEL_FORMATS
from longloom.data_shards.sources.reading import MARKS
from longloom.data_shards.sources.stories.reader import FORMATS
from longloom.launch.api import prepare as api
from longloom.launch.cli.corpus_report import measure, report
from longloom.launch.cli.options import Allow, Encoding, Undo
from longloom.launch.cli.output import JsonFlag, print_json

prepare = typer.Typer(help="Build a corpus from your files.", no_args_is_help=True, rich_markup_mode=None)


def _option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, **settings)


Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Files or folders, at paths or addresses; - is standard input."),
]
Out = Annotated[str | None, _option("The folder for the corpus, or s3://BUCKET/FOLDER.", "CORPUS")]
Val = Annotated[list[str] | None, _option("Validation data. Can be repeated.", "FILE")]
Test = Annotated[list[str] | None, _option("Test data. Can be repeated.", "FILE")]
Split = Annotated[str, _option("Shares for the splits that are not given.", "TRAIN/VAL/TEST")]
Language = Annotated[str | None, _option("Such as de or zh. Default: by the files' names or text.", "CODE")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the counts and a record, and keep no corpus.")]
MaleNames = Annotated[Path | None, _option("Names to replace with [MALE], one a line.", "FILE")]
FemaleNames = Annotated[Path | None, _option("The same for [FEMALE]. In both lists: [NEUTRAL].", "FILE")]
PaperStyle = Annotated[bool, typer.Option("--paper-style", help="Lower case and spaced punctuation.")]
ShardSize = Annotated[int, _option("Records in a shard.", "N", min=1)]
TeacherName = Annotated[
    str | None, _option("A sentence-transformers model. Default: one for the language.", "NAME")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace another corpus at --out.")]
KeepNearCopies = Annotated[
    bool, typer.Option("--keep-near-copies", help="Leave near-copies of val and test in train.")
]
Cluster = Annotated[
    str | None, _option("Spread the work with Ray: local, auto or HOST:PORT. Default: none.", "ADDRESS")
]


@prepare.command()
def stories(
    files: Files,
    out: Out = None,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
    format: Annotated[str | None, _option(f"{', '.join(FORMATS)}. Detected if left out.", "NAME")] = None,
    language: Language = None,
    columns: Annotated[str | None, _option("By name or number.", "prompt=NAME,story=NAME")] = None,
    separator: Annotated[str | None, _option("The line between two stories in plain text.", "TEXT")] = None,
    prompt_column: Annotated[str | None, _option("The prompt's column or key.", "NAME")] = None,
    story_column: Annotated[
        list[str] | None, _option("The story's column or key. Repeat it for a sentence in each.", "NAME")
    ] = None,
    encoding: Encoding = None,
    undo: Undo = False,
    allow: Allow = None,
    max_sentences: Annotated[
        int | None, _option("Cut stories here; 0 keeps all. [default: 10 for WritingPrompts]", "N", min=0)
    ] = None,
    male_names: MaleNames = None,
    female_names: FemaleNames = None,
    paper_style: PaperStyle = False,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    teacher: TeacherName = None,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
    cluster: Cluster = None,
    keep_near_copies: KeepNearCopies = False,
    draw: Annotated[
        str | None, _option("In place of --split: so many stories, and no others.", "TRAIN/VAL/TEST")
    ] = None,
    seed: Annotated[int, _option("Chooses the stories of --draw.", "N", min=0)] = 0,
) -> None:
    """Stories from plain text, tables, JSON, Parquet, chats or .source and .target pairs."""
    _prepare("stories", **locals())


@prepare.command()
def books(
    files: Files,
    out: Out = None,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
    format: Annotated[
        str | None, _option(f"What a line holds: {', '.join(LAYOUTS)}. Detected if left out.", "NAME")
    ] = None,
    encoding: Encoding = None,
    undo: Undo = False,
    allow: Allow = None,
    language: Language = None,
    columns: Annotated[str | None, _option("The text's column, by name or number.", "NAME")] = None,
    sentences: Annotated[int, _option("Sentences after each prompt.", "N", min=1)] = BOOK_SENTENCES,
    male_names: MaleNames = None,
    female_names: FemaleNames = None,
    paper_style: PaperStyle = False,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    teacher: TeacherName = None,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
    cluster: Cluster = None,
    keep_near_copies: KeepNearCopies = False,
) -> None:
    """Windows of sentences from books, Project Gutenberg's among them."""
    _prepare("books", **locals())


@prepare.command()
def parallel(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Aligned files, source then target, or files that hold both."),
    ],
    out: Out = None,
    val: Val = None,
    test: Test = None,
    split: Annotated[
        str | None,
        _option(
            f"Shares for the splits that are not given. [default: {DEFAULT_SHARES}, up to about "
            f"{MAX_DRAWN_PAIRS} pairs of each part]",
            "TRAIN/VAL/TEST",
        ),
    ] = None,
    languages: Annotated[str | None, _option("Such as en-de. Detected if left out.", "SOURCE-TARGET")] = None,
    format: Annotated[
        str | None, _option(f"{', '.join(PARALLEL_FORMATS)}. Detected if left out.", "NAME")
    ] = None,
    columns: Annotated[
        str | None, _option("By name or number; also document=NAME.", "source=NAME,target=NAME")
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
    undo: Undo = False,
    allow: Allow = None,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
    cluster: Cluster = None,
    keep_near_copies: KeepNearCopies = False,
) -> None:
    """Translated documents and sentences from aligned text, tables, JSON, Parquet, TMX, SGML or XML."""
    _prepare("parallel", **locals())


@prepare.command()
def acceptability(
    files: Files,
    out: Out = None,
    val: Val = None,
    test: Test = None,
    split: Split = DEFAULT_SHARES,
    encoding: Encoding = None,
    allow: Allow = None,
    columns: Annotated[str | None, _option("By name or number.", "sentence=NAME,label=NAME")] = None,
    shard_size: ShardSize = DEFAULT_SHARD_SIZE,
    overwrite: Overwrite = False,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Sentences labelled 1 (acceptable) or 0, such as CoLA's, for the probes' grammar filter."""
    _prepare("acceptability", **locals())


def _prepare(kind: Any, files: list[str], as_json: bool, **options: Any) -> None:
    """The commands' parameters have the names of the API's."""
    corpus = api.prepare(kind, files, **options)
    report(corpus, as_json, is_dry_run=options["dry_run"])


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
