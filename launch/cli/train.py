"""The `train` command."""

from typing import Annotated

import typer

from longloom.errors import Preempted, exit_code
from longloom.launch.api.train import train_recipe
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_result, reserving_stdout
from longloom.launch.process_state import collector_paused
from longloom.launch.resources import NO_CLUSTER
from longloom.progress import waiting


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            help="A YAML file, or a bundled recipe such as hint/roc.", autocompletion=options.complete_recipe
        ),
    ],
    overrides: options.Overrides = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model. Run again, it resumes."""
    with waiting("Loading the libraries"), collector_paused():
        from longloom.launch.distributed import launched
        from longloom.launch.worker import set_allocator
        from longloom.trainer.ranks import AllRanksError
        from longloom.trainer.recipe_files import load_recipe

    loaded = load_recipe(recipe, overrides or [])
    if loaded.cluster == NO_CLUSTER:
        set_allocator(loaded)
    try:
        with reserving_stdout(as_json):
            result = train_recipe(loaded)
    except (AllRanksError, Preempted) as error:
        if launched.is_launched() and launched.local_rank():  # One process on each host says why.
            raise typer.Exit(exit_code(error)) from None
        raise
    if launched.is_launched() and launched.rank():
        return
    if as_json:
        print_json(result.to_json())
    else:
        print_result(result)
