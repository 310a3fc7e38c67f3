"""The `compare` command."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json
from longloom.progress import notices, waiting


def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Run folders, MLflow runs' ids, or a study's folder. NAME=RUN names a system, "
            "and runs of one NAME are its seeds.",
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
    with waiting("Comparing"):
        from longloom.eval.compare import systems
        from longloom.eval.metrics.names import reported_names
        from longloom.launch.compare.evaluations import choose_evaluations
        from longloom.launch.compare.reports import REPORTS, print_comparison, write_reports
        from longloom.launch.compare.runs import find_runs, read_entries
        from longloom.storage.outputs import check_output

        output = None
        if out is not None:
            output = check_output(out, "compare", overwrite=overwrite, holds=list(REPORTS.values()))
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            given = find_runs(runs, Path(scratch))
            names = reported_names(metrics) if metrics else given.metrics
            entries = read_entries(choose_evaluations(given.sources, split, evaluation or [], names))
        table = systems.compare(
            entries,
            baseline=baseline or given.baseline,
            metrics=names,
            paper=paper or given.paper,
            title=title or given.title,
        )
        files = write_reports(table, output) if output else {}
    if as_json:
        print_json(table.to_json() | {"files": files})
        return
    print_comparison(table)
    notices.print(
        f"Wrote {', '.join(files.values())}."
        if files
        else "--out FOLDER writes this as Markdown, CSV and LaTeX, and an HTML report with plots and texts."
    )
