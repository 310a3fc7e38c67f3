"""The `bench` commands."""

import typer

from longloom.launch.cli.bench.decoding import generate, insertion, translate
from longloom.launch.cli.bench.stack import stack
from longloom.launch.cli.bench.training import data, step, train

bench = typer.Typer(help="Measure Longloom beside its peers.", no_args_is_help=True)
for command in (train, step, insertion, generate, translate, data, stack):
    bench.command()(command)
