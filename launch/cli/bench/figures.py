"""What the `bench` commands share: their arguments, their progress and their table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from longloom.launch.cli.output import print_json, print_table, results
from longloom.progress import progress

Cases = Annotated[str, typer.Option(metavar="A,B")]
Steps = Annotated[int, typer.Option(min=1, help="Timed steps a case, after warming up.")]
RecipeName = Annotated[str, typer.Option("--recipe", help="A bundled recipe or a file.")]
OptionalCorpus = Annotated[Path | None, typer.Argument(help="Default: generated texts.")]


def case_names(cases: str) -> list[str]:
    return list(dict.fromkeys(case.strip() for case in cases.split(",")))


@contextmanager
def reporting() -> Iterator[Callable[[float, float], None]]:
    with progress("Benchmark, %") as update:
        yield lambda done, total: update(100 * done / total, 100)


def show(found: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    shown: dict[str, Any] = {}
    for name, case in found["cases"].items():
        shown |= {f"{name}, {way}": own for way, own in case.get("ways", {}).items()} or {name: case}
    columns = [_column(case) for case in shown.values()]
    labels = sorted(dict.fromkeys(label for column in columns for label in column), key="texts".__eq__)
    print_table(("", *shown), [(label, *(c.get(label, "") for c in columns)) for label in labels])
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
    if "bleu" in case:
        column["BLEU"] = pair("bleu", ".1f")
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
