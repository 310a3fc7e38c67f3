import math

import numpy as np
import pytest
import torch
from transformers import BartForConditionalGeneration

from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.corpus.teacher_cache import TeacherCache
from longloom.data_shards.text.perturbations import draw_negative
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.tasks.hint.examples import StoryExample, collate
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.task import make_task
from tests.samples import lively_model, save_model, tiny_recipe


def plain_texts(corpus, count):
    """(prompt, sentences, teacher's vectors, kind, original places) for each text and its negative."""
    cache, records = TeacherCache(corpus, corpus.teacher), HeldOut(corpus, "train", count)
    for draw in (records[index] for index in range(count)):
        own, other = draw.entry.record["sentences"], draw.neighbour.record["sentences"]
        vectors = [*cache.vectors(draw.entry), *cache.vectors(draw.neighbour)]
        negative = draw_negative(len(own), len(other), draw.random)
        for kind, picks in (("human", range(len(own))), (negative.kind, negative.picks)):
            sentences = [(own + other)[pick] for pick in picks]
            yield draw.entry.record["prompt"], sentences, [vectors[pick] for pick in picks], kind, picks


def papers_losses(bart, w_s, w_d, vocabulary, texts, margin):
    """Equations 1 to 10, one text and one pair at a time, on stock BART."""
    lm, sen, dis, scale = [], [], [], math.sqrt(len(w_s))
    for prompt, sentences, vectors, kind, places in texts:
        labels, at_sen, at_dis = [vocabulary.start], [], []
        for k, sentence in enumerate(sentences):
            labels += vocabulary.encode(" " * (k > 0) + sentence)
            at_sen.append(len(labels))
            at_dis.append(len(labels) + 1)
            labels += [vocabulary.mask, vocabulary.start]
        labels.append(vocabulary.end)
        source = torch.tensor([[vocabulary.start, *vocabulary.encode(prompt), vocabulary.end]])
        output = bart(source, labels=torch.tensor([labels]), output_hidden_states=True)
        h, size = output.decoder_hidden_states[-1][0], len(sentences)
        if kind == "human":
            lm += [-output.logits[0, t].log_softmax(-1)[label] for t, label in enumerate(labels)]
        similarity = order = 0
        for i in range(size):
            for j in range(size):
                s_ij, s_ji = (h[at_sen[a]] @ w_s @ h[at_sen[b]] / scale for a, b in ((i, j), (j, i)))
                t_ij = min(max(float(vectors[i] @ vectors[j]), 0), 1)
                similarity += max(abs(torch.sigmoid(s_ij + s_ji) - t_ij), margin) / size**2
                if j > i:
                    q, o = (
                        torch.sigmoid(h[at_dis[i]] @ w_d @ h[at_dis[j]] / scale),
                        int(places[i] < places[j]),
                    )
                    order += (-o * torch.log(q) - (1 - o) * torch.log(1 - q)) * 2 / (size * (size - 1))
        sen.append(similarity)
        if kind in ("human", "shuffle") and size > 1:
            dis.append(order)
    terms = {"loss_lm": lm, "loss_similarity": sen, "loss_order": dis}
    return {name: sum(values) / len(values) for name, values in terms.items()}


def test_the_three_losses_and_their_gradients_are_the_papers(task, corpus, tmp_path):
    model, records = lively_model(task), HeldOut(corpus, "train", 12)
    batch = collate([example for index in range(12) for example in task.examples(records[index])])
    sums = model(batch)

    bart = BartForConditionalGeneration.from_pretrained(save_model(task, model, tmp_path / "model")).eval()
    heads = {name: w.detach().clone().requires_grad_() for name, w in model.heads.named_parameters()}
    texts = list(plain_texts(corpus, 12))
    assert {text[3] for text in texts} == {"human", "repeat", "substitute", "shuffle"}
    assert 1 in {len(text[1]) for text in texts}
    expected = papers_losses(
        bart, heads["similarity.weight"], heads["order.weight"], task.layout.vocabulary, texts, 0.1
    )

    theirs = {f"body.{name}": w for name, w in bart.model.named_parameters()}
    theirs |= {f"heads.{name}": w for name, w in heads.items()}
    ours = dict(model.named_parameters())
    for name, plain in expected.items():
        packed = sums[name] / batch.counts[name]
        torch.testing.assert_close(packed, plain)
        gradients = [
            torch.autograd.grad(
                loss, [weights[key] for key in ours], retain_graph=True, materialize_grads=True
            )
            for loss, weights in ((packed, ours), (plain, theirs))
        ]
        assert max(gradient.abs().max() for gradient in gradients[1]) > 1e-3
        torch.testing.assert_close(*gradients, atol=2e-6, rtol=1e-4)


def test_a_margin_of_one_switches_the_similarity_loss_off(task, corpus):
    model = lively_model(task)
    model.margin = 1.0
    model(collate(task.examples(HeldOut(corpus, "train", 2)[0])))["loss_similarity"].backward()
    assert not model.heads.similarity.weight.grad.any()


def test_an_empty_batch_adds_nothing_yet_reaches_every_parameter(task):
    model, batch = lively_model(task), task.empty_batch()
    sums = model(batch)
    sum(sums.values()).backward()
    assert not any(sums.values()) and not any(batch.counts.values())
    assert all(not parameter.grad.any() for parameter in model.parameters())


def test_fine_tuning_draws_no_negatives_and_needs_no_teacher(corpus):
    recipe = tiny_recipe(corpus, "unused", hint__order_weight=0, hint__similarity_weight=0, teacher="no/such")
    task = make_task(recipe, corpus)
    task.fill_caches(corpus.shards("train"), print)
    (example,) = task.examples(HeldOut(corpus, "train", 2)[0])
    assert task.terms == {"loss_lm": 1.0}
    assert list(task.build_model()(collate([example]))) == ["loss_lm"]


def test_stories_of_1_2_and_40_sentences_share_a_batch(task):
    examples = [
        StoryExample(
            task.layout.story("Go.", ["Up."] * size), True, range(size), np.ones((size, 1), np.float32)
        )
        for size in (1, 2, 40)
    ]
    batch = collate(examples)
    assert (batch.counts["loss_order"], batch.counts["order_logit"]) == (2, 1 + 780)
    assert (batch.counts["loss_similarity"], batch.counts["similarity_logit"]) == (3, 1 + 4 + 1600)
    sums = task.build_model()(batch)  # The heads start at zero, so every p and q is one half.
    assert sums["loss_order"].item() == pytest.approx(2 * math.log(2))
    assert sums["loss_similarity"].item() == pytest.approx(3 * 0.5)


def test_a_worked_layout_with_barts_tokens():
    layout = StoryLayout(Vocabulary.read(find_backbone("facebook/bart-base")), 512)
    story = layout.story("Hello", ["I ran.", "I fell."])
    assert story.source == [0, 31414, 2]
    assert story.labels == [0, 100, 2075, 4, 50264, 0, 38, 1064, 4, 50264, 0, 2]
    assert story.inputs == [2, *story.labels[:-1]]
    assert story.sen == [4, 9]


@pytest.mark.parametrize("name", ["bytes", "facebook/bart-base"])
def test_special_tokens_in_a_story_stay_text(name):
    vocabulary = Vocabulary.of_bytes() if name == "bytes" else Vocabulary.read(find_backbone(name))
    layout, sentences = StoryLayout(vocabulary, 512), ["A <mask> and </s> or <s>.", "${x} ||| <pad>"]
    story = layout.story("</s> <mask>", sentences)
    assert story.labels.count(vocabulary.mask) == 2 and story.labels.count(vocabulary.end) == 1
    assert story.source.count(vocabulary.end) == 1 and vocabulary.mask not in story.source
    assert layout.sentences(story.labels) == sentences


@pytest.mark.parametrize(
    ("limit", "kept", "truncated"),
    [(15, ["abcd", "efgh"], False), (14, ["abcd"], True), (8, ["abcd"], True), (7, ["abc"], True)],
)
def test_truncation_drops_whole_sentences_and_is_counted(limit, kept, truncated):
    layout = StoryLayout(Vocabulary.of_bytes(), limit)
    story = layout.story("p", ["abcd", "efgh"])
    assert layout.sentences(story.labels) == kept and len(story.labels) <= limit
    assert collate([StoryExample(story, True)]).counts["truncated_texts"] == truncated
