"""The `score` command: metrics for any system's stories or translations."""

from typing import Annotated

import typer

from longloom.data_shards.sources.system_outputs.kind import OutputKind
from longloom.eval.translation_scoring import DEFAULT_METRICS, TRANSLATION_METRICS
from longloom.launch.api import score as api
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_scores, print_table, results
from longloom.launch.evaluation.score_inputs import FORMATS, FileName


def score(
    file: Annotated[
        str,
        typer.Argument(
            help="The output: a text a line, or any file that prepare reads; - is standard input."
        ),
    ],
    ref: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A reference for each text, in order. Repeat it for several."),
    ] = None,
    prompts: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The prompt of each text, for sr-N, the judges and your own metrics."
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="What was translated, for term-consistency and your own metrics."),
    ] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="For stories, any of b-N, lr-N, sr-N, d-N, self-bleu, length, mauve, relatedness, order "
            "and coherence; sr-N@MODEL and mauve@MODEL name an embedder; "
            "default: lr-2, lr-5, d-4, with references b-1 and b-2, and those of the judges given. "
            f"For translations, any of {', '.join(TRANSLATION_METRICS)}; "
            f"default: {', '.join(DEFAULT_METRICS)}. "
            "A metric of your own is my.module:name.",
        ),
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model of sr-N. Default: one for the language.")
    ] = None,
    layout: Annotated[
        str, typer.Option("--format", help=f"The layout of FILE: {', '.join(FORMATS)}.")
    ] = "auto",
    ref_format: Annotated[str, typer.Option(help="The layout of the references.")] = "auto",
    prompts_format: Annotated[str, typer.Option(help="The layout of the prompts.")] = "auto",
    columns: Annotated[
        str | None,
        typer.Option(metavar="text=NAME,reference=NAME", help="By name or number; also prompt and document."),
    ] = None,
    encoding: options.Encoding = None,
    undo: options.Undo = False,
    allow: options.Allow = None,
    allow_other_prompts: Annotated[
        bool,
        typer.Option("--allow-other-prompts", help="Pair entries by position however their prompts differ."),
    ] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="FILE", help="Another system's output, for a paired test.")
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="NAME", help="The system to score, if FILE holds several.")
    ] = None,
    baseline_system: Annotated[
        str | None, typer.Option(metavar="NAME", help="The baseline's system, in --baseline or else in FILE.")
    ] = None,
    marks: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="What marks documents in plain text: auto, empty, d or none."),
    ] = None,
    document_ids: Annotated[
        str | None, typer.Option(metavar="FILE", help="The document id of each line of plain text.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="The texts' language, for their tokens. Default: detected."),
    ] = None,
    as_json: JsonFlag = False,
    relatedness: options.Relatedness = None,
    order: options.Order = None,
    coherence: options.Coherence = None,
    kind: Annotated[
        OutputKind | None, typer.Option(help="What the files hold. Default: settled from the files.")
    ] = None,
    baseline_format: Annotated[str, typer.Option(help="The layout of the baseline.")] = "auto",
) -> None:
    """Score any system's stories or translations."""
    result = api.score(
        file,
        [FileName(name) for name in ref] if ref else None,
        prompts=prompts or None,
        source=source or None,
        metrics=metrics or None,
        baseline=baseline or None,
        kind=kind.value if kind else None,
        language=language,
        teacher=teacher,
        relatedness=relatedness,
        order=order,
        coherence=coherence,
        format=layout,
        ref_format=ref_format,
        prompts_format=prompts_format,
        baseline_format=baseline_format,
        columns=columns,
        encoding=encoding,
        undo=undo,
        allow=allow,
        allow_other_prompts=allow_other_prompts,
        system=system,
        baseline_system=baseline_system,
        marks=marks,
        document_ids=document_ids,
    )
    if as_json:
        print_json(result.to_json())
        return
    print_scores(result.metrics, result.signatures, result.counts, result.intervals, result.missing)
    if result.gaps is not None:
        results.print(f"\nGaps to {result.baseline}, by {result.paired_test}:")
        keys = "difference", "low", "high", "p"
        rows = [[name, *(gap and gap[key] for key in keys)] for name, gap in result.gaps.items()]
        print_table(("metric", "difference", "95% from", "to", "p"), rows)
        if None in result.gaps.values():
            results.print(api.NO_GAP)
