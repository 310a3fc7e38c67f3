"""The `compare` command."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from longloom.launch.commands import options
from longloom.launch.output import JsonFlag, notices, print_json
from longloom.launch.spinner import waiting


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
        from longloom.data_shards.ownership import check_output
        from longloom.eval import comparison
        from longloom.eval.scoring import metric_names
        from longloom.launch.choosing import choose_evaluations
        from longloom.launch.compared_runs import find_runs, read_entries
        from longloom.launch.comparing import REPORTS, print_comparison, write_reports

        output = None
        if out is not None:
            output = check_output(out, "compare", overwrite=overwrite, holds=list(REPORTS.values()))
        with tempfile.TemporaryDirectory(prefix="longloom-") as scratch:
            given = find_runs(runs, Path(scratch))
            names = metric_names(metrics) if metrics else given.metrics
            entries = read_entries(choose_evaluations(given.sources, split, evaluation or [], names))
        table = comparison.compare(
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
