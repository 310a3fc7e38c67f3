"""Packed attention on a GPU with a position bias or a cap, which flash attention lacks, by FlexAttention."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from longloom.errors import first_line
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.packing import Packed, Spans, device_kind, to_device

log = logging.getLogger(__name__)

_BLOCK = 128
_LEAST_ROWS = 1024
_MOST_KERNELS = 256
_DROPPED = -1e4  # Taken off a score. At -∞, a query whose keys are all dropped would have no gradient.


@dataclass(frozen=True)
class _Rules:
    """What each query sees, and with what score. The methods take indices, and broadcast."""

    first: Tensor
    own: Tensor
    end: Tensor
    """[queries]: the rows of its first key, of the key at its position, and of the one after its last."""
    cap: float | None
    bias: Tensor | None
    rate: float
    q_seeds: Tensor | None = None
    k_seeds: Tensor | None = None
    """[heads, queries] and [keys], with dropout."""

    @classmethod
    def of(
        cls, q: Tensor, k: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
    ) -> "_Rules":
        """A row of no sequence sees the first key, so that its softmax is defined."""
        rows = torch.arange(len(q), device=q.device, dtype=torch.int32)
        is_real = rows < queries.starts[-1]
        sequence = torch.searchsorted(queries.starts, rows * is_real, right=True) - 1
        first, end = keys.starts[sequence], keys.starts[sequence + 1]
        own = rows + end - queries.starts[sequence + 1]
        if scoring.window:
            first = first.maximum(own - scoring.window + 1)
        first, end = first * is_real, (own + 1 if causal else end).where(is_real, 1)
        bias = None if scoring.bias is None else scoring.bias.float().contiguous()
        shapes = [(q.shape[1], len(q)), (len(k),)] if rate else []
        seeds = [torch.randint(2**31 - 1, shape, device=q.device, dtype=torch.int32) for shape in shapes]
        return cls(first, own, end, scoring.cap, bias, rate, *seeds)

    def sees(self, query: Tensor, key: Tensor) -> Tensor:
        return (key >= self.first[query]) & (key < self.end[query])

    def score(self, product: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        score = self.cap * (product / self.cap).tanh() if self.cap else product
        if self.bias is None:
            return score
        reach = self.bias.shape[1] // 2
        return score + self.bias[head, (key - self.own[query]).clamp(-reach, reach) + reach]

    def keeps(self, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        """Dropout's mask, as a hash of two seeds: a kernel cannot draw the same numbers in both passes."""
        assert self.q_seeds is not None and self.k_seeds is not None
        mixed = (self.q_seeds[head, query] ^ self.k_seeds[key]) * 0x7FEB352D
        mixed = (mixed ^ (mixed >> 15)) * 0x2C1B3C6D
        return (mixed >> 16) & 0xFFFF >= round(self.rate * 0x10000)


def attend_flex(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    return _with_padding(_fused, q, k, v, queries, keys, causal, rate, scoring)


def attend_unfused(
    q: Tensor, k: Tensor, v: Tensor, queries: Spans, keys: Spans, causal: bool, rate: float, scoring: Scoring
) -> Tensor:
    """The same with all scores in memory: to check the kernel, and for a fixed shape if that fails."""
    return _with_padding(_unfused, q, k, v, queries, keys, causal, rate, scoring)


def _with_padding(kernel: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> Tensor:
    rows = len(q)
    q, k, v = (F.pad(x, (0, 0, 0, 0, 0, _rows_for(len(x)) - len(x))) for x in (q, k, v))
    rules, scale = _Rules.of(q, k, *settings), settings[-1].scale_for(q.shape[-1])
    with torch.autocast(device_kind(q), enabled=False):
        out = kernel(*(x.transpose(0, 1)[None] for x in (q, k, v)), rules, scale)
    return out.squeeze(0).transpose(0, 1)[:rows]


def _rows_for(rows: int) -> int:
    """The kernel is compiled for each number of rows, so there are few. Those that fill up see one key."""
    if torch.compiler.is_compiling():
        return -(-rows // _BLOCK) * _BLOCK
    return max(_LEAST_ROWS, 1 << (rows - 1).bit_length())


def _fused(q: Tensor, k: Tensor, v: Tensor, rules: _Rules, scale: float) -> Tensor:
    if torch.compiler.is_compiling():
        return _flex(q, k, v, rules, scale)
    with torch._dynamo.config.patch(recompile_limit=_MOST_KERNELS):
        return _compiled_flex()(q, k, v, rules, scale)


@cache
def _compiled_flex() -> Callable[..., Tensor]:
    return torch.compile(_flex, fullgraph=True, dynamic=False)


def _flex(q: Tensor, k: Tensor, v: Tensor, rules: _Rules, scale: float) -> Tensor:
    """FlexAttention has no dropout. So a second pass attends to the kept keys, and is given their share."""

    def score(product: Tensor, _: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return rules.score(product, head, query, key)

    def kept_score(product: Tensor, _: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return rules.score(product, head, query, key) + torch.where(
            rules.keeps(head, query, key), 0, _DROPPED
        )

    settings: dict[str, Any] = {
        "block_mask": _block_mask(rules, k.shape[2]),
        "scale": scale,
        "enable_gqa": q.shape[1] != k.shape[1],
        "return_aux": AuxRequest(lse=True),
    }
    out, of_all = flex_attention(q, k, v, score, **settings)
    if not rules.rate:
        return out
    out, of_kept = flex_attention(q, k, v, kept_score, **settings)
    return (out * ((of_kept.lse - of_all.lse).exp() / (1 - rules.rate))[..., None]).to(q.dtype)


def _block_mask(rules: _Rules, keys: int) -> BlockMask:
    """Each block of queries visits one run of blocks of keys. `create_block_mask` would test every pair."""
    first = rules.first.view(-1, _BLOCK).amin(1) // _BLOCK
    last = (rules.end.view(-1, _BLOCK).amax(1) - 1) // _BLOCK
    blocks = (first[:, None] + torch.arange(keys // _BLOCK, device=first.device)) % (keys // _BLOCK)
    return BlockMask.from_kv_blocks(
        (last - first + 1).int()[None, None],
        blocks.int()[None, None],
        BLOCK_SIZE=_BLOCK,
        mask_mod=lambda batch, head, query, key: rules.sees(query, key),
    )


def _unfused(q: Tensor, k: Tensor, v: Tensor, rules: _Rules, scale: float) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    head, query, key = (torch.arange(size, device=q.device) for size in (*q.shape[1:3], k.shape[2]))
    head, query = head[:, None, None], query[:, None]
    scores = rules.score(q.float() @ k.float().mT * scale, head, query, key)
    weights = scores.masked_fill(~rules.sees(query, key), -torch.inf).softmax(-1)
    if rules.rate:
        weights = weights * rules.keeps(head, query, key) / (1 - rules.rate)
    return weights.to(v.dtype) @ v


@cache
def flex_works(
    device: torch.device, dtype: torch.dtype, head_width: int, is_grouped: bool, has_cap: bool, has_bias: bool
) -> bool:
    """Whether the kernel compiles on this device, and gives the plain results and gradients."""
    random = torch.Generator().manual_seed(0)
    heads = 4 if is_grouped else 2

    def sample(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        return torch.randn(shape, generator=random).to(device, dtype).requires_grad_()

    def results(kernel: Callable[..., Tensor], rate: float, rules: _Rules) -> list[Tensor]:
        out = kernel(q, k, v, replace(rules, rate=rate), head_width**-0.5)
        return [out, *torch.autograd.grad(out, [q, k, v, *([bias] if has_bias else [])], upstream)]

    # The first call may come inside activation checkpointing, whose hooks and random numbers must not see it.
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t)
    own_draws = torch.random.fork_rng([device] if device.type == "cuda" else [])
    try:
        with torch.inference_mode(False), torch.enable_grad(), hooks, own_draws:
            spans = to_device(Packed.of([[0] * 5, [0] * 300, [0], [0] * 70]), device)
            q, k, v, upstream = (sample(1, count, 384, head_width) for count in (heads, 2, 2, heads))
            bias = sample(heads, 17, dtype=torch.float32)
            scoring = Scoring(cap=2.0 if has_cap else None, bias=bias if has_bias else None)
            rules = _Rules.of(q[0].transpose(0, 1), k[0].transpose(0, 1), spans, spans, True, 0.25, scoring)
            with torch.autocast(device.type, enabled=False):
                for rate in (0.0, 0.25):
                    pairs = zip(results(_fused, rate, rules), results(_unfused, rate, rules), strict=True)
                    if not all((fused - plain).norm() <= 0.03 * plain.norm() for fused, plain in pairs):
                        raise ArithmeticError("its results are not the plain kernel's")
    except Exception as error:  # The compiler's errors have no class in common.
        if isinstance(error, torch.OutOfMemoryError):
            raise
        reason = first_line(error)
        log.warning("FlexAttention failed its check on %s, so a slower kernel is used: %s", device, reason)
        return False
    return True
