"""A decoder with a key-value cache for beam search, in which reordering the beams copies nothing.

A source has one row of the cache. It holds the prefix once, and then a place for each beam at each step.
All beams attend to that row, each with a mask that shows it only its own ancestors, so only masks are
reordered. When the rows are full, the places of beams that have died are dropped, which are most of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from longloom.cudnn import without_cudnn_attention
from longloom.trainer.backbones.attention import attend
from longloom.trainer.backbones.attention_scores import PLAIN, Scoring
from longloom.trainer.backbones.encoder_decoder import Attention, EncoderDecoder
from longloom.trainer.backbones.huggingface.attention_interface import run_decoder
from longloom.trainer.backbones.huggingface.body import HuggingFaceBody, HuggingFaceDecoder
from longloom.trainer.backbones.huggingface.stack import KeysAndValues, Stack
from longloom.trainer.backbones.loading import Body
from longloom.trainer.backbones.packing import Packed, Spans, spans_of, to_device
from longloom.trainer.decoding.cache import pack_decoder, source_keys_and_values

_SPARE_STEPS, _SPARE_PLACES = 8, 32  # A full cache gets room for at least so many more.

Indices = NDArray[np.int64]
_Own = Callable[[int, Tensor, Tensor, Tensor, Scoring], Tensor]
_Source = Callable[[int, Tensor, Scoring], Tensor]


@dataclass(frozen=True)
class _Inputs:
    """Each is [tokens]."""

    tokens: Tensor
    positions: Tensor
    sentences: Tensor


@dataclass(frozen=True, eq=False)
class Sources:
    """Encoded, and packed."""

    spans: Spans
    sides: KeysAndValues

    @classmethod
    def of(cls, body: Body, source: Packed) -> "Sources":
        if isinstance(body, EncoderDecoder):
            sides = source_keys_and_values(body, source)
            return cls(source, list(zip(sides[::2], sides[1::2], strict=True)))
        encoder, decoder = body.stacks()
        return cls(source, decoder.keys_and_values(encoder.encode(encoder.embed(source.tokens), source)))

    def only(self, sources: Sequence[int]) -> "Sources":
        lengths, device = self.spans.lengths, self.spans.starts.device
        rows = torch.arange(sum(lengths), device=device).split(lengths)
        kept, spans = torch.cat([rows[own] for own in sources]), spans_of([lengths[own] for own in sources])
        return Sources(to_device(spans, device), [(k[kept], v[kept]) for k, v in self.sides])


class BeamDecoder:
    """For packed bodies. It is given all on the CPU, and reads nothing back from the body's device."""

    def __init__(self, body: Body, sources: Sources | None) -> None:
        """A decoder-only model has no sources."""
        self._run, self._device, self._encoded = _pass_of(body), body.output.weight.device, sources
        self._own: dict[int, list[Tensor]] = {}
        """Each layer's keys and values, [sources, key heads, places, head width]."""
        self._sources: list[list[Tensor]] = []
        if sources:
            places = torch.arange(sources.spans.longest, device=self._device)
            starts = sources.spans.starts[:, None]
            rows = torch.minimum(starts[:-1] + places, starts[1:] - 1)
            self._sources = [
                [side[rows].transpose(1, 2).contiguous() for side in pair] for pair in sources.sides
            ]
            self._source_mask = _mask(places < starts.diff(dim=0), self._sources[0][0])[:, None, None]

    @without_cudnn_attention()
    def start(self, prefixes: Packed) -> Tensor:
        """Read each source's prefix, and get its last state, [sources, width]."""
        lengths = torch.tensor((prefixes.borrowed or prefixes).lengths)
        lasts, longest = prefixes.starts[1:].long() - 1, int(lengths.max())
        sentences = torch.zeros_like(prefixes.tokens) if prefixes.sentences is None else prefixes.sentences
        self._positions, self._sentences = lengths - 1, sentences[lasts]
        self._capacity = longest
        self._held = torch.arange(longest).expand(len(lengths), -1)
        """[sources, places in use]: the position of the token at each."""
        self._ancestors = (self._held < lengths[:, None])[:, None]
        """[sources, beams, places in use]"""
        if longest == 1:
            return self._step(prefixes.tokens[:, None])
        places, lasts = to_device([self._ancestors[:, 0].nonzero(), lasts], self._device)
        prefixes = to_device(replace(prefixes, sentences=sentences), self._device)
        assert prefixes.sentences is not None
        inputs = _Inputs(prefixes.tokens, prefixes.positions, prefixes.sentences)
        return self._run(inputs, partial(self._fill, prefixes, places), partial(self._read, prefixes))[lasts]

    @without_cudnn_attention()
    def advance(self, parents: Indices, tokens: Indices) -> Tensor:
        """Each new beam goes on from an old one with a token. Both are [sources, beams].

        Returns the states, [sources · beams, width].
        """
        count, beams = tokens.shape
        self._ancestors = self._ancestors[torch.arange(count)[:, None], torch.from_numpy(parents)]
        if self._held.shape[1] + beams > self._capacity:
            self._make_room()
        own = torch.eye(beams, dtype=torch.bool).expand(count, -1, -1)
        self._ancestors, self._positions = torch.cat([self._ancestors, own], 2), self._positions + 1
        self._held = torch.cat([self._held, self._positions[:, None].expand(-1, beams)], 1)
        return self._step(torch.from_numpy(tokens))

    def keep(self, sources: Sequence[int]) -> None:
        """Drop all other sources, and put these in this order."""
        kept = list(sources)
        self._positions, self._sentences = self._positions[kept], self._sentences[kept]
        self._ancestors, self._held = self._ancestors[kept], self._held[kept]
        moves = [(place, row) for place, row in enumerate(kept) if place != row]
        rows, origins = to_device(torch.tensor(moves, dtype=torch.long).view(-1, 2).T, self._device)

        def moved(side: Tensor, used: int | None = None) -> Tensor:
            if moves:
                side[rows, :, :used] = side[origins, :, :used]
            return side[: len(kept)]

        self._own = {n: [moved(side, self._held.shape[1]) for side in pair] for n, pair in self._own.items()}
        if self._sources:
            self._sources = [[moved(side) for side in pair] for pair in self._sources]
            self._source_mask = moved(self._source_mask)

    def _fill(
        self, prefixes: Packed, places: Tensor, layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring
    ) -> Tensor:
        if prefixes.borrowed:
            k, v = k[prefixes.borrowed.rows], v[prefixes.borrowed.rows]
        for side, new in zip(self._in_use(layer, k), (k, v), strict=True):
            side[places[:, 0], :, places[:, 1]] = new
        return attend(q, k, v, prefixes, prefixes.borrowed or prefixes, True, 0.0, scoring)

    def _read(self, prefixes: Packed, layer: int, q: Tensor, scoring: Scoring) -> Tensor:
        assert self._encoded is not None
        return attend(q, *self._encoded.sides[layer], prefixes, self._encoded.spans, False, 0.0, scoring)

    def _step(self, tokens: Tensor) -> Tensor:
        (count, beams), self._encoded = tokens.shape, None
        by_beam = (own.repeat_interleave(beams) for own in (self._positions, self._sentences))
        ages = self._positions[:, None] - self._held
        *inputs, ancestors, ages = to_device(
            [tokens.flatten(), *by_beam, self._ancestors, ages], self._device
        )
        masks: dict[int | None, Tensor] = {}  # A model's layers differ in their windows alone.

        def own(layer: int, q: Tensor, k: Tensor, v: Tensor, scoring: Scoring) -> Tensor:
            keys, values = self._in_use(layer, k)
            for side, new in ((keys, k), (values, v)):
                side[:, :, -beams:] = new.unflatten(0, (count, beams)).transpose(1, 2)
            if scoring.window not in masks:
                masks[scoring.window] = _own_mask(ancestors, ages, scoring, q, q.shape[1] // k.shape[1])
            return _attend(q, keys, values, masks[scoring.window], scoring)

        def source(layer: int, q: Tensor, scoring: Scoring) -> Tensor:
            keys, values = self._sources[layer]
            return _attend(q, keys, values, self._source_mask, scoring)

        return self._run(_Inputs(*inputs), own, source)

    def _in_use(self, layer: int, like: Tensor) -> list[Tensor]:
        count, used = self._held.shape
        if layer not in self._own:  # What a mask hides must still be finite.
            size = count, like.shape[1], self._capacity, like.shape[2]
            self._own[layer] = [like.new_zeros(size), like.new_zeros(size)]
        return [side[:, :, :used] for side in self._own[layer]]

    def _make_room(self) -> None:
        """In each row, the places that some beam still attends to come first, and spare ones follow."""
        (count, beams, _), is_alive = self._ancestors.shape, self._ancestors.any(1)
        used = int(is_alive.sum(1).max())
        kept = (~is_alive).argsort(dim=1, stable=True)[:, :used]
        self._ancestors = self._ancestors.take_along_dim(kept[:, None], 2)
        self._held = self._held.gather(1, kept)
        self._capacity = used + max(_SPARE_STEPS * beams, _SPARE_PLACES, used // 4)
        origins = to_device(F.pad(kept, (0, self._capacity - used)), self._device)
        for pair in self._own.values():
            _, heads, places, width = pair[0].shape
            starts = places * torch.arange(count * heads, device=self._device).view(count, heads, 1)
            rows = (starts + origins[:, None]).flatten()
            pair[:] = [
                side.flatten(0, 2).index_select(0, rows).view(count, heads, -1, width) for side in pair
            ]


def _mask(is_seen: Tensor, like: Tensor) -> Tensor:
    return like.new_zeros(is_seen.shape).masked_fill(~is_seen, -torch.inf)


def _own_mask(ancestors: Tensor, ages: Tensor, scoring: Scoring, like: Tensor, group: int) -> Tensor:
    """[sources, heads or 1, beams · group, places], where `group` heads share a key head."""
    is_seen = ancestors & (ages[:, None] < scoring.window) if scoring.window else ancestors
    mask = _mask(is_seen, like)[:, None]
    if scoring.bias is not None:
        reach = scoring.bias.shape[1] // 2
        mask = mask + scoring.bias.to(like.dtype)[:, None, reach - ages.clamp(0, reach)].permute(2, 0, 1, 3)
    return mask.repeat_interleave(group, 2) if group > 1 else mask


def _attend(q: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    """A row's queries are its beams, for all heads that share a key head. q: [beams, heads, head width]."""
    (count, key_heads, _, width), scale = keys.shape, scoring.scale_for(q.shape[-1])
    apart = q.reshape(count, -1, key_heads, q.shape[1] // key_heads, width).transpose(1, 2)
    queries = apart.flatten(2, 3)
    if scoring.cap:
        scores = scoring.cap * ((queries @ keys.mT).float() * (scale / scoring.cap)).tanh()
        mixed = (scores + mask).softmax(-1).to(values.dtype) @ values
    elif q.is_cpu:  # With so few queries, the fused kernel takes up to three times as long.
        mixed = torch.add(mask, queries @ keys.mT, alpha=scale).softmax(-1) @ values
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    return mixed.unflatten(2, apart.shape[2:4]).transpose(1, 2).reshape(q.shape)


def _pass_of(body: Body) -> Callable[[_Inputs, _Own, _Source], Tensor]:
    """The decoder's layers, from its inputs and what they attend to, to its last states."""
    if isinstance(body, EncoderDecoder):
        return partial(_our_pass, body)
    if not body.shape.config.is_encoder_decoder:
        return partial(_decoder_only_pass, body.network.get_decoder())
    decoder = body.stacks()[1]
    return partial(_stack_pass, decoder, Scoring(decoder.scale, bias=decoder.bias()))


def _our_pass(body: EncoderDecoder, inputs: _Inputs, own: _Own, source: _Source) -> Tensor:
    layer = -1

    def to_own(attention: Attention, x: Tensor, q: Tensor) -> Tensor:
        nonlocal layer
        layer += 1
        return own(layer, q, *attention.keys_and_values(x), PLAIN)

    embedded = body.embed(inputs.tokens, inputs.sentences)
    return body.decoder(embedded, inputs.positions, to_own, lambda attention, x, q: source(layer, q, PLAIN))


def _decoder_only_pass(decoder: nn.Module, inputs: _Inputs, own: _Own, source: _Source) -> Tensor:
    def context(module: nn.Module, q: Tensor, k: Tensor, v: Tensor, rate: float, scoring: Scoring) -> Tensor:
        assert isinstance(module.layer_idx, int)
        return own(module.layer_idx, q, k, v, scoring)

    return run_decoder(decoder, inputs.tokens, inputs.positions, context)


def _stack_pass(decoder: Stack, scoring: Scoring, inputs: _Inputs, own: _Own, source: _Source) -> Tensor:
    return decoder.run(
        decoder.embed(inputs.tokens),
        inputs.positions,
        lambda layer, q, k, v: own(layer, q, k, v, scoring),
        lambda layer, q: source(layer, q, Scoring(decoder.scale)),
    )


class OneBeamDecoder:
    """As `HuggingFaceDecoder`, for a packed encoder-decoder. It takes its tokens and rows on the CPU."""

    def __init__(self, body: HuggingFaceBody, source: Packed) -> None:
        pack_decoder(body, self)
        self._decoder, self._has_started = BeamDecoder(body, Sources.of(body, source)), False

    def feed(self, tokens: Tensor) -> Tensor:
        """Only the first call may give a row several tokens."""
        if self._has_started:
            return self._decoder.advance(np.zeros_like(tokens.numpy()), tokens.numpy())
        self._has_started = True
        return self._decoder.start(Packed.of(tokens.tolist()))

    def keep(self, rows: Tensor) -> None:
        self._decoder.keep(rows.tolist())


class PaddedBeamDecoder:
    """As `BeamDecoder`, for a model that is not packed, with its own cache. Prefixes are of one length."""

    def __init__(self, body: HuggingFaceBody, source: Packed) -> None:
        self._decoder, self._device = HuggingFaceDecoder(body, source), source.tokens.device
        self._rows = np.arange(len(source.lengths))[:, None]
        """[sources, beams]: their rows in the model's cache."""

    def start(self, prefixes: Packed) -> Tensor:
        return self._decoder.feed(to_device(prefixes.tokens.view(len(self._rows), -1), self._device))

    def advance(self, parents: Indices, tokens: Indices) -> Tensor:
        rows = np.take_along_axis(self._rows, parents, 1)
        self._decoder.keep(to_device(torch.from_numpy(rows).flatten(), self._device))
        self._rows = np.arange(rows.size).reshape(rows.shape)
        return self._decoder.feed(to_device(torch.from_numpy(tokens).reshape(-1, 1), self._device))

    def keep(self, sources: Sequence[int]) -> None:
        self._rows = self._rows[list(sources)]
