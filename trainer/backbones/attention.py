"""Attention over packed sequences, none of which sees another."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.cudnn import without_cudnn_attention
from longloom.errors import first_line
from longloom.trainer.backbones.attention_scores import PLAIN, Scoring
from longloom.trainer.backbones.blocked_attention import attend_blocked
from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.flex_attention import attend_flex, attend_unfused, flex_works
from longloom.trainer.backbones.packing import Packed, Spans, to_device

log = logging.getLogger(__name__)

_LONG = 1024  # Tokens. A longer sequence's weights or mask are never held whole.
# Without AMX, the CPU's fused kernel is no faster in bf16 than in fp32, and plain products are twice as fast.
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
_LEAST_FOR_BLOCKS = 1 << 14  # Numbers in a sequence's queries. Fewer do not repay the calls for each.


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: Spans,
    keys: Spans,
    causal: bool,
    rate: float,
    scoring: Scoring = PLAIN,
) -> Tensor:
    """q: [query tokens, heads, head width]; k, v: [key tokens, key heads, head width]. The result is like q.

    Where a causal sequence has fewer queries than keys, they stand at its end. Where there are fewer key
    heads, each serves a run of the queries' heads.
    """
    if scoring.window and scoring.window >= keys.longest:
        scoring = replace(scoring, window=None)
    arguments = q, k, v, queries, keys, causal, rate, scoring
    is_grouped, has_window = k.shape[1] != q.shape[1], scoring.window is not None
    if not scoring.changes_scores and takes_flash(q.device, q.dtype, q.shape[-1], is_grouped, has_window):
        return attend_flash(*arguments)
    extras = is_grouped, scoring.cap is not None, scoring.bias is not None
    if scoring.changes_scores and takes_flex(q.device, q.dtype, q.shape[-1], *extras):
        return attend_flex(*arguments)
    if queries.lengths and not (
        scoring.changes_scores or has_window or _prefers_blocks(q, queries, keys, rate)
    ):
        return attend_grouped(*arguments)
    if queries.lengths or q.is_cpu:
        return attend_blocked(*arguments)
    return (attend_unfused if scoring.changes_scores else attend_masked)(*arguments)


def _prefers_blocks(q: Tensor, queries: Spans, keys: Spans, rate: float) -> bool:
    if not q.is_cpu:
        return False
    if rate and keys.longest > _LONG:
        return True
    is_training_in_bf16 = q.requires_grad and q.dtype == torch.bfloat16
    return is_training_in_bf16 and not _HAS_AMX and q.numel() >= _LEAST_FOR_BLOCKS * len(queries.lengths)


def takes_flash(
    device: torch.device, dtype: torch.dtype, head_width: int, is_grouped: bool, has_window: bool
) -> bool:
    is_possible = device.type == "cuda" and dtype == torch.bfloat16
    return is_possible and flash_works(device, head_width, is_grouped, has_window)


def takes_flex(device: torch.device, dtype: torch.dtype, head_width: int, *extras: bool) -> bool:
    return device.type == "cuda" and flex_works(device, dtype, head_width, *extras)


# All that `torch.compiler.assume_constant_result` does, without the seconds of importing the compiler.
takes_flash._dynamo_marked_constant = takes_flex._dynamo_marked_constant = True  # type: ignore[attr-defined]


@without_cudnn_attention()
def attend_grouped(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    """One dense attention for each group of sequences of equal lengths. Of the scoring it has the scale."""
    if q.is_cpu and q.requires_grad and q.dtype == torch.bfloat16 and not (rate or _HAS_AMX):
        with torch.autocast("cpu", enabled=False):  # The fused kernel's backward pass is far slower in bf16.
            wide = attend_grouped(q.float(), k.float(), v.float(), queries, keys, causal, rate, scoring)
        return wide.to(q.dtype)
    if rate or not q.is_cpu:  # Only the CPU's fused kernel takes fewer key heads in every precision.
        k, v = _for_each_head(k, q), _for_each_head(v, q)
    groups = defaultdict(list)
    for index, lengths in enumerate(zip(queries.lengths, keys.lengths, strict=True)):
        groups[lengths].append(index)
    pieces = q.split(queries.lengths), k.split(keys.lengths), v.split(keys.lengths)
    mixed: dict[int, Tensor] = {}
    for members in groups.values():
        gq, gk, gv = (_stacked([piece[i] for i in members]).transpose(1, 2) for piece in pieces)
        outputs = _dense(gq, gk, gv, causal, rate, scoring.scale).transpose(1, 2)
        mixed.update(zip(members, outputs.unbind(), strict=True))
    return torch.cat([mixed[index] for index in range(len(mixed))])


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x if x.shape[1] == q.shape[1] else x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def _stacked(sequences: list[Tensor]) -> Tensor:
    """Most documents are alone in their group, and need no copy."""
    return torch.stack(sequences) if len(sequences) > 1 else sequences[0][None]


def _dense(q: Tensor, k: Tensor, v: Tensor, causal: bool, rate: float, scale: float | None) -> Tensor:
    """[sequences, heads, length, head width]"""
    earlier = k.shape[-2] - q.shape[-2] if causal else 0
    is_fused = rate == 0 or not q.is_cpu  # The CPU's fused kernel has no dropout.
    fused = partial(
        F.scaled_dot_product_attention, dropout_p=rate, scale=scale, enable_gqa=k.shape[1] != q.shape[1]
    )
    if is_fused and not earlier:
        return fused(q, k, v, is_causal=causal)
    if is_fused and k.shape[-2] > _LONG:  # Queries that nobody asked cost time, but a mask costs memory.
        return fused(F.pad(q, (0, 0, earlier, 0)), k, v, is_causal=True)[:, :, earlier:]
    mask = q.new_full((q.shape[-2], k.shape[-2]), -torch.inf).triu_(earlier + 1) if causal else None
    if is_fused:
        return fused(q, k, v, mask)
    scores = (q * (scale or q.shape[-1] ** -0.5)) @ k.transpose(-1, -2)
    if mask is not None:
        scores += mask
    return dropout(scores.softmax(-1), rate) @ v


def attend_masked(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    """For a fixed shape on a GPU that has no flash kernel: one attention over all rows, most of it masked."""
    (q_sequence, q_left), (k_sequence, k_left) = _places(queries, len(q)), _places(keys, len(k))
    visible = q_sequence[:, None] == k_sequence
    if causal:
        visible = visible & (q_left[:, None] <= k_left)
    if scoring.window:
        visible = visible & (k_left < q_left[:, None] + scoring.window)
    q, k, v = (_for_each_head(x, q).transpose(0, 1)[None] for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, visible, rate, scale=scoring.scale)[0].transpose(0, 1)


def _places(spans: Spans, rows: int) -> tuple[Tensor, Tensor]:
    """Each row's sequence, and its distance from that sequence's end."""
    row, ends = torch.arange(rows, device=spans.starts.device), spans.starts[1:]
    sequence = (row[:, None] >= ends).sum(1)
    return sequence, ends[sequence] - row


def attend_flash(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    """Variable-length flash attention, by its private name: the public `varlen_attn` has no dropout."""
    spans = queries.starts, keys.starts, queries.longest, keys.longest
    window = {"window_size_left": scoring.window - 1, "window_size_right": 0} if scoring.window else {}
    flash = torch.ops.aten._flash_attention_forward
    return flash(q, k, v, *spans, rate, causal, False, scale=scoring.scale, **window)[0]


@cache
def flash_works(
    device: torch.device, head_width: int, is_grouped: bool = False, has_window: bool = False
) -> bool:
    """Whether the flash kernel gives the plain one's results and gradients on this device."""
    long = to_device(Packed.of([[0] * 5, [0] * 37, [0]]), device)
    short = to_device(Packed.of([[0] * 9, [0] * 2, [0] * 4]), device)
    longer = to_device(Packed.of([[0] * 150, [0] * 37, [0] * 3]), device)
    random = torch.Generator().manual_seed(0)

    def sample(like: Packed, heads: int) -> Tensor:
        values = torch.randn(len(like.tokens), heads, head_width, generator=random)
        return values.to(device, torch.bfloat16).requires_grad_()

    heads = 4 if is_grouped else 2
    try:
        # The first call may come inside activation checkpointing, whose hooks must not see these tensors.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            for keys, causal in ((long, True), (short, False), (longer, True)):
                q, k, v = sample(long, heads), sample(keys, 2), sample(keys, 2)
                upstream = sample(long, heads).detach()
                scoring = Scoring(0.7 * head_width**-0.5, 4 if has_window and causal else None)
                kernels = attend_flash, attend_blocked if has_window else attend_grouped
                outputs = [kernel(q, k, v, long, keys, causal, 0.0, scoring) for kernel in kernels]
                flash, plain = ((out, *torch.autograd.grad(out, (q, k, v), upstream)) for out in outputs)
                torch.testing.assert_close(flash, plain, atol=0.06, rtol=0.06)
    except (AssertionError, RuntimeError) as error:
        reason = first_line(error)
        log.warning("Flash attention failed its check on %s, so a slower kernel is used: %s", device, reason)
        return False
    return True
