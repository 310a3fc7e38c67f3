"""`bench data`: records from shards beside stock `webdataset`, and finished batches on several cores."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from longloom.benchmarks import workloads
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
    check_cases,
    share_of,
    summarise,
)
from longloom.data_shards.corpus import PARALLEL, Corpus, Record
from longloom.errors import InputError
from longloom.trainer.plan import resolved
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import make_task, training_stream

CASES = ("stream", "batches")
_RECIPES = {"stories": "hint/roc", "books": "hint/post-train", PARALLEL: "big-bird/wmt19"}
_MOST_CORES = 8


class OurStream:
    def __init__(self, recipe: Recipe) -> None:
        self._stream = training_stream(recipe, Corpus(recipe.data))

    def measure(self, work: range) -> Measurement:
        return Measurement(sum(bool(draw.entry.record) for step in work for draw in self._stream.draws(step)))


class WebDatasetStream:
    """Shuffled as widely as ours, and with nothing but JSON to decode."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._records = recipe, self._endless(recipe)

    def measure(self, work: range) -> Measurement:
        return Measurement(sum(map(bool, islice(self._records, len(work) * self._recipe.batch))))

    @staticmethod
    def _endless(recipe: Recipe) -> Iterator[Record]:
        from webdataset import WebDataset

        corpus = Corpus(recipe.data)
        files = [str(corpus.path / shard.name) for shard in corpus.shards("train")]
        samples = WebDataset(files, shardshuffle=len(files), seed=recipe.seed).shuffle(recipe.shuffle_window)
        while True:
            yield from (json.loads(sample["json"]) for sample in samples)


class Batcher:
    """One rank's share of each step, as a training worker makes it."""

    def __init__(self, recipe: Recipe, rank: int, ranks: int) -> None:
        corpus = Corpus(recipe.data)
        self._task, self._stream = make_task(recipe, corpus), training_stream(recipe, corpus)
        self._share = rank, ranks

    def measure(self, work: range) -> Measurement:
        steps = (self._task.micro_batches(self._stream.draws(step, *self._share)) for step in work)
        return Measurement(sum(batch.counts["tokens"] for batches in steps for batch in batches))


def bench_data(
    corpus: Corpus,
    cases: Sequence[str],
    *,
    recipe_name: str | None,
    records: int,
    steps: int,
    on_progress: OnProgress,
) -> dict[str, Any]:
    check_cases(cases, CASES)
    workloads.check_corpus(corpus, "train", _RECIPES)
    if not isinstance(corpus.path, Path):
        raise InputError(
            f"{corpus.path} is remote, and would measure the network. Name a copy on this machine."
        )
    if "stream" in cases and len(corpus.parts("train")) > 1:
        raise InputError(
            f"{corpus.path} has documents and sentences, which webdataset would not mix as training does. "
            "Give --cases batches, or a corpus of stories."
        )
    recipe_name = recipe_name or _RECIPES[corpus.kind]
    recipe = resolved(replace(load_recipe(recipe_name, []), data=str(corpus.path), out="unused"), corpus)
    setup = Setup(torch.device("cpu"), "fp32", threads=1)
    size = max(1, records // recipe.batch)
    rounds = [range(1 + number * size, 1 + (number + 1) * size) for number in range(steps + 1)]
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        own = share_of(on_progress, len(results), len(cases))
        if case == "stream":
            with Timer(
                setup, {OURS: partial(OurStream, recipe), STOCK: partial(WebDatasetStream, recipe)}
            ) as timer:
                found = timer.run(rounds, "records", own)
        else:
            found = _batches(setup, recipe, rounds, own)
        results[case] = {"texts": str(corpus.path), **found}
    return setup.summary(results, backbone=recipe_name, steps=steps)


def _batches(
    setup: Setup, recipe: Recipe, rounds: Sequence[range], on_progress: OnProgress
) -> dict[str, Any]:
    """The figures of the most cores, and the speed of each number of them. The batch grows with the cores."""
    corpus = Corpus(recipe.data)
    available = min(len(os.sched_getaffinity(0)), _MOST_CORES, recipe.lanes)
    counts = [2**power for power in range(available.bit_length())]
    by_cores: dict[str, float] = {}
    for cores in counts:
        own = replace(recipe, batch=cores * recipe.batch, steps=rounds[-1].stop)
        shards = training_stream(own, corpus).shards_reached(rounds[-1].stop)
        make_task(own, corpus).fill_caches(
            shards, lambda done, total: on_progress(len(by_cores), len(counts))
        )
        makers = {f"rank {rank}": partial(Batcher, own, rank, cores) for rank in range(cores)}
        with Timer(setup, makers) as timer:
            measurements = [_joined(timer.together(work)) for work in rounds]
        found = summarise({OURS: measurements[1:]}, "tokens")
        by_cores[str(cores)] = found["per_second"][OURS]
        on_progress(len(by_cores), len(counts))
    return found | {"by_cores": by_cores}


def _joined(measurements: Sequence[Measurement]) -> Measurement:
    """The slowest rank sets the pace."""
    seconds = max(one.seconds or 0 for one in measurements)
    peak = max(one.peak_bytes or 0 for one in measurements)
    return Measurement(sum(one.amount for one in measurements), seconds=seconds, peak_bytes=peak)
