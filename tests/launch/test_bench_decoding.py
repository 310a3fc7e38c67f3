from dataclasses import replace

import numpy as np
import pytest

from longloom.benchmarks import generate
from longloom.benchmarks.insertion_decoding import ForcedDecoder, balanced_canvases
from longloom.benchmarks.timing import Setup
from longloom.data_shards.corpus.pieces import SEPARATOR
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.translation.examples import Passage
from tests.launch.test_bench import counted, translation_recipe
from tests.samples import lively_model, save_model


def test_a_balanced_tree_grows_each_sentence_from_its_middle():
    s = SEPARATOR
    assert [canvas.tolist() for canvas in balanced_canvases(np.array([s, 11, 12, 13, s, 21, s]))] == [
        [s, s, s],
        [s, 12, s, 21, s],
        [s, 11, 12, 13, s, 21, s],
    ]


def test_both_decoders_write_the_references_length_and_insertion_does_all_its_work():
    document = [Passage([[7] * 9, [8] * 4], [[9] * 12, [10] * 3]), Passage([[7] * 3], [[9] * 2])]
    measured, expected = counted(ForcedDecoder(False, translation_recipe(), 300).measure, document)
    assert (measured.amount, measured.flops) == (20, expected)
    stock, rows = ForcedDecoder(True, translation_recipe(), 300), []
    stock._model.body.decoder.register_forward_pre_hook(lambda module, given: rows.append(len(given[0])))
    assert stock.measure(document).amount == 20 and rows == [2] * 3 + [1] * 14


@pytest.mark.parametrize("kind", [generate.TransformersSampler, generate.CTranslate2Sampler])
def test_a_sampling_peer_has_our_loss_and_counts_tokens_as_we_do(task, exported, kind, tmp_path):
    setup, story = Setup.of("cpu", "fp32"), task.layout.story("Go.", ["We went.", "It rained."])
    ours, peer = (side(exported, setup, Sampling(), 2) for side in (generate.OurSampler, kind))
    assert peer.loss(story) == pytest.approx(ours.loss(story), rel=1e-4)
    for token, length in ((task.layout.vocabulary.end, 1), (task.layout.vocabulary.encode("a")[0], 8)):
        model = lively_model(task)
        model.body.output.bias[token] += 100
        folder = save_model(task, model, tmp_path / str(token))
        for side in (generate.OurSampler, kind):
            assert (
                side(folder, setup, Sampling(max_tokens=9), 2).measure([story.source] * 3).amount
                == 3 * length
            )


def test_in_int8_both_samplers_round_and_stay_near_fp32(task, exported):
    exact, story = Setup.of("cpu", "fp32"), task.layout.story("Go.", ["We went.", "It rained."])
    expected = generate.OurSampler(exported, exact, Sampling(), 2).loss(story)
    for kind in (generate.OurSampler, generate.CTranslate2Sampler):
        found = kind(exported, replace(exact, precision="int8"), Sampling(), 2).loss(story)
        assert 1e-5 < abs(found - expected) < 0.05
