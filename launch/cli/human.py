"""`human export` and `human import`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from longloom.errors import InputError
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, results
from longloom.progress import notices, waiting
from longloom.storage.locations import Location, locate
from longloom.storage.outputs import Output, check_output

if TYPE_CHECKING:
    from longloom.eval.human.study import Study

log = logging.getLogger(__name__)

human = typer.Typer(help="Let people compare systems' stories.", no_args_is_help=True, rich_markup_mode=None)

EscapeHtml = Annotated[
    bool,
    typer.Option("--escape-html", help="For a platform that pastes the CSV's texts into its page as HTML."),
]


@human.command()
def export(
    systems: Annotated[
        list[str],
        typer.Argument(
            metavar="SYSTEM...",
            help="Evaluated runs, or files of stories, alone or as NAME=RUN. The first meets each other.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new folder, for all that raters may see.")],
    key: Annotated[
        str | None, typer.Option(metavar="FILE", help="Default: FOLDER.key.json, beside it.")
    ] = None,
    pairs: Annotated[int | None, typer.Option(min=2, help="For each comparison. Default: up to 200.")] = None,
    raters: Annotated[int, typer.Option(min=1, help="Valid ratings that a pair needs.")] = 3,
    seed: Annotated[int | None, typer.Option(min=0, help="Default: a secret one, kept in the key.")] = None,
    split: Annotated[
        str | None, typer.Option(help="Default: test, if every run has been scored on it.")
    ] = None,
    evaluation: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A stored evaluation, as for `compare`.")
    ] = None,
    ref: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The human texts, for files without.")
    ] = None,
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The prompts, for files without.")
    ] = None,
    layout: Annotated[str, typer.Option("--format", help="The layout of the systems' files.")] = "auto",
    escape_html: EscapeHtml = False,
    overwrite: options.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Write blind pairs with controls, as a page and as CSV, and their key."""
    with waiting("Reading the systems"):
        from longloom.eval.human.sheets import write_sheets
        from longloom.eval.human.study import draw_study
        from longloom.launch.compare.runs import readings
        from longloom.launch.evaluation.rated_systems import read_systems

        inputs = [*(path for system in systems for _, path in readings(system)), ref, prompts]
        folder = _check_sheets(out, "--out", "human export", inputs, overwrite).path
        key_file = _check_key(key, folder, inputs, overwrite)
        found = read_systems(
            systems, split, evaluation or [], ref, prompts, None if layout == "auto" else layout
        )
    if found.left_out:
        log.warning("%d record(s) are left out, because the files' prompts differ there.", found.left_out)
    study = draw_study(
        found.prompts, found.references, found.texts, found.origins, pairs=pairs, raters=raters, seed=seed
    )
    key_file.parent.mkdir(parents=True, exist_ok=True)
    study.write(key_file)
    files = write_sheets(study.tasks, folder, escape_html)
    if as_json:
        print_json(
            {
                "study": study.id,
                "systems": list(study.systems),
                "tasks": len(study.tasks),
                "files": files | {"key": str(key_file)},
            }
        )
        return
    results.print(
        f"{len(study.tasks)} tasks need {raters} rating(s) each.\n"
        f"Give raters {files['page']} or {files['csv']}.\n"
        f"Keep {key_file} from them: `longloom human import` needs it.",
        soft_wrap=True,
    )


@human.command("import")
def import_ratings(
    key: Annotated[str, typer.Argument(help="The key that `human export` wrote.")],
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="All the answers so far, or folders of them.")
    ],
    remaining: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Write a page and CSV of the tasks that need ratings."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Default: detected.")] = None,
    escape_html: EscapeHtml = False,
    overwrite: options.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the controls, and print wins, agreement, sign tests and errors."""
    folder = None
    if remaining is not None:
        folder = _check_sheets(remaining, "--remaining", "human import", [key, *files], overwrite).path
    with waiting("Reading the answers"):
        from longloom.data_shards.sources.folders import list_files
        from longloom.data_shards.sources.reading import Reading
        from longloom.eval.human.answers import SKIPPED, read_ratings
        from longloom.eval.human.sheets import write_sheets
        from longloom.eval.human.study import Study
        from longloom.eval.human.tables import follow_up_section, human_section
        from longloom.eval.human.votes import tally
        from longloom.launch.compare.reports import print_section

        study = Study.read(locate(key))
        reading = Reading(encoding=encoding)
        found = [
            list_files(path, reading, lambda file: file.suffix in (".csv", ".tsv", ".xlsx")) for path in files
        ]
        ratings, skipped = read_ratings(study, [file for own in found for file in own])
        figures = tally(study, ratings)
    figures["counts"] |= {reason: skipped[reason] for reason in SKIPPED}
    open_tasks = [task for task in study.tasks if task.id in figures["missing"]]
    written = {}
    if folder and open_tasks:
        written = write_sheets(open_tasks, folder, escape_html, is_remaining=True)
    if as_json:
        print_json(figures | {"files": written})
    else:
        print_section(follow_up_section(figures))
        print_section(human_section(figures))
    if figures["counts"]["complete"]:
        _record(
            study, {name: value for name, value in figures.items() if name not in ("rejected", "missing")}
        )
    if open_tasks:
        notices.print(
            f"The open tasks are in {remaining}." if written else "--remaining FOLDER exports the open tasks."
        )


def _check_sheets(
    folder: str, option: str, command: str, inputs: Sequence[str | Path | None], overwrite: bool
) -> Output:
    """Raters may see all that is in it. Earlier sheets get no receipt, as raters may be at work on them."""
    return check_output(folder, command, inputs=inputs, overwrite=overwrite, option=option, holds=["*"])


def _check_key(
    key: str | None, sheets: Location, inputs: Sequence[str | Path | None], overwrite: bool
) -> Location:
    """An earlier key gets no receipt either: without it, that study's ratings cannot be read."""
    given = sheets.parent / f"{sheets.name}.key.json" if key is None else key
    path = check_output(
        given, "human export", inputs=inputs, overwrite=overwrite, option="--key", makes_parents=True
    ).path
    if path == sheets or sheets in path.parents:
        raise InputError(f"The key {path} must be outside {sheets}, which raters see. Give another --key.")
    return path


@waiting("Recording the result")
def _record(study: "Study", figures: dict[str, Any]) -> None:
    """The figures must name no rater."""
    from longloom.eval.analyses import HUMAN, Analysis, flattened
    from longloom.eval.findings import digest
    from longloom.launch.evaluation.rated_systems import rated_run
    from longloom.launch.tracking.run_record import RunRecord, keep

    label = f"human-{study.id[:6]}-{digest(figures)}"
    # By number, because MLflow takes few characters in a name.
    rivals = {name: f"against-{number}" for number, name in enumerate(figures["comparisons"], 1)}
    for name, origin in study.systems.items():
        own = {"errors": figures["errors"][name]}
        own |= {
            short: figures["comparisons"][rival]
            for rival, short in rivals.items()
            if name in (rival, figures["system"])
        }
        analysis = Analysis(HUMAN, origin.get("step", 0), label, study.id, flattened(own), figures)
        folder = rated_run(origin)
        keep(analysis, RunRecord.of_run(folder) if folder else None, name)
