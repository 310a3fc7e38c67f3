"""`human export` and `human import`."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, results
from longloom.progress import notices, waiting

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
    with waiting("Loading the libraries"):
        from longloom.launch.evaluation.human_study import export_study

    study, files = export_study(
        systems,
        out,
        key=key,
        pairs=pairs,
        raters=raters,
        seed=seed,
        split=split,
        evaluation=evaluation or [],
        ref=ref,
        prompts=prompts,
        layout=None if layout == "auto" else layout,
        escape_html=escape_html,
        overwrite=overwrite,
    )
    if as_json:
        print_json(
            {"study": study.id, "systems": list(study.systems), "tasks": len(study.tasks), "files": files}
        )
        return
    results.print(
        f"{len(study.tasks)} tasks need {raters} rating(s) each.\n"
        f"Give raters {files['page']} or {files['csv']}.\n"
        f"Keep {files['key']} from them: `longloom human import` needs it.",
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
    with waiting("Loading the libraries"):
        from longloom.eval.human.tables import follow_up_section, human_section
        from longloom.launch.cli.tables import print_section
        from longloom.launch.evaluation.human_study import import_answers

    figures = import_answers(
        key, files, remaining=remaining, encoding=encoding, escape_html=escape_html, overwrite=overwrite
    )
    if as_json:
        print_json(figures)
    else:
        print_section(follow_up_section(figures))
        print_section(human_section(figures))
    if figures["files"]:
        notices.print(f"The open tasks are in {remaining}.")
    elif figures["missing"]:
        notices.print("--remaining FOLDER exports the open tasks.")
