"""The `bench` commands."""

from pathlib import Path
from typing import Annotated

import typer

from longloom.launch.commands import options
from longloom.launch.output import JsonFlag, print_json, print_table, progress, results

bench = typer.Typer(help="Measure Longloom beside its peers.", no_args_is_help=True)


@bench.command()
def train(
    corpora: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[CORPUS]...", help="Books suit post-train, stories fine-tune. Default: generated."
        ),
    ] = None,
    cases: Annotated[str, typer.Option(metavar="A,B")] = "post-train,fine-tune",
    steps: Annotated[int, typer.Option(min=1, help="Timed steps a case, after one to warm up.")] = 5,
    backbone: Annotated[
        str | None, typer.Option(help="Default: facebook/bart-base, or without a corpus its shape alone.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Our training step beside stock transformers on padded batches."""
    from longloom.benchmarks.train import bench_train
    from longloom.data_shards.corpus import Corpus

    with progress("Benchmark, %") as update:
        found = bench_train(
            [Corpus(path) for path in corpora or []],
            list(dict.fromkeys(case.strip() for case in cases.split(","))),
            backbone=backbone,
            steps=steps,
            device=device,
            precision=precision,
            report=lambda done, total: update(100 * done / total, 100),
        )
    if as_json:
        print_json(found)
        return
    rows = []
    for name, case in found["cases"].items():
        spread = f"{case['step_ratios']['least']:.2f} to {case['step_ratios']['most']:.2f}"
        pairs = (
            f"{case[key]['ours']:.2f} / {case[key]['stock']:.2f}" for key in ("seconds_per_step", "peak_gb")
        )
        rows.append((name, f"{case['ratio']:.2f}x", spread, *pairs, case["texts"]))
    print_table(("case", "speed", "by step", "s, ours / stock", "GB, ours / stock", "texts"), rows)
    results.print(
        f"{found['backbone']}; {found['hardware']}, {found['threads']} threads, {found['precision']}."
    )
