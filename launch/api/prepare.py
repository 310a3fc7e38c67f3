"""`longloom.prepare`."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Never

import longloom.progress
from longloom.data_shards.corpus import DEFAULT_SHARD_SIZE, Corpus
from longloom.data_shards.prepare import arguments
from longloom.data_shards.prepare.acceptability import prepare_acceptability
from longloom.data_shards.prepare.books import prepare_books
from longloom.data_shards.prepare.destination import check_destination
from longloom.data_shards.prepare.parallel import prepare_parallel
from longloom.data_shards.prepare.pool import parse_shares
from longloom.data_shards.prepare.stories import prepare_stories
from longloom.data_shards.prepare.style import asked_style
from longloom.data_shards.sources.reading import Reading, check_choice
from longloom.errors import InputError, suggest
from longloom.launch.ray.parallel_map import ray_map_on
from longloom.storage.locations import locate

PathName = str | os.PathLike[str]
Sources = PathName | Iterable[PathName] | Iterable[Mapping[str, Any]]
Column = str | int

_BUILDERS: dict[str, Callable[..., Corpus]] = {
    "stories": prepare_stories,
    "books": prepare_books,
    "parallel": prepare_parallel,
    "acceptability": prepare_acceptability,
}
_OF_EVERY_KIND = (
    *("out", "val", "test", "split", "columns", "encoding", "allow"),
    *("shard_size", "overwrite", "dry_run", "progress"),
)
_OF_RUNNING_TEXT = ("format", "undo", "keep_near_copies", "cluster")
_OF_PROSE = (*_OF_RUNNING_TEXT, "language", "teacher", "paper_style", "male_names", "female_names")
_OF_KIND = {
    "stories": (*_OF_PROSE, "prompt_column", "story_column", "separator", "max_sentences", "draw", "seed"),
    "books": (*_OF_PROSE, "sentences"),
    "parallel": (
        *_OF_RUNNING_TEXT,
        "languages",
        "marks",
        "document_ids",
        "empty_segments",
        "pseudo_documents",
    ),
    "acceptability": (),
}
LEAST_COUNTS = {"shard_size": 1, "max_sentences": 0, "seed": 0, "sentences": 1, "pseudo_documents": 0}
_STRINGS = ("format", "encoding", "separator", "marks", "language", "cluster")
FLAGS = ("undo", "keep_near_copies", "paper_style", "empty_segments", "overwrite", "dry_run")


def prepare(
    kind: Literal["stories", "books", "parallel", "acceptability"],
    sources: Sources,
    *,
    out: PathName | None = None,
    val: Sources | None = None,
    test: Sources | None = None,
    split: str | Sequence[float] | Mapping[str, float] | None = None,
    columns: Column | Sequence[Column] | Mapping[str, Column | Sequence[Column]] | None = None,
    format: str | None = None,
    encoding: str | None = None,
    undo: bool = False,
    allow: str | Iterable[str] | None = None,
    keep_near_copies: bool = False,
    language: str | None = None,
    teacher: PathName | None = None,
    paper_style: bool = False,
    male_names: PathName | Iterable[str] | None = None,
    female_names: PathName | Iterable[str] | None = None,
    prompt_column: Column | None = None,
    story_column: Column | Sequence[Column] | None = None,
    separator: str | None = None,
    max_sentences: int | None = None,
    draw: str | Sequence[int] | Mapping[str, int] | None = None,
    seed: int | None = None,
    sentences: int | None = None,
    languages: str | Sequence[str] | None = None,
    marks: str | None = None,
    document_ids: PathName | Iterable[PathName] | Mapping[Any, PathName] | None = None,
    empty_segments: bool = False,
    pseudo_documents: int | None = None,
    shard_size: int = DEFAULT_SHARD_SIZE,
    overwrite: bool = False,
    dry_run: bool = False,
    cluster: str | None = None,
    progress: bool = True,
    **unknown: Never,
) -> Corpus:
    """Build a corpus from files or from records in memory, as `longloom prepare` does.

    Copies, and training records that are also in the validation or test split, are left out and counted. The
    same records give the same corpus, whether they come from a file or as dicts. Messages write an option as
    the command does: `--allow losses` is `allow="losses"` here.

    Args:
        kind: "stories" (prompts with their stories), "books" (windows of consecutive sentences), "parallel"
            (translated documents and sentences) or "acceptability" (sentences labelled 1 or 0).
        sources: A file or a folder, at a path or an address, or several of them. Or else records: any
            iterable of dicts, such as a generator or a `datasets.Dataset`, or a pandas DataFrame. They are
            iterated once, into a scratch file in TMPDIR, and messages number them from 1. A string is always
            a path, so give a text as `{"story": text}`.
        out: The folder for the corpus, or `s3://BUCKET/FOLDER`. Only a dry run needs none.
        val: The validation data, in any form that `sources` takes. By default it is drawn from `sources`.
        test: The test data, likewise.
        split: The shares of train, val and test, as `(90, 5, 5)`, `"90/5/5"` or a dict by split. It applies
            to the splits that are not given. The default is 90/5/5, and for parallel text at most about
            3,000 pairs of each part.
        columns: The column or key of each part of a record, by name or by number from 1, such as
            `{"prompt": "title", "story": "body"}` or `"prompt=title,story=body"`. The parts are prompt and
            story; text (books); source, target and document (parallel); sentence and label (acceptability).
            By default they are found by their usual names.
        format: How files are laid out, such as "lines", "table" or "jsonl". For books, what a line holds:
            "wrapped", "paragraphs" or "sentences". By default it is detected. Not for acceptability.
        encoding: The encoding of the files that are not in Unicode. By default it is detected.
        undo: Join subword pieces, and decode escapes such as `&apos;`. Not for acceptability.
        allow: The checks that do not stop the work, one or several of "pieces", "escapes", "mojibake",
            "misalignment", "losses" and "small-train".
        keep_near_copies: Leave near-copies of validation and test records in train. Not for acceptability.
        language: Stories and books: the language, such as "de". By default it is detected.
        teacher: Stories and books: the sentence-transformers model whose similarities are learnt, by its name
            on the hub or its folder. The default suits the language.
        paper_style: Stories and books: write lower case and spaced punctuation, as in the HINT paper's data.
        male_names: Stories and books: the names to replace with [MALE], as a list or a file with one a line.
        female_names: The same for [FEMALE]. A name in both lists becomes [NEUTRAL].
        prompt_column: Stories: the prompt's column. It takes the place of the one in `columns`.
        story_column: Stories: the story's column, or several columns with a sentence in each.
        separator: Stories: the line between two stories in plain text.
        max_sentences: Stories: cut each after so many sentences, or keep all with 0. The default is 10 for
            WritingPrompts, and otherwise all.
        draw: Stories: in place of `split`, the numbers of stories for train, val and test. No more are kept.
        seed: Stories: chooses the stories of `draw`. The default is 0.
        sentences: Books: the number of sentences after each prompt. The default is 10.
        languages: Parallel text: the source and the target, as `("en", "de")` or `"en-de"`. By default they
            are detected.
        marks: Parallel text: what parts the documents in a file of lines: "auto" (the default), "empty", "d"
            or "none".
        document_ids: Parallel text: a file with a document id for each line of a text, several such files,
            or a dict from each text file to its file of ids.
        empty_segments: Parallel text: a line that is empty in one file only is never a document break.
        pseudo_documents: Parallel text: group lone sentences into documents of this many.
        shard_size: The number of records in a shard.
        overwrite: Replace another corpus at `out`.
        dry_run: Write nothing to `out`. The corpus lies in a temporary folder while the result is in use.
        cluster: Spread the work with Ray: "local", "auto" or "HOST:PORT". With None or "none", it is
            done in this process. Not for acceptability.
        progress: Show progress bars and notices.

    Returns:
        The corpus, with its counts in `splits`, `dropped` and `changed`. It can be given wherever a path can.

    Raises:
        InputError: The data or an option is wrong, or the option does not apply to this kind.
        RunError: The corpus could not be written.
    """
    options = _given_options(locals())
    check_choice("kind of corpus", str(kind), _BUILDERS)
    check_options(kind, options)
    if out is None and not dry_run:
        raise InputError(
            "Give --out CORPUS for the corpus's folder, or --dry-run to see only what it would hold."
        )
    given = {"sources": sources, "val": val, "test": test}
    with longloom.progress.showing(progress):
        if not dry_run:
            return _build(kind, given, arguments.as_path(out, "out"), options)
        # The counts depend on every step, so the whole work is done, in a folder that goes with the result.
        folder = tempfile.mkdtemp(prefix="longloom-")
        try:
            corpus = _build(kind, given, folder, options)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        weakref.finalize(corpus, shutil.rmtree, folder, ignore_errors=True)
        return corpus


def _given_options(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Of the parameters of `prepare`, the options that are set, and any that it does not know."""
    options = {}
    for name, value in parameters.items():
        is_unset = value is None or (value is False and name in FLAGS)
        if not is_unset and name not in ("kind", "sources", "unknown"):
            options[name] = value
    if options.get("cluster") == "none":
        del options["cluster"]
    return options | parameters["unknown"]


def check_options(kind: str, options: Mapping[str, Any]) -> None:
    known = (*_OF_EVERY_KIND, *_OF_KIND[kind])
    for name, value in options.items():
        if name not in known:
            owners = [other for other, own in _OF_KIND.items() if name in own]
            fault = f"applies to {' and '.join(owners)}, not to {kind}" if owners else "is unknown"
            raise InputError(f"The option '{name}' {fault}. {suggest(name, known)}")
        if name in _STRINGS and not isinstance(value, str):
            raise InputError(f"{name} is {value!r:.60}. Give a string.")
        if name in FLAGS and value not in (True, False):
            raise InputError(f"{name} is {value!r:.60}. Give True or False.")


def _build(kind: str, given: Mapping[str, Any], out: str, options: Mapping[str, Any]) -> Corpus:
    # The options and the destination are checked first, as a generator of records cannot be read again.
    reading = _reading(kind, options)
    settings = _settings(kind, options)
    check_destination(locate(out))
    with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
        files, val, test = (
            arguments.as_sources(value, name, kind, reading, Path(scratch)) for name, value in given.items()
        )
        with (
            ray_map_on(options.get("cluster")) as parallel_map,
            longloom.progress.progress("Preparing") as update,
        ):
            settings |= {"reading": reading, "parallel_map": parallel_map, "progress": update}
            return _BUILDERS[kind](files, locate(out), val=val, test=test, **settings)


def _reading(kind: str, options: Mapping[str, Any]) -> Reading:
    columns = dict(arguments.as_columns(options.get("columns"), kind))
    for part, option in (("story", "story_column"), ("prompt", "prompt_column")):
        if options.get(option, "") != "":
            columns[part] = arguments.as_column_names(options[option], option)
    as_given = ("format", "encoding", "separator", "marks", "empty_segments", "undo")
    return Reading(
        columns=columns,
        languages=arguments.as_languages(options.get("languages")),
        allow=arguments.as_checks(options.get("allow")),
        **{name: options[name] for name in as_given if name in options},
    )


def _settings(kind: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of the kind's builder."""
    settings = {
        name: options[name] for name in ("language", "overwrite", "keep_near_copies") if name in options
    }
    for name, least in LEAST_COUNTS.items():
        if name in options:
            settings[name] = arguments.as_count(options[name], name, least)
    if "split" in options:
        settings["split"] = arguments.as_amounts(options["split"], "split")
        parse_shares(settings["split"])
    if "draw" in options:
        settings["draw"] = arguments.as_amounts(options["draw"], "draw")
    if "teacher" in options:
        settings["teacher"] = arguments.as_path(options["teacher"], "teacher")
    if "document_ids" in options:
        settings["document_ids"] = arguments.as_document_ids(options["document_ids"])
    if "paper_style" in _OF_KIND[kind]:
        names = options.get("male_names"), options.get("female_names")
        settings["style"] = asked_style(bool(options.get("paper_style")), *names)
    return settings
