"""Canvases, tree weights, sub-documents and the loss, against hand-worked cases and plain equations."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR
from longloom.trainer.backbones import output_layer
from longloom.trainer.tasks.task import training_stream
from longloom.trainer.tasks.translation.canvas import (
    pack_sources,
    pack_targets,
    sample_kept,
    slot_targets,
    with_separators,
)
from longloom.trainer.tasks.translation.examples import (
    Passage,
    TranslationExample,
    collate,
    insertion_example,
    left_to_right_example,
    sample_passage,
)
from tests.samples import lively_model, tiny_recipe, translation_task

sentences = st.lists(st.lists(st.integers(4, 12), max_size=9), min_size=1, max_size=5)
seeds = st.integers(0, 2**32).map(np.random.default_rng)

# The target is <s> A B C D <s> E F G, and the canvas <s> D <s> G.
A, B, C, D, E, F, G = range(10, 17)
TARGET = with_separators([[A, B, C, D], [E, F, G]])
KEPT = np.isin(TARGET, [SEPARATOR, D, G])
EDGE, CENTRE = 0.2119416, 0.5761169  # e⁻¹ / (1 + 2e⁻¹) and 1 / (1 + 2e⁻¹)
WORKED = [
    (0, A, EDGE),
    (0, B, CENTRE),
    (0, C, EDGE),
    (1, END_OF_SLOT, 1),
    (2, E, 0.5),
    (2, F, 0.5),
    (3, END_OF_SLOT, 1),
]


def test_tree_weights_are_the_hand_worked_ones():
    np.testing.assert_allclose(np.stack(slot_targets(TARGET, KEPT, 1.0), 1), WORKED, atol=1e-7)


@pytest.mark.parametrize(
    ("temperature", "weights"),
    [(1e-9, [0, 0.5, 0.5, 0]), (1, [0.1344707, 0.3655293, 0.3655293, 0.1344707]), (1e9, [0.25] * 4)],
)
def test_temperature_goes_from_the_centre_alone_to_uniform(temperature, weights):
    target = with_separators([[A, B, C, D]])
    assert slot_targets(target, target == SEPARATOR, temperature)[2] == pytest.approx(weights, abs=1e-7)


def test_the_loss_is_the_hand_worked_one(parallel):
    """Every slot gives B 1/2, end-of-slot 1/4, and A, C, E and F 1/16 each."""
    model = translation_task(parallel).build_model()
    with torch.no_grad():
        model.slot.weight.zero_()
        model.body.output.bias.fill_(-1e4)
        for token, share in {B: 8, END_OF_SLOT: 4, A: 1, C: 1, E: 1, F: 1}.items():
            model.body.output.bias[token] = math.log(share)

    class Chosen:
        def permutation(self, places):
            return sorted(places, key=lambda place: not KEPT[place])

        def integers(self, bound):
            return 2

    example = insertion_example(Passage([[5], [6]], [[A, B, C, D], [E, F, G]]), 1.0, Chosen())
    assert example.inputs.tolist() == [SEPARATOR, D, SEPARATOR, G, END]
    bits = ((CENTRE * 1 + 2 * EDGE * 4) + 2 + 4 + 2) / 4
    assert model(collate([example], "loss"))["loss_insertion"].item() == pytest.approx(
        bits * math.log(2), abs=1e-5
    )


@given(sentences, seeds)
def test_a_canvas_is_a_subsequence_with_every_separator_and_its_slots_hold_the_rest(target, random):
    example = insertion_example(Passage([[5]], target), 1.0, random)
    *canvas, end = example.inputs.tolist()
    assert end == END and canvas[0] == SEPARATOR and canvas.count(SEPARATOR) == len(target)
    rebuilt = []
    for slot, token in enumerate(canvas):
        own = example.rows == slot
        assert example.weights[own].sum() == pytest.approx(1 / len(canvas))
        missing = example.labels[own].tolist()
        assert SEPARATOR not in missing
        rebuilt += [token, *([] if missing == [END_OF_SLOT] else missing)]
    assert rebuilt == with_separators(target).tolist()


def test_a_canvas_has_a_uniform_size_and_then_a_uniform_subset():
    target, random = with_separators([[A, B], [C]]), np.random.default_rng(0)
    seen = Counter(tuple(target[sample_kept(target, random)]) for _ in range(6000))
    assert len(seen) == 8
    for canvas, times in seen.items():
        assert times / 6000 == pytest.approx(1 / 4 / math.comb(3, len(canvas) - 2), abs=0.02)


def test_sentence_positions_restart_in_each_example_and_the_source_has_no_separators():
    source = pack_sources([[[A, B], [C]], [[D], [E, F]]])
    assert source.tokens.tolist() == [A, B, C, D, E, F] and source.sentences.tolist() == [0, 0, 1, 0, 1, 1]
    target = pack_targets(
        [np.array([SEPARATOR, A, SEPARATOR, SEPARATOR, B, END]), np.array([SEPARATOR, END])]
    )
    assert target.sentences.tolist() == [0, 0, 1, 2, 2, 2, 0, 0]
    assert target.positions.tolist() == [0, 1, 2, 3, 4, 5, 0, 1]


@pytest.fixture(scope="module", params=["big-bird", "left-to-right"])
def model(request, parallel):
    return lively_model(translation_task(parallel, task=request.param))


def example_for(model, source, target, random) -> TranslationExample:
    passage = Passage([sentence or [4] for sentence in source], target)
    return (
        left_to_right_example(passage)
        if model.body.variant.causal
        else insertion_example(passage, 1.0, random)
    )


@given(st.lists(st.tuples(sentences, sentences), min_size=2, max_size=4), seeds)
def test_packed_examples_never_affect_one_another(model, pairs, random):
    examples = [example_for(model, *pair, random) for pair in pairs]
    together, alone = collate(examples, "n"), [collate([example], "n") for example in examples]
    with torch.no_grad():
        states = torch.cat([model.body(batch.source, batch.target) for batch in alone])
        torch.testing.assert_close(model.body(together.source, together.target), states, atol=1e-4, rtol=1e-4)
        loss = sum(model(batch)[model.term] for batch in alone)
        torch.testing.assert_close(model(together)[model.term], loss, atol=1e-4, rtol=1e-5)


def test_the_sparse_loss_and_its_gradient_are_the_dense_equations_across_chunks(parallel, monkeypatch):
    monkeypatch.setitem(output_layer._MOST_ROWS, "cpu", 5)
    model = lively_model(translation_task(parallel))
    passages = [Passage([[5, 6], [7]], [[A, A, B, A, C], [D] * n]) for n in (1, 4, 9)]
    targets = [with_separators(passage.target) for passage in passages]
    masks = [sample_kept(target, np.random.default_rng(n)) for n, target in enumerate(targets)]
    examples = [insertion_example(p, 1.0, np.random.default_rng(n)) for n, p in enumerate(passages)]
    expected = 0
    for target, kept, example in zip(targets, masks, examples, strict=True):
        batch = collate([example], "n")
        h, places = model.body(batch.source, batch.target), [*np.flatnonzero(kept), len(target)]
        for slot in range(len(places) - 1):
            log_p = (
                model.slot(torch.cat([h[slot], h[slot + 1]])) @ model.body.shared.weight.T
                + model.body.output.bias
            ).log_softmax(0)
            span = target[places[slot] + 1 : places[slot + 1]].tolist() or [END_OF_SLOT]
            weights = torch.tensor([-abs((len(span) - 1) / 2 - i) for i in range(len(span))]).softmax(0)
            expected = expected - (weights * log_p[span]).sum() / (len(places) - 1)
    found = model(collate(examples, "n"))["loss_insertion"]
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


class Words:
    def encode(self, text):
        return [int(word) for word in text.split()]

    encode_target = encode


def numbered(lengths):
    return [" ".join([str(number)] * length) for number, length in enumerate(lengths)]


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=30),
    st.integers(11, 60),
    seeds,
)
def test_a_sub_document_is_a_run_of_whole_aligned_sentences_within_the_window(lengths, window, random):
    source, target = map(numbered, zip(*lengths, strict=True))
    passage = sample_passage({"source": source, "target": target}, Words(), window, random)
    run = slice(passage.source[0][0], passage.source[0][0] + len(passage.source))
    assert passage == Passage(*([Words().encode(text) for text in side[run]] for side in (source, target)))
    assert sum(map(len, passage.source)) <= window and len(with_separators(passage.target)) + 1 <= window


def test_budgets_are_uniform_up_to_the_window():
    record, random = {"source": numbered([10] * 50), "target": numbered([1] * 50)}, np.random.default_rng(0)
    sizes = Counter(len(sample_passage(record, Words(), 50, random).source) for _ in range(5000))
    assert [sizes[n] / 5000 for n in range(1, 6)] == pytest.approx([0.38, 0.2, 0.2, 0.2, 0.02], abs=0.02)


def test_a_sentence_beyond_the_window_is_cut_and_counted_and_an_empty_pair_is_passed_over():
    random = np.random.default_rng(0)
    passage = sample_passage({"source": ["5 " * 20, ""], "target": ["6 " * 20, "7"]}, Words(), 8, random)
    assert passage == Passage([[5] * 8], [[6] * 6], cut_from=80)
    assert collate([left_to_right_example(passage)], "n").counts["truncated_texts"] == 1
    assert sample_passage({"source": ["5"], "target": [""]}, Words(), 8, random) is None


def test_left_to_right_labels_are_the_next_tokens():
    example = left_to_right_example(Passage([[5], [6]], [[A, B], [C]]))
    assert example.inputs.tolist() == [SEPARATOR, A, B, SEPARATOR, C] and example.count == 5
    assert example.labels.tolist() == [A, B, END_OF_SLOT, C, END_OF_SLOT]


def test_micro_batches_are_bounded_by_tokens_and_lose_nothing(parallel):
    recipe = tiny_recipe(parallel, "unused", batch=64)

    def batches(**keys):
        return translation_task(parallel, **keys).micro_batches(training_stream(recipe, parallel).draws(1))

    (whole,), bounded = batches(), batches(micro_batch_tokens=150)
    assert len(bounded) > 5 and all(len(b.source.tokens) + len(b.target.tokens) <= 150 for b in bounded)
    assert torch.equal(torch.cat([batch.target.tokens for batch in bounded]), whole.target.tokens)
    assert sum(batch.counts["loss_insertion"] for batch in bounded) == 64
    assert len(batches(micro_batch=4)) == 16


def test_an_empty_batch_adds_nothing_but_reaches_every_weight(parallel, model):
    task = translation_task(parallel, task="left-to-right" if model.body.variant.causal else "big-bird")
    loss = model(task.empty_batch())[model.term]
    assert loss == 0 and not any(task.empty_batch().counts.values())
    assert not any(gradient.any() for gradient in torch.autograd.grad(loss, list(model.parameters())))
