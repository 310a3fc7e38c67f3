"""CPU kernels for torch's flash attention, so that a GPU's branch runs through the real operator.

They keep the real kernel's manners: rows of no sequence are garbage, and no sequence may exceed its bound.
"""

from contextlib import contextmanager
from itertools import pairwise

import torch

from longloom.trainer.backbones import attention


def _sequences(q_starts, k_starts, longest_q, longest_k):
    assert q_starts.dtype == k_starts.dtype == torch.int32
    for (a, b), (c, d) in zip(pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True):
        assert 0 <= b - a <= longest_q and 0 <= d - c <= longest_k and (a == b) == (c == d)
        if a < b:
            yield slice(a, b), slice(c, d)


def _attention(q, k, v, causal, scale=None, window_size_left=None, window_size_right=None):
    """One sequence. The causal mask and the window are aligned with the bottom right corner."""
    assert q.dtype == k.dtype == v.dtype and window_size_right in (None, 0)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scale = scale or q.shape[-1] ** -0.5
    scores = torch.einsum("qhd,khd->hqk", q, k) * scale
    seen = torch.ones(len(q), len(k), dtype=torch.bool)
    if causal:
        seen = seen.tril(len(k) - len(q))
    if window_size_left is not None:
        seen = seen.triu(len(k) - len(q) - window_size_left)
    return scores.masked_fill(~seen, -torch.inf).softmax(-1), k, v, scale


def _forward(q, k, v, q_starts, k_starts, longest_q, longest_k, rate, causal, debug, **settings):
    assert rate == 0
    out = torch.full_like(q, torch.nan)
    for rows, keys in _sequences(q_starts, k_starts, longest_q, longest_k):
        p, _, values, _ = _attention(q[rows], k[keys], v[keys], causal, **settings)
        out[rows] = torch.einsum("hqk,khd->qhd", p, values)
    state = torch.empty(2, dtype=torch.uint64), torch.empty((), dtype=torch.uint64)
    return out, torch.zeros(q.shape[1], len(q)), *state, q.new_empty(0)


def _backward(
    d_out, q, k, v, out, sums, q_starts, k_starts, longest_q, longest_k, rate, causal, *_, **settings
):
    d_q, d_k, d_v = (torch.full_like(x, torch.nan) for x in (q, k, v))
    for rows, keys in _sequences(q_starts, k_starts, longest_q, longest_k):
        p, own_k, own_v, scale = _attention(q[rows], k[keys], v[keys], causal, **settings)
        d_p = torch.einsum("qhd,khd->hqk", d_out[rows], own_v)
        d_scores = p * (d_p - (p * d_p).sum(-1, keepdim=True)) * scale
        d_q[rows] = torch.einsum("hqk,khd->qhd", d_scores, own_k)
        d_k[keys] = torch.einsum("hqk,qhd->khd", d_scores, q[rows]).unflatten(1, (k.shape[1], -1)).sum(2)
        d_v[keys] = torch.einsum("hqk,qhd->khd", p, d_out[rows]).unflatten(1, (k.shape[1], -1)).sum(2)
    return d_q, d_k, d_v


@contextmanager
def flash_everywhere(monkeypatch):
    """Yields a list that grows with each call of the forward kernel."""
    calls = []

    def forward(*arguments, **options):
        calls.append(1)
        return _forward(*arguments, **options)

    with torch.library._scoped_library("aten", "IMPL") as library, monkeypatch.context() as patch:
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", _backward, "CPU")
        patch.setattr(attention, "takes_flash", lambda *_: True)
        yield calls
