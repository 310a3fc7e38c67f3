"""`bench insertion`: Big BIRD's step beside `torch.nn.Transformer`, and its decoding beside left-to-right."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from longloom.benchmarks import workloads
from longloom.benchmarks.insertion_decoding import Method, time_sentences, time_whole_documents
from longloom.benchmarks.insertion_trained import find_models, time_trained
from longloom.benchmarks.insertion_training import Parts, time_training
from longloom.benchmarks.timing import OnProgress, Setup, check_cases, share_of
from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR, UNKNOWN
from longloom.errors import InputError
from longloom.trainer.backbones.packing import within_budget
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import task_class, training_stream
from longloom.trainer.tasks.translation.card import BIG_BIRD
from longloom.trainer.tasks.translation.examples import (
    Passage,
    TranslationExample,
    insertion_example,
)
from longloom.trainer.tasks.translation.keys import TranslationKeys
from longloom.trainer.tasks.translation.task import BigBirdTask

CASES = ("train", "decode-sentences", "decode")
_BATCH = {"cpu": 16, "cuda": 512}
_FIRST_WORD = max(UNKNOWN, SEPARATOR, END, END_OF_SLOT) + 1
_SENTENCES_IN_A_DOCUMENT = 16  # newstest2019 has 1,997 in 123.

TokenPair = tuple[list[int], list[int]]


class _Workload(Protocol):
    vocabulary: int

    def batch(self, step: int) -> Parts: ...

    def documents(self, count: int) -> list[list[TokenPair]]: ...


class _CorpusWorkload:
    def __init__(self, recipe: Recipe, corpus: Corpus) -> None:
        self._corpus, self._task = corpus, BigBirdTask(recipe, corpus)
        self._stream = training_stream(recipe, corpus)
        self._task.fill_caches([], lambda done, total: None)
        self.vocabulary = len(self._task.pieces)

    def batch(self, step: int) -> Parts:
        parts: dict[str, list[TranslationExample]] = {}
        for draw in self._stream.draws(step):
            example = self._task.example(draw.record, draw.random)
            if example:
                parts.setdefault(draw.entry.shard.part, []).append(example)
        return list(parts.values())

    def documents(self, count: int) -> list[list[TokenPair]]:
        encode = self._task.pieces.encode
        return [
            [(encode(a), encode(b)) for a, b in zip(record["source"], record["target"], strict=True)]
            for record in self._corpus.records("test", count)
        ]


class _RandomWorkload:
    """Random ids, in sentences of about 25 tokens."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._random = recipe, np.random.default_rng(recipe.seed)
        self.vocabulary = recipe.keys(TranslationKeys).translation.vocabulary

    def batch(self, step: int) -> Parts:
        recipe = self._recipe
        documents = round(recipe.keys(TranslationKeys).translation.document_share * recipe.batch)
        document_budgets = self._random.integers(1, recipe.max_tokens, documents).tolist()
        sentence_budgets = [1] * (recipe.batch - documents)
        budgets = (document_budgets, sentence_budgets)
        passages = [[next(_passages(self._pairs(), budget)) for budget in part] for part in budgets if part]
        temperature = recipe.keys(TranslationKeys).translation.tree_temperature
        return [
            [insertion_example(passage, temperature, self._random) for passage in part] for part in passages
        ]

    def documents(self, count: int) -> list[list[TokenPair]]:
        pairs = self._pairs()
        return [[next(pairs) for _ in range(_SENTENCES_IN_A_DOCUMENT)] for _ in range(count)]

    def _pairs(self) -> Iterator[TokenPair]:
        while True:
            size = min(1 + int(self._random.lognormal(3.1, 0.5)), self._recipe.max_tokens - 2)
            source, target = self._random.integers(_FIRST_WORD, self.vocabulary, (2, size)).tolist()
            yield source, target


def _size(pair: TokenPair) -> int:
    return max(len(pair[0]), len(pair[1]) + 1)


def _passages(pairs: Iterator[TokenPair], budget: int) -> Iterator[Passage]:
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
    compile: bool,
    skip_finished: bool = False,
    models: tuple[str, str] | None = None,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """With `models`, one of insertion and one from left to right, `decode-sentences` times those."""
    check_cases(cases, CASES)
    if models and not (corpus and "decode-sentences" in cases):
        raise InputError("Trained models are for the case decode-sentences, on a corpus. Give both of those.")
    folders = find_models(*models) if models else None
    setup = Setup.of(device, precision)
    recipe = load_recipe(recipe_name, [*setup.keys, f"batch={batch or _BATCH[setup.device.type]}"])
    if not issubclass(task_class(recipe.task), BigBirdTask):
        raise InputError(f"{recipe_name} is a recipe of the task {recipe.task}. Name one of {BIG_BIRD}.")
    if corpus:
        workloads.check_corpus(corpus, "train", (PARALLEL,))
        if set(cases) - {"train"}:
            workloads.check_corpus(corpus, "test", (PARALLEL,))
    random_cases = [case for case in cases if not (folders and case == "decode-sentences")]
    source: _Workload = (
        _CorpusWorkload(recipe, corpus) if corpus and random_cases else _RandomWorkload(recipe)
    )
    method = Method(compile, skip_finished)
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        own = share_of(on_progress, len(results), len(cases))
        results[case] = {"texts": str(corpus.path) if corpus else "generated"}
        if case == "train":
            batches = [source.batch(step) for step in range(1, steps + 2)]
            results[case] |= time_training(setup, recipe, batches, source.vocabulary, compile, own)
        elif folders and corpus and case == "decode-sentences":
            results[case] |= time_trained(setup, folders, corpus, steps, method, own)
        else:
            documents, left_out = _documents(source, steps, recipe.max_tokens)
            run = time_whole_documents if case == "decode" else time_sentences
            results[case] |= run(setup, recipe, documents, source.vocabulary, method, own)
            results[case] |= {"documents": len(documents), "left_out": left_out}
    backbones = [*(models or ()), *[f"{recipe_name}, with random weights"] * bool(random_cases)]
    return setup.summary(results, backbone="; ".join(backbones), steps=steps, compile=compile)


def _documents(source: _Workload, count: int, window: int) -> tuple[list[list[Passage]], int]:
    """With the number of sentences that no window holds, and which are left out."""
    whole = source.documents(count)
    usable = [[pair for pair in pairs if pair[0] and _size(pair) < window] for pairs in whole]
    documents = [list(_passages(iter(pairs), window - 1)) for pairs in usable if pairs]
    if not documents:
        raise InputError(f"No sentence of the first test documents fits max_tokens={window}. Raise that.")
    return documents, sum(map(len, whole)) - sum(map(len, usable))
