"""`big-bird/plus`: aligned attention, and a start from a pretrained translator."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import longloom
from longloom.data_shards.corpus.pieces import END, END_OF_SLOT, SEPARATOR
from longloom.errors import InputError
from longloom.launch.ray.worker_group import Placement, run_workers
from longloom.launch.worker import run_worker
from longloom.trainer.backbones.packing import spans_of
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.translation.aligned import Alignment
from longloom.trainer.tasks.translation.backbone_pieces import MARKERS
from longloom.trainer.tasks.translation.canvas import (
    closed,
    pack_sources,
    pack_targets,
)
from longloom.trainer.tasks.translation.examples import Passage, collate, insertion_example
from longloom.trainer.tasks.translation.slot_rules import Slots
from tests.samples import (
    begun,
    lively_model,
    losses,
    make_parallel,
    save_model,
    tiny_recipe,
    toy_documents,
    translation_task,
)
from tests.training import killed_after
from tests.translators import ENGLISH, FAMILIES, GERMAN, Stock, make_translator

S = SEPARATOR
ALIGNED = {"translation__aligned": True, "translation__weigh_sentences": True}
HERE = {"cluster": "none", "threads": 1, "tracking__enabled": False, "evaluation__actors": 0}


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    pairs = [(0, 2), (2, 0, 3), (1, 3), (3, 0), (2, 1), (0, 1, 2)]
    records = [{"source": [ENGLISH[i] for i in own], "target": [GERMAN[i] for i in own]} for own in pairs]
    return make_parallel(tmp_path_factory.mktemp("german"), records, val=records[:2], languages=["en", "de"])


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return make_translator("t5", tmp_path_factory.mktemp("t5"))


def train(corpus, out, **keys):
    keys = {"data": corpus.path, "out": out, "device": "cpu", **HERE, **keys}
    longloom.train("tiny/big-bird", **{name.replace("__", "."): value for name, value in keys.items()})
    return RunFolder(out)


def test_the_alignment_of_two_canvases_of_one_source_and_one_of_another():
    source = pack_sources([[[9] * 3, [9] * 7], [[9]]])
    canvases = [[S, 9, S], [S, S, 9, 9, 9], [S, 9]]
    target = replace(pack_targets([closed(np.array(c)) for c in canvases]), readers=spans_of([10, 3]))
    alignment = Alignment.of(target, source, frame=0)
    fullness = [2 / 4] * 2 + [1 / 8] * 2 + [1 / 4] + [4 / 8] * 5 + [2 / 2] * 3
    assert alignment.fullness.tolist() == [32 * share for share in fullness]
    assert alignment.positions.tolist() == [0, 2, 3, 11, 1, 0, 2, 4, 6, 8, -0.5, 0.5, 1.5]
    q, k, v = torch.randn(35, 2, 4, generator=torch.Generator().manual_seed(0)).split([13, 11, 11])
    read = torch.tensor([0, 0, 1, 1, 0, 1, 1, 1, 1, 1, 2, 2, 2])
    hidden = read[:, None] != torch.tensor([0] * 3 + [1] * 7 + [2])
    weights = (torch.einsum("qhd,khd->hqk", q, k) / 2).masked_fill(hidden, -torch.inf).softmax(-1)
    torch.testing.assert_close(alignment.attend(q, k, v), torch.einsum("hqk,khd->qhd", weights, v))


@pytest.mark.parametrize("kind", ["paper", "aligned", "pretrained"])
def test_a_batch_has_the_loss_of_its_canvases_alone_and_a_passage_weighs_as_its_sentences(german, t5, kind):
    keys = {"paper": {}, "aligned": ALIGNED, "pretrained": {"backbone": t5}}[kind]
    task = translation_task(german, **keys)
    model, random = lively_model(task), np.random.default_rng(0)
    assert model(task.empty_batch())[model.term] == 0
    first, second = Passage([[9, 8, 7], [6]], [[5, 6], [7, 8, 9]]), Passage([[5, 6]], [[8, 9, 5, 7]])
    passages = first, first, second, first

    def loss(examples):
        return model(collate(examples, model.term))[model.term].item()

    examples = [insertion_example(passage, 1.0, random) for passage in passages]
    assert len(collate(examples, model.term).source.lengths) == 3
    assert loss(examples) == pytest.approx(sum(loss([example]) for example in examples), rel=1e-5)
    once, twice = (insertion_example(first, 1.0, np.random.default_rng(1), count) for count in (1, 2))
    assert loss([twice]) == pytest.approx(2 * loss([once]), rel=1e-5) and twice.count == 2


def test_a_slot_shuns_its_sentences_tokens_and_ends_less_readily_where_that_is_short():
    canvases = [np.array([S, 4, S, *[5] * 6]), np.array([S, *[6] * 9])]
    slots = Slots.of(canvases, [np.array([0, 1, 2]), np.array([4])], [[[9] * 6, [9] * 4], [[9]]], 1.5)
    # With their separators, the sentences should have 10, 7 and 2.5 tokens.
    assert slots.shortfalls.tolist() == pytest.approx([0.8, 0, -0.3])
    offsets = torch.tensor([-torch.inf] * 3 + [-1, 0, 0, 0])
    logits = torch.tensor([0.0, 0, 0, 2, 1.5, 1.25, 0]).repeat(4, 1)
    logits[3, END_OF_SLOT] = 2.1
    best, leads = slots.choose(slice(4), logits, offsets)
    assert best.tolist() == [5, 5, 4, END_OF_SLOT]
    assert leads.tolist() == pytest.approx([1.25 - (2 - 2.6)] * 2 + [1.5 - (2 - 1), 0])
    chosen = slots.once_each(np.array([5, 5, 5, END_OF_SLOT]), np.array([1.0, 2.0, 0.5, 0]))
    assert chosen.tolist() == [END_OF_SLOT, 5, 5, END_OF_SLOT]


def test_before_training_a_slot_predicts_as_t5_would_if_it_does_not_look_ahead(german, t5):
    task = translation_task(german, backbone=t5)
    model, pieces, stock = task.build_model().eval(), task.pieces, Stock("t5", t5)
    torch.nn.init.constant_(model.bias_ahead.weight, -1e4)
    tokens = pieces.encode_target(GERMAN[1])
    source, target = pack_sources([[pieces.encode(ENGLISH[1])]]), pack_targets([np.array([S, *tokens, END])])
    with torch.no_grad():
        logits = model.logits(model.predictors(model.states(source, target), torch.arange(len(tokens) + 1)))
        given, inputs = stock.source(ENGLISH[1]), stock.opening + stock.target(GERMAN[1])
        expected = stock.model(torch.tensor([given]), decoder_input_ids=torch.tensor([inputs])).logits[0]
    written = sorted(set(tokens))
    torch.testing.assert_close(logits[:, written], expected[:, [token - MARKERS for token in written]])
    torch.testing.assert_close(logits[:, END_OF_SLOT], expected[:, stock.end])
    special = set(stock.tokenizer.all_special_ids) - {stock.tokenizer.unk_token_id}
    controls = [MARKERS + token for token in special]
    assert logits[:, [*range(END_OF_SLOT), *controls]].isneginf().all()


@pytest.mark.parametrize(
    "kind",
    ["t5", *(pytest.param(kind, marks=pytest.mark.slow) for kind in FAMILIES if kind not in ("t5", "chat"))],
)
def test_a_pretrained_start_is_stored_whole_and_translates_each_sentence(german, tmp_path, kind):
    backbone = make_translator(kind, tmp_path / "backbone")
    task = translation_task(german, backbone=backbone)
    model = task.build_model().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    folder = save_model(task, model, tmp_path / "model")
    backbone.rename(tmp_path / "gone")
    translator = longloom.load(folder, precision="fp32")
    assert translator.pieces.decode(translator.pieces.encode_target(GERMAN[1])) == GERMAN[1]
    batch = collate([task.example(next(german.records("train")), np.random.default_rng(0))], model.term)
    assert translator.model(batch)[model.term].item() == pytest.approx(model(batch)[model.term].item())
    documents = [[ENGLISH[0], "", "\u200b"], ENGLISH[1:3], ["It."]]
    together = translator.translate(documents, max_iterations=3)
    assert together == [translator.translate(document, max_iterations=3) for document in documents]
    assert list(map(len, together)) == [3, 2, 1] and together[0][1] == ""
    assert str(tmp_path) not in json.dumps(json.loads((folder / "longloom.json").read_text()))


def test_what_t5_cannot_spell_comes_from_the_source_or_is_counted(german, t5):
    pieces = translation_task(german, backbone=t5).pieces
    assert pieces.translation(pieces.encode_target("Die ø Katze"), "The ø cat") == ("Die ø Katze", [])
    assert pieces.translation(pieces.encode_target("Die Katze"), "The ø cat") == ("Die Katze", ["ø"])


def test_backbones_that_do_not_suit_are_refused(german, t5, tmp_path):
    with pytest.raises(InputError, match="Insertion cannot start from a 'llama' model"):
        translation_task(german, backbone=make_translator("chat", tmp_path / "chat"))
    with pytest.raises(InputError, match=r"takes no backbone.*translate/fine-tune"):
        translation_task(german, backbone=t5, task="left-to-right")
    with pytest.raises(InputError, match="max_tokens is 256, but the model has 254 positions"):
        translation_task(german, backbone=make_translator("nllb", tmp_path / "nllb"), max_tokens=256)


@pytest.mark.slow
def test_it_learns_a_toy_translation_in_few_iterations(tmp_path):
    unseen = toy_documents(30, 2, easy=True)
    corpus = make_parallel(tmp_path / "c", toy_documents(3000, easy=True), val=toy_documents(9, 1, easy=True))
    size = {"random_model__width": 48, "random_model__heads": 3, "optimizer": "muon", "lr": 0.01}
    length = {"warmup": 20, "batch": 16, "steps": 500, "checkpoint_every": 500, "log_every": 100}
    run = train(corpus, tmp_path / "run", **ALIGNED, **size, **length)
    found = longloom.load(run.path, compile=True).translate_documents([record["source"] for record in unseen])
    assert sum(one.sentences == record["target"] for one, record in zip(found, unseen, strict=True)) >= 25
    assert np.mean([one.iterations - one.fewest_iterations for one in found]) < 1


@pytest.mark.slow
def test_from_a_backbone_it_learns_its_pairs_and_can_leave_the_encoder_alone(german, tmp_path):
    backbone = make_translator("nllb", tmp_path / "backbone")  # Only its pieces are whole words.
    keys = {"steps": 500, "checkpoint_every": 500, "log_every": 100, "lr": 0.005, "max_tokens": 32}
    run = train(german, tmp_path / "run", backbone=backbone, **ALIGNED, **keys)
    assert longloom.load(run.path).translate([ENGLISH[0], ENGLISH[2]]) == [GERMAN[0], GERMAN[2]]
    frozen = train(german, tmp_path / "frozen", backbone=backbone, steps=2, translation__train_encoder=False)
    before, after = (load_file(folder / "model.safetensors") for folder in (backbone, frozen.model))
    changed = {name for name in before if name in after and not torch.equal(before[name], after[name])}
    assert changed and all(name.startswith("model.decoder.layer") for name in changed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [ALIGNED, {"backbone": "t5", "translation__train_encoder": False}, {"backbone": "t5", "lora__rank": 2}],
    ids=["aligned", "frozen", "adapters"],
)
def test_two_workers_at_stage_3_and_a_resumed_run_match_one_process(shared_ray, german, t5, tmp_path, keys):
    keys = keys | {
        "steps": 4,
        "checkpoint_every": 2,
        "batch": 3,
        "tuning__end_penalties": "0",
        "decoding__max_iterations": 3,
    }
    keys |= {"backbone": t5} if "backbone" in keys else {}
    alone = train(german, tmp_path / "alone", **keys)
    sharded = {"zero": 3, "micro_batch": 1, "activation_checkpointing": True}
    recipe = begun(tiny_recipe(german, tmp_path / "sharded", **sharded, **keys)).recipe
    run_workers(lambda: run_worker(recipe, 1), Placement(2, 1, "cpu"), tmp_path / "error.log")
    resumed = train(german, killed_after(recipe.out, tmp_path / "resumed", 2), **keys)
    for key in ("loss", "val_loss"):
        for run in (recipe.out, resumed.path):
            assert losses(run, key) == pytest.approx(losses(alone.path, key), rel=1e-3)
    again = train(german, tmp_path / "again", init=resumed.path, **keys | {"backbone": "random", "lr": 1e-9})
    assert losses(again.path, "loss")[1] < losses(alone.path, "loss")[1]
