"""Our own translators' scores of a given translation, against one canvas or prefix at a time."""

import numpy as np
import pytest
import torch

import longloom
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR
from longloom.trainer.tasks.translation import scoring
from longloom.trainer.tasks.translation.canvas import pack_sources, pack_targets
from longloom.trainer.tasks.translation.scoring import CandidateScorer
from tests.samples import lively_model, save_model, toy_documents, translation_task

[DOCUMENT] = toy_documents(1, 7, sizes=(2,))


def translator_of(method, parallel, folder):
    task = translation_task(parallel, task=method)
    return longloom.load(save_model(task, lively_model(task), folder / "model"), precision="fp32")


@torch.no_grad()
def log_p(translator, source, inputs, row, label):
    model, packed = translator.model, pack_sources([list(map(translator.pieces.encode, source))])
    states = model.body(packed, pack_targets([np.array(inputs)]))
    logits = model.body.output.logits(model.predictors(states, torch.tensor([row])))
    return logits.log_softmax(-1)[0, label].item()


def sides(translator, context):
    """The source, the target's tokens up to the tested sentence, and that sentence's."""
    earlier, sentence = map(translator.pieces.encode, DOCUMENT["target"])
    return DOCUMENT["source"][1 - context :], [SEPARATOR, *earlier] * context + [SEPARATOR], sentence


@pytest.mark.parametrize("context", [0, 1])
def test_from_left_to_right_it_is_the_sentences_log_probability(parallel, tmp_path, context):
    translator = translator_of("left-to-right", parallel, tmp_path)
    source, before, sentence = sides(translator, context)
    expected = sum(
        log_p(translator, source, before + sentence[:place], len(before) + place - 1, label)
        for place, label in enumerate([*sentence, END_OF_SLOT])
    )
    scorer = CandidateScorer(translator)
    assert scorer.scores([source], [DOCUMENT["target"][1 - context :]]) == pytest.approx([expected], abs=1e-3)
    assert scorer.settings == "score:log-probability|precision:fp32"


@pytest.mark.parametrize(("context", "batch_tokens"), [(0, 4096), (1, 4096), (1, 25)])
def test_insertion_asks_for_each_token_and_for_the_end_of_each_slot(
    parallel, tmp_path, monkeypatch, context, batch_tokens
):
    monkeypatch.setattr(scoring, "_TOKENS_IN_A_BATCH", batch_tokens)
    translator = translator_of("big-bird", parallel, tmp_path)
    source, before, sentence = sides(translator, context)
    answers = []
    for place in range(len(sentence) + 1):
        slot = len(before) + place - 1
        answers.append(log_p(translator, source, [*before, *sentence, END], slot, END_OF_SLOT))
        if place < len(sentence):
            canvas = [*before, *sentence[:place], *sentence[place + 1 :], END]
            answers.append(log_p(translator, source, canvas, slot, sentence[place]))
    scorer = CandidateScorer(translator)
    found = scorer.scores([source], [DOCUMENT["target"][1 - context :]])
    assert found == pytest.approx([np.mean(answers)], abs=1e-4)
    assert "each-token-given-all-others" in scorer.settings


def test_a_pair_fits_up_to_the_window(parallel, tmp_path):
    scorer = CandidateScorer(translator_of("big-bird", parallel, tmp_path))
    word = DOCUMENT["target"][0].split()[0]
    assert len(scorer.translator.pieces.encode(word)) == 1

    def words(count):
        return [" ".join([word] * count)]

    assert scorer.fits(words(64), words(62)) and np.isfinite(scorer.scores([words(64)], [words(62)])).all()
    assert not scorer.fits(words(65), words(1)) and not scorer.fits(words(1), words(63))
