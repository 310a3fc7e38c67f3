"""A key-value cache for the decoder-only models of `transformers` that run packed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.huggingface.attention_interface import run_decoder
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody
from longloom.trainer.backbones.packing import Ids, Spans, joined, spans_of, to_device
from longloom.trainer.decoding.cache import pack_decoder

_HEADROOM = 32  # Places that a cache grows by at the least.


@dataclass(frozen=True)
class Copy:
    """A row's first tokens, whose keys and values other rows have."""

    row: int
    holders: NDArray[np.int64]
    """For each of these tokens, the row to take them from."""


@dataclass(frozen=True)
class _Places:
    """In the cache. Both are [places]."""

    rows: Tensor
    positions: Tensor

    @classmethod
    def of(cls, runs: Sequence[tuple[int, int, int]]) -> "_Places":
        """Each run is a row, a first position and an end."""
        rows, starts, ends = np.array(runs).T
        counts = ends - starts
        positions = np.arange(counts.sum()) + np.repeat(ends - counts.cumsum(), counts)
        return cls(torch.from_numpy(rows.repeat(counts)), torch.from_numpy(positions))

    @property
    def index(self) -> tuple[Tensor, slice, Tensor]:
        return self.rows, slice(None), self.positions


@dataclass(frozen=True)
class _Copies:
    places: _Places
    holders: Tensor


@dataclass(frozen=True)
class _Prompts:
    """The rows that read several tokens. All but a row's last are packed, and attend to its cached keys."""

    queries: Spans
    keys: Spans
    places: _Places
    """Of the keys."""


@dataclass(frozen=True)
class _Inputs:
    tokens: Tensor
    """Each row's last, and then the prompts'."""
    places: _Places
    copies: _Copies | None
    prompts: _Prompts | None

    @classmethod
    def of(cls, tokens: Sequence[Ids], starts: Sequence[int], copies: Sequence[Copy]) -> "_Inputs":
        lasts = [start + len(own) - 1 for start, own in zip(starts, tokens, strict=True)]
        several = [row for row, own in enumerate(tokens) if len(own) > 1]
        runs = [(row, last, last + 1) for row, last in enumerate(lasts)]
        runs += [(row, starts[row], lasts[row]) for row in several]
        copied = prompts = None
        if copies:
            places = _Places.of([(copy.row, 0, len(copy.holders)) for copy in copies])
            copied = _Copies(places, joined([copy.holders for copy in copies]))
        if several:
            prompts = _Prompts(
                spans_of([lasts[row] - starts[row] for row in several]),
                spans_of([lasts[row] for row in several]),
                _Places.of([(row, 0, lasts[row]) for row in several]),
            )
        ids = joined([[own[-1] for own in tokens], *(tokens[row][:-1] for row in several)])
        return cls(ids, _Places.of(runs), copied, prompts)


class CausalCache:
    """It grows with the longest row. Rows and tokens are given on the CPU."""

    def __init__(self, body: HuggingFaceBody, filler_position: int | None = None) -> None:
        """With `filler_position`, each pass has one more token, there, which nothing attends to."""
        self._decoder, self._device = body.network.get_decoder(), body.output.weight.device
        self._filler_position = filler_position
        pack_decoder(body, self)
        self._sides: list[Tensor] = []
        """Each layer's keys and then its values, [rows, key heads, length, head width]. All are finite."""
        self._size = 0, 0

    @without_cudnn_attention()
    def read(self, tokens: Sequence[Ids], starts: Sequence[int], copies: Sequence[Copy] = ()) -> Tensor:
        """Feed each row its next tokens, from its start on, and get the last one's state, [rows, width].

        In each layer, the copies are made once the new keys and values are in the cache.
        """
        lengths = [start + len(own) for start, own in zip(starts, tokens, strict=True)]
        self._make_room(len(lengths), max(lengths))
        inputs = to_device(_Inputs.of(tokens, starts, copies), self._device)
        context = _Attention(self._sides, self._size, inputs, lengths)
        ids, positions = inputs.tokens, inputs.places.positions
        if self._filler_position:
            ids, positions = F.pad(ids, (0, 1)), F.pad(positions, (0, 1), value=self._filler_position)
        return run_decoder(self._decoder, ids, positions, context)[: len(lengths)]

    def keep(self, rows: Sequence[int]) -> None:
        """Put these rows first, in this order."""
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, origins = to_device(torch.tensor(moves).T, self._device)
            for side in self._sides:
                side.index_copy_(0, places, side.index_select(0, origins))

    def _make_room(self, rows: int, length: int) -> None:
        """As one dimension grows, the other is cut to what is needed now."""
        if rows > self._size[0] or length > self._size[1]:
            self._size = rows, length + max(_HEADROOM, length // 8)
            for index, side in enumerate(
                self._sides
            ):  # One at a time, so that the cache is never held twice.
                more = self._size[1] - side.shape[2], rows - len(side)
                self._sides[index] = F.pad(side, (0, 0, 0, more[0], 0, 0, 0, more[1]))


class _Attention:
    """What the layers call in one pass, each in its turn."""

    def __init__(
        self, sides: list[Tensor], size: tuple[int, int], inputs: _Inputs, lengths: list[int]
    ) -> None:
        self._sides, self._size, self._inputs = sides, size, inputs
        self._rows, self._shortest, self._longest = len(lengths), min(lengths), max(lengths)
        self._used = 0
        self._masks: dict[int | None, Tensor] = {}

    def __call__(
        self, module: nn.Module, q: Tensor, k: Tensor, v: Tensor, rate: float, scoring: Scoring
    ) -> Tensor:
        prompts, count = self._inputs.prompts, len(self._inputs.tokens)
        keys, values = self._store(k[:count]), self._store(v[:count])
        mixed = [self._attend_last(q[: self._rows], keys, values, scoring)]
        if prompts:
            sides = q[self._rows : count], keys[prompts.places.index], values[prompts.places.index]
            mixed.append(attend(*sides, prompts.queries, prompts.keys, True, 0.0, scoring))
        if count < len(q):
            mixed.append(q[count:])  # The filler.
        return torch.cat(mixed) if len(mixed) > 1 else mixed[0]

    def _store(self, new: Tensor) -> Tensor:
        if self._used == len(self._sides):
            (rows, length), (_, heads, width) = self._size, new.shape
            self._sides.append(new.new_zeros(rows, heads, length, width))
        side, copies = self._sides[self._used], self._inputs.copies
        self._used += 1
        side[self._inputs.places.index] = new
        if copies:
            side[copies.places.index] = side[copies.holders, :, copies.places.positions]
        return side

    def _attend_last(self, q: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        """The heads that share a key head stand in for its queries, so that no key is repeated."""
        scale, window, cap = scoring.scale_for(q.shape[-1]), scoring.window, scoring.cap
        first = max(0, self._shortest - window) if window else 0
        k, v = (side[: self._rows, :, first : self._longest] for side in (keys, values))
        if window not in self._masks:
            positions = self._inputs.places.positions[: self._rows, None, None, None]
            distances = positions - torch.arange(first, self._longest, device=q.device)
            hidden = (distances < 0) | (distances >= (window or self._longest))
            self._masks[window] = q.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)
        grouped, mask = q.unflatten(1, (k.shape[1], -1)), self._masks[window]
        if not cap:
            return F.scaled_dot_product_attention(grouped, k, v, mask, scale=scale).flatten(1, 2)
        scores = cap * ((grouped @ k.mT).float() * (scale / cap)).tanh()
        return ((scores + mask).softmax(-1).to(v.dtype) @ v).flatten(1, 2)
