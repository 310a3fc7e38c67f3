import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from transformers import BartForConditionalGeneration

import longloom
from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.teacher import load_teacher
from longloom.data_shards.text.perturbations import shuffled
from longloom.errors import InputError, RunError
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.eval.metrics import heads
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.examples import StoryExample, collate
from longloom.trainer.tasks.task import make_task, training_stream
from tests.samples import make_corpus, save_model, tiny_recipe


@pytest.fixture
def asked(exported, corpus):
    return StoryRequest(
        task="hint",
        model=exported,
        step=1,
        corpus=corpus,
        split="test",
        limit=None,
        metrics=["ppl"],
        sampling=Sampling(max_tokens=40),
        teacher=corpus.teacher,
        precision="fp32",
    )


@pytest.mark.parametrize("batch", [1, 32])
def test_perplexity_is_a_hand_computation_at_any_batch_size(asked, task, batch):
    bart, loss, tokens = BartForConditionalGeneration.from_pretrained(asked.model).eval(), 0.0, 0
    vocabulary = task.layout.vocabulary
    for record in asked.corpus.records("test"):
        story = task.layout.story(record["prompt"], record["sentences"])
        log_p = (
            bart(torch.tensor([story.source]), labels=torch.tensor([story.labels])).logits[0].log_softmax(-1)
        )
        for position, label in enumerate(story.labels):
            if position == 0 or label not in (vocabulary.mask, vocabulary.start):
                loss -= log_p[position, label].item()
        tokens += len(" ".join(record["sentences"])) + 2  # A token a byte, and the first and end tokens.
    findings = evaluate_here(replace(asked, batch=batch))
    assert findings.counts["scored_tokens"] == tokens
    assert findings.metrics["ppl"] == pytest.approx(math.exp(loss / tokens), rel=1e-5)


def test_score_gives_the_same_figures_from_the_saved_stories(asked, cli, tmp_path):
    findings = evaluate_here(replace(asked, metrics=["b-1", "b-2", "lr-2", "sr-1", "d-4"]))
    findings.write_samples(tmp_path / "stories.jsonl")
    scored = cli("score", tmp_path / "stories.jsonl", "--metrics", ",".join(findings.metrics), "--json").json
    assert (
        scored["metrics"] == pytest.approx(findings.metrics) and scored["signatures"] == findings.signatures
    )
    assert len(findings.samples) == 9


def plain_auc(scores, labels):
    right, wrong = scores[labels == 1], scores[labels == 0]
    return np.mean([(a > b) + (a == b) / 2 for a in right for b in wrong])


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=20))
def test_auc_is_the_share_of_pairs_in_the_right_order(points):
    scored = np.array([*points, (2, True), (3, False)], dtype=float).T
    assert heads.auc_rows([scored]) == [[pytest.approx(plain_auc(*scored), abs=1e-9), 1]]


@torch.no_grad()
def test_the_heads_are_judged_on_the_outputs_and_targets_that_training_uses(asked):
    teller, records = longloom.load(asked.model), HeldOut(asked.corpus, "test", None)
    examples = []
    for draw in (records[index] for index in range(len(records))):
        prompt, sentences = draw.entry.record["prompt"], draw.entry.record["sentences"]
        vectors = load_teacher(asked.teacher).embed(sentences)
        examples.append(StoryExample(teller.layout.story(prompt, sentences), True, vectors=vectors))
        if len(sentences) > 1:
            picks = shuffled(len(sentences), draw.random)
            examples.append(
                StoryExample(teller.layout.story(prompt, [sentences[p] for p in picks]), False, picks)
            )
    batch = collate(examples)
    states, alike, order = teller.model.body(batch.source, batch.target), batch.similarity, batch.order
    s = teller.model.heads.similarity(states[alike.rows])
    p, distinct = (s + s.T).sigmoid()[alike.i, alike.j], alike.i < alike.j
    logits = teller.model.heads.order(states[order.rows])[order.i, order.j]

    findings = evaluate_here(replace(asked, metrics=["similarity-r", "order-auc"]))
    assert findings.metrics["similarity-r"] == pytest.approx(
        pearsonr(p[distinct], alike.targets[distinct])[0], abs=1e-3
    )
    assert findings.metrics["order-auc"] == pytest.approx(plain_auc(logits.numpy(), order.targets.numpy()))
    assert all(low < findings.metrics[name] < high for name, (low, high) in findings.intervals.items())


def test_a_model_that_was_replaced_is_not_scored_under_the_old_step(asked):
    with pytest.raises(RunError, match="no longer the model of step 7"):
        evaluate_here(replace(asked, step=7))


def test_bf16_scores_and_writes_and_is_named_in_the_signature(asked):
    exact, rounded = (
        evaluate_here(replace(asked, metrics=["ppl", "d-4"], precision=p)) for p in ("fp32", "bf16")
    )
    assert 0 < abs(rounded.metrics["ppl"] / exact.metrics["ppl"] - 1) < 0.02
    assert rounded.signatures["ppl"] != exact.signatures["ppl"]
    assert any(story["text"] for story in rounded.samples)


def test_int8_scores_near_fp32_and_is_named_in_the_signature(asked):
    exact, rounded = (replace(asked, metrics=["ppl", "d-4"], precision=name) for name in ("fp32", "int8"))
    rounded.check()
    exact, rounded = (evaluate_here(request) for request in (exact, rounded))
    assert 1e-6 < abs(rounded.metrics["ppl"] / exact.metrics["ppl"] - 1) < 0.03
    assert "precision:int8" in rounded.signatures["ppl"]
    with pytest.raises(InputError, match="int8 is for CPUs"):
        replace(asked, precision="int8", device="cuda").check()


def test_the_order_head_learns_an_order_that_can_be_learnt(asked, tmp_path):
    chance = np.random.default_rng(0)
    ranked = ["aa", "bb", "cc", "dd", "ee", "ff"]
    texts = [
        {"prompt": "Go", "sentences": sorted(chance.choice(ranked, 4, replace=False))} for _ in range(120)
    ]
    toy = make_corpus(tmp_path / "corpus", texts[:80], test=texts[80:])
    recipe = tiny_recipe(toy, "unused", hint__similarity_weight=0, dropout=0, batch=8, random_model__layers=1)
    task, stream = make_task(recipe, toy), training_stream(recipe, toy)
    model = task.build_model()
    adam = torch.optim.Adam(model.parameters(), 5e-3)
    for step in range(1, 201):
        (batch,) = task.micro_batches(stream.draws(step))
        sums = model(batch)
        adam.zero_grad()
        sum(sums[name] / batch.counts[name] for name in ("loss_lm", "loss_order")).backward()
        adam.step()
    trained = replace(
        asked, model=save_model(task, model, tmp_path / "model"), corpus=toy, metrics=["order-auc"]
    )
    assert evaluate_here(trained).metrics["order-auc"] > 0.8
