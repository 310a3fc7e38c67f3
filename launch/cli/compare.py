"""The `compare` command."""

from typing import Annotated

import typer

from longloom.data_shards.sources.system_outputs.kind import OutputKind
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.launch.evaluation.score_inputs import FORMATS, FileName
from longloom.progress import notices


def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="[NAME=]RUN|FILE...",
            help="Files of any system's stories or translations, as score reads them; run folders, MLflow "
            "runs' ids, files of `contrast --out`, or a study's folder. Those of one NAME are its seeds.",
        ),
    ],
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first system.")] = None,
    metrics: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Default: all that any run has, or else those of score."),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="Default: test, if every run has been scored on it.")
    ] = None,
    evaluation: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A stored evaluation's name, or its label, such as test-1000. May be repeated.",
        ),
    ] = None,
    paper: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Show a paper's figures too, such as hint/table-2.")
    ] = None,
    title: Annotated[str | None, typer.Option(help="The table's heading.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Write Markdown, CSV, LaTeX and an HTML report.")
    ] = None,
    overwrite: options.Overwrite = False,
    ref: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="The files' references. Repeat it for several. Runs hold their own."
        ),
    ] = None,
    prompts: Annotated[
        str | None, typer.Option(metavar="FILE", help="The prompt of each story, if the files hold none.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="FILE", help="What was translated.")] = None,
    golden: Annotated[bool, typer.Option(help="Give the references of the files' stories a row.")] = True,
    kind: Annotated[
        OutputKind | None, typer.Option(help="What the files hold. Default: settled from the files.")
    ] = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Of the files. Default: the runs', or detected.")
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The model of sr-N. Default: the runs', or one for the language."),
    ] = None,
    relatedness: options.Relatedness = None,
    order: options.Order = None,
    coherence: options.Coherence = None,
    layout: Annotated[
        str, typer.Option("--format", help=f"The layout of each FILE: {', '.join(FORMATS)}.")
    ] = "auto",
    ref_format: Annotated[str, typer.Option(help="The layout of the references.")] = "auto",
    prompts_format: Annotated[str, typer.Option(help="The layout of the prompts.")] = "auto",
    columns: Annotated[
        str | None, typer.Option(metavar="text=NAME,reference=NAME", help="As for score.")
    ] = None,
    encoding: options.Encoding = None,
    undo: options.Undo = False,
    allow: options.Allow = None,
    allow_other_prompts: Annotated[
        bool,
        typer.Option("--allow-other-prompts", help="Pair stories by position however their prompts differ."),
    ] = False,
    marks: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="What marks documents in plain text: auto, empty, d or none."),
    ] = None,
    document_ids: Annotated[
        str | None, typer.Option(metavar="FILE", help="The document id of each line of plain text.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set runs, or files of stories or translations, side by side, with intervals and paired tests."""
    from longloom.launch.api import compare as api  # SciPy is slow to import, and --help does without it.
    from longloom.launch.cli.tables import print_comparison

    result = api.compare(
        *runs,
        baseline=baseline,
        metrics=metrics or None,
        split=split,
        evaluation=evaluation,
        paper=paper,
        title=title,
        out=out,
        overwrite=overwrite,
        ref=[FileName(name) for name in ref] if ref else None,
        prompts=prompts or None,
        source=source or None,
        golden=golden,
        kind=kind.value if kind else None,
        language=language,
        teacher=teacher,
        relatedness=relatedness,
        order=order,
        coherence=coherence,
        format=layout,
        ref_format=ref_format,
        prompts_format=prompts_format,
        columns=columns,
        encoding=encoding,
        undo=undo,
        allow=allow,
        allow_other_prompts=allow_other_prompts,
        marks=marks,
        document_ids=document_ids,
    )
    if as_json:
        print_json(result.to_json())
        return
    print_comparison(result.comparison)
    notices.print(
        f"Wrote {', '.join(result.files.values())}."
        if result.files
        else "--out FOLDER writes this as Markdown, CSV and LaTeX, and an HTML report with plots and texts."
    )
