"""Attention over packed sequences, none of which sees another."""

import logging
from collections import defaultdict
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from longloom.cudnn import without_cudnn_attention
from longloom.errors import first_line
from longloom.trainer.backbones.dropout import dropout
from longloom.trainer.backbones.packing import Packed, Spans, to_device

log = logging.getLogger(__name__)


def attend(q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float) -> Tensor:
    """q: [query tokens, heads, head width]; k, v: [key tokens, heads, head width]. The result is like q.

    Where a causal sequence has fewer queries than keys, they stand at its end.
    """
    if takes_flash(q.device, q.dtype, q.shape[-1]):
        return attend_flash(q, k, v, queries, keys, causal, rate)
    return (attend_grouped if queries.lengths else attend_masked)(q, k, v, queries, keys, causal, rate)


def takes_flash(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    return device.type == "cuda" and dtype == torch.bfloat16 and flash_works(device, head_width)


# All that `torch.compiler.assume_constant_result` does, without the seconds of importing the compiler.
takes_flash._dynamo_marked_constant = True  # type: ignore[attr-defined]


@without_cudnn_attention()
def attend_grouped(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float
) -> Tensor:
    """One dense attention for each group of sequences of equal lengths."""
    groups = defaultdict(list)
    for index, lengths in enumerate(zip(queries.lengths, keys.lengths, strict=True)):
        groups[lengths].append(index)
    pieces = q.split(queries.lengths), k.split(keys.lengths), v.split(keys.lengths)
    mixed: dict[int, Tensor] = {}
    for members in groups.values():
        gq, gk, gv = (_stacked([piece[i] for i in members]).transpose(1, 2) for piece in pieces)
        outputs = _dense(gq, gk, gv, causal, rate).transpose(1, 2)
        mixed.update(zip(members, outputs.unbind(), strict=True))
    return torch.cat([mixed[index] for index in range(len(mixed))])


def _stacked(sequences: list[Tensor]) -> Tensor:
    """Most documents are alone in their group, and need no copy."""
    return torch.stack(sequences) if len(sequences) > 1 else sequences[0][None]


def _dense(q: Tensor, k: Tensor, v: Tensor, causal: bool, rate: float) -> Tensor:
    """[sequences, heads, length, head width]"""
    earlier = k.shape[-2] - q.shape[-2]
    is_fused = rate == 0 or not q.is_cpu  # The CPU's fused kernel has no dropout.
    if is_fused and not (causal and earlier):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=causal)
    mask = q.new_full((q.shape[-2], k.shape[-2]), -torch.inf).triu_(earlier + 1) if causal else None
    if is_fused:
        return F.scaled_dot_product_attention(q, k, v, mask, rate)
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    if mask is not None:
        scores += mask
    return dropout(scores.softmax(-1), rate) @ v


def attend_masked(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float
) -> Tensor:
    """For a fixed shape where there is no flash kernel: one attention over all rows, most of it masked."""
    (q_sequence, q_left), (k_sequence, k_left) = _places(queries, len(q)), _places(keys, len(k))
    visible = q_sequence[:, None] == k_sequence
    if causal:
        visible = visible & (q_left[:, None] <= k_left)
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, visible, rate)[0].transpose(0, 1)


def _places(spans: Spans, rows: int) -> tuple[Tensor, Tensor]:
    """Each row's sequence, and its distance from that sequence's end."""
    row, ends = torch.arange(rows, device=spans.starts.device), spans.starts[1:]
    sequence = (row[:, None] >= ends).sum(1)
    return sequence, ends[sequence] - row


def attend_flash(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float
) -> Tensor:
    """Variable-length flash attention, by its private name: the public `varlen_attn` has no dropout."""
    return torch.ops.aten._flash_attention_forward(
        q, k, v, queries.starts, keys.starts, queries.longest, keys.longest, rate, causal, False
    )[0]


@cache
def flash_works(device: torch.device, head_width: int) -> bool:
    """Whether the flash kernel gives the plain one's results and gradients on this device."""
    long = to_device(Packed.of([[0] * 5, [0] * 37, [0]]), device)
    short = to_device(Packed.of([[0] * 9, [0] * 2, [0] * 4]), device)
    longer = to_device(Packed.of([[0] * 150, [0] * 37, [0] * 3]), device)
    random = torch.Generator().manual_seed(0)

    def sample(like: Packed) -> Tensor:
        values = torch.randn(len(like.tokens), 2, head_width, generator=random)
        return values.to(device, torch.bfloat16).requires_grad_()

    try:
        # The first call may come inside activation checkpointing, whose hooks must not see these tensors.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
            for keys, causal in ((long, True), (short, False), (longer, True)):
                q, k, v, upstream = sample(long), sample(keys), sample(keys), sample(long).detach()
                outputs = [
                    kernel(q, k, v, long, keys, causal, 0.0) for kernel in (attend_flash, attend_grouped)
                ]
                flash, plain = ((out, *torch.autograd.grad(out, (q, k, v), upstream)) for out in outputs)
                torch.testing.assert_close(flash, plain, atol=0.06, rtol=0.06)
    except (AssertionError, RuntimeError) as error:
        reason = first_line(error)
        log.warning("Flash attention failed its check on %s, so a slower kernel is used: %s", device, reason)
        return False
    return True
