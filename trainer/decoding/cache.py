"""Running the decoder one token at a time, with a key-value cache."""

from dataclasses import dataclass

from torch import Tensor, arange, cat, tensor, zeros_like
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.encoder_decoder import Attention, EncoderDecoder, Layer
from longloom.trainer.backbones.packing import Packed

_FIRST_CAPACITY = 32

Cache = dict[Attention, list[Tensor]]
"""Keys and values, each [rows, heads, length, head width]. Unused places hold finite numbers."""


def _rows_of(cache: Cache, rows: Tensor) -> Cache:
    return {attention: [side[rows] for side in pair] for attention, pair in cache.items()}


@dataclass
class Encoded:
    """Sources as the decoder reads them."""

    cache: Cache
    visible: Tensor
    """[rows, 1, 1, length]"""

    @classmethod
    def of(cls, body: EncoderDecoder, source: Packed) -> "Encoded":
        memory = body.encode(source)
        cache = {
            layer.encoder_attn: [
                pad_sequence(list(side.split(source.lengths)), batch_first=True).transpose(1, 2).contiguous()
                for side in layer.encoder_attn.keys_and_values(memory)
            ]
            for layer in body.decoder.layers
            if isinstance(layer, Layer)
        }
        lengths = tensor(source.lengths, device=memory.device)
        return cls(cache, arange(max(source.lengths), device=memory.device) < lengths[:, None, None, None])

    def put(self, places: Tensor, other: "Encoded", rows: Tensor) -> None:
        length = other.visible.shape[-1]
        missing = length - self.visible.shape[-1]
        if missing > 0:
            self.visible = F.pad(self.visible, (0, missing))
            self.cache = {
                attention: [F.pad(side, (0, 0, 0, missing)) for side in pair]
                for attention, pair in self.cache.items()
            }
        self.visible[places] = F.pad(other.visible[rows], (0, self.visible.shape[-1] - length))
        for attention, pair in self.cache.items():
            for side, new in zip(pair, other.cache[attention], strict=True):
                side[places, :, :length] = new[rows]


class CachedDecoder:
    """Each row is at a position of its own, so one that has ended can start again on another source."""

    def __init__(self, body: EncoderDecoder, source: Packed) -> None:
        self._body, self._sources = body, Encoded.of(body, source)
        self._positions = [0] * len(source.lengths)
        self._cached: Cache = {}

    @without_cudnn_attention()
    def advance(self, tokens: Tensor, sentences: Tensor | None = None) -> Tensor:
        """Feed each row's next token, [rows], and get the decoder's states, [rows, width]."""
        positions, length = tokens.new_tensor(self._positions), max(self._positions) + 1
        rows, visible = arange(len(tokens), device=tokens.device), None
        if min(self._positions) + 1 < length:
            visible = arange(length, device=tokens.device) <= positions[:, None, None, None]

        def own(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
            pair = self._with_room(attention, q, length)
            for side, new in zip(pair, attention.keys_and_values(x), strict=True):
                side[rows, :, positions] = new
            k, v = (side[:, :, :length] for side in pair)
            return F.scaled_dot_product_attention(q[:, :, None], k, v, attn_mask=visible)[:, :, 0]

        self._positions = [position + 1 for position in self._positions]
        return self._body.decoder(self._body.embed(tokens, sentences), positions, own, self._source)

    def feed(self, tokens: Tensor) -> Tensor:
        """Feed each row's next tokens, [rows, length], and get the last one's state, [rows, width]."""
        return [self.advance(column) for column in tokens.unbind(1)][-1]

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows."""
        self._positions = [self._positions[row] for row in rows.tolist()]
        self._sources = Encoded(_rows_of(self._sources.cache, rows), self._sources.visible[rows])
        self._cached = _rows_of(self._cached, rows)

    def restart(self, places: list[int], sources: Encoded, rows: list[int]) -> None:
        """The rows at these places go back to position 0, with those rows of `sources` as their sources."""
        device = sources.visible.device
        self._sources.put(tensor(places, device=device), sources, tensor(rows, device=device))
        for place in places:
            self._positions[place] = 0

    def _with_room(self, attention: Attention, q: Tensor, length: int) -> list[Tensor]:
        if attention not in self._cached:
            self._cached[attention] = [q.new_zeros(*q.shape[:2], _FIRST_CAPACITY, q.shape[2]) for _ in "kv"]
        elif length > self._cached[attention][0].shape[2]:
            self._cached[attention] = [cat([side, zeros_like(side)], 2) for side in self._cached[attention]]
        return self._cached[attention]

    def _source(self, attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        k, v = self._sources.cache[attention]
        return F.scaled_dot_product_attention(q[:, :, None], k, v, attn_mask=self._sources.visible)[:, :, 0]
