"""The decoding cases of `bench insertion`: insertion beside left to right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from longloom.benchmarks import flops, workloads
from longloom.benchmarks.compiled import check_compiled
from longloom.benchmarks.peers.ctranslate2_translator import CTranslate2Translator, why_no_ctranslate2
from longloom.benchmarks.timing import OURS, STOCK, Contender, Measurement, OnProgress, Setup, Timer, share_of
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.errors import RunError, first_line
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.decoding.cache import CachedDecoder, with_fewest_moves
from longloom.trainer.decoding.fixed import FixedDecoder
from longloom.trainer.decoding.greedy import best_tokens
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.hardware import choose_device, computing_in
from longloom.trainer.recipe import Recipe
from longloom.trainer.tasks.translation.canvas import Tokens, pack_sources, with_separators
from longloom.trainer.tasks.translation.card import BIG_BIRD, LEFT_TO_RIGHT
from longloom.trainer.tasks.translation.examples import Passage
from longloom.trainer.tasks.translation.insertion import model_chooser, slots_to_ask
from longloom.trainer.tasks.translation.keys import TranslationKeys

OUR_DECODER, CTRANSLATE2 = "our left-to-right decoder", "CTranslate2"
_BEST_CASE = "Insertion's best case, a perfectly balanced tree"
_PASSES_TO_COMPILE = 3  # A shape may come once in a pass, and its first calls are checked.

Maker = Callable[[], Contender]


@dataclass(frozen=True)
class Method:
    """How our decoders run."""

    compile: bool = False
    skip_finished: bool = False

    @property
    def slots(self) -> str:
        return "finished slots skipped" if self.skip_finished else "every slot asked again, as in the paper"

    def warm_up(self, rounds: Sequence[Any]) -> list[Any]:
        return [*rounds] * _PASSES_TO_COMPILE if self.compile else [rounds[0]]


def balanced_births(target: Tokens) -> Tokens:
    """The iteration that adds each token, if every slot takes its middle one. Separators have 0."""
    kept, births = target == SEPARATOR, np.zeros_like(target)
    while not kept.all():
        births += ~kept
        anchors = np.flatnonzero(kept)
        kept[(anchors + np.append(anchors[1:], len(target))) // 2] = True
    return births


class ForcedDecoder:
    """It takes every arg-max, and is then told the reference's tokens, so that both sides write as much."""

    def __init__(self, left_to_right: bool, recipe: Recipe, vocabulary: int, method: Method) -> None:
        self._skip_finished = method.skip_finished
        self._device, self._precision = choose_device(recipe.device), recipe.precision
        task = LEFT_TO_RIGHT if left_to_right else BIG_BIRD
        self._model = workloads.random_translation_model(task, recipe, vocabulary).to(self._device).eval()
        self._shape = self._model.body.shape
        self._offsets = torch.zeros(vocabulary, device=self._device)
        self._offsets[END_OF_SLOT] = -recipe.keys(TranslationKeys).decoding.end_penalty
        self._compiler = StepCompiler.of(self._model.body, self._precision) if method.compile else None
        self._decode = self._left_to_right if left_to_right else self._by_insertion

    def measure(self, work: Sequence[Passage]) -> Measurement:
        """One document, whose passages go side by side."""
        targets = [with_separators(passage.target) for passage in work]
        sizes = [sum(map(len, passage.source)) for passage in work]
        with torch.no_grad(), computing_in(self._precision, self._device):
            spent = self._decode(work, sizes, targets)
        check_compiled(self._compiler)
        return Measurement(sum(map(len, targets)), flops.encoding(self._shape, sizes) + spent)

    def _by_insertion(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        choose = model_chooser(self._model, [p.source for p in passages], self._offsets, self._compiler)
        births = [balanced_births(target) for target in targets]
        spent = 0
        for iteration in range(1, max(map(max, births)) + 2):  # The last one finds that every slot has ended.
            kept = {index: own < iteration for index, own in enumerate(births) if iteration <= own.max() + 1}
            canvases = [targets[index][own] for index, own in kept.items()]
            slots = [slots_to_ask(births[i][own], iteration, self._skip_finished) for i, own in kept.items()]
            choose(list(kept), canvases, slots)
            spent += flops.decoding(self._shape, [sizes[i] for i in kept], [len(c) + 1 for c in canvases])
            spent += flops.predicting(self._shape, sum(map(len, slots)), slots=True)
        return spent

    def _left_to_right(self, passages: Sequence[Passage], sizes: Sequence[int], targets: list[Tokens]) -> int:
        body = self._model.body
        lengths = [len(target) for target in targets]
        source = to_device(pack_sources([passage.source for passage in passages]), self._device)
        decoder = (
            FixedDecoder(body, source, self._compiler) if self._compiler else CachedDecoder(body, source)
        )
        rows = [list(zip(t.tolist(), (np.cumsum(t == SEPARATOR) - 1).tolist(), strict=True)) for t in targets]
        for position in range(max(lengths)):
            going = with_fewest_moves([index for index, row in enumerate(rows) if position < len(row)])
            if len(going) < len(rows):
                decoder.keep(torch.tensor(going))
                rows = [rows[index] for index in going]
            tokens, sentences = torch.tensor([row[position] for row in rows]).T
            best_tokens(body.output, decoder.advance(tokens, sentences), self._offsets).tolist()
        return flops.decoding(self._shape, sizes, lengths) + flops.predicting(self._shape, sum(lengths))


def _sentence_by_sentence(document: Sequence[Passage]) -> list[Passage]:
    return [Passage([a], [b]) for one in document for a, b in zip(one.source, one.target, strict=True)]


class ForcedSentences(ForcedDecoder):
    def measure(self, work: Sequence[Passage]) -> Measurement:
        return super().measure(_sentence_by_sentence(work))


class ForcedCTranslate2:
    """It too takes every arg-max, and is then told the reference's tokens."""

    def __init__(self, recipe: Recipe, vocabulary: int, setup: Setup) -> None:
        offsets = torch.zeros(vocabulary)
        offsets[END_OF_SLOT] = 1e4  # So a sentence ends as soon as it is told no more.
        body = workloads.random_translation_model(LEFT_TO_RIGHT, recipe, vocabulary).body
        self._translator, self._shape = CTranslate2Translator(body, offsets, setup), body.shape

    def measure(self, work: Sequence[Passage]) -> Measurement:
        sources = [sentence for passage in work for sentence in passage.source]
        targets = [sentence for passage in work for sentence in passage.target]
        written = self._translator.translate(sources, self._shape.max_position_embeddings, targets)
        lengths = [len(sentence) + 1 for sentence in written]
        spent = flops.forward(self._shape, [len(source) for source in sources], lengths, sum(lengths))
        return Measurement(sum(lengths), spent, peak_bytes=0)


def _with_own_arithmetic(figures: dict[str, Any]) -> dict[str, Any]:
    """Elsewhere a peer is credited with our FLOPs, as its others are padding. Here it needs fewer."""
    shares = figures["matmul_share"]
    return figures | {"matmul_share": shares | {STOCK: shares[STOCK] * figures["flops_ratio"]}}


def time_whole_documents(
    setup: Setup,
    recipe: Recipe,
    documents: Sequence[Sequence[Passage]],
    vocabulary: int,
    method: Method,
    on_progress: OnProgress,
) -> dict[str, Any]:
    makers = {
        side: partial(ForcedDecoder, side == STOCK, recipe, vocabulary, method) for side in (OURS, STOCK)
    }
    first = method.warm_up(documents)
    with Timer(setup, makers) as timer:
        figures = _with_own_arithmetic(timer.run([*first, *documents], "tokens", on_progress, len(first)))
    note = (
        f"{_BEST_CASE} ({method.slots}), beside {OUR_DECODER} writing each passage "
        "as one sequence. That is a slow peer: decode-sentences has the fair one."
    )
    return figures | {"note": note}


def time_sentences(
    setup: Setup,
    recipe: Recipe,
    documents: Sequence[Sequence[Passage]],
    vocabulary: int,
    method: Method,
    on_progress: OnProgress,
) -> dict[str, Any]:
    ours = partial(ForcedDecoder, False, recipe, vocabulary, method)
    peers: dict[str, Maker] = {
        OUR_DECODER: partial(ForcedSentences, True, recipe, vocabulary, method),
        **ctranslate2_peers(partial(ForcedCTranslate2, recipe, vocabulary), setup),
    }
    first = method.warm_up(documents)

    def run(timer: Timer, report: OnProgress) -> dict[str, Any]:
        return _with_own_arithmetic(timer.run([*first, *documents], "tokens", report, len(first)))

    what = f"{_BEST_CASE} ({method.slots})"
    return beside_faster_peer(setup, ours, peers, run, what, on_progress)


def ctranslate2_peers(make: Callable[[Setup], Contender], setup: Setup) -> dict[str, Maker]:
    """Also on one thread, where a small model can be ten times as fast as on two."""
    peers: dict[str, Maker] = {CTRANSLATE2: partial(make, setup)}
    if setup.device.type == "cpu" and setup.threads > 1:
        peers[f"{CTRANSLATE2} on one thread"] = partial(make, replace(setup, threads=1))
    return peers


def beside_faster_peer(
    setup: Setup,
    ours: Maker,
    peers: Mapping[str, Maker],
    run: Callable[[Timer, OnProgress], dict[str, Any]],
    what: str,
    on_progress: OnProgress,
) -> dict[str, Any]:
    """Ours takes turns with each peer. The figures are those beside the peer that leaves the lowest ratio."""
    obstacle, found = why_no_ctranslate2(setup), {}
    for number, (name, peer) in enumerate(peers.items()):
        if name != OUR_DECODER and obstacle:
            continue
        try:
            with Timer(setup, {OURS: ours, STOCK: peer}) as timer:
                found[name] = run(timer, share_of(on_progress, number, len(peers)))
        except (ImportError, RuntimeError, ValueError, RunError) as error:
            if name == OUR_DECODER:
                raise
            obstacle = f"CTranslate2 cannot run here ({first_line(error)})."  # It may want another CUDA.
    faster = min(found, key=lambda name: found[name]["ratio"])
    note = f"{what}, beside {faster} with a document's sentences in one batch."
    others = [f"Beside {name}: {own['ratio']:.2f}x." for name, own in found.items() if name != faster]
    return found[faster] | {
        "peer": faster,
        "peers": found,
        "note": " ".join([note, *others, obstacle]).strip(),
    }
