from contextlib import nullcontext
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

import longloom
from longloom.benchmarks import generate, insertion_decoding
from longloom.benchmarks.insertion_decoding import (
    CTRANSLATE2,
    OUR_DECODER,
    ForcedCTranslate2,
    ForcedDecoder,
    ForcedSentences,
    Method,
    balanced_births,
    beside_faster_peer,
)
from longloom.benchmarks.insertion_trained import CTranslate2Side, OurSide
from longloom.benchmarks.timing import STOCK, Setup
from longloom.data_shards.corpus.pieces import SEPARATOR
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.translation.examples import Passage
from tests.launch.test_bench import counted, translation_recipe
from tests.samples import lively_model, save_model, toy_documents, translation_task
from tests.trainer.test_compiled_decoding import METHODS, saved_translator
from tests.trainer.test_translation_decoding import trained


def test_a_balanced_tree_grows_each_sentence_from_its_middle():
    s = SEPARATOR
    target = np.array([s, 11, 12, 13, s, 21, s])
    births = balanced_births(target)
    assert [target[births <= iteration].tolist() for iteration in range(births.max() + 1)] == [
        [s, s, s],
        [s, 12, s, 21, s],
        [s, 11, 12, 13, s, 21, s],
    ]


def test_both_decoders_write_the_references_length_and_insertion_does_all_its_work():
    document = [Passage([[7] * 9, [8] * 4], [[9] * 12, [10] * 3]), Passage([[7] * 3], [[9] * 2])]
    measured, expected = counted(ForcedDecoder(False, translation_recipe(), 300, Method()).measure, document)
    assert (measured.amount, measured.flops) == (20, expected)
    skipping = ForcedDecoder(False, translation_recipe(), 300, Method(skip_finished=True))
    fewer, expected = counted(skipping.measure, document)
    assert fewer.amount == 20 and fewer.flops == expected < measured.flops
    stock, rows = ForcedDecoder(True, translation_recipe(), 300, Method()), []
    stock._model.body.decoder.register_forward_pre_hook(lambda module, given: rows.append(len(given[0])))
    assert stock.measure(document).amount == 20 and rows == [2] * 3 + [1] * 14


def test_both_fair_peers_write_the_references_length_with_a_row_for_each_sentence():
    document = [Passage([[7] * 9, [8] * 4], [[9] * 12, [10] * 3]), Passage([[7] * 3], [[9] * 2])]
    ours, rows = ForcedSentences(True, translation_recipe(), 300, Method()), []
    ours._model.body.decoder.register_forward_pre_hook(lambda module, given: rows.append(len(given[0])))
    measured = ours.measure(document)
    assert measured.amount == 20 and rows == [3] * 3 + [2] + [1] * 9
    other = ForcedCTranslate2(translation_recipe(), 300, Setup.of("cpu", "fp32")).measure(document)
    assert (other.amount, other.flops) == (20, measured.flops)


@pytest.mark.parametrize("plain", [False, True])
def test_ctranslate2_writes_what_our_model_writes_for_each_sentence_alone(parallel, tmp_path, plain):
    keys = {"translation__pre_norm": not plain, "translation__sentence_positions": not plain}
    folder, setup = (
        saved_translator(parallel, tmp_path / "model", "left-to-right", **keys),
        Setup.of("cpu", "fp32"),
    )
    document = ["", *(sentence for record in toy_documents(4) for sentence in record["source"])]
    alone = longloom.load(folder, precision="fp32").translate([[sentence] for sentence in document])
    expected = [sentence for (sentence,) in alone]
    assert len(set(expected)) > 3
    assert OurSide(folder, setup, Method()).translate(document) == expected
    assert CTranslate2Side(folder, setup).translate(document) == expected


@pytest.mark.parametrize(
    ("precision", "ratio", "peer", "said"),
    [
        ("fp32", 1.5, CTRANSLATE2, f"Beside {OUR_DECODER}: 2.00x."),
        ("fp32", 3.0, OUR_DECODER, "Beside CTranslate2: 3.00x."),
        ("fp32", None, OUR_DECODER, "CTranslate2 cannot run here (no cuBLAS)"),
        ("bf16", 1.5, OUR_DECODER, "CTranslate2 has no bf16"),
    ],
)
def test_the_faster_peer_counts_and_a_missing_one_is_named(monkeypatch, precision, ratio, peer, said):
    def run(makers, report):
        if makers[STOCK] is None:
            raise RuntimeError("no cuBLAS")
        return {"ratio": makers[STOCK]}

    monkeypatch.setattr(insertion_decoding, "Timer", lambda setup, makers: nullcontext(makers))
    peers = {OUR_DECODER: 2.0, CTRANSLATE2: ratio}
    found = beside_faster_peer(Setup.of("cpu", precision), None, peers, run, "Ours", None)
    assert (found["peer"], found["ratio"]) == (peer, peers[peer]) and said in found["note"]


def test_trained_models_that_do_not_compare_are_refused(cli, parallel, tmp_path):
    ours = saved_translator(parallel, tmp_path / "ours", "big-bird")
    deeper = saved_translator(parallel, tmp_path / "deeper", "left-to-right", random_model__layers=3)
    for arguments, said in [
        ((parallel.path, "--model", ours), "together"),
        (("--model", ours, "--left-to-right", deeper), "on a corpus"),
        ((parallel.path, "--model", ours, "--left-to-right", ours), "Name one of left-to-right"),
        ((parallel.path, "--model", ours, "--left-to-right", deeper), "of one size"),
    ]:
        outcome = cli("bench", "insertion", *arguments)
        assert outcome.code == 2 and said in outcome.err


@pytest.mark.slow
def test_trained_models_are_timed_with_the_bleu_that_sacrebleu_gives(cli, parallel, tmp_path):
    from sacrebleu import corpus_bleu

    folders = {}
    for name in METHODS:
        task = translation_task(parallel, task=name)
        folders[name] = save_model(task, trained(task, parallel, 300), tmp_path / name)
    models = "--model", folders["big-bird"], "--left-to-right", folders["left-to-right"]
    found = cli("bench", "insertion", parallel.path, *models, "--steps=2", "--precision=fp32", "--json").json
    records, case = list(parallel.records("test")), found["cases"]["decode-sentences"]
    documents, references = [r["source"] for r in records], [s for r in records for s in r["target"]]
    expected = {}
    for side, name, given in [
        ("ours", "big-bird", documents),
        ("stock", "left-to-right", [[sentence] for document in documents for sentence in document]),
    ]:
        written = longloom.load(folders[name], precision="fp32").translate(given)
        expected[side] = corpus_bleu(list(chain(*written)), [references]).score
    assert expected["ours"] != expected["stock"] and len(case["peers"]) == 2 + (found["threads"] > 1)
    assert all(peer["bleu"] == pytest.approx(expected) for peer in case["peers"].values())
    assert found["ratios"] == {"decode-sentences": min(peer["ratio"] for peer in case["peers"].values())}


@pytest.mark.slow
def test_the_case_of_whole_documents_can_be_asked_for(cli):
    outcome = cli("bench", "insertion", "--recipe=tiny/big-bird", "--cases=decode", "--steps=1")
    assert outcome.code == 0 and "as one sequence" in outcome.out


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
