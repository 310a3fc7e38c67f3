"""What programs may rely on, an item a line. To add to the record:

python -m tests.released.surface > tests/released/surface.txt
"""

import inspect
from functools import cache
from pkgutil import resolve_name

from typer.main import get_command

from longloom.launch.cli import main as cli
from longloom.trainer.recipe_keys import known_keys

DOCUMENTED = (
    "longloom:load",
    "longloom:InputError",
    "longloom.trainer.tasks.hint.storyteller:Storyteller",
    "longloom.trainer.tasks.translation.translator:Translator",
    "longloom.data_shards.corpus:Corpus",
    "longloom.eval.judges:load_judge",
    "longloom.eval.judges:Judge",
)


@cache
def _app():
    return get_command(cli.full_app())


def commands(command=None, words=("longloom",)):
    """Each one that does work, with the words that call it."""
    command = command or _app()
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))
    if not hasattr(command, "commands"):
        yield words, command


def _command_lines():
    for words, command in commands():
        name, arguments = " ".join(words), [p for p in command.params if p.param_type_name == "argument"]
        yield f"{name} needs {[p.name for p in command.params if p.required]}"
        yield from (f"{name} argument {n}: {p.name}" for n, p in enumerate(arguments, 1))
        yield from (f"{name} {flag}" for p in command.params if p not in arguments for flag in p.opts)


def _python_lines(name, thing):
    yield name
    if inspect.isclass(thing):
        for member, method in inspect.getmembers(
            thing, lambda m: inspect.isfunction(m) or inspect.ismethod(m)
        ):
            if not member.startswith("_"):
                yield from _python_lines(f"{name}.{member}", method)
        return
    parameters = inspect.signature(thing).parameters.values()
    yield f"{name} needs {[p.name for p in parameters if p.default is p.empty and p.name != 'self']}"
    for n, parameter in enumerate(parameters):
        yield f"{name} {'keyword' if parameter.kind >= parameter.KEYWORD_ONLY else n}: {parameter.name}"


def surface():
    recipe = [f"recipe {name}={key.default!r}" for name, key in known_keys().items()]
    python = [
        line for name in DOCUMENTED for line in _python_lines(name.partition(":")[2], resolve_name(name))
    ]
    return [*_command_lines(), *recipe, *python]


if __name__ == "__main__":
    print(*surface(), sep="\n")
