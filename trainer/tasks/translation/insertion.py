"""Parallel greedy decoding: every slot of every canvas takes its best token at once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from longloom.cudnn import without_cudnn_attention
from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.filling import filled
from longloom.trainer.backbones.packing import Packed, to_device
from longloom.trainer.decoding.cache import pack_decoder
from longloom.trainer.decoding.greedy import best_tokens, rows_at_once
from longloom.trainer.decoding.step_compiler import StepCompiler, fixed_size
from longloom.trainer.tasks.translation.aligned import AlignedModel
from longloom.trainer.tasks.translation.canvas import Tokens, closed, pack_sources, pack_targets
from longloom.trainer.tasks.translation.model import InsertionModel, TranslationModel, canvas_states
from longloom.trainer.tasks.translation.passages import Decoded, Limits, Source, Stop
from longloom.trainer.tasks.translation.slot_rules import Slots

_LEAST_TOKENS, _LEAST_SEQUENCES = 256, 8

Chooser = Callable[[Sequence[int], Sequence[Tokens], Sequence[Tokens]], Sequence[Tokens]]
"""(the unfinished sources' indices, their canvases, the slots to ask) to a token or end-of-slot for each."""


def slots_to_ask(births: Tokens, iteration: int, skip_finished: bool) -> Tokens:
    """All, as in the paper, or only those beside a token of the last iteration. The others have finished."""
    if not skip_finished:
        return np.arange(len(births))
    is_new = births == iteration - 1
    return np.flatnonzero(is_new | np.append(is_new[1:], False))


def grow(sources: Sequence[Source], choose: Chooser, limits: Limits) -> list[Decoded]:
    """Start from a separator for each source sentence, and insert until every slot says end-of-slot."""
    canvases = [np.full(len(source), SEPARATOR) for source in sources]
    births = [np.zeros_like(canvas) for canvas in canvases]
    stops: dict[int, Stop] = {}
    iteration = 0
    while len(stops) < len(sources):
        active = [index for index in range(len(sources)) if index not in stops]
        iteration += 1
        asked = [slots_to_ask(births[index], iteration, limits.skip_finished) for index in active]
        answers = choose(active, [canvases[index] for index in active], asked)
        for index, own, choices in zip(active, asked, answers, strict=True):
            slots, tokens = own[choices != END_OF_SLOT], choices[choices != END_OF_SLOT]
            length = len(canvases[index]) + len(slots)
            if not len(slots):
                stops[index] = Stop.FINISHED
            elif iteration > limits.iterations or length > sum(map(limits.longest, sources[index])):
                stops[index] = Stop.CAPPED
            elif length >= limits.window:  # The end token needs a place too.
                stops[index] = Stop.OVERFLOWED
            else:
                canvases[index] = np.insert(canvases[index], slots + 1, tokens)
                births[index] = np.insert(births[index], slots + 1, iteration)
    return [Decoded(canvases[index], births[index], stops[index]) for index in range(len(sources))]


class ModelChooser:
    """The sources are encoded once, and their keys and values kept for as long as they are unfinished."""

    def __init__(self, model: InsertionModel, sources: Sequence[Source], offsets: Tensor) -> None:
        pack_decoder(model.body, self)
        self._model, self._sources, self._offsets, self._device = model, sources, offsets, offsets.device
        self._active = list(range(len(sources)))
        self._source = pack_sources(sources)
        self._cache = model.read(to_device(self._source, self._device))

    def __call__(
        self, active: Sequence[int], canvases: Sequence[Tokens], slots: Sequence[Tokens]
    ) -> list[Tokens]:
        self._keep(active)
        target = pack_targets([closed(canvas) for canvas in canvases])
        starts = target.starts[:-1].tolist()
        rows = np.concatenate([start + own for start, own in zip(starts, slots, strict=True)])
        states = self._model.predictors(self._states(target), to_device(torch.from_numpy(rows), self._device))
        return np.split(self._choose(states, canvases, slots), np.cumsum([len(own) for own in slots])[:-1])

    def _choose(self, states: Tensor, canvases: Sequence[Tokens], slots: Sequence[Tokens]) -> Tokens:
        return best_tokens(self._model.body.output, states, self._offsets)

    def _states(self, target: Packed) -> Tensor:
        target, source = to_device([target, self._source], self._device)
        return self._model.canvas_states(target, source, self._cache)

    def _keep(self, active: Sequence[int]) -> None:
        if len(active) == len(self._active):
            return
        stays = np.repeat(np.isin(self._active, active), self._model.read_lengths(self._source))
        rows = to_device(torch.from_numpy(np.flatnonzero(stays)), self._device)
        self._cache = [side[rows] for side in self._cache]
        self._active = list(active)
        self._source = pack_sources([self._sources[index] for index in active])


class AlignedChooser(ModelChooser):
    """With the rules of `slot_rules.py`."""

    def __init__(
        self, model: InsertionModel, sources: Sequence[Source], offsets: Tensor, limits: Limits
    ) -> None:
        super().__init__(model, sources, offsets)
        self._limits = limits

    def _choose(self, states: Tensor, canvases: Sequence[Tokens], slots: Sequence[Tokens]) -> Tokens:
        asked = Slots.of(canvases, slots, [self._sources[i] for i in self._active], self._limits.length_ratio)
        size = rows_at_once(states, len(self._offsets))
        chunks = (slice(first, first + size) for first in range(0, len(states), size))
        found = [asked.choose(rows, self._model.logits(states[rows]), self._offsets) for rows in chunks]
        best, leads = map(np.concatenate, zip(*found, strict=True))
        # A slot that waited would count as finished.
        return best if self._limits.skip_finished else asked.once_each(best, leads)


class FixedChooser(ModelChooser):
    """At fixed shapes, for a compiler. Filler takes the place of the sources that have finished."""

    def __init__(
        self, model: InsertionModel, sources: Sequence[Source], offsets: Tensor, compiler: StepCompiler
    ) -> None:
        super().__init__(model, sources, offsets)
        self._compiler = compiler
        self._room = {
            "source": fixed_size(len(self._source.tokens), _LEAST_TOKENS, factor=2),
            "sequences": fixed_size(len(sources), _LEAST_SEQUENCES, factor=4),
        }
        self._static: list[Tensor] = []
        self._static_holds = 0, 0
        """So many sources, in so many rows."""

    def _states(self, target: Packed) -> Tensor:
        body = self._model.body
        room = self._room | {"target": fixed_size(len(target.tokens), self._room["source"], factor=2)}
        source, target = filled(self._source, target, room, body.shape.max_position_embeddings)
        if self._static_holds != (len(self._active), len(source.tokens)):
            self._static_holds = len(self._active), len(source.tokens)
            shape = len(source.tokens), *self._cache[0].shape[1:]
            self._static = self._compiler.static("sources", self._cache, shape)
        target, source = to_device([target, source], self._device)
        with without_cudnn_attention():
            return self._compiler.run(canvas_states, tuple(room.values()), body, target, source, self._static)


def model_chooser(
    model: TranslationModel, sources: Sequence[Source], offsets: Tensor, compiler: StepCompiler | None
) -> ModelChooser:
    assert isinstance(model, InsertionModel)
    if compiler:
        return FixedChooser(model, sources, offsets, compiler)
    return ModelChooser(model, sources, offsets)


def decode_by_insertion(
    model: TranslationModel,
    sources: Sequence[Source],
    offsets: Tensor,
    limits: Limits,
    compiler: StepCompiler | None = None,
) -> list[Decoded]:
    if isinstance(model, AlignedModel):
        return grow(sources, AlignedChooser(model, sources, offsets, limits), limits)
    return grow(sources, model_chooser(model, sources, offsets, compiler), limits)
