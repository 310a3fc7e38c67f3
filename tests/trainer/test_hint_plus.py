"""What hint/plus adds to the paper: the heads' rate, input and balance, and the objective against repeats."""

import math

import pytest
import torch
from transformers import BartForConditionalGeneration

import longloom
from longloom.data_shards.corpus.stream import HeldOut
from longloom.errors import InputError
from longloom.trainer.step.update import Update
from longloom.trainer.tasks.hint.card import StoryCard
from longloom.trainer.tasks.hint.repetition import Repetition
from longloom.trainer.tasks.objective import RecipeObjectives, Source
from longloom.trainer.tasks.task import make_task
from tests.samples import lively_model, losses, save_model, tiny_recipe
from tests.training import killed_after, train_all

PLAIN = {"hint__order_weight": 0, "hint__similarity_weight": 0}
PLUS = {"objectives": "repetition", "hint__heads_read": "means", "hint__head_rate": 10}


def draws(corpus, count=10):
    records = HeldOut(corpus, "train", count)
    return [records[index] for index in range(count)]


def stock_reading(bart, vocabulary, prompt, sentences):
    """On stock BART: each label's loss, the last states, and each sentence's places among the labels."""
    labels, places = [vocabulary.start], []
    for k, sentence in enumerate(sentences):
        words = vocabulary.encode(" " * (k > 0) + sentence)
        places.append(range(len(labels), len(labels) + len(words)))
        labels += [*words, vocabulary.mask, vocabulary.start]
    labels = torch.tensor([*labels, vocabulary.end])
    source = torch.tensor([[vocabulary.start, *vocabulary.encode(prompt), vocabulary.end]])
    output = bart(source, labels=labels[None], output_hidden_states=True)
    each = torch.nn.functional.cross_entropy(output.logits[0], labels, reduction="none")
    return each, output.decoder_hidden_states[-1][0], places


def model_and_stock(task, folder):
    model = lively_model(task)
    bart = BartForConditionalGeneration.from_pretrained(save_model(task, model, folder)).eval()
    RecipeObjectives(task).add_to(model)
    return model, bart


def test_the_repetition_loss_and_its_gradient_are_the_equations(corpus, tmp_path):
    recipe = tiny_recipe(corpus, "unused", objectives="repetition", repetition__margin=0.05, **PLAIN)
    task = make_task(recipe, corpus)
    model, bart = model_and_stock(task, tmp_path / "model")
    hinges = []
    for draw in draws(corpus):
        prompt, sentences = draw.record["prompt"], draw.record["sentences"]
        keys = model.objectives["repetition"].keys
        negative = Repetition.negative(Source(prompt, sentences, "en", draw.random), keys)
        assert negative[:-1] == sentences[: len(negative) - 1] and negative[-1] in [prompt, *negative[:-1]]
        story, _, _ = stock_reading(bart, task.layout.vocabulary, prompt, sentences)
        each, _, places = stock_reading(bart, task.layout.vocabulary, prompt, negative)
        hinges.append((0.05 + story.mean().detach() - each[places[-1]].mean()).relu())
    assert any(hinges) and not all(hinges)

    ours = model(task.batch(draws(corpus)))["loss_repetition"]
    torch.testing.assert_close(ours, sum(hinges), atol=1e-5, rtol=1e-4)
    name = "decoder.layers.0.fc1.weight"
    [mine] = torch.autograd.grad(ours, model.body.get_parameter(name))
    [theirs] = torch.autograd.grad(sum(hinges), bart.model.get_parameter(name))
    assert theirs.abs().max() > 1e-3
    torch.testing.assert_close(mine, theirs, atol=1e-5, rtol=1e-3)


def test_the_objectives_negatives_change_none_of_hints_losses(corpus):
    sums = []
    for keys in ({}, {"objectives": "repetition"}):
        task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
        sums.append(lively_model(task)(task.batch(draws(corpus))))
    torch.testing.assert_close(*sums, atol=1e-4, rtol=1e-5)


def test_a_batch_without_negatives_still_reaches_every_weight(corpus):
    task = make_task(tiny_recipe(corpus, "unused", **PLUS), corpus)
    model = lively_model(task)
    RecipeObjectives(task).add_to(model)
    sums = model(task.empty_batch())
    sum(sums.values()).backward()
    assert "loss_repetition" in sums and not any(sums.values())
    assert all(not weight.grad.any() for weight in model.parameters())


def test_the_heads_read_each_sentences_mean_and_weigh_unshuffled_texts(corpus, tmp_path):
    keys = {"hint__heads_read": "means", "hint__negatives": "shuffle", "hint__unshuffled_weight": 0.25}
    task = make_task(tiny_recipe(corpus, "unused", **keys), corpus)
    model, bart = model_and_stock(task, tmp_path / "model")
    expected = 0
    for draw, again in zip(draws(corpus), draws(corpus), strict=True):
        examples = task.examples(again)
        assert [example.kind for example in examples[1:]] == ["shuffle"] * (len(draw.record["sentences"]) > 1)
        for example in examples:
            order = list(example.places)
            sentences = [draw.record["sentences"][place] for place in order]
            _, states, places = stock_reading(bart, task.layout.vocabulary, draw.record["prompt"], sentences)
            means = [states[own.start + 1 : own.stop + 1].mean(0) for own in places]
            pairs = [(i, j) for j in range(len(order)) for i in range(j)]
            for i, j in pairs:
                q = torch.sigmoid(means[i] @ model.heads.order.weight @ means[j] / math.sqrt(len(means[i])))
                loss = -(q if order[i] < order[j] else 1 - q).log()
                expected += loss / len(pairs) * (0.25 if example.human else 1)
    batch = task.batch(draws(corpus))
    torch.testing.assert_close(model(batch)["loss_order"], expected, atol=1e-4, rtol=1e-4)


def test_filling_a_batch_changes_no_mean(corpus):
    task = make_task(tiny_recipe(corpus, "unused", hint__heads_read="means", compile=True), corpus)
    model, batch = lively_model(task), task.batch(draws(corpus))
    filled = batch.filled({name: size + 9 for name, size in batch.sizes().items()}, 512)
    states = torch.randn(len(filled.target.tokens), model.width)
    torch.testing.assert_close(model.heads.sums(states, filled, 0.1), model.heads.sums(states, batch, 0.1))


def test_the_heads_first_step_is_so_many_times_the_bodys(corpus):
    recipe = tiny_recipe(corpus, "unused", hint__head_rate=30, adam_epsilon=1e-12)
    task = make_task(recipe, corpus)
    model = task.build_model()
    weights = model.heads.order.weight, model.body.get_parameter("decoder.layers.0.fc1.weight")
    before, update = [weight.detach().clone() for weight in weights], Update(model, recipe)
    sum(model(task.batch(draws(corpus))).values()).backward()
    update.set_rate(1e-3)
    update.optimizer.step()  # Adam's first step moves a weight by the rate.
    moved = [(weight - old).abs().max().item() for weight, old in zip(weights, before, strict=True)]
    assert moved == pytest.approx([30e-3, 1e-3], rel=1e-3)


def test_frozen_heads_go_on_reading_what_they_were_trained_on(corpus, tmp_path):
    first = make_task(tiny_recipe(corpus, "unused", hint__heads_read="means"), corpus)
    folder = save_model(first, lively_model(first), tmp_path / "first")
    second = make_task(tiny_recipe(corpus, "unused", init=folder, **PLAIN), corpus)
    assert StoryCard.read(save_model(second, second.build_model(), tmp_path / "second")).heads_read == "means"


@pytest.mark.parametrize(("reads", "are_kept"), [("markers", True), ("means", False)])
def test_heads_that_are_given_another_input_start_afresh(corpus, tmp_path, reads, are_kept):
    first = make_task(tiny_recipe(corpus, "unused"), corpus)
    folder = save_model(first, lively_model(first), tmp_path / "first")
    keys = {"init": folder, "hint__heads_read": reads, "hint__order_weight": 0}
    heads = make_task(tiny_recipe(corpus, "unused", **keys), corpus).build_model().heads
    assert bool(heads.order.weight.any()) == are_kept


def test_the_metrics_read_the_heads_as_training_does(corpus, tmp_path):
    task = make_task(tiny_recipe(corpus, "unused", hint__heads_read="means"), corpus)
    model = lively_model(task)
    folder = save_model(task, model, tmp_path / "model")
    records = HeldOut(corpus, "val", None)
    batch = task.collate([task.examples(records[index])[0] for index in range(len(records))])
    pairs = batch.similarity
    s = model.heads.similarity(pairs.read(model.body(batch.source, batch.target)))
    both = torch.stack([(s + s.T).sigmoid()[pairs.i, pairs.j], pairs.targets])[:, pairs.i < pairs.j]
    found = longloom.evaluate(
        folder, corpus, split="val", metrics=["similarity-r"], actors=0, precision="fp32"
    )
    assert found.metrics["similarity-r"] == pytest.approx(both.corrcoef()[0, 1].item(), abs=2e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hint__negatives": "repeat"}, "Add shuffle"),
        ({"hint__negatives": "shufle"}, "shuffle"),
        ({"objectives": "repetiton"}, "Did you mean 'repetition'"),
        ({"objectives": "repetition", "task": "denoising", **PLAIN}, "does not read"),
    ],
)
def test_a_mistake_is_named_before_any_work(corpus, keys, message):
    with pytest.raises(InputError, match=message):
        RecipeObjectives(make_task(tiny_recipe(corpus, "unused", **keys), corpus))


@pytest.mark.slow
@pytest.mark.parametrize("zero", [0, 1, 2, 3])
def test_it_is_sharded_and_resumed_like_the_papers(shared_ray, corpus, tmp_path, zero):
    keys = PLUS | {"dropout": 0, "batch": 3, "steps": 4, "checkpoint_every": 2, "micro_batch": 1}
    train_all([tiny_recipe(corpus, tmp_path / "whole", **keys)], 1, tmp_path)
    killed_after(tmp_path / "whole", tmp_path / "resumed", 2)
    names = ("sharded", "resumed")
    train_all([tiny_recipe(corpus, tmp_path / n, zero=zero, workers=2, **keys) for n in names], 2, tmp_path)
    for name in names:
        for term in ("loss", "loss_repetition", "order_logit", "val_loss_repetition", "val_loss_similarity"):
            assert losses(tmp_path / name, term) == pytest.approx(losses(tmp_path / "whole", term), rel=1e-3)
