"""The translation body against `torch.nn.Transformer`, its recipes, its stream and its vocabulary."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import longloom
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, PIECES, SEPARATOR, PieceCache, sample_pairs
from longloom.errors import InputError
from longloom.trainer.plan import plan_run
from longloom.trainer.recipe_files import load_recipe
from longloom.trainer.recipe_keys import fixed_differences
from longloom.trainer.tasks.task import training_stream
from longloom.trainer.tasks.translation.canvas import pack_sources, pack_targets
from longloom.trainer.tasks.translation.card import TranslationCard
from longloom.trainer.tasks.translation.keys import TranslationKeys
from tests.samples import (
    lively_model,
    make_parallel,
    save_model,
    tiny_recipe,
    toy_documents,
    translation_task,
)

WIDTH = 32


def stock_stack(stack, x, memory, pre_norm, causal):
    for ours in stack.layers:
        kind = nn.TransformerEncoderLayer if memory is None else nn.TransformerDecoderLayer
        layer = kind(WIDTH, 2, 4 * WIDTH, dropout=0.0, norm_first=pre_norm)
        blocks = [(layer.self_attn, ours.self_attn)]
        layer.linear1, layer.linear2, layer.norm1 = ours.fc1, ours.fc2, ours.self_attn_layer_norm
        if memory is None:
            layer.norm2 = ours.final_layer_norm
        else:
            layer.norm2, layer.norm3 = ours.encoder_attn_layer_norm, ours.final_layer_norm
            blocks.append((layer.multihead_attn, ours.encoder_attn))
        for theirs, own in blocks:
            theirs.in_proj_weight.data = torch.cat([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight])
            theirs.in_proj_bias.data = torch.cat([own.q_proj.bias, own.k_proj.bias, own.v_proj.bias])
            theirs.out_proj = own.out_proj
        mask = nn.Transformer.generate_square_subsequent_mask(len(x)) if causal else None
        x = layer(x) if memory is None else layer(x, memory, tgt_mask=mask)
    return stack.layer_norm(x) if pre_norm else x


@pytest.mark.parametrize("task", ["big-bird", "left-to-right"])
@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("aligned", [False, True])
@torch.no_grad()
def test_states_are_those_of_torchs_transformer_on_the_papers_inputs(parallel, task, pre_norm, aligned):
    keys = {"task": task, "translation__pre_norm": pre_norm, "translation__sentence_positions": aligned}
    body = lively_model(translation_task(parallel, **keys)).body

    def inputs(tokens, sentences):
        x = body.shared.weight[tokens] + (body.sentence_positions.weight[sentences] if aligned else 0)
        waves = [
            [
                (math.cos if i % 2 else math.sin)(position / 10000 ** (i // 2 * 2 / WIDTH))
                for i in range(WIDTH)
            ]
            for position in range(len(tokens))
        ]
        return x * math.sqrt(WIDTH) + torch.tensor(waves)

    canvas = [SEPARATOR, 20, 21, SEPARATOR, 22, END]
    memory = stock_stack(body.encoder, inputs([7, 8, 9, 10], [0, 1, 1, 1]), None, pre_norm, False)
    expected = stock_stack(
        body.decoder, inputs(canvas, [0, 0, 0, 1, 1, 1]), memory, pre_norm, task != "big-bird"
    )
    found = body(pack_sources([[[7], [8, 9, 10]]]), pack_targets([np.array(canvas)]))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_baseline_starts_from_the_same_weights_but_for_the_sentence_table(parallel):
    ours, baseline = (
        translation_task(parallel, translation__sentence_positions=on).build_model().state_dict()
        for on in (True, False)
    )
    assert ours.pop("body.sentence_positions.weight").shape == (64, WIDTH)
    torch.testing.assert_close(ours, baseline, atol=0, rtol=0)


def test_the_papers_recipe_has_the_papers_settings():
    paper = load_recipe("big-bird/wmt19")
    assert vars(paper.random_model) == {"width": 512, "layers": 6, "heads": 8}
    assert (paper.max_tokens, paper.batch, paper.steps, paper.values()["translation.vocabulary"]) == (
        1536,
        512,
        800000,
        32000,
    )
    assert (paper.optimizer, paper.lr, paper.momentum, paper.warmup) == ("sm3", 0.1, 0.9, 10000)


@pytest.mark.parametrize("size", ["wmt19", "small"])
def test_a_baseline_differs_in_one_key_and_a_yardstick_has_the_same_size_and_batches(size):
    ours, baseline, yardstick = (
        load_recipe(f"big-bird/{size}{end}") for end in ("", "-baseline", "-left-to-right")
    )
    assert fixed_differences(ours, baseline) == ["translation.sentence_positions was True and is now False"]
    yardstick.dropout = ours.dropout
    assert fixed_differences(ours, yardstick) == ["task was 'big-bird' and is now 'left-to-right'"]
    assert ours.steps == baseline.steps
    assert len({repr(own.keys(TranslationKeys).tuning) for own in (ours, baseline, yardstick)}) == 1


@pytest.mark.parametrize("ranks", [1, 3])
def test_batches_are_half_documents_and_an_epoch_draws_one_for_ten_sentences(parallel, ranks):
    stream = training_stream(tiny_recipe(parallel, "unused", batch=2), parallel)
    documents = [record["source"] for record in parallel.records("train", 19)]
    expected = {tuple(source): max(1, len(source) // 10) for source in documents}
    assert set(expected.values()) == {1, 2, 3}
    seen = Counter()
    for step in range(1, sum(expected.values()) + 1):
        entries = {
            d.entry.shard.part: d.entry for rank in range(ranks) for d in stream.draws(step, rank, ranks)
        }
        assert entries.keys() == {"documents", "sentences"}
        seen[tuple(entries["documents"].record["source"])] += 1
    assert seen == expected


def test_the_two_parts_do_not_share_their_random_numbers(parallel):
    first, second = training_stream(tiny_recipe(parallel, "unused", batch=2), parallel).draws(1)
    assert first.random.random() != second.random.random()


@pytest.mark.parametrize("part", ["documents", "sentences"])
def test_one_kind_of_data_fills_the_batch(tmp_path, part):
    corpus = make_parallel(tmp_path / "corpus", **{part: toy_documents(20, sizes=(1,))})
    plan = plan_run(tiny_recipe(corpus, tmp_path / "run", steps="null", epochs=2))
    assert [draw.entry.shard.part for draw in training_stream(plan.recipe, corpus).draws(1)] == [part] * 8
    assert plan.recipe.steps == 5


def test_the_vocabulary_is_learnt_from_both_sides_of_the_training_split_alone(tmp_path):
    def learnt(name, **held_out):
        cache = PieceCache(make_parallel(tmp_path / name, toy_documents(99), **held_out), 1000)
        cache.fill()
        pieces, ratio = cache.pieces(), cache.statistics().length_ratio
        return [pieces.spelling(token) for token in range(len(pieces))], ratio

    foreign = [{"source": ["zebra zebra"], "target": ["Zebra"]}] * 500
    spellings, ratio = learnt("plain")
    assert (spellings, ratio) == learnt("other", val=foreign, test=foreign)
    assert {" cat", " Katze"} <= set(spellings) and ratio == pytest.approx(1, abs=0.3)


def test_a_large_corpus_is_sampled_evenly(parallel):
    every, some = (sample_pairs(parallel, most)[0] for most in (10**6, 50))
    assert len(every) > 200 and some == every[::8]


@pytest.fixture(scope="module")
def pieces(parallel):
    return translation_task(parallel).pieces


@given(st.lists(st.text(st.characters(categories=("L", "N", "P", "S"), exclude_characters="▁"), min_size=1)))
def test_any_text_comes_back_from_its_pieces_and_none_is_a_marker(pieces, words):
    text = " ".join([*words, "<s>", "</s>", "<end-of-slot>", "x²…ﬁ"])
    assert pieces.decode(pieces.encode(text)) == text and min(pieces.encode(text)) > END_OF_SLOT


def test_a_translation_never_holds_a_line_break(pieces):
    assert pieces.decode(pieces.encode("a\nb\r\u2028c\x00")) == "a b c"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backbone": "facebook/bart-base"}, "backbone=random"),
        ({"batch": 1}, "no room for both"),
        ({"random_model__heads": 3}, "multiple of its heads"),
        ({"task": "hint"}, "`longloom prepare stories`"),
        ({"tuning__end_penalties": "1,nan"}, "finite"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(parallel, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        plan_run(tiny_recipe(parallel, tmp_path, **keys)).prepare_data(lambda done, total: None)


def test_too_small_a_vocabulary_is_refused(tmp_path):
    many = " ".join(chr(code) for code in range(0x4E00, 0x4F00))
    corpus = make_parallel(tmp_path, [{"source": [many], "target": [many]}])
    with pytest.raises(InputError, match=r"translation\.vocabulary is 300.*need 5\d\d"):
        translation_task(corpus, translation__vocabulary=300)


def test_init_brings_its_weights_and_vocabulary_and_must_fit_the_recipe(parallel, exported, tmp_path):
    task = translation_task(parallel)
    model = lively_model(task)
    folder = save_model(task, model, tmp_path / "model")
    other = make_parallel(tmp_path / "other", [{"source": ["cat"], "target": ["Katze Katze Katze"]}])
    again = translation_task(other, init=folder)
    torch.testing.assert_close(again.build_model().state_dict(), model.state_dict())
    card = TranslationCard.read(save_model(again, model, tmp_path / "again"))
    assert again.pieces.fingerprint == task.pieces.fingerprint and card.length_ratio == 3
    with pytest.raises(InputError, match="sentence_positions True, not False"):
        translation_task(other, init=folder, translation__sentence_positions=False)
    with pytest.raises(InputError, match="is for stories"):
        translation_task(other, init=exported)


@pytest.mark.parametrize("file", [PIECES, "model.safetensors", "longloom.json"])
@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_model_is_an_error_that_names_the_file(parallel, tmp_path, file, keep):
    task = translation_task(parallel)
    path = save_model(task, task.build_model(), tmp_path / "model") / file
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(InputError, match=file):
        longloom.load(path.parent)
