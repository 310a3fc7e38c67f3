"""The `bench` commands of the training step and its data."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.corpus import Corpus
from longloom.launch.cli import options
from longloom.launch.cli.bench.figures import Cases, Steps, case_names, reporting, show
from longloom.launch.cli.output import JsonFlag


def train(
    corpora: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CORPUS]...", help="Books suit post-train, stories fine-tune. Default: generated."
        ),
    ] = None,
    cases: Annotated[str, typer.Option(metavar="A,B", help="Also large-batch.")] = "post-train,fine-tune",
    steps: Steps = 5,
    backbone: Annotated[
        str | None, typer.Option(help="Default: facebook/bart-base, or without a corpus its shape alone.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
    large_batch: Annotated[
        int | None, typer.Option(min=1, help="Its texts. Default: 12 on a CPU, 128 on a GPU.")
    ] = None,
) -> None:
    """Our training step beside stock transformers on padded batches."""
    with reporting() as on_progress:
        from longloom.benchmarks.train import bench_train

        found = bench_train(
            [Corpus(path) for path in corpora or []],
            case_names(cases),
            backbone=backbone,
            steps=steps,
            device=device,
            precision=precision,
            on_progress=on_progress,
            large_batch=large_batch,
        )
    show(found, as_json)


def data(
    corpus: Annotated[str, typer.Argument(help="On this machine.")],
    cases: Cases = "stream,batches",
    recipe: Annotated[str | None, typer.Option(help="Default: the paper's for this kind of corpus.")] = None,
    records: Annotated[int, typer.Option(min=1, help="For each core, in a timed step.")] = 5000,
    steps: Steps = 5,
    as_json: JsonFlag = False,
) -> None:
    """Records from shards beside stock webdataset, and finished training batches."""
    with reporting() as on_progress:
        from longloom.benchmarks.data import bench_data

        found = bench_data(
            Corpus(corpus),
            case_names(cases),
            recipe_name=recipe,
            records=records,
            steps=steps,
            on_progress=on_progress,
        )
    show(found, as_json)
