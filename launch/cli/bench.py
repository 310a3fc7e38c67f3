"""The `bench` commands."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.data_shards.corpus import Corpus
from longloom.launch.cli import options
from longloom.launch.cli.output import JsonFlag, print_json, print_table, results
from longloom.progress import progress

bench = typer.Typer(help="Measure Longloom beside its peers.", no_args_is_help=True)

Cases = Annotated[str, typer.Option(metavar="A,B")]
Steps = Annotated[int, typer.Option(min=1, help="Timed steps a case, after warming up.")]
RecipeName = Annotated[str, typer.Option("--recipe", help="A bundled recipe or a file.")]
OptionalCorpus = Annotated[Path | None, typer.Argument(help="Default: generated texts.")]


@bench.command()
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
    with _progress() as on_progress:
        from longloom.benchmarks.train import bench_train

        found = bench_train(
            [Corpus(path) for path in corpora or []],
            _names(cases),
            backbone=backbone,
            steps=steps,
            device=device,
            precision=precision,
            on_progress=on_progress,
            large_batch=large_batch,
        )
    _show(found, as_json)


@bench.command()
def insertion(
    corpus: OptionalCorpus = None,
    cases: Cases = "train,decode",
    recipe: RecipeName = "big-bird/wmt19",
    batch: Annotated[int | None, typer.Option(min=1, help="Default: 16 on a CPU, 512 on a GPU.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps, and documents to decode.")] = 5,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Big BIRD's step beside torch.nn.Transformer, and its decoding beside a left-to-right model."""
    with _progress() as on_progress:
        from longloom.benchmarks.insertion import bench_insertion

        found = bench_insertion(
            Corpus(corpus) if corpus else None,
            _names(cases),
            recipe_name=recipe,
            batch=batch,
            steps=steps,
            device=device,
            precision=precision,
            on_progress=on_progress,
        )
    _show(found, as_json)


@bench.command()
def generate(
    model: Annotated[
        str | None, typer.Argument(help="A trained BART or HINT. Default: BART-base's shape alone.")
    ] = None,
    corpus: OptionalCorpus = None,
    cases: Annotated[
        str, typer.Option(metavar="A,B", help="transformers, ctranslate2. Default: those that can run.")
    ] = "",
    prompts: Annotated[int, typer.Option(min=1, help="Stories in a timed step.")] = 96,
    batch: Annotated[int, typer.Option(min=1, help="Stories written at once.")] = 32,
    steps: Steps = 3,
    device: options.Device = "auto",
    precision: options.StoryPrecision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Nucleus sampling of stories beside transformers and CTranslate2."""
    with _progress() as on_progress:
        from longloom.benchmarks.generate import bench_generate

        found = bench_generate(
            model,
            Corpus(corpus) if corpus else None,
            _names(cases) if cases else [],
            prompts=prompts,
            batch=batch,
            steps=steps,
            device=device,
            precision=precision,
            on_progress=on_progress,
        )
    _show(found, as_json)


@bench.command()
def data(
    corpus: Annotated[str, typer.Argument(help="On this machine.")],
    cases: Cases = "stream,batches",
    recipe: Annotated[str | None, typer.Option(help="Default: the paper's for this kind of corpus.")] = None,
    records: Annotated[int, typer.Option(min=1, help="For each core, in a timed step.")] = 5000,
    steps: Steps = 5,
    as_json: JsonFlag = False,
) -> None:
    """Records from shards beside stock webdataset, and finished training batches."""
    with _progress() as on_progress:
        from longloom.benchmarks.data import bench_data

        found = bench_data(
            Corpus(corpus),
            _names(cases),
            recipe_name=recipe,
            records=records,
            steps=steps,
            on_progress=on_progress,
        )
    _show(found, as_json)


@bench.command()
def stack(
    corpus: OptionalCorpus = None,
    recipe: RecipeName = "hint/roc",
    ray: Annotated[bool, typer.Option(help="Without it, DeepSpeed alone, and no MLflow.")] = True,
    steps: Steps = 8,
    runs: Annotated[int, typer.Option(min=1, help="Of each side, taking turns.")] = 2,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: JsonFlag = False,
) -> None:
    """A steady step under Ray, DeepSpeed and MLflow beside the bare loop."""
    with _progress() as on_progress:
        from longloom.benchmarks.stack import bench_stack

        found = bench_stack(
            Corpus(corpus) if corpus else None,
            recipe_name=recipe,
            ray=ray,
            steps=steps,
            runs=runs,
            device=device,
            precision=precision,
            on_progress=on_progress,
        )
    _show(found, as_json)


def _names(cases: str) -> list[str]:
    return list(dict.fromkeys(case.strip() for case in cases.split(",")))


@contextmanager
def _progress() -> Iterator[Callable[[float, float], None]]:
    with progress("Benchmark, %") as update:
        yield lambda done, total: update(100 * done / total, 100)


def _show(found: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    columns = [_column(case) for case in found["cases"].values()]
    labels = sorted(dict.fromkeys(label for column in columns for label in column), key="texts".__eq__)
    print_table(("", *found["cases"]), [(label, *(c.get(label, "") for c in columns)) for label in labels])
    results.print(f"Pairs are ours / the peer's. {found['backbone']}", soft_wrap=True)
    results.print(f"{found['hardware']}, {found['precision']}, threads: {found['threads']}.")
    for name, case in found["cases"].items():
        if "note" in case:
            results.print(f"{name}: {case['note']}", soft_wrap=True)
    for name, reason in found.get("skipped", {}).items():
        results.print(f"Not run: {name}. {reason}", soft_wrap=True)


def _column(case: Mapping[str, Any]) -> dict[str, str]:
    def pair(key: str, style: str) -> str:
        return " / ".join("–" if value is None else format(value, style) for value in case[key].values())

    column = {}
    if "ratio" in case:
        column["speed" if "stock" in case["per_second"] else "speed / matmul's"] = f"{case['ratio']:.2f}x"
        column["median step"] = "{median:.2f}x ({least:.2f} to {most:.2f})".format(**case["step_ratios"])
    column["a second"] = f"{pair('per_second', ',.0f')} {case['unit']}"
    column |= {
        f"a second, cores: {cores}": f"{speed:,.0f}" for cores, speed in case.get("by_cores", {}).items()
    }
    column |= {"seconds a step": pair("seconds_per_step", ".2f"), "peak GB": pair("peak_gb", ".2f")}
    if "flops_ratio" in case:
        column["the peer's FLOPs"] = f"{case['flops_ratio']:.2f}x"
    if "matmul_share" in case:
        column["of the matmul rate"] = pair("matmul_share", ".0%")
    if "seconds_to_first_step" in case:
        column["first step done after"] = f"{case['seconds_to_first_step']:.0f} s"
    if case.get("left_out"):
        column["sentences left out"] = str(case["left_out"])
    return column | {"texts": case["texts"]}
