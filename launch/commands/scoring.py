"""The `score` command: text metrics for any system's output."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.system_output import Layout, Source, read_system_output
from longloom.data_shards.teacher import DEFAULT_TEACHER
from longloom.eval.scoring import PAPER_METRICS, check_metrics, needs_references, needs_teacher, score_texts
from longloom.launch.output import JsonFlag, print_json, print_scores

log = logging.getLogger(__name__)


def score(
    file: Annotated[
        Path, typer.Argument(help="The generations: a text a line, prompt|||story lines, or JSON Lines.")
    ],
    ref: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A reference for each text, in order. Repeat it for several."),
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The prompt of each text, in order, for sr-N.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="Any of b-N, lr-N, sr-N and d-N. Default: lr-2, lr-5, d-4 and, with references, b-1, b-2.",
        ),
    ] = None,
    teacher: Annotated[
        str, typer.Option(metavar="NAME", help="The sentence-transformers model of sr-N.")
    ] = DEFAULT_TEACHER,
    layout: Annotated[Layout, typer.Option("--format", help="The layout of FILE.")] = Layout.AUTO,
    ref_format: Annotated[Layout, typer.Option(help="The layout of the references.")] = Layout.AUTO,
    prompts_format: Annotated[Layout, typer.Option(help="The layout of the prompts.")] = Layout.AUTO,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding. Default: detected.")
    ] = None,
    allow_other_prompts: Annotated[
        bool,
        typer.Option("--allow-other-prompts", help="Pair entries by position however their prompts differ."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score any system's output with the text metrics."""
    names = check_metrics(metrics or [])
    if metrics and not names:
        raise InputError("--metrics names no metric. Give some, such as b-1,d-4, or leave the option out.")
    output = read_system_output(
        Source(file, layout, "--format", encoding),
        [Source(path, ref_format, "--ref-format", encoding) for path in ref or []],
        Source(prompts, prompts_format, "--prompts-format", encoding) if prompts else None,
        allow_other_prompts=allow_other_prompts,
    )
    names = names or _default_metrics(with_references=output.references is not None)
    if output.references is None and (wanting := list(filter(needs_references, names))):
        raise InputError(f"{wanting[0]} needs references, and {file} holds none. Give them with --ref FILE.")
    if output.prompts is None and any(map(needs_teacher, names)):
        log.warning("SR-n is defined with the prompt included, and there are none. Give --prompts FILE.")

    scores = score_texts(
        output.texts, names, references=output.references, prompts=output.prompts, teacher=teacher
    )
    if output.other_prompts:
        scores.counts["other_prompts"] = output.other_prompts
    if as_json:
        print_json({"metrics": scores.metrics, "signatures": scores.signatures, "counts": scores.counts})
        return
    print_scores(scores.metrics, scores.signatures, scores.counts)


def _default_metrics(*, with_references: bool) -> list[str]:
    # SR-n would start a download that the user did not ask for.
    free = [name for name in PAPER_METRICS if not needs_teacher(name)]
    return [name for name in free if with_references or not needs_references(name)]
