"""Insertion beyond the paper: the model is told what Big BIRD has to learn from its sentence positions.

The encoder still reads a whole passage, and the decoder a whole canvas. But
- a target sentence attends to its own source sentence alone;
- each token of a canvas is told its right neighbour, so that it stands for a slot in every layer;
- it is told how full its sentence is, without which a fluent canvas looks finished.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from longloom.data_shards.corpus.pieces import END, SEPARATOR
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import PLAIN, Scoring
from longloom.trainer.backbones.encoder_decoder import (
    Attention,
    Embedding,
    EncoderDecoder,
    Layer,
    packed_context,
)
from longloom.trainer.backbones.matmul import Linear
from longloom.trainer.backbones.packing import Packed, Spans, spans_of, to_device
from longloom.trainer.tasks.translation.model import InsertionModel

_LEVELS, _LEVEL_OF_EQUAL_LENGTHS = 64, 32


def sentence_lengths(source: Packed) -> list[list[int]]:
    """For each passage, those of its sentences."""
    assert source.sentences is not None
    return [own.bincount().tolist() for own in source.sentences.cpu().split(source.lengths)]


@dataclass(frozen=True)
class Alignment:
    """Which source sentence each token of the canvases reads. Its tensors are [canvas tokens]."""

    queries: Spans
    keys: Spans
    by_sentence: Tensor
    """The tokens' order in `queries`. It differs from their own where canvases share a source."""
    back: Tensor
    fullness: Tensor
    """The canvas sentence's length over its source's, as one of so many levels."""
    positions: Tensor
    """Within the sentence, and stretched to the source's length: about where the token's source word is."""

    @classmethod
    def of(cls, target: Packed, source: Packed, frame: int) -> Self:
        """Each source sentence has `frame` more keys than tokens."""
        sentences = sentence_lengths(source)
        lengths = np.concatenate(sentences)
        assert target.sentences is not None
        firsts = np.cumsum([0, *map(len, sentences)])[:-1]
        read = np.repeat(firsts, (target.readers or target).lengths) + target.sentences.cpu().numpy()
        order = np.argsort(read, kind="stable")
        tokens = target.tokens.cpu().numpy()
        own = np.cumsum(tokens == SEPARATOR) - 1
        fullness = np.bincount(own, tokens != END)[own] / (lengths[read] + 1)
        places = np.arange(len(tokens)) - np.flatnonzero(tokens == SEPARATOR)[own]
        found = cls(
            queries=spans_of(np.bincount(read).tolist()),
            keys=spans_of((lengths + frame).tolist()),
            by_sentence=torch.from_numpy(order),
            back=torch.from_numpy(np.argsort(order)),
            fullness=torch.from_numpy(fullness * _LEVEL_OF_EQUAL_LENGTHS).long().clamp(max=_LEVELS - 1),
            positions=torch.from_numpy((places + 0.5) / fullness - 1).float(),
        )
        return to_device(found, target.tokens.device)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring = PLAIN) -> Tensor:
        mixed = attend(q.index_select(0, self.by_sentence), k, v, self.queries, self.keys, False, 0, scoring)
        return mixed.index_select(0, self.back)


class AlignedModel(InsertionModel):
    """What the model that starts from nothing and the pretrained one have in common."""

    def __init__(self, body: EncoderDecoder) -> None:
        super().__init__(body)
        self.right_neighbour = Linear(self.width, self.width, bias=False)
        self.fullness = Embedding(_LEVELS, self.width)

    def states(self, source: Packed, target: Packed) -> Tensor:
        return self.canvas_states(target, source, self.read(source))

    def neighbours(self, embedded: Tensor, target: Packed) -> Tensor:
        """What is added to each token for the one to its right. An end token has none."""
        return self.right_neighbour(embedded.roll(-1, 0) * (target.tokens != END)[:, None])


class AlignedFromNothing(AlignedModel):
    """On our own encoder-decoder, where positions start again in each sentence."""

    def read(self, source: Packed) -> list[Tensor]:
        body, lengths = self.body, np.concatenate(sentence_lengths(source))
        places = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        positions = to_device(torch.from_numpy(places), source.tokens.device)
        embedded = body.embed(source.tokens, source.sentences)
        memory = body.encoder(embedded, positions, packed_context(source, source))
        return [side for attention in self._readers() for side in attention.keys_and_values(memory)]

    def canvas_states(self, target: Packed, source: Packed, cache: Sequence[Tensor]) -> Tensor:
        body, alignment = self.body, Alignment.of(target, source, frame=0)
        sides = dict(zip(self._readers(), zip(cache[::2], cache[1::2], strict=True), strict=True))
        words = body.shared(target.tokens)
        embedded = words + self.neighbours(words, target) + self.fullness(alignment.fullness)
        if body.variant.sentence_positions:
            embedded = embedded + body.sentence_positions(target.sentences)

        def to_source(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
            return alignment.attend(q, *sides[attention])

        return body.decoder(embedded, alignment.positions, packed_context(target, target), to_source)

    @torch.no_grad()
    def initialise(self, seed: int, target_counts: Sequence[int]) -> None:
        super().initialise(seed, target_counts)
        self.right_neighbour.weight.mul_(0.7)
        nn.init.zeros_(self.fullness.weight)
        if self.body.variant.sentence_positions:  # They need no longer align the two sides.
            self.body.sentence_positions.weight.mul_(0.3)

    def _readers(self) -> list[Attention]:
        return [layer.encoder_attn for layer in self.body.decoder.layers if isinstance(layer, Layer)]
