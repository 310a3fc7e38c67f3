"""`beam` and `context` for the translators that are trained from nothing."""

import json
import logging

import pytest

import longloom
from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.errors import InputError
from longloom.trainer.tasks.translation.decoding import Decoding
from tests.samples import lively_model, save_model, translation_task

DOCUMENT = ["red cat", "one old dog", "", "two sea hat", "sun one"]


@pytest.fixture(scope="module", params=["big-bird", "left-to-right"])
def folder(request, parallel, tmp_path_factory):
    task = translation_task(parallel, task=request.param, max_tokens=128)
    model = lively_model(task)
    model.body.output.bias[END_OF_SLOT] += 1
    return save_model(task, model, tmp_path_factory.mktemp("translator") / "model")


def test_a_sentence_with_context_is_the_last_of_its_own_passage(folder, caplog):
    translator = longloom.load(folder, precision="fp32")
    written = [text for text in DOCUMENT if text]
    found = []
    for context in (0, 2):
        passages = [written[max(0, end - context - 1) : end] for end in range(1, len(written) + 1)]
        expected = [translator.translate(passage)[-1] for passage in passages]
        found.append(translator.translate(DOCUMENT, context=context))
        assert found[-1] == [*expected[:2], "", *expected[2:]]
    assert found[0] != found[1]
    with caplog.at_level(logging.WARNING):
        translator.translate(DOCUMENT[:1], context=99)
    assert "not 99" in caplog.text


def test_only_a_left_to_right_model_takes_a_beam(folder):
    translator = longloom.load(folder, precision="fp32")
    if translator.card.task == "big-bird":
        with pytest.raises(InputError, match="this one inserts"):
            translator.translate(DOCUMENT, beam=2)
    else:
        translator.model.body.output.bias[END_OF_SLOT] += 2  # So that some of the beams end.
        found = [translator.translate(DOCUMENT, beam=4, length_penalty=own, context=0) for own in (0, 3)]
        short, long = (len("".join(sentences)) for sentences in found)
        assert short < long


@pytest.mark.parametrize(
    ("tuned_with", "options", "penalty"),
    [
        (None, {"beam": 4, "end_penalty": None}, 0),
        (4, {"beam": 1}, 0),
        (None, {"beam": 4, "end_penalty": 1}, 1),
        (None, {"beam": 1, "context": 0}, 3),
        (4, {"beam": None}, 3),
        (4, {"beam": 4}, 3),
    ],
)
def test_a_tuned_end_penalty_holds_only_for_its_own_beam_size(tuned_with, options, penalty):
    assert Decoding(3.0, beam=tuned_with).changed(**options).end_penalty == penalty


def test_keys_that_are_not_set_leave_stored_settings_and_labels_as_they_were():
    assert json.dumps(Decoding().settings()) == '{"end_penalty": 0.0, "max_iterations": 64}'
    assert repr(Decoding(2.0)) == "Decoding(end_penalty=2.0, max_iterations=64)"
    assert Decoding().changed(context=0).settings()["context"] == 0
