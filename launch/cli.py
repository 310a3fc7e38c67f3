"""The `longloom` command."""

import io
import logging
import sys
from typing import Annotated

import typer

from longloom.data_shards.credentials import public
from longloom.data_shards.errors import InputError, Preempted, RunError, exit_code
from longloom.launch.commands import (
    benchmarks,
    comparison,
    corpora,
    demo,
    doctor,
    evaluation,
    generation,
    scoring,
    studies,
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
    studies.reproduce,
    comparison.compare,
    tracking.ui,
    tracking.sync,
):
    app.command()(command)


@app.callback()
def _launchers_options(
    local_rank: Annotated[int, typer.Option("--local_rank", "--local-rank", hidden=True)] = 0,
) -> None:
    # The deepspeed launcher puts this before the command, and also into LOCAL_RANK, where it is read.
    pass


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        notices.print(prefix + public(record.getMessage()))


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 2 for bad input, 1 for failed work, 130 after Ctrl-C, 143 after SIGTERM."""
    logger = logging.getLogger("longloom")
    logger.handlers, logger.propagate = [_Notices()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A story may hold what the locale cannot.
    try:
        app(arguments, prog_name="longloom")
    except (InputError, RunError, OSError) as error:
        notices.print(public(str(error) if isinstance(error, Preempted) else f"Error: {error}"))
        sys.exit(exit_code(error))
