"""Write the manual's pages on recipes and on the Python API from the code. `make docs` runs this."""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from longloom.configs import bundled_recipes
from longloom.keys import Key, declared_keys, keys_of
from longloom.trainer.recipe import Recipe
from longloom.trainer.registry import OBJECTIVES, TASKS
from longloom.trainer.tasks.objective import objective_keys
from longloom.trainer.tasks.task import task_class

NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, not the page. -->"

# By section, what to describe: an import path and, for a class, the members that a user needs.
API = {
    "Functions": [
        "longloom:prepare",
        "longloom:train",
        "longloom:evaluate",
        "longloom:score",
        "longloom:contrast",
        "longloom:compare",
        "longloom:load",
    ],
    "Results": [
        "longloom:Corpus records",
        "longloom.launch.api.train:TrainResult",
        "longloom.launch.api.evaluate:EvaluateResult",
        "longloom.launch.api.score:ScoreResult",
        "longloom.launch.api.contrast:ContrastResult",
        "longloom.launch.api.compare:CompareResult",
    ],
    "Models": [
        "longloom.trainer.tasks.hint.storyteller:Storyteller generate write",
        "longloom.trainer.tasks.translation.translator:Translator translate translate_documents",
        "longloom.trainer.tasks.pretrained_translation.translator:PretrainedTranslator "
        "translate translate_documents log_probabilities",
    ],
    "Plug-ins": [
        "longloom:Sample",
        "longloom:Metric statistics score",
        "longloom:Objective __init__ forward negative count",
        "longloom:Predictions states labels texts head batch negatives logits losses",
        "longloom.trainer.tasks.objective:Source prompt sentences language random",
        "longloom:TextTask texts",
        "longloom:Task Keys terms corpus_kinds default_metrics new_model batch",
        "longloom:TaskModel __init__",
        "longloom:key",
        "longloom:Draft tokens source prompt sentences teacher temperature device "
        "end_of_sentence end_of_story decode encode",
    ],
    "Errors": ["longloom:InputError", "longloom:RunError"],
    "Lower-level functions": [
        "longloom.eval.scoring:score_texts",
        "longloom.eval.stories:score_references",
        "longloom.eval.translation_scoring:score_translations",
        "longloom.eval.translation_scoring:compare_translations",
        "longloom.eval.judges:load_judge",
        "longloom.eval.findings:Findings read",
        "longloom.eval.significance:estimate",
        "longloom.eval.significance:paired_test",
        "longloom.eval.significance:holm",
        "longloom.trainer.allocator:keep_freed_memory",
    ],
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def as_typed(value: Any) -> str:
    """A key's value as it is written on the command line."""
    if value in (None, "", []):
        return ""
    if isinstance(value, list):
        return f"`{','.join(map(str, value))}`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def key_table(keys: Iterable[Key]) -> str:
    rows = [[f"`{key.name}`{' •' * key.free}", as_typed(key.default), key.description] for key in keys]
    return table(["Key", "Default", "Meaning"], rows)


def recipes_page() -> Iterator[str]:
    yield "# Recipes and keys"
    yield NOTICE
    yield "    longloom train RECIPE [key=value]..."
    yield (
        "RECIPE is a YAML file or a bundled name. `null` means that a key is not set, and a list may be\n"
        "written `a,b`. `longloom recipes NAME` shows every value of a recipe.\n"
        "[Training](../training.md) is the guide."
    )
    yield "## Bundled recipes"
    rows = []
    for name, file in sorted(bundled_recipes().items()):
        comment = file.read_text(encoding="utf-8").partition("\n")[0]
        rows.append([f"`{name}`", comment.removeprefix("# ")])
    yield table(["Recipe", "What it is"], rows)

    yield "## Keys of every recipe"
    yield "A resumed run may change the keys marked •. The defaults hold where the recipe sets no value."
    yield key_table(keys_of(Recipe).values())

    yield "## Tasks"
    rows = [[f"`{name}`", as_typed(list(task_class(name).default_metrics))] for name in TASKS]
    yield table(["Task", "Default metrics"], rows)
    for tasks, keys in keys_by_tasks().items():
        yield f"### Keys of {', '.join(f'`{task}`' for task in tasks)}"
        yield key_table(keys)
    for name in OBJECTIVES:
        yield f"## Keys of the objective `{name}`"
        yield key_table(objective_keys(name).values())


def keys_by_tasks() -> dict[tuple[str, ...], list[Key]]:
    """The tasks' own keys. A key that several tasks share comes once."""
    owners, keys = defaultdict(list), {}
    for task in TASKS:
        for name, key in keys_of(declared_keys(task_class(task))).items():
            owners[name].append(task)
            keys[name] = key
    grouped = defaultdict(list)
    for name, key in keys.items():
        grouped[tuple(owners[name])].append(key)
    return grouped


def definition(code: Any) -> Any:
    """Its syntax tree, which has annotations and defaults as they were written."""
    return ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]


def signature(name: str, function: Callable[..., Any]) -> str:
    tree = definition(function)
    tree.args.args = [argument for argument in tree.args.args if argument.arg not in ("self", "cls")]
    if tree.args.kwarg and tree.args.kwarg.arg == "unknown":  # It is only there to be refused.
        tree.args.kwarg = None
    arguments = [own.replace("=", " = ", 1) for own in re.split(r", (?=\*|\w+: )", ast.unparse(tree.args))]
    returns = f" -> {ast.unparse(tree.returns)}" if tree.returns else ""
    listed = ", ".join(arguments)
    if len(name + listed + returns) > 100:
        listed = "\n" + "".join(f"    {argument},\n" for argument in arguments)
    return textwrap.indent(f"{name}({listed}){returns}", "    ")


def docstring(code: Any) -> Iterator[str]:
    """As Markdown. A section such as `Args:` becomes a list."""
    for block in (ast.get_docstring(definition(code)) or "").split("\n\n"):
        title, _, body = block.partition(":\n    ")
        if title == "Returns":
            yield f"**Returns:** {' '.join(body.split())}"
        elif title in ("Args", "Attributes", "Raises"):
            yield "**Parameters**" if title == "Args" else f"**{title}**"
            entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n {4}(?=\S)", body)]
            yield "\n".join(f"- `{name}`: {meaning}" for name, _, meaning in entries)
        elif block:
            yield block


def attribute_docstring(owner: type, name: str) -> str:
    """The string that follows an attribute in the body of its class."""
    for statement, following in pairwise(definition(owner).body):
        is_wanted = isinstance(statement, ast.AnnAssign) and ast.unparse(statement.target) == name
        if is_wanted and isinstance(following, ast.Expr):
            return ast.literal_eval(following.value)
    return ""


def entry(path: str, *members: str) -> Iterator[str]:
    code = resolve_name(path)
    module, _, name = path.partition(":")
    is_exported = module == "longloom"
    yield f"### `{'longloom.' * is_exported}{name}`"
    if " ".join([path, *members]) in API["Lower-level functions"]:  # Nobody imports a result or a model.
        yield f"In `{module}`."
    if inspect.isfunction(code):
        yield signature(name, code)
    yield from docstring(code)

    attributes, methods = [], []
    for member in members:
        if member in inspect.get_annotations(code):
            meaning = attribute_docstring(code, member)
        elif callable(getattr(code, member)):
            methods.append(member)
            continue
        else:
            meaning = getattr(code, member).__doc__
        attributes.append(f"- `{member}`: {meaning}" if meaning else f"- `{member}`")
    if attributes:
        yield "**Attributes**"
        yield "\n".join(attributes)
    for member in methods:
        yield signature(f"{name}.{member}", getattr(code, member))
        yield from docstring(getattr(code, member))


def api_page() -> Iterator[str]:
    yield "# Python API"
    yield NOTICE
    yield (
        "[The tutorial](../tutorial.md#the-same-in-python) shows the functions at work, and\n"
        "[Extending Longloom](../extending.md) the plug-ins. Results display as tables, and their\n"
        "`to_json()` is what the command prints with `--json`. Notices go to the logger `longloom`."
    )
    for title, entries in API.items():
        yield f"## {title}"
        for line in entries:
            yield from entry(*line.split())


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent / "reference"
    blocks = {"recipes.md": recipes_page(), "api.md": api_page()}
    return {folder / name: "\n\n".join(page) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
