"""The judges' task: its batches, its loss, its backbones and its training."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer, RobertaConfig, RobertaForMaskedLM

from longloom.data_shards.corpus.stream import HeldOut
from longloom.errors import InputError
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.judge.card import JudgeCard
from longloom.trainer.tasks.task import make_task, training_stream
from tests.judges import counted_stories, judge_recipe, lively_judge
from tests.samples import losses, make_corpus, stories
from tests.trainer.plain_loop import train_plainly
from tests.training import killed_after, train_all


def draws(corpus, split="train"):
    records = HeldOut(corpus, split, None)
    return [records[index] for index in range(len(records))]


def masked_model(folder):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    vocabulary = Vocabulary.of_bytes()
    torch.manual_seed(7)
    config = RobertaConfig(vocab_size=len(vocabulary), max_position_embeddings=514, **shape)
    RobertaForMaskedLM(config).save_pretrained(folder)
    vocabulary.save(folder, 512)
    return folder


@pytest.mark.parametrize("aspect", ["relatedness", "order"])
def test_the_sums_are_those_of_transformers_on_the_export_one_text_at_a_time(corpus, tmp_path, aspect):
    task, model = lively_judge(corpus, tmp_path / "model", aspect=aspect, micro_batch=5)
    stock = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    loss = right = paired = 0
    for draw in draws(corpus):
        if pair := task.layout.pair(draw, aspect):
            record, paired = draw.entry.record, paired + 1
            assert (
                pair.human.tokens == tokenizer(" ".join([record["prompt"], *record["sentences"]])).input_ids
            )
            assert tokenizer.decode(pair.negative.tokens[1:]).startswith(record["prompt"])
            for label, text in (("human", pair.human), ("perturbed", pair.negative)):
                p = stock(torch.tensor([text.tokens])).logits.softmax(-1)[0, stock.config.label2id[label]]
                loss, right = loss - p.log().item(), right + int(p > 0.5)

    batches = [*task.micro_batches(draws(corpus)), task.empty_batch()]
    sums = {name: sum(model(batch)[name].item() for batch in batches) for name in task.terms}
    assert sums == pytest.approx({"loss_judge": loss, "accuracy": right, "unpaired": 23 - paired}, rel=1e-4)
    counts = {name: sum(batch.counts[name] for batch in batches) for name in task.terms}
    assert counts == {"loss_judge": 2 * paired, "accuracy": 2 * paired, "unpaired": 23}
    assert max(len(batch.tokens) for batch in batches) == 10
    if aspect == "order":
        assert paired == sum(len(set(story["sentences"])) > 1 for story in stories(23)) < 23


def test_the_empty_batch_gives_every_weight_a_gradient_of_zero(corpus):
    task = make_task(judge_recipe(corpus), corpus)
    model, batch = task.build_model(), task.empty_batch()
    model(batch)["loss_judge"].backward()
    assert not any(batch.counts.values()) and not any(p.grad.any() for p in model.parameters())


def test_special_tokens_stay_text_and_cut_texts_are_counted(tmp_path):
    short = {"prompt": "<mask>", "sentences": ["</s>", "<pad>"]}
    long = {"prompt": "Go.", "sentences": ["A" * 30, "B" * 30]}
    changed_too_late = {"prompt": "Go.", "sentences": ["C" * 30 + "1", "C" * 30 + "2"]}
    corpus = make_corpus(tmp_path / "corpus", [short, long, changed_too_late])
    task = make_task(judge_recipe(corpus, aspect="order", max_tokens=24), corpus)
    (batch,) = task.micro_batches(draws(corpus))
    assert batch.mask.sum(1).tolist() == [2 + len("<mask> </s> <pad>")] * 2 + [24] * 2
    assert batch.counts["truncated_texts"] == 2 and batch.unpaired == 1


def test_a_backbone_keeps_its_weights_and_gets_a_head_from_the_seed(corpus, tmp_path):
    stored = load_file(masked_model(tmp_path) / "model.safetensors")

    def built(**keys):
        torch.rand(1)
        model = make_task(judge_recipe(corpus, backbone=tmp_path, **keys), corpus).build_model()
        return dict(model.classifier.named_parameters())

    first, again, other, fresh = built(), built(), built(seed=1), built(pretrained=False)
    head, words = "classifier.dense.weight", "roberta.embeddings.word_embeddings.weight"
    assert all(first[name].equal(stored[name]) for name in first if name.startswith("roberta."))
    assert first[head].equal(again[head]) and not first[head].equal(other[head])
    assert [name for name in first if not first[name].requires_grad] == [words]
    assert fresh[words].requires_grad and not fresh[words].equal(stored[words])


def test_what_cannot_be_a_judge_is_refused(corpus, exported, tmp_path):
    def refused(message, corpus=corpus, **keys):
        with pytest.raises(InputError, match=message):
            make_task(judge_recipe(corpus, **keys), corpus).build_model()

    refused("bart model is no encoder", backbone=exported)
    refused("is for stories", init=exported)
    refused("two sentences or more", make_corpus(tmp_path / "short", stories(5, sizes=(1,))), aspect="order")
    folder = masked_model(tmp_path / "backbone")
    refused("has 512 positions", backbone=folder, max_tokens=513)
    weights = load_file(folder / "model.safetensors")
    del weights["roberta.embeddings.LayerNorm.bias"]
    save_file(weights, folder / "model.safetensors")
    refused("has no 'roberta.embeddings.LayerNorm.bias'", backbone=folder)
    (folder / "tokenizer.json").unlink()
    refused("has no tokenizer.json", backbone=folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    refused("pickled ones are never loaded", backbone=folder)


def test_the_card_holds_the_validation_of_its_own_step(corpus, tmp_path):
    (tmp_path / "metrics.jsonl").write_text(
        "".join(
            json.dumps({"step": step, "val_accuracy": accuracy, "val_unpaired": 2 / 7}) + "\n"
            for step, accuracy in ((0, 0.6), (1, 0.7), (2, 0.8))
        )
    )
    lively_judge(corpus, tmp_path / "model", out=tmp_path)
    card = JudgeCard.read(tmp_path / "model")
    assert (card.accuracy, card.held_out) == (0.7, 10)


def test_a_tiny_judge_learns_the_order_of_numbered_sentences(tmp_path):
    corpus = make_corpus(tmp_path, counted_stories(60), counted_stories(30, 1))
    recipe = judge_recipe(
        corpus, aspect="order", batch=30, micro_batch=30, max_tokens=32, random_model__layers=1
    )
    task, stream = make_task(recipe, corpus), training_stream(recipe, corpus)
    model = task.build_model()
    adam = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(1, 121):
        (batch,) = task.micro_batches(stream.draws(step))
        adam.zero_grad()
        model(batch)["loss_judge"].backward()
        adam.step()
    (batch,) = task.micro_batches(draws(corpus, "val"))
    assert model.eval()(batch)["accuracy"] / batch.counts["accuracy"] > 0.9


@pytest.mark.slow
def test_every_zero_stage_and_a_resumed_run_train_as_plain_torch_does(shared_ray, corpus, tmp_path):
    start = tmp_path / "start"
    lively_judge(corpus, start, backbone=masked_model(tmp_path / "backbone"))
    keys = {"init": start, "aspect": "order", "batch": 3, "steps": 6, "adam_epsilon": 1e-2, "lr": 0.02}
    keys |= {"checkpoint_every": 3, "keep_checkpoints": 2}
    recipes = [
        judge_recipe(corpus, tmp_path / f"{z}", zero=z, micro_batch=1, activation_checkpointing=z > 1, **keys)
        for z in range(4)
    ]
    train_all(recipes, 2, tmp_path)
    resumed = judge_recipe(corpus, killed_after(tmp_path / "3", tmp_path / "resumed", 3), **keys)
    train_all([resumed], 1, tmp_path)

    task, stream = make_task(resumed, corpus), training_stream(resumed, corpus)
    model = task.build_model()

    def loss_at(step):
        (batch,) = task.micro_batches(stream.draws(step))
        return model(batch)["loss_judge"] / max(batch.counts["loss_judge"], 1)

    plain = train_plainly(model, resumed, loss_at)
    paired = sum(len(set(story["sentences"])) > 1 for story in stories(7, 1))
    for recipe in (*recipes, resumed):
        assert losses(recipe.out) == pytest.approx(plain, abs=1e-4)
        card = JudgeCard.read(RunFolder(recipe.out).model)
        assert (card.accuracy, card.held_out) == (losses(recipe.out, "val_accuracy")[card.step], 2 * paired)
