"""Every attention kernel against the textbook's formula, one sequence at a time."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from longloom.trainer.backbones import attention, blocked_attention, flex_attention
from longloom.trainer.backbones.attention_scores import Scoring
from longloom.trainer.backbones.packing import spans_of
from tests.flash_on_cpu import flash_everywhere
from tests.flex_on_cpu import flex_everywhere

CPU = torch.device("cpu")
QUERIES, KEYS, WIDTH = [5, 140, 1, 9], [5, 150, 4, 9], 8
SCORINGS = {
    "scale": Scoring(0.5),
    "window": Scoring(window=4),
    "cap": Scoring(1.0, 7, cap=1.5),
    "bias": Scoring(
        1.0, bias=torch.randn(4, 13, generator=torch.Generator().manual_seed(0)).requires_grad_()
    ),
}


def textbook(q, k, v, causal, scoring, kept=1):
    """`kept` multiplies the weights, [heads, all queries, all keys]."""
    blocks = []
    for own_q, own_k in zip(q.split(QUERIES), k.split(KEYS), strict=True):
        scores = torch.einsum("qhd,khd->hqk", own_q, own_k.repeat_interleave(2, 1))
        scores = scores * (scoring.scale or WIDTH**-0.5)
        ahead = torch.arange(len(own_k)) - torch.arange(len(own_k) - len(own_q), len(own_k))[:, None]
        if scoring.cap:
            scores = scoring.cap * torch.tanh(scores / scoring.cap)
        if scoring.bias is not None:
            scores = scores + scoring.bias[:, ahead.clamp(-6, 6) + 6]
        if causal:
            scores = scores.masked_fill((ahead > 0) | (-ahead >= (scoring.window or 999)), -torch.inf)
        blocks.append(scores.softmax(-1))
    weights = torch.stack([torch.block_diag(*(block[head] for block in blocks)) for head in range(4)])
    return torch.einsum("hqk,khd->qhd", weights * kept, v.repeat_interleave(2, 1)), weights


def inputs():
    torch.manual_seed(0)
    shapes = (sum(QUERIES), 4, WIDTH), (sum(KEYS), 2, WIDTH), (sum(KEYS), 2, WIDTH)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(out, given, scoring):
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return out, torch.autograd.grad(out, [*given, *[scoring.bias] * (scoring.bias is not None)], upstream)


CASES = [
    *(
        ("grouped", "scale"),
        ("masked", "scale"),
        ("masked", "window"),
        ("flash", "scale"),
        ("flash", "window"),
    ),
    *((kernel, name) for kernel in ("blocked", "unfused") for name in SCORINGS),
    *(pytest.param("flex", name, marks=pytest.mark.slow) for name in ("cap", "bias")),
]


def kernel_named(name, monkeypatch):
    stand_in = {"flash": flash_everywhere, "flex": flex_everywhere}.get(name, nullcontext)
    monkeypatch.setattr(flex_attention, "_LEAST_ROWS", 128)
    return getattr(attention, f"attend_{name}"), stand_in(monkeypatch)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_a_kernel_gives_the_textbooks_results_and_gradients(name, kind, monkeypatch):
    (kernel, stand_in), scoring, given = kernel_named(name, monkeypatch), SCORINGS[kind], inputs()
    with stand_in:
        for causal, long in ((True, 1024), (True, 8), (False, 1024))[: 2 if scoring.window else 3]:
            monkeypatch.setattr(attention, "_LONG", long)
            found = kernel(*given, spans_of(QUERIES), spans_of(KEYS), causal, 0.0, scoring)
            expected = textbook(*given, causal, scoring)[0]
            torch.testing.assert_close(
                *(with_gradients(out, given, scoring) for out in (found, expected)), atol=1e-4, rtol=1e-4
            )


@pytest.mark.parametrize("name", ["blocked", "unfused", pytest.param("flex", marks=pytest.mark.slow)])
def test_dropout_drops_its_share_of_the_weights_and_the_same_ones_in_the_backward_pass(name, monkeypatch):
    (kernel, stand_in), given = kernel_named(name, monkeypatch), inputs()
    q, k, v = given
    scoring = replace(SCORINGS["bias"], scale=0.1)

    def run(values, seed=5):
        torch.manual_seed(seed)
        return kernel(q, k, values, spans_of(QUERIES), spans_of(KEYS), True, 0.25, scoring)

    with stand_in:
        # Values that are one-hot by key show the weights themselves, as many keys at a time as they are wide.
        one_hot = torch.eye(sum(KEYS))[:, None].expand(-1, 2, -1)
        kept = torch.cat([run(part) for part in one_hot.split(WIDTH, -1)], -1).transpose(0, 1) > 0
        expected, weights = textbook(*given, True, scoring, kept / 0.75)
        found = with_gradients(run(v), given, scoring)
        assert not torch.allclose(run(v, seed=6), found[0])
    torch.testing.assert_close(found, with_gradients(expected, given, scoring), atol=1e-4, rtol=1e-4)
    assert kept[weights > 0].float().mean() == pytest.approx(0.75, abs=0.01)
    for axis in range(3):  # Neighbouring heads, queries and keys are dropped independently.
        both = (kept & kept.roll(1, axis))[(weights > 0) & (weights > 0).roll(1, axis)]
        assert both.float().mean() == pytest.approx(0.75**2, abs=0.015)


class Sizes(TorchDispatchMode):
    """The most elements in any tensor that an operator makes."""

    largest = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        out = operator(*arguments, **options or {})
        self.note(*tree_leaves(out))
        return out

    def note(self, *values):
        self.largest = max([self.largest, *(x.numel() for x in values if isinstance(x, torch.Tensor))])


@pytest.mark.parametrize("kind", [*SCORINGS, "dropout", "borrowed", "fixed shape"])
def test_memory_is_linear_in_the_length(kind, monkeypatch):
    scoring, weights = SCORINGS.get(kind, Scoring()), blocked_attention._Block.weights

    def sizes(length):
        watch, saved, spans = Sizes(), [], spans_of([length])

        def noted(*arguments):  # The mode does not see into our own operators.
            found = weights(*arguments)
            watch.note(*found)
            return found

        monkeypatch.setattr(blocked_attention._Block, "weights", noted)
        spans = replace(spans, lengths=[]) if kind == "fixed shape" else spans
        queries = spans_of([length // 2]) if kind == "borrowed" else spans
        q, k = torch.randn(queries.longest, 4, 4, requires_grad=True), torch.randn(length, 2, 4)
        with (
            watch,
            torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t),
        ):
            attention.attend(
                q, k, k, queries, spans, True, 0.1 * (kind == "dropout"), scoring
            ).sum().backward()
        return watch.largest, sum(saved)

    half, whole = sizes(4096), sizes(8192)
    assert all(0 < large <= 2.05 * small for small, large in zip(half, whole, strict=True))


def test_the_check_of_flash_tries_fewer_key_heads_and_a_window(monkeypatch):
    check, flash = attention.flash_works.__wrapped__, attention.attend_flash
    with flash_everywhere(monkeypatch):
        assert check(CPU, 8, True, True)
        monkeypatch.setattr(attention, "attend_flash", lambda *a: flash(*a[:7], replace(a[7], window=None)))
        assert check(CPU, 8, True, False) and not check(CPU, 8, True, True)


@pytest.mark.slow
def test_a_flex_kernel_that_fails_or_is_wrong_is_not_used(monkeypatch, caplog):
    def check():
        return flex_attention.flex_works.__wrapped__(CPU, torch.float32, 8, True, True, True)

    assert not check() and "slower kernel" in caplog.text
    with flex_everywhere(monkeypatch):
        state = torch.get_rng_state()
        assert check() and torch.equal(state, torch.get_rng_state())
        monkeypatch.setattr(flex_attention, "_DROPPED", 0.0)
        assert not check()
