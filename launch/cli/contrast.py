"""The `contrast` command."""

from typing import Annotated

import typer

from longloom.errors import InputError
from longloom.launch.api import contrast as api
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_result, reserving_stdout
from longloom.trainer.allocator import keep_freed_memory


def contrast(
    model: Annotated[
        str, typer.Argument(help="A name on the hub, a model's folder, a run folder or a checkpoint.")
    ],
    source: Annotated[
        str, typer.Argument(help="A line for each candidate. <SEP> follows each sentence of context.")
    ],
    target: Annotated[
        str, typer.Argument(help="The candidates, with their context. A group's first is the right one.")
    ],
    groups: Annotated[
        str, typer.Option(metavar="FILE", help="Each group's first line, from 0, and then the end.")
    ],
    languages: Annotated[
        str | None, typer.Option(metavar="en-de", help="For a pretrained model that translates several.")
    ] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N",
            help="The earlier sentences that the model reads. With several, such as 0,1, each is tested "
            "against the first. Default: as many as it translates with.",
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only N groups, spread evenly.")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Save the result, for `compare` to take as a run.")
    ] = None,
    overwrite: options.Overwrite = False,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    plugins: options.Plugins = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a translator on a contrastive test: how often it prefers the right translation to wrong ones."""
    given = ",".join(context or ())
    try:
        contexts = [int(number) for number in given.split(",")] if context else None
    except ValueError:
        raise InputError(
            f"--context is '{given}'. Give a number of sentences, or several like 0,1."
        ) from None
    keep_freed_memory()
    with reserving_stdout(as_json):
        result = api.contrast(
            model,
            source,
            target,
            groups=groups,
            languages=languages,
            context=contexts,
            limit=limit,
            out=out,
            overwrite=overwrite,
            encoding=encoding,
            device=device,
            precision=precision,
            plugins=plugins or (),
        )
    if as_json:
        print_json(result.to_json())
    else:
        print_result(result)
