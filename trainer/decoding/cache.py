"""Running the decoder one token at a time, with a key-value cache."""

from torch import Tensor, arange, cat, empty_like, full, tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from longloom.trainer.models.encoder_decoder import Attention, EncoderDecoder
from longloom.trainer.models.packing import Packed

_FIRST_CAPACITY = 32


class CachedDecoder:
    """Keys and values are [rows, heads, length, head width], and all rows are at the same position."""

    def __init__(self, body: EncoderDecoder, source: Packed) -> None:
        self._body, self._lengths, self._position = body, source.lengths, 0
        self._memory = body.encode(source)
        lengths = tensor(source.lengths, device=self._memory.device)
        self._visible = (arange(max(source.lengths), device=lengths.device) < lengths[:, None])[:, None, None]
        self._cached: dict[Attention, list[Tensor]] = {}

    def advance(self, tokens: Tensor, sentences: Tensor | None = None) -> Tensor:
        """Feed each row's next token, [rows], and get the decoder's states, [rows, width]."""
        positions = full(tokens.shape, self._position, device=tokens.device)
        states = self._body.decoder(self._body.embed(tokens, sentences), positions, self._own, self._source)
        self._position += 1
        return states

    def feed(self, tokens: Tensor) -> Tensor:
        """Feed each row's next tokens, [rows, length], and get the last one's state, [rows, width]."""
        return [self.advance(column) for column in tokens.unbind(1)][-1]

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows. Only after the first `advance`."""
        self._visible = self._visible[rows]
        self._cached = {attention: [side[rows] for side in pair] for attention, pair in self._cached.items()}

    def _own(self, attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        if attention not in self._cached:
            self._cached[attention] = [
                q.new_empty(*q.shape[:2], _FIRST_CAPACITY, q.shape[2]) for _ in range(2)
            ]
        elif self._position == self._cached[attention][0].shape[2]:
            self._cached[attention] = [cat([side, empty_like(side)], 2) for side in self._cached[attention]]
        for side, new in zip(self._cached[attention], attention.keys_and_values(x), strict=True):
            side[:, :, self._position] = new
        k, v = (side[:, :, : self._position + 1] for side in self._cached[attention])
        return F.scaled_dot_product_attention(q[:, :, None], k, v)[:, :, 0]

    def _source(self, attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        if attention not in self._cached:
            self._cached[attention] = [
                pad_sequence(list(side.split(self._lengths)), batch_first=True).transpose(1, 2).contiguous()
                for side in attention.keys_and_values(self._memory)
            ]
        k, v = self._cached[attention]
        return F.scaled_dot_product_attention(q[:, :, None], k, v, attn_mask=self._visible)[:, :, 0]
