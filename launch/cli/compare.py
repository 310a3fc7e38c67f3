"""The `compare` command."""

from typing import Annotated

import typer

from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices


def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Run folders, MLflow runs' ids, files of `contrast --out`, or a study's folder. "
            "NAME=RUN names a system, and runs of one NAME are its seeds.",
        ),
    ],
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first system.")] = None,
    metrics: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Default: all that any system has.")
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
    as_json: JsonFlag = False,
) -> None:
    """Set runs side by side, with intervals and paired tests."""
    from longloom.launch.api import compare as api  # SciPy is slow to import, and --help does without it.
    from longloom.launch.cli.tables import print_comparison

    result = api.compare(
        runs,
        baseline=baseline,
        metrics=metrics or None,
        split=split,
        evaluation=evaluation,
        paper=paper,
        title=title,
        out=out,
        overwrite=overwrite,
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
