"""Attention a block of queries at a time, with any scoring and with dropout, in memory linear in the length.

No weights are kept: the backward pass computes each block's again. Both passes are operators that a compiler
does not look into, so a batch of fixed shape can take them on a CPU.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.dropout import Masks
from longloom.trainer.backbones.packing import Spans, device_kind, spans_of

_QUERIES_IN_A_BLOCK = {"cpu": 128, "cuda": 1024}


def attend_blocked(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    starts = [spans_of(side.lengths).starts if side.lengths else side.starts for side in (queries, keys)]
    seed = torch.randint(2**62, ()) if rate else None
    offsets = _offsets(q, max(queries.longest, keys.longest), causal, scoring)
    q = q * scoring.scale_for(q.shape[-1]) if scoring.scale != 1 else q
    return _forward(q, k, v, offsets, *starts, seed, causal, rate, scoring.window, scoring.cap)


def _offsets(q: Tensor, longest: int, causal: bool, scoring: Scoring) -> Tensor | None:
    """[heads, 2 · longest + 1]: what is added to a score, by the key's position less the query's."""
    if scoring.bias is None and not causal:
        return None
    distances = torch.arange(-longest, longest + 1, device=q.device)
    if scoring.bias is None:
        offsets = torch.zeros(q.shape[1], len(distances), device=q.device)
    else:
        reach = scoring.bias.shape[1] // 2
        offsets = scoring.bias.index_select(1, distances.clamp(-reach, reach) + reach).float()
    if causal:
        is_hidden = (distances > 0) | (distances <= -(scoring.window or longest))
        offsets = offsets.masked_fill(is_hidden, -torch.inf)
    return offsets


@dataclass(frozen=True)
class _Block:
    """Its queries are taken last first. Then row i's offsets start at i, and are a view and not a copy."""

    rows: slice
    keys: slice
    distance: int
    """The first key's position less the last query's."""

    def take(self, x: Tensor, key_heads: int) -> Tensor:
        """[tokens, heads, width] to [key heads, the heads of each · rows, width]."""
        return x[self.rows].flip(0).transpose(0, 1).reshape(key_heads, -1, x.shape[-1])

    def put(self, x: Tensor, values: Tensor) -> None:
        x[self.rows] = values.view(x.shape[1], -1, x.shape[2]).flip(1).transpose(0, 1)

    def part_of(self, offsets: Tensor) -> Tensor:
        """[heads, rows + keys - 1]"""
        first = offsets.shape[1] // 2 + self.distance
        return offsets[:, first : first + self.rows.stop - self.rows.start + self.width - 1]

    @property
    def width(self) -> int:
        return self.keys.stop - self.keys.start

    def weights(
        self, q: Tensor, k: Tensor, offsets: Tensor | None, cap: float | None
    ) -> tuple[Tensor, Tensor | None]:
        """The softmax, [key heads, the heads of each · rows, keys], and the cap's tanh."""
        scores = torch.bmm(q, k[:, self.keys].mT)
        squashed = scores.div_(cap).tanh_() if cap else None
        if cap and squashed is not None:
            scores = squashed * cap
        if offsets is not None:
            scores.view(len(offsets), -1, self.width).add_(self.part_of(offsets).unfold(1, self.width, 1))
        return scores.softmax(-1), squashed


def _blocks(
    q_starts: Tensor, k_starts: Tensor, size: int, causal: bool, window: int | None
) -> Iterator[_Block]:
    for (a, b), (c, d) in zip(pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True):
        for first in range(a, b, size):
            last, shift = min(first + size, b), d - b  # A query's own key is `shift` rows further on.
            low = max(c, first + shift - window + 1) if window else c
            keys = slice(low, last + shift if causal else d)
            yield _Block(slice(first, last), keys, low - (last - 1 + shift))


@torch.library.custom_op("longloom::blocked_attention", mutates_args=())
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor | None,
    q_starts: Tensor,
    k_starts: Tensor,
    seed: Tensor | None,
    causal: bool,
    rate: float,
    window: int | None,
    cap: float | None,
) -> Tensor:
    out, masks = q.new_empty(q.shape), None if seed is None else Masks(rate, int(seed), q.device)
    k, v = k.transpose(0, 1).contiguous(), v.transpose(0, 1).contiguous()
    offsets = None if offsets is None else offsets.to(q.dtype)
    with torch.autocast(device_kind(q), enabled=False):
        for block in _blocks(q_starts, k_starts, _QUERIES_IN_A_BLOCK[device_kind(q)], causal, window):
            weights, _ = block.weights(block.take(q, len(k)), k, offsets, cap)
            if masks:
                weights *= masks.draw(weights.shape)
            block.put(out, torch.bmm(weights, v[:, block.keys]))
    return out.mul_(masks.scale) if masks else out


@torch.library.custom_op("longloom::blocked_attention_backward", mutates_args=())
def _backward(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    offsets: Tensor | None,
    q_starts: Tensor,
    k_starts: Tensor,
    seed: Tensor | None,
    causal: bool,
    rate: float,
    window: int | None,
    cap: float | None,
    trains_offsets: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    masks = None if seed is None else Masks(rate, int(seed), q.device)
    k, v = k.transpose(0, 1).contiguous(), v.transpose(0, 1).contiguous()
    d_q, d_k, d_v = q.new_empty(q.shape), *(torch.zeros_like(x, dtype=torch.float32) for x in (k, v))
    d_offsets = torch.zeros_like(offsets) if trains_offsets and offsets is not None else q.new_empty(0)
    offsets = None if offsets is None else offsets.to(q.dtype)
    d_out = d_out * masks.scale if masks else d_out
    with torch.autocast(device_kind(q), enabled=False):
        for block in _blocks(q_starts, k_starts, _QUERIES_IN_A_BLOCK[device_kind(q)], causal, window):
            own_q, own_d_out = block.take(q, len(k)), block.take(d_out, len(k))
            weights, squashed = block.weights(own_q, k, offsets, cap)
            kept = weights * masks.draw(weights.shape) if masks else weights
            d_v[:, block.keys] += torch.bmm(kept.mT, own_d_out)
            d_scores = torch.bmm(own_d_out, v[:, block.keys].mT).mul_(kept)
            d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
            if trains_offsets:
                block.part_of(d_offsets).add_(_diagonal_sums(d_scores.view(q.shape[1], -1, block.width)))
            if squashed is not None:
                d_scores *= 1 - squashed.square_()
            d_k[:, block.keys] += torch.bmm(d_scores.mT, own_q)
            block.put(d_q, torch.bmm(d_scores, k[:, block.keys]))
    d_k, d_v = (x.transpose(0, 1).to(q.dtype).contiguous() for x in (d_k, d_v))
    return d_q, d_k, d_v, d_offsets


def _diagonal_sums(x: Tensor) -> Tensor:
    """[heads, rows, columns] to [heads, rows + columns - 1]: the sums of x[i, j] with the same i + j."""
    rows, sums = x.shape[1], x.shape[1] + x.shape[2] - 1
    return F.pad(x, (0, rows)).flatten(1)[:, : rows * sums].unflatten(1, (rows, sums)).sum(1)


@_forward.register_fake
def _(q: Tensor, *_: Any) -> Tensor:
    return q.new_empty(q.shape)


@_backward.register_fake
def _(d_out: Tensor, q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    d_offsets = torch.empty_like(offsets) if rest[-1] else q.new_empty(0)
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape), d_offsets


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:7])
    ctx.settings = inputs[7:]


def _gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    trains_offsets = ctx.needs_input_grad[3]
    *found, d_offsets = _backward(d_out, *ctx.saved_tensors, *ctx.settings, trains_offsets)
    return *found, d_offsets if trains_offsets else None, *[None] * 7


_forward.register_autograd(_gradients, setup_context=_save)
