"""Sampling from decoder-only models, against stock transformers on each text alone, with no cache."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.trainer.backbones.half_weights import hold_frozen_in_bf16
from longloom.trainer.backbones.huggingface.decoder_only import MODEL_TYPES
from longloom.trainer.decoding import causal_cache, continuous
from longloom.trainer.decoding.step_compiler import StepCompiler
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import Sampling
from tests.causal import (
    DIS,
    END,
    FAMILIES,
    POSITIONS,
    SEN,
    SHORT_ROTATION,
    SOURCES,
    TEXTS,
    forced_logits,
    pair_of,
    words,
)
from tests.flash_on_cpu import flash_everywhere
from tests.trainer.test_compiled_decoding import Answering

every_family = pytest.mark.parametrize("family", FAMILIES)


def check_logits(pair, texts, batch, tolerance=1e-4):
    for tokens, logits in forced_logits(pair.body, texts, batch):
        torch.testing.assert_close(logits, pair.stock_logits(tokens), atol=tolerance, rtol=tolerance)


def passes_of(body):
    """A list that grows by the positions of each pass."""
    passes = []
    body.network.get_decoder().register_forward_pre_hook(
        lambda module, _, given: passes.append(given["position_ids"][0]), with_kwargs=True
    )
    return passes


def test_every_model_type_that_is_packed_is_tried():
    assert {model_type for model_type, _ in FAMILIES.values()} >= set(MODEL_TYPES) - {"gemma3"}


@every_family
def test_each_step_has_the_stock_logits_as_prompts_are_read_in_pieces_and_the_cache_grows(
    family, monkeypatch
):
    monkeypatch.setattr(continuous, "_PROMPT_TOKENS", 9)
    monkeypatch.setattr(causal_cache, "_HEADROOM", 1)
    check_logits(pair_of(family), TEXTS, 3)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["gemma2", "longrope"]),
    st.lists(
        st.tuples(st.integers(0, 11), st.lists(st.integers(3, 4), min_size=1, max_size=4), st.integers(0, 3)),
        max_size=9,
    ),
    st.integers(1, 5),
    st.sampled_from([1, 4, 100]),
    st.sampled_from([-4, 1000]),
)
def test_any_prompts_may_share_any_beginnings(family, parts, batch, budget, spare):
    texts = [(words(11, 0)[:shared] + own, words(more, shared)) for shared, own, more in parts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(continuous, "_PROMPT_TOKENS", budget)
        patch.setattr(continuous, "_SPARE_PLACES", max(spare, 0))
        patch.setattr(continuous, "_SHORT_PROMPT", max(spare, 0))
        patch.setattr(causal_cache, "_HEADROOM", 0)
        check_logits(pair_of(family), texts, batch)


@every_family
def test_greedy_stories_are_those_of_an_uncached_loop(family):
    pair, expected = pair_of(family), []
    for source in SOURCES:
        tokens = []
        while len(tokens) < 6 and END not in tokens:
            logits = pair.stock_logits([*source, DIS, *tokens])
            logits[DIS] = -torch.inf
            tokens.append(DIS if tokens[-1:] == [SEN] else int(logits.argmax()))
        expected.append(tokens)
    assert pair.sample(SOURCES, 3, temperature=0, max_tokens=6) == expected


@every_family
def test_a_story_keeps_the_marker_rule_and_depends_on_neither_its_batch_nor_refills(family):
    pair = pair_of(family, opening=7)  # As in a chat model's template.
    pair.body.output.bias[[SEN, DIS]] += 1
    alone = [pair.sample([source], indices=[index], temperature=2)[0] for index, source in enumerate(SOURCES)]
    assert alone == pair.sample(SOURCES, temperature=2) == pair.sample(SOURCES, 2, temperature=2)
    assert alone[0] != alone[5] and len(set(map(len, alone))) > 1
    pairs = [two for tokens in alone for two in pairwise([None, *tokens])]
    assert (SEN, DIS) in pairs and all((before == SEN) == (after == DIS) for before, after in pairs)


def counting_on(logits, drafts):
    """Each story counts on from its prompt's first token, and has as many tokens as that prompt."""
    for row, draft in zip(logits, drafts, strict=True):
        has_all = len(draft.tokens) == len(draft.source)
        row[draft.end_of_story if has_all else draft.source[0] + len(draft.tokens)] += 1000
    return logits


def sample_counting(pair, sources, batch):
    return pair.sample(sources, batch, rules=Sampling().changed(rules=[counting_on]).rules)


@every_family
def test_a_rule_is_given_each_storys_own_draft(family):
    written = sample_counting(pair_of(family), [[9] * 3, [4], [7] * 11, [5, 5]], 2)
    assert written == [[9, 10, 11, END], [4, END], [*range(7, 18), END], [5, 6, END]]


@every_family
def test_a_prompt_and_its_story_fill_the_models_positions_and_no_more(family):
    pair = pair_of(family)
    pair.body.output.bias[[END, SEN]] -= 1000
    passes, sources = passes_of(pair.body), [words(POSITIONS - 4, 0), words(POSITIONS - 9, 1), words(3, 2)]
    written = pair.sample(sources, max_tokens=12, temperature=0)
    assert list(map(len, written)) == [4, 9, 12] and torch.cat(passes).max() == POSITIONS - 1
    for source, tokens in zip(sources, written, strict=True):
        assert pair.stock_logits([*source, DIS, *tokens[:-1]])[DIS + 1 :].argmax() + DIS + 1 == tokens[-1]


@pytest.mark.parametrize("batch", [1, 2, 5, 12])
def test_a_common_beginning_and_a_repeated_prompt_are_read_once(batch):
    pair, system, prompts = pair_of("llama"), words(25, 0), [[3] * 4, [4] * 9, [5] * 2]
    pair.body.output.bias[SEN] -= 1000
    passes = passes_of(pair.body)
    written = pair.sample([system + prompt for prompt in prompts * 4], batch)
    # A story reads its opening and all but the last of its tokens.
    assert sum(map(len, passes)) == 25 + (4 + 9 + 2) + sum(map(len, written))


def test_the_batch_stays_full_and_a_new_prompt_takes_no_pass_of_its_own():
    pair = pair_of("llama")
    passes = passes_of(pair.body)
    sample_counting(pair, [[3] * 7, [4], [5] * 2, [6] * 2], 2)
    assert [sorted(positions.tolist()) for positions in passes] == [
        sorted([*range(8), *range(2)]),
        [2, 8],
        [0, 1, 2, 9],
        [3, 10],
        [4, 11],
        [0, 1, 2, 12],
        [3, 13],
        [4, 14],
    ]


def test_only_texts_beyond_the_short_rotation_are_read_again():
    body = pair_of("longrope").body
    passes = passes_of(body)
    forced_logits(body, [([3] * 4, [5] * 2), ([4] * (SHORT_ROTATION - 1), [5] * 2)], 2)
    assert list(map(len, passes)) == [4 + SHORT_ROTATION - 1, 2, 1, SHORT_ROTATION + 2]


def test_memory_follows_the_texts_and_not_the_limits(monkeypatch):
    for name, value in {"_PROMPT_TOKENS": 20, "_SHORT_PROMPT": 7, "_SPARE_PLACES": 0}.items():
        monkeypatch.setattr(continuous, name, value)
    monkeypatch.setattr(causal_cache, "_HEADROOM", 4)
    body, sizes, read = pair_of("llama").body, [], causal_cache.CausalCache.read

    def watched(cache, *arguments):
        states = read(cache, *arguments)
        sizes.append(tuple(cache._sides[0].shape[::2]))
        return states

    monkeypatch.setattr(causal_cache.CausalCache, "read", watched)
    passes = passes_of(body)
    forced_logits(body, [*(([token, 3], [4] * 3) for token in range(3, 19)), (words(80, 0), [4] * 3)], 16)
    assert max(map(len, passes)) <= 20 + 16 and max(rows for rows, _ in sizes) > 12
    assert max(rows * length for rows, length in sizes) <= 2 * 96


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
@pytest.mark.parametrize(("weights", "precision"), [("fp32", "bf16"), ("bf16", "bf16"), ("bf16", "fp32")])
def test_half_precision_stays_near_the_stock_logits(family, weights, precision):
    pair = pair_of(family)
    if weights == "bf16":
        hold_frozen_in_bf16(pair.body)
    with computing_in(precision, torch.device("cpu")):
        found = forced_logits(pair.body, TEXTS, 3)
    assert 1e-4 < pair.error_of(found) < 0.04


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_prompts_go_through_the_flash_kernel(family, monkeypatch):
    pair = pair_of(family)
    with flash_everywhere(monkeypatch) as calls:
        check_logits(pair, TEXTS, 3)
    assert calls


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "longrope"])
def test_a_greedy_step_reads_the_device_once(family):
    pair = pair_of(family)
    passes = passes_of(pair.body.to("meta"))
    with Answering(9) as host:
        assert pair.sample(SOURCES, 3, temperature=0, max_tokens=4) == [[9] * 4] * len(SOURCES)
    assert host.reads == len(passes) and all(positions.is_meta for positions in passes)


def test_compiling_falls_back_and_says_so(caplog):
    assert StepCompiler.of(pair_of("llama").body, "fp32") is None
    assert "decodes uncompiled, because its backbone is not BART" in caplog.text
