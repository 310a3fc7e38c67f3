"""`bench insertion`: Big BIRD's step beside `torch.nn.Transformer`, and its decoding beside left-to-right."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from longloom.benchmarks import texts
from longloom.benchmarks.insertion_sides import Decoder, Parts, Trainer
from longloom.benchmarks.race import OURS, STOCK, Race, Report, Track, check_cases, share_of
from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR, UNKNOWN
from longloom.errors import InputError
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.recipe import BIG_BIRD, Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import training_stream
from longloom.trainer.tasks.translation.examples import Example, Passage, insertion_example
from longloom.trainer.tasks.translation.task import TranslationTask

CASES = ("train", "decode")
_BATCH = {"cpu": 16, "cuda": 512}
_FIRST_WORD = max(UNKNOWN, SEPARATOR, END, END_OF_SLOT) + 1
_SENTENCES_IN_A_DOCUMENT = 16  # newstest2019 has 1,997 in 123.

Pair = tuple[list[int], list[int]]


class _Texts(Protocol):
    vocabulary: int

    def batch(self, step: int) -> Parts: ...

    def documents(self, count: int) -> list[list[Pair]]: ...


class _FromCorpus:
    def __init__(self, recipe: Recipe, corpus: Corpus) -> None:
        self._corpus, self._task = corpus, TranslationTask(recipe, corpus)
        self._stream = training_stream(recipe, corpus)
        self._task.fill_caches([], lambda done, total: None)
        self.vocabulary = len(self._task.pieces)

    def batch(self, step: int) -> Parts:
        parts: dict[str, list[Example]] = {}
        for draw in self._stream.draws(step):
            if example := self._task.example(draw):
                parts.setdefault(draw.entry.shard.part, []).append(example)
        return list(parts.values())

    def documents(self, count: int) -> list[list[Pair]]:
        encode = self._task.pieces.encode
        return [
            [(encode(a), encode(b)) for a, b in zip(record["source"], record["target"], strict=True)]
            for record in self._corpus.records("test", count)
        ]


class _Generated:
    """Random ids, in sentences of about 25 tokens."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._random = recipe, np.random.default_rng(recipe.seed)
        self.vocabulary = recipe.translation.vocabulary

    def batch(self, step: int) -> Parts:
        recipe = self._recipe
        documents = round(recipe.translation.document_share * recipe.batch)
        budgets = (
            self._random.integers(1, recipe.max_tokens, documents).tolist(),
            [1] * (recipe.batch - documents),
        )
        passages = [[next(_passages(self._pairs(), budget)) for budget in part] for part in budgets if part]
        temperature = recipe.translation.tree_temperature
        return [
            [insertion_example(passage, temperature, self._random) for passage in part] for part in passages
        ]

    def documents(self, count: int) -> list[list[Pair]]:
        pairs = self._pairs()
        return [[next(pairs) for _ in range(_SENTENCES_IN_A_DOCUMENT)] for _ in range(count)]

    def _pairs(self) -> Iterator[Pair]:
        while True:
            size = min(1 + int(self._random.lognormal(3.1, 0.5)), self._recipe.max_tokens - 2)
            source, target = self._random.integers(_FIRST_WORD, self.vocabulary, (2, size)).tolist()
            yield source, target


def _size(pair: Pair) -> int:
    return max(len(pair[0]), len(pair[1]) + 1)


def _passages(pairs: Iterator[Pair], budget: int) -> Iterator[Passage]:
    for run in within_budget(pairs, _size, budget):
        yield Passage([source for source, _ in run], [target for _, target in run])


def bench_insertion(
    corpus: Corpus | None,
    cases: Sequence[str],
    *,
    recipe_name: str,
    batch: int | None,
    steps: int,
    device: str,
    precision: str,
    report: Report,
) -> dict[str, Any]:
    check_cases(cases, CASES)
    track = Track.of(device, precision)
    recipe = load_recipe(recipe_name, [*track.keys, f"batch={batch or _BATCH[track.device.type]}"])
    if recipe.task != BIG_BIRD:
        raise InputError(f"{recipe_name} is a recipe of the task {recipe.task}. Name one of {BIG_BIRD}.")
    if corpus:
        for split in ("train", *["test"] * ("decode" in cases)):
            texts.check_corpus(corpus, split, (PARALLEL,))
    source: _Texts = _FromCorpus(recipe, corpus) if corpus else _Generated(recipe)
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        run, own = _train if case == "train" else _decode, share_of(report, len(results), len(cases))
        results[case] = {"texts": str(corpus.path) if corpus else "generated"}
        results[case] |= run(track, recipe, source, steps, own)
    return track.summary(results, backbone=f"{recipe_name}, with random weights", steps=steps)


def _train(track: Track, recipe: Recipe, source: _Texts, steps: int, report: Report) -> dict[str, Any]:
    batches = [source.batch(step) for step in range(1, steps + 2)]
    makers = {side: partial(Trainer, side == STOCK, recipe, source.vocabulary) for side in (OURS, STOCK)}
    with Race(track, makers) as race:
        losses = race.agree("loss_without_dropout", batches[0])
        return race.run(batches, "tokens", report) | {"first_loss": losses, "batch": recipe.batch}


def _decode(track: Track, recipe: Recipe, source: _Texts, steps: int, report: Report) -> dict[str, Any]:
    whole, window = source.documents(steps), recipe.max_tokens
    usable = [[pair for pair in pairs if pair[0] and _size(pair) < window] for pairs in whole]
    documents = [list(_passages(iter(pairs), window - 1)) for pairs in usable if pairs]
    if not documents:
        raise InputError(f"No sentence of the first test documents fits max_tokens={window}. Raise that.")
    makers = {side: partial(Decoder, side == STOCK, recipe, source.vocabulary) for side in (OURS, STOCK)}
    with Race(track, makers) as race:
        figures = race.run([documents[0], *documents], "tokens", report)
    figures["note"] = (
        "Insertion's best case, a perfectly balanced tree, beside our own left-to-right decoder."
    )
    return figures | {"documents": len(documents), "left_out": sum(map(len, whole)) - sum(map(len, usable))}
