"""Parallel greedy decoding: every slot of every canvas takes its best token at once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.encoder_decoder import Attention, packed_context
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.tasks.translation.canvas import Tokens, closed, pack_sources, pack_targets
from longloom.trainer.tasks.translation.model import TranslationModel
from longloom.trainer.tasks.translation.passages import Decoded, Limits, Source, Stop

Chooser = Callable[[Sequence[int], Sequence[Tokens]], Sequence[Tokens]]
"""(the unfinished sources' indices, their canvases) to a token or end-of-slot for each slot of each."""


def grow(sources: Sequence[Source], choose: Chooser, limits: Limits) -> list[Decoded]:
    """Start from a separator for each source sentence, and insert until every slot says end-of-slot."""
    canvases = [np.full(len(source), SEPARATOR) for source in sources]
    births = [np.zeros_like(canvas) for canvas in canvases]
    stops: dict[int, Stop] = {}
    iteration = 0
    while len(stops) < len(sources):
        active = [index for index in range(len(sources)) if index not in stops]
        iteration += 1
        for index, choices in zip(active, choose(active, [canvases[i] for i in active]), strict=True):
            slots = np.flatnonzero(choices != END_OF_SLOT)
            length = len(canvases[index]) + len(slots)
            if not len(slots):
                stops[index] = Stop.FINISHED
            elif iteration > limits.iterations or length > sum(map(limits.longest, sources[index])):
                stops[index] = Stop.CAPPED
            elif length >= limits.window:  # The end token needs a place too.
                stops[index] = Stop.OVERFLOWED
            else:
                canvases[index] = np.insert(canvases[index], slots + 1, choices[slots])
                births[index] = np.insert(births[index], slots + 1, iteration)
    return [Decoded(canvases[index], births[index], stops[index]) for index in range(len(sources))]


class ModelChooser:
    """The sources are encoded once, and their keys and values kept for as long as they are unfinished."""

    def __init__(self, model: TranslationModel, sources: Sequence[Source], offsets: Tensor) -> None:
        self._model, self._sources, self._offsets = model, sources, offsets
        self._active = list(range(len(sources)))
        self._source = to_device(pack_sources(sources), offsets.device)
        self._memory = model.body.encode(self._source)
        self._cached: dict[Attention, Sequence[Tensor]] = {}

    def __call__(self, active: Sequence[int], canvases: Sequence[Tokens]) -> list[Tokens]:
        self._keep(active)
        body = self._model.body
        target = to_device(pack_targets([closed(canvas) for canvas in canvases]), self._offsets.device)

        def read_source(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
            if attention not in self._cached:
                self._cached[attention] = attention.keys_and_values(self._memory)
            k, v = self._cached[attention]
            return attend(q, k, v, target, self._source, causal=False, rate=0)

        embedded = body.embed(target.tokens, target.sentences)
        states = body.decoder(embedded, target.positions, packed_context(target, target), read_source)
        rows = target.positions[1:].nonzero()[:, 0]  # All but the end tokens.
        best = body.output.best(self._model.predictors(states, rows), self._offsets).cpu().numpy()
        return np.split(best, np.cumsum([len(canvas) for canvas in canvases])[:-1])

    def _keep(self, active: Sequence[int]) -> None:
        if len(active) == len(self._active):
            return
        device = self._offsets.device
        stays = np.repeat(np.isin(self._active, active), self._source.lengths)
        rows = torch.from_numpy(np.flatnonzero(stays)).to(device)
        self._cached = {attention: [side[rows] for side in pair] for attention, pair in self._cached.items()}
        self._active = list(active)
        self._source = to_device(pack_sources([self._sources[index] for index in active]), device)


def decode_by_insertion(
    model: TranslationModel, sources: Sequence[Source], offsets: Tensor, limits: Limits
) -> list[Decoded]:
    return grow(sources, ModelChooser(model, sources, offsets), limits)
