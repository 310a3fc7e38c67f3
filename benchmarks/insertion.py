"""`bench insertion`: Big BIRD's step beside `torch.nn.Transformer`, and its decoding beside left-to-right."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.bare_loop import BareLoop
from longloom.benchmarks.peers.torch_transformer import PaddedInsertion
from longloom.benchmarks.timing import (
    OURS,
    STOCK,
    Measurement,
    OnProgress,
    Setup,
    Timer,
    check_cases,
    share_of,
)
from longloom.data_shards.corpus import PARALLEL, Corpus
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR, UNKNOWN
from longloom.errors import InputError
from longloom.trainer.backbones.packing import to_device, within_budget
from longloom.trainer.decoding.cache import CachedDecoder
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.recipe import Recipe
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.tasks.task import task_class, training_stream
from longloom.trainer.tasks.translation.canvas import Tokens, pack_sources, with_separators
from longloom.trainer.tasks.translation.card import BIG_BIRD, LEFT_TO_RIGHT, ModelDesign
from longloom.trainer.tasks.translation.examples import (
    Passage,
    TranslationExample,
    collate,
    insertion_example,
)
from longloom.trainer.tasks.translation.insertion import ModelChooser
from longloom.trainer.tasks.translation.keys import TranslationKeys
from longloom.trainer.tasks.translation.model import (
    InsertionModel,
    TranslationBatch,
    TranslationModel,
    make_model,
)
from longloom.trainer.tasks.translation.task import BigBirdTask

CASES = ("train", "decode")
_BATCH = {"cpu": 16, "cuda": 512}
_FIRST_WORD = max(UNKNOWN, SEPARATOR, END, END_OF_SLOT) + 1
_SENTENCES_IN_A_DOCUMENT = 16  # newstest2019 has 1,997 in 123.

TokenPair = tuple[list[int], list[int]]


Parts = Sequence[Sequence[TranslationExample]]
"""A batch's documents, and its sentences."""


def _model(task: str, recipe: Recipe, vocabulary: int) -> TranslationModel:
    model = make_model(task, ModelDesign.of(recipe), vocabulary, recipe.max_tokens, recipe.dropout or 0)
    model.initialise(recipe.seed, [1] * vocabulary)
    return model


class InsertionTrainer:
    """One side of `train`. Its weights are random, which costs a step nothing."""

    def __init__(self, stock: bool, recipe: Recipe, vocabulary: int) -> None:
        model = _model(BIG_BIRD, recipe, vocabulary)
        assert isinstance(model, InsertionModel)
        self._stock, self._recipe, self._shape = stock, recipe, model.body.shape
        self._loop = BareLoop(PaddedInsertion(model) if stock else model, recipe, {model.term: 1.0})

    def loss_without_dropout(self, work: Parts) -> float:
        return self._loop.loss_without_dropout(self._batches(work))

    def measure(self, work: Parts) -> Measurement:
        batches = self._batches(work)
        self._loop.step(batches)
        total = 0
        for batch in batches:
            sources, targets = batch.source.lengths, batch.target.lengths
            if self._stock:
                sources, targets = flops.padded(sources), flops.padded(targets)
            total += flops.forward(self._shape, sources, targets, len(batch.rows), slots=True)
        return Measurement(sum(batch.counts["tokens"] for batch in batches), flops.TRAINING * total)

    def _batches(self, parts: Parts) -> list[TranslationBatch]:
        """Both sides cut micro-batches alike, but the peer never pads a sentence to a document's length."""
        budget, most = self._recipe.micro_batch_tokens, self._recipe.micro_batch
        groups = parts if self._stock else [[example for part in parts for example in part]]
        runs = (run for group in groups for run in within_budget(group, lambda e: e.tokens, budget, most))
        return [collate(run, InsertionModel.term) for run in runs]


def balanced_canvases(target: Tokens) -> list[Tokens]:
    """The canvases from the separators alone to the whole target, if every slot takes its middle token."""
    kept = target == SEPARATOR
    canvases = [target[kept]]
    while not kept.all():
        anchors = np.flatnonzero(kept)
        kept[(anchors + np.append(anchors[1:], len(target))) // 2] = True
        canvases.append(target[kept])
    return canvases


class ForcedDecoder:
    """It takes every arg-max, and is then told the reference's tokens, so that both sides write as much."""

    def __init__(self, left_to_right: bool, recipe: Recipe, vocabulary: int) -> None:
        self._device, self._precision = choose_device(recipe.device), recipe.precision
        task = LEFT_TO_RIGHT if left_to_right else BIG_BIRD
        self._model = _model(task, recipe, vocabulary).to(self._device).eval()
        self._shape = self._model.body.shape
        self._offsets = torch.zeros(vocabulary, device=self._device)
        self._offsets[END_OF_SLOT] = -recipe.keys(TranslationKeys).decoding.end_penalty
        self._decode = self._left_to_right if left_to_right else self._by_insertion

    def measure(self, work: Sequence[Passage]) -> Measurement:
        """One document, whose passages go side by side."""
        targets = [with_separators(passage.target) for passage in work]
        sizes = [sum(map(len, passage.source)) for passage in work]
        with torch.no_grad(), computing_in(self._precision, self._device):
            spent = self._decode(work, sizes, targets)
        return Measurement(sum(map(len, targets)), flops.encoding(self._shape, sizes) + spent)

    def _by_insertion(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        choose = ModelChooser(self._model, [passage.source for passage in passages], self._offsets)
        growth = [balanced_canvases(target) for target in targets]
        spent = 0
        for iteration in range(max(map(len, growth))):  # The last one finds that every slot has ended.
            active = [index for index, own in enumerate(growth) if iteration < len(own)]
            canvases = [growth[index][iteration] for index in active]
            choose(active, canvases)
            spent += flops.decoding(self._shape, [sizes[i] for i in active], [len(c) + 1 for c in canvases])
            spent += flops.predicting(self._shape, sum(map(len, canvases)), slots=True)
        return spent

    def _left_to_right(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        body = self._model.body
        lengths = [len(target) for target in targets]
        decoder = CachedDecoder(body, to_device(pack_sources([p.source for p in passages]), self._device))
        rows = [list(zip(t.tolist(), (np.cumsum(t == SEPARATOR) - 1).tolist(), strict=True)) for t in targets]
        for position in range(max(lengths)):
            going = [index for index, row in enumerate(rows) if position < len(row)]
            if len(going) < len(rows):
                decoder.keep(torch.tensor(going, device=self._device))
                rows = [rows[index] for index in going]
            tokens, sentences = torch.tensor([row[position] for row in rows], device=self._device).T
            body.output.best(decoder.advance(tokens, sentences), self._offsets).tolist()
        return flops.decoding(self._shape, sizes, lengths) + flops.predicting(self._shape, sum(lengths))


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
            example = self._task.example(draw)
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
    on_progress: OnProgress,
) -> dict[str, Any]:
    check_cases(cases, CASES)
    setup = Setup.of(device, precision)
    recipe = load_recipe(recipe_name, [*setup.keys, f"batch={batch or _BATCH[setup.device.type]}"])
    if not issubclass(task_class(recipe.task), BigBirdTask):
        raise InputError(f"{recipe_name} is a recipe of the task {recipe.task}. Name one of {BIG_BIRD}.")
    if corpus:
        workloads.check_corpus(corpus, "train", (PARALLEL,))
        if "decode" in cases:
            workloads.check_corpus(corpus, "test", (PARALLEL,))
    source: _Workload = _CorpusWorkload(recipe, corpus) if corpus else _RandomWorkload(recipe)
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        run = _train if case == "train" else _decode
        own = share_of(on_progress, len(results), len(cases))
        results[case] = {"texts": str(corpus.path) if corpus else "generated"}
        results[case] |= run(setup, recipe, source, steps, own)
    return setup.summary(results, backbone=f"{recipe_name}, with random weights", steps=steps)


def _train(
    setup: Setup, recipe: Recipe, source: _Workload, steps: int, on_progress: OnProgress
) -> dict[str, Any]:
    batches = [source.batch(step) for step in range(1, steps + 2)]
    makers = {
        side: partial(InsertionTrainer, side == STOCK, recipe, source.vocabulary) for side in (OURS, STOCK)
    }
    with Timer(setup, makers) as timer:
        losses = timer.agree("loss_without_dropout", batches[0])
        return timer.run(batches, "tokens", on_progress) | {"first_loss": losses, "batch": recipe.batch}


def _decode(
    setup: Setup, recipe: Recipe, source: _Workload, steps: int, on_progress: OnProgress
) -> dict[str, Any]:
    whole = source.documents(steps)
    window = recipe.max_tokens
    usable = [[pair for pair in pairs if pair[0] and _size(pair) < window] for pairs in whole]
    documents = [list(_passages(iter(pairs), window - 1)) for pairs in usable if pairs]
    if not documents:
        raise InputError(f"No sentence of the first test documents fits max_tokens={window}. Raise that.")
    makers = {
        side: partial(ForcedDecoder, side == STOCK, recipe, source.vocabulary) for side in (OURS, STOCK)
    }
    with Timer(setup, makers) as timer:
        figures = timer.run([documents[0], *documents], "tokens", on_progress)
    figures["note"] = (
        "Insertion's best case, a perfectly balanced tree, beside our own left-to-right decoder."
    )
    return figures | {"documents": len(documents), "left_out": sum(map(len, whole)) - sum(map(len, usable))}
