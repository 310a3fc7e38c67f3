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


def _weights(q, k, causal):
    """[heads, queries, keys]. The causal mask is aligned with the bottom right corner."""
    scores = torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
    if causal:
        seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1)


def _forward(q, k, v, q_starts, k_starts, longest_q, longest_k, rate, causal, debug, **_):
    assert rate == 0
    out = torch.full_like(q, torch.nan)
    for rows, keys in _sequences(q_starts, k_starts, longest_q, longest_k):
        out[rows] = torch.einsum("hqk,khd->qhd", _weights(q[rows], k[keys], causal), v[keys])
    state = torch.empty(2, dtype=torch.uint64), torch.empty((), dtype=torch.uint64)
    return out, torch.zeros(q.shape[1], len(q)), *state, q.new_empty(0)


def _backward(d_out, q, k, v, out, sums, q_starts, k_starts, longest_q, longest_k, rate, causal, *_, **__):
    d_q, d_k, d_v = (torch.full_like(x, torch.nan) for x in (q, k, v))
    for rows, keys in _sequences(q_starts, k_starts, longest_q, longest_k):
        p = _weights(q[rows], k[keys], causal)
        d_p = torch.einsum("qhd,khd->hqk", d_out[rows], v[keys])
        d_scores = p * (d_p - (p * d_p).sum(-1, keepdim=True)) / q.shape[-1] ** 0.5
        d_q[rows] = torch.einsum("hqk,khd->qhd", d_scores, k[keys])
        d_k[keys] = torch.einsum("hqk,qhd->khd", d_scores, q[rows])
        d_v[keys] = torch.einsum("hqk,qhd->khd", p, d_out[rows])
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
        patch.setattr(attention, "takes_flash", lambda device, dtype, head_width: True)
        yield calls
