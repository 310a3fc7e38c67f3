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

from longloom.benchmarks import texts
from longloom.benchmarks.race import OURS, STOCK, Lap, Race, Report, Track, check_cases, figures, share_of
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

    def lap(self, work: range) -> Lap:
        return Lap(sum(bool(draw.entry.record) for step in work for draw in self._stream.draws(step)))


class StockStream:
    """Shuffled as widely as ours, and with nothing but JSON to decode."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._records = recipe, self._endless(recipe)

    def lap(self, work: range) -> Lap:
        return Lap(sum(map(bool, islice(self._records, len(work) * self._recipe.batch))))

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

    def lap(self, work: range) -> Lap:
        steps = (self._task.micro_batches(self._stream.draws(step, *self._share)) for step in work)
        return Lap(sum(batch.counts["tokens"] for batches in steps for batch in batches))


def bench_data(
    corpus: Corpus, cases: Sequence[str], *, recipe_name: str | None, records: int, steps: int, report: Report
) -> dict[str, Any]:
    check_cases(cases, CASES)
    texts.check_corpus(corpus, "train", _RECIPES)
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
    track, size = Track(torch.device("cpu"), "fp32", threads=1), max(1, records // recipe.batch)
    rounds = [range(1 + number * size, 1 + (number + 1) * size) for number in range(steps + 1)]
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        own = share_of(report, len(results), len(cases))
        if case == "stream":
            with Race(track, {OURS: partial(OurStream, recipe), STOCK: partial(StockStream, recipe)}) as race:
                found = race.run(rounds, "records", own)
        else:
            found = _batches(track, recipe, rounds, own)
        results[case] = {"texts": str(corpus.path), **found}
    return track.summary(results, backbone=recipe_name, steps=steps)


def _batches(track: Track, recipe: Recipe, rounds: Sequence[range], report: Report) -> dict[str, Any]:
    """The figures of the most cores, and the speed of each number of them. The batch grows with the cores."""
    corpus, available = Corpus(recipe.data), min(len(os.sched_getaffinity(0)), _MOST_CORES, recipe.lanes)
    counts, by_cores = [2**power for power in range(available.bit_length())], dict[str, float]()
    for cores in counts:
        own = replace(recipe, batch=cores * recipe.batch, steps=rounds[-1].stop)
        shards = training_stream(own, corpus).shards_reached(rounds[-1].stop)
        make_task(own, corpus).fill_caches(shards, lambda done, total: report(len(by_cores), len(counts)))
        with Race(
            track, {f"rank {rank}": partial(Batcher, own, rank, cores) for rank in range(cores)}
        ) as race:
            laps = [_joined(race.together(work)) for work in rounds]
        found = figures({OURS: laps[1:]}, "tokens")
        by_cores[str(cores)] = found["per_second"][OURS]
        report(len(by_cores), len(counts))
    return found | {"by_cores": by_cores}


def _joined(laps: Sequence[Lap]) -> Lap:
    """The slowest rank sets the pace."""
    seconds, peak = max(lap.seconds or 0 for lap in laps), max(lap.peak_bytes or 0 for lap in laps)
    return Lap(sum(lap.amount for lap in laps), seconds=seconds, peak_bytes=peak)
