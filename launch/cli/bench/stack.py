"""The `bench` commands of a whole run."""

from typing import Annotated

import typer

from longloom.data_shards.corpus import Corpus
from longloom.launch.cli import options
from longloom.launch.cli.bench.figures import OptionalCorpus, RecipeName, Steps, case_names, reporting, show
from longloom.launch.cli.output import JsonFlag


def stack(
    corpus: OptionalCorpus = None,
    recipe: RecipeName = "hint/roc",
    ray: Annotated[bool, typer.Option(help="Without it, DeepSpeed alone, and no MLflow.")] = True,
    steps: Steps = 8,
    runs: Annotated[int, typer.Option(min=1, help="Of each side, taking turns.")] = 2,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
    cases: Annotated[
        str | None, typer.Option(metavar="A,B", help="overhead, first-step. Default: all that can run.")
    ] = None,
) -> None:
    """A whole run: its steady step beside the bare loop, and its start beside a Trainer script."""
    with reporting() as on_progress:
        from longloom.benchmarks.stack import bench_stack

        found = bench_stack(
            Corpus(corpus) if corpus else None,
            case_names(cases) if cases else [],
            recipe_name=recipe,
            ray=ray,
            steps=steps,
            runs=runs,
            device=device,
            precision=precision,
            on_progress=on_progress,
        )
    show(found, as_json)
