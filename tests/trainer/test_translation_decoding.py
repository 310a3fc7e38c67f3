"""Parallel and left-to-right decoding, and cutting documents to the window."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longloom
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR, UNKNOWN
from longloom.errors import InputError
from longloom.trainer.tasks.task import training_stream
from longloom.trainer.tasks.translation import translator as translator_module
from longloom.trainer.tasks.translation.canvas import (
    closed,
    pack_sources,
    pack_targets,
    slot_targets,
    with_separators,
)
from longloom.trainer.tasks.translation.insertion import grow
from longloom.trainer.tasks.translation.passages import Limits, Stop, cut
from tests.samples import (
    make_parallel,
    save_model,
    tiny_recipe,
    toy_documents,
    translation_task,
)

ROOMY = Limits(window=10**6, length_ratio=1.0, iterations=64)
lengths = st.lists(st.integers(0, 70), min_size=1, max_size=6)


def numbered(sizes):
    """Sentences in which no token occurs twice."""
    return [list(range(100 * (number + 1), 100 * (number + 1) + size)) for number, size in enumerate(sizes)]


def knowing(targets):
    """A chooser that inserts what training weighs most."""

    def choose(active, canvases, asked):
        for index, canvas, own in zip(active, canvases, asked, strict=True):
            target = with_separators(targets[index])
            slots, labels, weights = slot_targets(target, np.isin(target, canvas), 1.0)
            yield np.array([labels[slots == s][weights[slots == s].argmax()] for s in own])

    return choose


@given(st.lists(lengths, min_size=1, max_size=3))
def test_told_the_answers_it_takes_log_of_the_longest_sentence_plus_one(documents):
    targets = list(map(numbered, documents))
    for sizes, target, found in zip(documents, targets, grow(targets, knowing(targets), ROOMY), strict=True):
        assert found.tokens.tolist() == with_separators(target).tolist() and found.stop is Stop.FINISHED
        assert found.births.max() == (int(np.log2(max(sizes))) + 1 if max(sizes) else 0)


@given(lengths)
def test_skipping_finished_slots_asks_two_for_each_token_and_one_for_each_sentence(sizes):
    targets, counts = [numbered(sizes)], []

    def counting(active, canvases, asked):
        counts.append(len(asked[0]))
        return knowing(targets)(active, canvases, asked)

    (found,) = grow(targets, counting, replace(ROOMY, skip_finished=True))
    assert found.tokens.tolist() == with_separators(targets[0]).tolist()
    assert sum(counts) == 2 * sum(sizes) + len(sizes)


@pytest.mark.parametrize(("skip_finished", "tokens"), [(False, [8, SEPARATOR, 7]), (True, [SEPARATOR, 7])])
def test_only_the_papers_method_lets_a_slot_change_its_mind(skip_finished, tokens):
    answers = iter([[END_OF_SLOT, 7], [8, END_OF_SLOT, END_OF_SLOT], [END_OF_SLOT] * 4])
    limits = replace(ROOMY, skip_finished=skip_finished)
    (found,) = grow([[[5], [6]]], lambda _, c, asked: [np.array(next(answers))[asked[0]]], limits)
    assert found.tokens.tolist() == [SEPARATOR, *tokens]


@pytest.mark.parametrize(
    ("limits", "stop", "size"),
    [
        (replace(ROOMY, iterations=4), Stop.FINISHED, 16),
        (replace(ROOMY, iterations=3), Stop.CAPPED, 8),
        (replace(ROOMY, length_ratio=0.1), Stop.CAPPED, 8),
        (replace(ROOMY, window=17), Stop.FINISHED, 16),
        (replace(ROOMY, window=16), Stop.OVERFLOWED, 8),
    ],
)
def test_limits_stop_a_canvas_and_say_so(limits, stop, size):
    targets = [numbered([15])]
    (found,) = grow(targets, knowing(targets), limits)
    assert (found.stop, len(found.tokens)) == (stop, size)


@given(st.lists(st.integers(0, 90), max_size=30), st.integers(8, 120), st.floats(0.5, 2))
def test_cutting_drops_nothing_and_every_passage_fits(sizes, window, ratio):
    sentences, limits = numbered(sizes), Limits(window, ratio, 64)
    passages, rebuilt = cut(sentences, limits, lambda token: token % 3 == 0), [[] for _ in sizes]
    for segment in chain(*passages):
        rebuilt[segment.sentence] += segment.tokens
        assert segment.tokens == sentences[segment.sentence] or not limits.fits(sentences[segment.sentence])
    assert rebuilt == sentences
    for passage in passages:
        assert sum(len(s.tokens) * max(ratio, 1) for s in passage) < window


def test_passages_are_of_like_size_and_a_long_sentence_is_cut_between_words():
    limits = Limits(120, 0.5, 64)
    assert list(map(len, cut(numbered([10] * 12), limits, bool))) == [6, 6]
    parts = cut(numbered([130]), limits, lambda token: token in (110, 170))
    assert [segment.tokens[0] for segment in chain(*parts)] == [100, 170]


def loaded(task, model, folder):
    return longloom.load(save_model(task, model, folder), precision="fp32")


def trained(task, corpus, steps):
    model, stream = task.build_model(), training_stream(tiny_recipe(corpus, "unused"), corpus)
    adam = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
    for step in range(steps):
        (batch,) = task.micro_batches(stream.draws(step + 1))
        adam.param_groups[0]["lr"] = 1e-2 * (1 - step / steps)
        adam.zero_grad()
        model(batch)[model.term].backward()
        adam.step()
    return model


@pytest.fixture(scope="module", params=["big-bird", "left-to-right"])
def translator(request, parallel, tmp_path_factory):
    """A half-trained model, which would write markers if it were allowed to."""
    task = translation_task(parallel, task=request.param)
    model = trained(task, parallel, 60)
    model.body.output.bias[[UNKNOWN, SEPARATOR, END]] += 50
    return loaded(task, model, tmp_path_factory.mktemp("translator") / "model")


DOCUMENTS = [record["source"] for record in toy_documents(6, 5)]


@torch.no_grad()
def plainly(translator, sentences, penalty):
    """One document, with the whole model run again at every iteration."""
    model, source = translator.model, [translator.pieces.encode(sentence) for sentence in sentences]
    limits = Limits(64, translator.card.length_ratio, 64)

    def best(inputs, rows):
        states = model.predictors(model.body(pack_sources([source]), pack_targets([inputs])), rows)
        log_p = model.body.output.logits(states).log_softmax(-1)
        log_p[:, END_OF_SLOT] -= penalty
        return log_p[:, END_OF_SLOT:].argmax(-1).numpy() + END_OF_SLOT

    if translator.card.task == "big-bird":
        (found,) = grow([source], lambda _, c, asked: [best(closed(c[0]), torch.arange(len(c[0])))], limits)
        return found.tokens[found.tokens != SEPARATOR].tolist()
    written = []
    for sentence in source:
        written.append([])
        while len(written[-1]) + 1 < limits.longest(sentence):
            (token,) = best(with_separators(written), torch.tensor([-1]))
            if token == END_OF_SLOT:
                break
            written[-1].append(token)
    return list(chain(*written))


@pytest.mark.parametrize("penalty", [0.5, 1])
def test_batched_and_cached_decoding_is_the_plain_one(translator, penalty):
    found = translator.translate_documents(DOCUMENTS, end_penalty=penalty)
    assert len({document.iterations for document in found}) > 1
    for source, document in zip(DOCUMENTS, found, strict=True):
        expected = map(translator.pieces.spelling, map(int, plainly(translator, source, penalty)))
        assert [piece for piece, _ in chain(*document.growth)] == list(expected)
    assert found == translator.translate_documents(DOCUMENTS, end_penalty=penalty, batch_tokens=1)


def test_skipping_finished_slots_is_for_insertion_and_spares_the_output_layer(translator):
    if translator.card.task != "big-bird":
        with pytest.raises(InputError, match="skip_finished is for insertion"):
            translator.translate(DOCUMENTS, skip_finished=True)
        return
    rows = []
    with translator.model.slot.register_forward_pre_hook(lambda _, given: rows.append(len(given[0]))):
        found = translator.translate_documents(DOCUMENTS, end_penalty=1, skip_finished=True)
    sentences = [sentence for document in found for sentence in document.growth]
    assert sum(rows) == 2 * sum(map(len, sentences)) + len(sentences) > len(sentences)
    assert found == translator.translate_documents(
        DOCUMENTS, end_penalty=1, skip_finished=True, batch_tokens=1
    )


def test_a_model_that_never_stops_is_stopped_with_a_warning_and_keeps_every_sentence(translator, caplog):
    document = ["", "cat " * 150, " ", *["old red sun"] * 40]
    (found,) = translator.translate_documents([document], end_penalty=1e4)
    assert [bool(sentence) for sentence in found.growth] == [False, True, False, *[True] * 40]
    assert found.capped == found.passages > 4 and "stopped at the limit" in caplog.text


def test_a_passage_that_overflows_is_halved_and_joined(translator, monkeypatch):
    def doubling(model, sources, offsets, limits, compiler):
        targets = [[sentence * 2 for sentence in source] for source in sources]
        fits = [len(with_separators(target)) < limits.window for target in targets]
        return [
            translator_module.Decoded(tokens, np.ones_like(tokens), Stop.FINISHED if fit else Stop.OVERFLOWED)
            for tokens, fit in zip(map(with_separators, targets), fits, strict=True)
        ]

    monkeypatch.setattr(translator_module, "decode_by_insertion", doubling)
    monkeypatch.setattr(translator_module, "decode_left_to_right", doubling)
    many = [sentence for record in toy_documents(30) for sentence in record["source"]]
    short, long, lone = translator.translate_documents([["cat"], many, ["cat " * 40]])
    assert (short.sentences, long.sentences) == (["cat cat"], [f"{text} {text}" for text in many])
    assert lone.sentences == [" ".join(["cat"] * 80)] and lone.passages == 2 and not long.capped


@pytest.mark.parametrize(("share", "passages"), [(0, 7), (0.5, 3)])
def test_a_passage_has_no_more_sentences_than_training_showed(tmp_path, share, passages):
    corpus = make_parallel(tmp_path / "corpus", toy_documents(9, sizes=(2, 3)), toy_documents(9, sizes=(1,)))
    task = translation_task(corpus, translation__document_share=share)
    translator = loaded(task, task.build_model(), tmp_path / "model")
    assert translator.translate_documents([["cat"] * 7], end_penalty=-99)[0].passages == passages


def test_translate_keeps_the_shape_of_what_it_is_given(translator):
    first, second = translator.translate([["Red cat.", "Old dog."], []])
    assert translator.translate(["Red cat.", "Old dog."]) == first and len(first) == 2 and second == []
    assert translator.translate([]) == []
    prose = translator.translate("Red cat. Old\ndog.\n\nOne sun.", end_penalty=1e4)
    assert [bool(line) for line in prose.split("\n")] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "options"), [([["a"], "b"], {}), ([["\ud800"]], {}), ([[1]], {}), (["a"], {"max_iterations": 0})]
)
def test_bad_arguments_are_refused(translator, text, options):
    with pytest.raises(InputError):
        translator.translate(text, **options)


def test_a_trace_marks_what_each_iteration_inserted():
    grown = translator_module.Translated([], [[(" Ein", 2), (" Hund", 1), ("chen", 2)], [(" Ja", 1)]], 1, 0)
    assert grown.trace() == [["", ""], ["[Hund]", "[Ja]"], ["[Ein] Hund[chen]", "Ja"]]
    assert (grown.iterations, grown.fewest_iterations) == (2, 2)


@pytest.mark.parametrize("name", ["big-bird", "left-to-right"])
def test_a_model_overfitted_to_a_few_pairs_saved_and_loaded_decodes_them_exactly_and_stops(
    parallel, tmp_path, name
):
    records = toy_documents(4, sizes=(1,))
    corpus = make_parallel(tmp_path / "corpus", sentences=records * 20)
    # So few pairs would give a vocabulary of letters, where a canvas cannot tell which "e" it holds.
    task = translation_task(parallel, task=name, random_model__layers=1)
    model = trained(task, corpus, 250)
    found = loaded(task, model, tmp_path / "model").translate_documents([r["source"] for r in records])
    assert [document.sentences for document in found] == [record["target"] for record in records]
    assert not any(document.capped for document in found)
