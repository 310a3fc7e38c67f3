"""The `longloom` command."""

import io
import logging
import sys

import typer

from longloom.data_shards.errors import InputError, RunError
from longloom.launch.commands import (
    benchmarks,
    corpora,
    demo,
    doctor,
    evaluation,
    generation,
    scoring,
    tracking,
    training,
    translation,
)
from longloom.launch.output import notices

app = typer.Typer(
    help="Train and judge long-text generation models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(corpora.prepare, name="prepare")
app.add_typer(benchmarks.bench, name="bench")
for command in (
    demo.demo,
    doctor.doctor,
    corpora.inspect,
    training.train,
    generation.generate,
    translation.translate,
    evaluation.evaluate,
    scoring.score,
    tracking.ui,
    tracking.sync,
):
    app.command()(command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        notices.print(prefix + record.getMessage())


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 2 for bad input, 1 for work that failed, 130 after Ctrl-C."""
    logger = logging.getLogger("longloom")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A story may hold what the locale cannot.
    try:
        app(arguments, prog_name="longloom")
    except (InputError, RunError, OSError) as error:
        notices.print(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
