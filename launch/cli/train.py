"""The `train` command."""

from typing import Annotated

import typer

from longloom.launch.cli.output import JsonFlag, print_json, print_table, results
from longloom.progress import waiting


def train(
    recipe: Annotated[str, typer.Argument(help="A YAML file, or a bundled recipe such as hint/roc.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as data=CORPUS out=RUN steps=300."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model. Run again, it resumes."""
    from longloom.trainer.recipe_files import load_recipe

    loaded = load_recipe(recipe, overrides or [])

    with waiting("Loading the libraries"):
        from longloom.launch.distributed import in_process, launched
        from longloom.launch.ray import training
        from longloom.launch.resources import NO_CLUSTER
        from longloom.launch.worker import set_allocator

    if launched.is_launched():
        summary = launched.train(loaded)
    elif loaded.cluster == NO_CLUSTER:
        set_allocator(loaded)
        summary = in_process.train(loaded)
    else:
        summary = training.train(loaded)
    if summary is None:  # Under a launcher, rank 0 alone speaks.
        return
    if as_json:
        print_json(summary)
        return
    print_table(("metric", "value"), summary["metrics"].items())
    for name, reason in summary["missing"].items():
        results.print(f"{name} is n/a. {reason}")
    results.print(
        f"The model of step {summary['best_step']} of {summary['step']} is in {summary['model']}.",
        soft_wrap=True,
    )
