"""Decoding a token at a time, greedily or by beam search, into as many sentences as the source has."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from longloom.data_shards.corpus.pieces import END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones.packing import to_device
from longloom.trainer.decoding.beam import Search, search_batch
from longloom.trainer.decoding.beam_cache import BeamDecoder, Sources
from longloom.trainer.decoding.cache import CachedDecoder, pack_decoder, with_fewest_moves
from longloom.trainer.decoding.fixed import FixedDecoder
from longloom.trainer.decoding.greedy import best_tokens
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.tasks.translation.canvas import pack_sources, pack_targets
from longloom.trainer.tasks.translation.model import TranslationModel
from longloom.trainer.tasks.translation.passages import Decoded, Limits, Source, Stop


class _Row:
    def __init__(self, source: Source, limits: Limits) -> None:
        self._source, self._limits = source, limits
        self.tokens, self.sentence, self._length = [SEPARATOR], 0, 1
        self._stop = Stop.FINISHED

    def take(self, token: int) -> bool:
        """Returns whether it goes on. A sentence that runs away is ended, so that it costs no later one."""
        if token != END_OF_SLOT and self._length >= self._limits.longest(self._source[self.sentence]):
            token, self._stop = END_OF_SLOT, Stop.CAPPED
        if token == END_OF_SLOT:
            if self.sentence + 1 == len(self._source):
                return False
            token, self.sentence, self._length = SEPARATOR, self.sentence + 1, 0
        if len(self.tokens) + 1 >= self._limits.window:
            self._stop = Stop.OVERFLOWED
            return False
        self.tokens.append(token)
        self._length += 1
        return True

    def room(self) -> int:
        """The tokens that this sentence may still be offered, at the last of which a limit ends it."""
        longest = self._limits.longest(self._source[self.sentence])
        return max(1, min(longest - self._length + 1, self._limits.window - len(self.tokens)))

    def decoded(self) -> Decoded:
        return Decoded(np.array(self.tokens), np.arange(len(self.tokens)), self._stop)


def decode_left_to_right(
    model: TranslationModel,
    sources: Sequence[Source],
    offsets: Tensor,
    limits: Limits,
    compiler: StepCompiler | None = None,
) -> list[Decoded]:
    if limits.beam > 1:
        return _decode_by_beam_search(model, sources, offsets, limits)
    body, source = model.body, to_device(pack_sources(sources), offsets.device)
    decoder = FixedDecoder(body, source, compiler) if compiler else CachedDecoder(body, source)
    rows = active = [_Row(source, limits) for source in sources]
    while active:
        tokens, sentences = torch.tensor([(row.tokens[-1], row.sentence) for row in active]).T
        best = best_tokens(body.output, decoder.advance(tokens, sentences), offsets).tolist()
        going = with_fewest_moves([index for index, row in enumerate(active) if row.take(best[index])])
        if len(going) < len(active):
            decoder.keep(torch.tensor(going, dtype=torch.long))
            active = [active[index] for index in going]
    return [row.decoded() for row in rows]


def _decode_by_beam_search(
    model: TranslationModel, sources: Sequence[Source], offsets: Tensor, limits: Limits
) -> list[Decoded]:
    """Each sentence has a search of its own, after the best translations of those before it.

    In one search over a passage, the length penalty would weigh on the last sentence alone.
    """
    changed = {token: offset for token, offset in enumerate(offsets.tolist()) if offset}
    search = Search((END_OF_SLOT,), limits.beam, limits.length_penalty, offsets=changed)
    body, rows = model.body, [_Row(source, limits) for source in sources]
    encoded = Sources.of(body, to_device(pack_sources(sources), offsets.device))
    pack_decoder(body, encoded)
    active = list(range(len(rows)))
    while active:
        going_on, size = [], max(1, len(rows) // limits.beam)  # The cache is then as large as a greedy one.
        for first in range(0, len(active), size):
            batch = active[first : first + size]
            decoder = BeamDecoder(body, encoded.only(batch))
            prefixes = pack_targets([np.array(rows[index].tokens) for index in batch])
            found = search_batch(decoder, prefixes, body.output, search, [rows[i].room() for i in batch])
            for index, best in zip(batch, found, strict=True):
                if all(map(rows[index].take, best.tokens + [END_OF_SLOT] * (not best.capped))):
                    going_on.append(index)
        active = going_on
    return [row.decoded() for row in rows]
