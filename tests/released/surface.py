"""What programs may rely on, an item a line: commands, flags, recipe keys, and the manual's Python names.

`surface.txt` has those of the releases so far. At a release, add the manual's new names here, and run:

python -m tests.released.surface > tests/released/surface.txt
"""

import inspect
from functools import cache
from pkgutil import resolve_name

from typer.main import get_command

from longloom.launch.cli.main import full_app
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.recipe_keys import known_keys

IN_THEIR_MODULES = (
    "longloom:load",
    "longloom:InputError",
    "longloom.pyfunc:_load_pyfunc",
    "longloom.data_shards.corpus:Corpus",
    "longloom.data_shards.corpus:Corpus.records",
    "longloom.eval.scoring:score_texts",
    "longloom.eval.stories:score_references",
    "longloom.eval.translation_scoring:score_translations",
    "longloom.eval.translation_scoring:compare_translations",
    "longloom.eval.judges:load_judge",
    "longloom.eval.findings:Findings.read",
    "longloom.eval.significance:estimate",
    "longloom.eval.significance:paired_test",
    "longloom.eval.significance:holm",
    "longloom.trainer.run_folder:RunFolder",
    "longloom.trainer.allocator:keep_freed_memory",
)
# Their classes may move and be renamed, as programs only get them from `load` and `load_judge`.
METHODS = {
    "model.generate": "longloom.trainer.tasks.hint.storyteller:Storyteller.generate",
    "model.write": "longloom.trainer.tasks.hint.storyteller:Storyteller.write",
    "model.translate": "longloom.trainer.tasks.translation.translator:Translator.translate",
    "judge.scores": "longloom.eval.judges:Judge.scores",
}


@cache
def _app():
    return get_command(full_app())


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
        yield f"{name} needs {sorted(p.name for p in command.params if p.required)}"
        yield from (f"{name} argument {n}: {p.name}" for n, p in enumerate(arguments, 1))
        yield from (f"{name} {flag}" for p in command.params if p not in arguments for flag in p.opts)


def _recipe_lines():
    defaults = {name: key.default for name, key in known_keys().items()}
    defaults["evaluation.metrics"] = load_recipe("tiny/hint").evaluation.metrics  # The default task's.
    del defaults["format_version"]
    return [f"recipe {name}={value!r}" for name, value in defaults.items()]


def _python_lines(name, thing):
    yield name
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    parameters = inspect.signature(thing).parameters.values()
    yield f"{name} needs {[p.name for p in parameters if p.default is p.empty and p.name != 'self']}"
    for n, parameter in enumerate(parameters):
        yield f"{name} {'keyword' if parameter.kind >= parameter.KEYWORD_ONLY else n}: {parameter.name}"


def surface():
    paths = {path: path for path in IN_THEIR_MODULES} | METHODS
    python = [line for name, path in paths.items() for line in _python_lines(name, resolve_name(path))]
    return [*_command_lines(), *_recipe_lines(), *python]


if __name__ == "__main__":
    print(*surface(), sep="\n")
