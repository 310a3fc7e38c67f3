"""The `reproduce` command."""

from typing import Annotated, Any

import typer

from longloom.launch.cli.output import JsonFlag, print_json, print_table, results
from longloom.progress import waiting


def reproduce(
    study: Annotated[str, typer.Argument(help="A YAML file, or a bundled study such as hint/table-2.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as data=CORPUS books=CORPUS scale=small."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the stages with estimated time and disk, and stop.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace tables in the results' folder that were edited.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run all the stages of a paper's table. Run again, it goes on with what is left."""
    with waiting("Planning the study"):
        from longloom.launch.studies.config import configure_study
        from longloom.launch.studies.study_file import load_study

        config = configure_study(load_study(study), overrides or [])

        from longloom.launch.cli.tables import print_comparison
        from longloom.launch.studies.reproduce import Reproduction

        reproduction = Reproduction(config)
    if dry_run:
        (print_json if as_json else _print_outline)(reproduction.outline())
        return
    summary, comparison = reproduction.run(overwrite)
    if as_json:
        print_json(summary)
        return
    print_comparison(comparison)
    results.print(f"The report and the tables are in {summary['results']}.", soft_wrap=True)


def _print_outline(outline: Any) -> None:
    results.print(outline["title"])
    rows = [(s["name"], s["state"], _time(s["seconds"]), _size(s["bytes"])) for s in outline["stages"]]
    print_table(("stage", "state", "time", "disk"), rows)
    results.print(
        f"To do: about {_time(outline['seconds'])} one after another, and {_size(outline['bytes'])}. "
        "The times are rough, and are for this machine: a GPU or `threads` cores (default 1) for each worker."
    )


def _time(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
