"""The `longloom` command."""

import io
import os
import re
import sys
import traceback
from collections.abc import Container
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.main import get_command

from longloom.errors import InputError, Preempted, RunError, exit_code
from longloom.redaction import public
from longloom.storage.credentials import credentials_set_aside
from longloom.version import VERSION

# Command: (its module in this folder, its line in the list of commands).
_COMMANDS = {
    "demo": ("demo", "Go from bundled texts to a trained model's stories."),
    "doctor": ("doctor", "Check devices, libraries, models and cluster."),
    "prepare": ("corpora", "Build a corpus from your files."),
    "inspect": ("corpora", "Verify a corpus, and show its statistics or records."),
    "recipes": ("recipes", "List the bundled recipes, or show one resolved."),
    "train": ("train", "Train a model."),
    "generate": ("generate", "Write a story for each prompt."),
    "translate": ("translate", "Translate whole documents."),
    "evaluate": ("evaluate", "Score a model on a corpus."),
    "score": ("score", "Score any system's stories or translations."),
    "contrast": ("contrast", "Score a translator on a contrastive test, such as ContraPro."),
    "reproduce": ("reproduce", "Run all the stages of a paper's table."),
    "compare": ("compare", "Set runs or files side by side, with paired tests."),
    "probe": ("probe", "Test a story model on coherent and perturbed stories."),
    "analyse": ("analyse", "Show what a story model's sentence states hold."),
    "human": ("human", "Export a blind study for raters, and import their ratings."),
    "ui": ("tracking", "Serve MLflow's pages on loopback."),
    "sync": ("tracking", "Send MLflow whatever it lacks of a run."),
    "bench": ("bench", "Measure Longloom beside its peers."),
}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"longloom {VERSION}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    local_rank: Annotated[int, typer.Option("--local_rank", "--local-rank", hidden=True)] = 0,
) -> None:
    # The deepspeed launcher puts the rank before the command, and also into LOCAL_RANK, where it is read.
    pass


def _make_app(wanted: Container[str]) -> typer.Typer:
    """The other commands are only listed, which saves the time to import them."""
    app = typer.Typer(
        help="Train and judge long-text generation models.",
        callback=_common_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, (module, summary) in _COMMANDS.items():
        if name not in wanted:
            app.command(name, short_help=summary)(lambda: None)
            continue
        command = getattr(import_module(f"longloom.launch.cli.{module}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary)
        else:
            app.command(name, short_help=summary)(command)
    return app


def full_app() -> typer.Typer:
    """With every command imported."""
    return _make_app(_COMMANDS)


def _wrap(command: Any) -> None:
    """Let a command, and all below it, show their progress and refuse an address as a path.

    `Path` would take s3://lab/study for a folder called `s3:`.
    """
    for below in getattr(command, "commands", {}).values():
        _wrap(below)
    work = command.callback

    def checked(**values: Any) -> Any:
        for parameter in command.params:
            value = values.get(parameter.name)
            for path in value if isinstance(value, list | tuple) else [value]:
                if isinstance(path, Path) and re.match(r"[A-Za-z][\w+]+:/", str(path)):
                    raise InputError(
                        f"'{parameter.opts[0]}' takes a path on this machine, and "
                        f"{str(path).replace(':/', '://', 1)} is an address. Copy it to or from a path."
                    )
        from longloom.progress import printing_notices, showing  # --help does not wait for rich.

        with printing_notices(), showing():
            return work(**values)

    if work:
        command.callback = checked


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 2 for bad input, 1 for failed work, 130 after Ctrl-C, 143 after SIGTERM."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A story may hold what the locale cannot.
    # A library's error may quote an address whole.
    sys.excepthook = lambda *error: sys.stderr.write(public("".join(traceback.format_exception(*error))))
    try:
        with credentials_set_aside(sys.argv[1:] if arguments is None else arguments) as arguments:
            # A shell that asks for completions gives no arguments.
            command = get_command(full_app() if "_LONGLOOM_COMPLETE" in os.environ else _make_app(arguments))
            _wrap(command)
            command(arguments, prog_name="longloom")
    except (InputError, RunError, OSError) as error:
        from longloom.progress import notices

        notices.print(public(str(error) if isinstance(error, Preempted) else f"Error: {error}"))
        sys.exit(exit_code(error))
