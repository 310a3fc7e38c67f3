"""`bench train`: our training step beside stock `transformers`, taking turns on the same texts."""

import multiprocessing
import platform
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from longloom.benchmarks import sides, texts
from longloom.data_shards.corpus import Corpus
from longloom.data_shards.errors import InputError, RunError, suggest
from longloom.trainer.hardware import choose_device, choose_precision
from longloom.trainer.models.architecture import BART_BASE, Architecture
from longloom.trainer.models.bart_files import check_weights, find_backbone, write_bart
from longloom.trainer.models.encoder_decoder import EncoderDecoder
from longloom.trainer.models.vocabulary import Vocabulary
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.hint_examples import Example
from longloom.trainer.tasks.story_layout import StoryLayout
from longloom.trainer.tasks.task import training_stream

# Case: (recipe, the kind of corpus that suits it, the lengths of generated texts).
CASES = {
    "post-train": ("hint/post-train", "books", texts.NOVELS),
    "fine-tune": ("hint/roc", "stories", texts.ROC_STORIES),
}
_LOSS_TOLERANCE = {"fp32": 1e-3, "bf16": 5e-2}


def bench_train(
    corpora: Sequence[Corpus],
    cases: Sequence[str],
    *,
    backbone: str | None,
    steps: int,
    device: str,
    precision: str,
    report: Callable[[float, float], None],
) -> dict[str, Any]:
    for case in cases:
        if case not in CASES:
            raise InputError(f"'{case}' is no case of this benchmark. {suggest(case, CASES)}")
    for corpus in corpora:
        if not corpus.splits["train"]:
            raise InputError(f"{corpus.path} has no training records. Give another corpus.")
    place = choose_device(device)
    precision = choose_precision(precision, place)
    backbone = backbone or (Recipe.backbone if corpora else None)
    results: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = find_backbone(backbone) if backbone else _random_bart_base(Path(scratch))
        shape = Architecture.read(folder / "config.json")
        check_weights(folder, shape)
        for case in cases:
            name, kind, lengths = CASES[case]
            recipe = load_recipe(name, [f"device={place.type}", f"precision={precision}"])
            limit, every_step = min(recipe.max_tokens, shape.max_position_embeddings), range(1, steps + 2)
            source = next((c for c in corpora if c.kind == kind), next(iter(corpora), None))
            if source:
                layout, stream = StoryLayout(Vocabulary.read(folder), limit), training_stream(recipe, source)
                draws = [stream.draws(step) for step in every_step]
            else:
                layout = StoryLayout(Vocabulary.of_bytes(), limit)
                draws = [texts.generated_draws(lengths, recipe.batch, step) for step in every_step]
            batches = [texts.examples(step, layout, recipe) for step in draws]
            result = _race(folder, recipe, batches, lambda part: report(len(results) + part, len(cases)))
            results[case] = {"texts": str(source.path) if source else "generated", **result}
    return {
        "ratios": {case: result["ratio"] for case, result in results.items()},
        "cases": results,
        "backbone": backbone or "BART-base's shape, with random weights",
        "hardware": _hardware(place),
        "threads": torch.get_num_threads(),
        "precision": precision,
        "steps": steps,
    }


def _race(
    folder: Path, recipe: Recipe, batches: Sequence[Sequence[Example]], report: Callable[[float], None]
) -> dict[str, Any]:
    """The first batch checks that both sides compute one loss, and warms them up. The rest are timed."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in ("ours", "stock")}

        def ask(side: str, function: Callable[..., Any], *arguments: object) -> Any:
            try:
                return pools[side].submit(function, *arguments).result()
            except BrokenProcessPool:
                raise RunError(
                    f"The process of the side '{side}' died, most likely for lack of memory."
                ) from None

        for side in pools:
            ask(side, sides.start, side == "stock", folder, recipe, torch.get_num_threads())
        losses = {side: ask(side, sides.call, "loss_without_dropout", batches[0]) for side in pools}
        if not abs(losses["ours"] - losses["stock"]) <= _LOSS_TOLERANCE[recipe.precision] * losses["stock"]:
            raise RunError(f"The two sides' losses differ ({losses}), so their speeds do not compare.")
        seconds: dict[str, list[float]] = {side: [] for side in pools}
        for number, batch in enumerate(batches):
            for side in sorted(pools, reverse=number % 2 == 1):  # Neither side always goes first.
                seconds[side].append(ask(side, sides.call, "timed_step", batch))
            report((number + 1) / len(batches))
        peaks = {side: ask(side, sides.call, "peak_bytes") for side in pools}
    timed = {side: values[1:] for side, values in seconds.items()}
    ratios = [stock / ours for ours, stock in zip(timed["ours"], timed["stock"], strict=True)]
    lengths = [[len(example.story.inputs) for example in batch] for batch in batches[1:]]
    return {
        "ratio": sum(timed["stock"]) / sum(timed["ours"]),
        "step_ratios": {"least": min(ratios), "median": statistics.median(ratios), "most": max(ratios)},
        "seconds_per_step": {side: statistics.mean(values) for side, values in timed.items()},
        "peak_gb": {side: peak / 1e9 for side, peak in peaks.items()},
        "first_loss": losses,
        "padding": 1 - sum(map(sum, lengths)) / sum(max(batch) * len(batch) for batch in lengths),
    }


def _random_bart_base(folder: Path) -> Path:
    body = EncoderDecoder(BART_BASE)
    body.randomise(seed=0)
    write_bart(folder, body.state_dict(), BART_BASE, Vocabulary.of_bytes())
    return folder


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
