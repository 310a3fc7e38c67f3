"""The `recipes` command."""

from typing import Annotated

import typer

from longloom.configs import bundled_recipes
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_table


def recipes(
    recipe: Annotated[
        str | None,
        typer.Argument(help="A bundled recipe or a YAML file.", autocompletion=options.complete_recipe),
    ] = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """List the bundled recipes, or show one with all its keys resolved."""
    if recipe is None:
        _list(as_json)
        return
    from longloom.trainer.recipe_files import read_recipe, recipe_text
    from longloom.trainer.recipe_keys import storable_keys

    resolved = read_recipe(recipe, overrides or [], plugins or [])
    if as_json:
        print_json({"recipe": storable_keys(resolved)})
    else:
        print(recipe_text(resolved), end="")


def _list(as_json: bool) -> None:
    # Each file's first line is a comment that says what it is for.
    purposes = {
        name: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for name, path in bundled_recipes().items()
    }
    if as_json:
        print_json({"recipes": purposes})
    else:
        print_table(("recipe", "what it is"), purposes.items())
