"""Running the decoder one token at a time, with a key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.encoder_decoder import Attention, EncoderDecoder, Layer
from longloom.trainer.backbones.linear import keep_packed
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.packing import Packed, to_device

_FIRST_CAPACITY = 32

Cache = list[Tensor]
"""Each layer's keys and then its values, [rows, heads, length, head width]. Unused places are finite."""


def pack_decoder(body: Body, user: object) -> None:
    """For as long as `user` lives, keep the weights that every step reads in the fastest layout."""
    decoder = body.decoder if isinstance(body, EncoderDecoder) else body.network.get_decoder()
    layers = [layer for layer in decoder.modules() if not isinstance(layer, nn.Embedding)]
    weights = [weight for layer in layers for weight in layer.parameters(recurse=False)]
    keep_packed([body.output.weight, *(weight for weight in weights if weight.ndim == 2)], user)


def source_keys_and_values(body: EncoderDecoder, source: Packed) -> list[Tensor]:
    """Each layer's keys and then its values, [source tokens, heads, head width]."""
    memory = body.encode(source)
    layers = [layer for layer in body.decoder.layers if isinstance(layer, Layer)]
    return [side for layer in layers for side in layer.encoder_attn.keys_and_values(memory)]


@dataclass(frozen=True)
class Encoded:
    """Sources as the decoder reads them."""

    cache: Cache
    lengths: list[int]

    @classmethod
    def of(cls, body: EncoderDecoder, source: Packed) -> "Encoded":
        places = torch.arange(max(source.lengths), device=source.starts.device)
        tokens = (source.starts[:-1, None] + places).clamp(max=len(source.tokens) - 1)
        sides = source_keys_and_values(body, source)
        return cls([side[tokens].transpose(1, 2).contiguous() for side in sides], source.lengths)


def decoder_step(body: EncoderDecoder, inputs: Tensor, own: Cache, sources: Cache) -> Tensor:
    """The decoder's states, [rows, width]. The new keys and values are written into `own`.

    inputs: [4, rows], each row's token, its sentence, its position, and its source's length.
    """
    tokens, sentences, positions, source_lengths = inputs.unbind()
    rows = torch.arange(len(tokens), device=tokens.device)
    own_mask, source_mask = _mask(own[0], positions + 1), _mask(sources[0], source_lengths)
    own_sides, source_sides = iter(own), iter(sources)

    def attend_to_own(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        k, v = next(own_sides), next(own_sides)
        k[rows, :, positions], v[rows, :, positions] = attention.keys_and_values(x)
        return F.scaled_dot_product_attention(q[:, :, None], k, v, own_mask)[:, :, 0]

    def attend_to_source(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        k, v = next(source_sides), next(source_sides)
        return F.scaled_dot_product_attention(q[:, :, None], k, v, source_mask)[:, :, 0]

    return body.decoder(body.embed(tokens, sentences), positions, attend_to_own, attend_to_source)


def _mask(keys: Tensor, lengths: Tensor) -> Tensor:
    """[rows, 1, 1, length], to add to the scores."""
    hidden = torch.arange(keys.shape[2], device=keys.device) >= lengths[:, None, None, None]
    return keys.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)


def with_fewest_moves(rows: Sequence[int]) -> list[int]:
    """The order for `keep` in which the last rows take the places of those that leave, and no other moves."""
    staying, moving = set(rows), [row for row in rows if row >= len(rows)]
    return [place if place in staying else moving.pop() for place in range(len(rows))]


class CachedDecoder:
    """Each row is at a position of its own, so one that has ended can start again on another source.

    It takes its tokens and its row numbers on the CPU, and reads nothing back from the body's device.
    """

    def __init__(self, body: EncoderDecoder, source: Packed) -> None:
        pack_decoder(body, self)
        encoded = Encoded.of(body, source)
        self._body, self._device = body, source.tokens.device
        self._positions, self._source_lengths = [0] * len(encoded.lengths), list(encoded.lengths)
        self._sources = encoded.cache
        self._own = [side[:, :, :0] for side in encoded.cache]

    @without_cudnn_attention()
    def advance(self, tokens: Tensor, sentences: Tensor | None = None) -> Tensor:
        """Feed each row's next token, [rows], and get the decoder's states, [rows, width]."""
        length = max(self._positions) + 1
        if length > self._own[0].shape[2]:
            self._own = self._grown(self._own, length)
        sentences = torch.zeros_like(tokens) if sentences is None else sentences
        inputs = torch.stack([tokens, sentences, *torch.tensor([self._positions, self._source_lengths])])
        states = self._step(inputs)
        self._positions = [position + 1 for position in self._positions]
        return states

    def feed(self, tokens: Tensor) -> Tensor:
        """Feed each row's next tokens, [rows, length], and get the last one's state, [rows, width]."""
        return [self.advance(column) for column in tokens.unbind(1)][-1]

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows, and put these in this order."""
        kept = rows.tolist()
        self._positions = [self._positions[row] for row in kept]
        self._source_lengths = [self._source_lengths[row] for row in kept]
        self._keep(kept)

    def restart(self, places: list[int], sources: Encoded, rows: list[int]) -> None:
        """The rows at these places go back to position 0, with those rows of `sources` as their sources."""
        for place, row in zip(places, rows, strict=True):
            length = sources.lengths[row]
            self._positions[place], self._source_lengths[place] = 0, length
            if length > self._sources[0].shape[2]:
                self._sources = self._grown(self._sources, length)
            for side, new in zip(self._sources, sources.cache, strict=True):
                side[self._cache_row(place), :, :length] = new[row, :, :length]

    def rewind(self, place: int, position: int) -> None:
        """The row at this place forgets its tokens from this position on."""
        self._positions[place] = position

    def _step(self, inputs: Tensor) -> Tensor:
        own = _first_places(self._own, max(self._positions) + 1)
        sources = _first_places(self._sources, max(self._source_lengths))
        return decoder_step(self._body, to_device(inputs, self._device), own, sources)

    def _cache_row(self, place: int) -> int:
        return place

    def _grown(self, cache: Cache, length: int) -> Cache:
        more = max(length, _FIRST_CAPACITY, 2 * cache[0].shape[2]) - cache[0].shape[2]
        return [F.pad(side, (0, 0, 0, more)) for side in cache]

    def _keep(self, rows: list[int]) -> None:
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, origins = to_device(torch.tensor(moves).T, self._device)
            for side in self._own + self._sources:
                side.index_copy_(0, places, side.index_select(0, origins))
        self._own = [side[: len(rows)] for side in self._own]
        self._sources = [side[: len(rows)] for side in self._sources]


def _first_places(cache: Cache, length: int) -> Cache:
    return [side.narrow(2, 0, length) for side in cache]
