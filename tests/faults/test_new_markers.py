"""A pre-trained backbone is about as good with HINT's new markers as it was without them."""

import math
import re
from itertools import product

import pytest
import torch
import transformers
from torch.nn import functional as F

import longloom
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.examples import StoryExample, collate
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.task import make_task
from tests.backbones import MAIN_KINDS, make_backbone, own_pass, stock_model
from tests.samples import make_corpus, save_model, tiny_recipe

# Model-written, and none of those that the markers are fitted on.
STORIES = """
Nora wanted to grow tomatoes. She bought six small plants in May. Every morning she watered them before
work. By August the vines were heavy with fruit. She gave a basket to each of her neighbors.

Ben missed the bus on Monday. He decided to walk to school instead. Halfway there it started to rain. A
friend's mother saw him and stopped her car. He got to class just before the bell.

Our dog hated taking baths. He hid under the bed whenever he heard the water. One day I put his ball in the
tub. He jumped right in after it. Now we can hardly get him out.

Maria had a big exam on Friday. She studied in the library all week. On the day of the test she felt calm.
The questions were easier than she had expected. She got the best grade in her class.

The power went out during dinner. Dad found some candles in the kitchen drawer. We played cards at the table
for hours. When the lights came back on, nobody cheered. We turned them off and finished the game.

Sam saved his money for a new bike. He mowed lawns all summer long. At last he had enough to buy it. He rode
it home from the store with a huge smile. His parents were very proud of him.

Lily tried to bake a cake for her mother. She used salt instead of sugar by mistake. Her mother took one
bite and began to laugh. They threw the cake away. Then they went out for ice cream.

I lost my keys at the beach. I searched the sand for over an hour. A man with a metal detector walked by. He
found them in less than five minutes. I bought him lunch to say thank you.
"""
RECORDS = [
    {"prompt": prompt, "sentences": sentences}
    for prompt, *sentences in (
        re.findall(r"\S.*?\.", story.replace("\n", " ")) for story in STORIES.split("\n\n")
    )
]
DECODERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("stories"), RECORDS, test=RECORDS)


def task_of(corpus, backbone, **keys):
    return make_task(
        tiny_recipe(corpus, "unused", backbone=backbone, hint__similarity_weight=0, **keys), corpus
    )


@torch.no_grad()
def perplexity_without_markers(folder):
    """By transformers alone: of each story and the end token, after the prompt."""
    model, tokenizer, losses = stock_model(folder), transformers.AutoTokenizer.from_pretrained(folder), []
    for record in RECORDS:
        prompt, story = tokenizer(record["prompt"]).input_ids, " ".join(record["sentences"])
        if model.config.is_encoder_decoder:
            labels = tokenizer(story).input_ids
            inputs = [model.config.decoder_start_token_id, *labels[:-1]]
        else:
            if tokenizer.chat_template:
                turn = {"role": "user", "content": record["prompt"]}
                prompt = tokenizer.apply_chat_template([turn], add_generation_prompt=True)["input_ids"]
            space = "" if tokenizer.chat_template else " "
            labels = [*tokenizer(space + story).input_ids, tokenizer.eos_token_id]
            inputs = [prompt.pop(), *labels[:-1]]
        logits, _ = own_pass(model, prompt, inputs)
        losses += F.cross_entropy(logits, torch.tensor(labels), reduction="none").tolist()
    return math.exp(sum(losses) / len(losses)), len(losses)


@pytest.fixture(scope="module", params=[*DECODERS, "google-t5/t5-small"])
def untrained(request, stories, tmp_path_factory):
    """A backbone's name, its task, and the folder of its model at step 0."""
    task = task_of(stories, request.param, dropout=0, seed=1)
    return request.param, task, save_model(task, task.build_model(), tmp_path_factory.mktemp("step") / "0")


@pytest.mark.slow
def test_perplexity_at_step_0_is_within_a_fifth_of_that_without_markers(stories, untrained):
    name, _, model = untrained
    plain, tokens = perplexity_without_markers(find_backbone(name))
    settings = {"metrics": ["ppl"], "sampling": Sampling(), "teacher": stories.teacher, "precision": "fp32"}
    found = evaluate_here(
        StoryRequest(task="hint", model=model, step=1, corpus=stories, split="test", limit=None, **settings)
    )
    print(f"{name}: {found.metrics['ppl']:.1f} with markers, {plain:.1f} without")
    assert found.counts["scored_tokens"] == tokens and found.metrics["ppl"] < 1.2 * plain


@pytest.mark.slow
def test_a_few_steps_teach_the_markers_and_the_samples_are_prose(untrained):
    name, task, folder = untrained
    teller = longloom.load(folder, precision="fp32")
    model, layout = teller.model, task.layout
    examples = [StoryExample(layout.story(**record), True) for record in RECORDS]
    held_out = collate(examples[6:])

    @torch.no_grad()
    def marker_losses():
        losses = model.body.output.token_losses(model.body(held_out.source, held_out.target), held_out.labels)
        return torch.stack([losses[held_out.labels == marker].mean() for marker in (layout.sen, layout.dis)])

    before, adam = marker_losses(), torch.optim.Adam(model.body.parameters(), 3e-5, eps=1e-6)
    for example in examples[:6]:
        adam.zero_grad()
        model(collate([example]))["loss_lm"].backward()
        adam.step()
    after = marker_losses()
    written = teller.generate([record["prompt"] for record in RECORDS], max_tokens=24)
    print(f"{name}: the markers' losses went from {before} to {after}", *written, sep="\n")
    assert after.sum() < 0.9 * before.sum()
    words = " ".join(written).split()
    ordinary = [word for word in words if re.fullmatch(r"\W{0,2}(?:[^\W_]|['’-]){1,14}\W{0,3}", word)]
    assert len(ordinary) > 0.8 * len(words) > 40


@pytest.mark.parametrize("kind", MAIN_KINDS)
@torch.no_grad()
def test_the_markers_are_fitted_to_the_backbone_and_nothing_else_changes(
    stories, tmp_path, monkeypatch, kind
):
    from longloom.trainer.backbones.huggingface import new_embeddings

    task = task_of(stories, make_backbone(kind, tmp_path), max_tokens=64, dropout=0)
    texts = (text.split("|") for text in new_embeddings._STORIES)
    laid_out = [task.layout.story(prompt, sentences) for prompt, *sentences in texts]
    fitted = task.build_model()
    monkeypatch.setattr(new_embeddings, "_RATE", 0.0)
    blended = task.build_model()
    after, before = (
        sum(new_embeddings._loss(model.body, story.source, story.inputs) for story in laid_out)
        for model in (fitted, blended)
    )
    assert after < before
    for ours, theirs in zip(fitted.parameters(), blended.parameters(), strict=True):
        changed = {place[0] for place in (ours != theirs).nonzero().tolist()}
        assert changed in (set(), {task.layout.sen, task.layout.dis}) and ours.grad is None


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_the_markers_are_fitted_on_stories_laid_out_as_in_training(tmp_path, kind):
    from longloom.trainer.backbones.huggingface import new_embeddings

    _, vocabulary = open_backbone(make_backbone(kind, tmp_path))
    for max_tokens, text in product((8, 24, 64, 128), new_embeddings._STORIES):
        prompt, *sentences = text.split("|")
        story = StoryLayout(vocabulary, max_tokens).story(prompt, sentences)
        assert new_embeddings._laid_out(text, vocabulary, max_tokens) == (story.source, story.inputs)
