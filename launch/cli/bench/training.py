"""The `bench` commands of the training step and its data."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.data_shards.corpus import Corpus
from longloom.launch.cli import options
from longloom.launch.cli.bench.figures import Cases, Steps, case_names, reporting, show
from longloom.launch.cli.output import JsonFlag, print_json, print_table


def train(
    corpora: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CORPUS]...", help="Books suit post-train, stories the rest. Default: generated."
        ),
    ] = None,
    cases: Annotated[
        str, typer.Option(metavar="A,B", help="Also t5 and large-batch.")
    ] = "post-train,fine-tune,causal",
    steps: Steps = 5,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="Default: BART-base, SmolLM2-135M or T5-small, or without a corpus its shape alone."
        ),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
    large_batch: Annotated[
        int | None, typer.Option(min=1, help="Its texts. Default: 12 on a CPU, 128 on a GPU.")
    ] = None,
    compile: options.Compile = False,
) -> None:
    """Our training step beside stock transformers and TRL."""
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
            compile=compile,
        )
    show(found, as_json)


def step(
    corpora: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[CORPUS]...", help="Books, stories or parallel text. Default: generated."),
    ] = None,
    cases: Annotated[
        str, typer.Option(metavar="A,B", help="Also causal.")
    ] = "post-train,fine-tune,insertion",
    batches: Annotated[int, typer.Option(min=100, help="Micro-batches to count over.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """What a compiled step asks of the host. It needs no GPU."""
    with reporting() as on_progress:
        import torch

        from longloom.benchmarks.step import bench_step
        from longloom.launch.distributed.process_group import join_alone, leaving
        from longloom.launch.process_state import restoring_environment
        from longloom.trainer.recipe import Recipe

        opened = [Corpus(path) for path in corpora or []]
        torch.set_num_threads(1)  # Idle threads would spin, and count as the host's time.
        with restoring_environment(), leaving():
            join_alone(torch.device("cpu"), Recipe.peer_timeout)
            found = bench_step(opened, case_names(cases), batches=batches, on_progress=on_progress)
    if as_json:
        print_json(found)
        return
    rows = {
        "compiled shapes": lambda case: str(case["shapes"]),
        "tokens that only fill": lambda case: f"{case['filler_share']:.1%}",
        "reads in a step, at most": lambda case: str(case["host_reads"]),
        "calls outside the graph, at most": lambda case: str(case["calls_outside_graph"]),
        "the host's ms a step": lambda case: f"{1000 * case['host_seconds_per_step']:.1f}",
        "micro-batches / steps": lambda case: f"{case['batches']:,} / {case['steps']:,}",
        "texts": lambda case: case["texts"],
    }
    cases_found = found["cases"]
    print_table(("", *cases_found), [(name, *map(cell, cases_found.values())) for name, cell in rows.items()])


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
