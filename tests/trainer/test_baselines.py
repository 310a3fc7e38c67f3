"""BART-MTL, BART-Post and Plan&Write, against stock transformers on one text at a time."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import BartForConditionalGeneration

from longloom.data_shards.corpus.stream import HeldOut
from longloom.data_shards.text.keywords import keywords
from longloom.errors import InputError
from longloom.trainer.run_folder import RunFolder
from longloom.trainer.tasks.hint.storyteller import Storyteller
from longloom.trainer.tasks.task import make_task, training_stream
from tests.backbones import MAIN_KINDS, make_backbone, own_pass, stock_model
from tests.samples import lively_model, losses, make_corpus, save_model, tiny_recipe
from tests.trainer.plain_loop import train_plainly
from tests.trainer.test_hint_losses import plain_texts
from tests.training import killed_after, train_all

EXTRAS = {"multi-task": "classifier", "plan-and-write": "planner"}
TASKS = [*EXTRAS, "denoising"]


def recipe_of(corpus, name, out="unused", **keys):
    keys = {"hint__order_weight": 0, "hint__similarity_weight": 0} | keys
    return tiny_recipe(corpus, out, task=name, **keys)


def task_of(corpus, name, checkpoint=None, **keys):
    return make_task(recipe_of(corpus, name, **keys), corpus, checkpoint)


def draws(corpus, count=12):
    records = HeldOut(corpus, "train", count)
    return [records[index] for index in range(count)]


def means(task, model, batches):
    sums = [model(batch) for batch in batches]
    return {
        name: sum(part[name] for part in sums) / sum(batch.counts[name] for batch in batches)
        for name in task.terms
    }


def stock_pass(bart, vocabulary, prompt, sentences):
    """The loss of each label, and the last state."""
    labels = [vocabulary.start]
    for k, sentence in enumerate(sentences):
        labels += [*vocabulary.encode(" " * (k > 0) + sentence), vocabulary.mask, vocabulary.start]
    labels = torch.tensor([*labels, vocabulary.end])
    source = torch.tensor([[vocabulary.start, *vocabulary.encode(prompt), vocabulary.end]])
    output = bart(source, labels=labels[None], output_hidden_states=True)
    return F.cross_entropy(output.logits[0], labels, reduction="none"), output.decoder_hidden_states[-1][
        0, -1
    ]


@pytest.fixture(scope="module")
def stored(corpus, tmp_path_factory):
    """For each task: itself, a model with lively weights, and that model's folder."""
    found = {}
    for name in TASKS:
        task = task_of(corpus, name, sampling__max_tokens=24)
        model = lively_model(task)
        if name == "plan-and-write":
            model.planner.output.bias[task.layout.sen] += 2  # So that a plan has several keywords.
        found[name] = task, model, save_model(task, model, tmp_path_factory.mktemp(name) / "model")
    return found


def test_the_classifier_reads_the_last_state_of_human_texts_and_hints_negatives(corpus, stored):
    task, model, folder = stored["multi-task"]
    bart, head = BartForConditionalGeneration.from_pretrained(folder), model.classifier
    lm, logits, classes = [], [], []
    for prompt, sentences, _, kind, _ in plain_texts(corpus, 12):
        token_losses, last = stock_pass(bart, task.layout.vocabulary, prompt, sentences)
        lm += [token_losses] * (kind == "human")
        logits.append(head.weight @ last + head.bias)
        classes.append(["human", "repeat", "substitute", "shuffle"].index(kind))
    assert set(classes) == {0, 1, 2, 3}
    logits, classes = torch.stack(logits), torch.tensor(classes)
    expected = {
        "loss_lm": torch.cat(lm).mean(),
        "loss_classifier": F.cross_entropy(logits, classes),
        "classifier_accuracy": (logits.argmax(-1) == classes).float().mean(),
    }
    found = means(task, model, task.micro_batches(draws(corpus)))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found["loss_classifier"], model.body.shared.weight),
        torch.autograd.grad(expected["loss_classifier"], bart.model.shared.weight),
    )
    assert task_of(corpus, "multi-task", baselines__classifier_weight=0.7).terms["loss_classifier"] == 0.7


def test_the_planner_learns_keywords_and_the_writer_reads_them(corpus, stored):
    task, model, folder = stored["plan-and-write"]
    writer, planner = (BartForConditionalGeneration.from_pretrained(folder) for _ in range(2))
    weights = load_file(folder / "planner.safetensors")
    planner.final_logits_bias[0] = weights.pop("output.bias")
    assert not planner.model.load_state_dict(weights, strict=False).unexpected_keys
    vocabulary, written, planned = task.layout.vocabulary, [], []
    for record in (draw.entry.record for draw in draws(corpus)):
        prompt, plan = record["prompt"], keywords(record["sentences"])
        planned.append(stock_pass(planner, vocabulary, prompt, plan)[0])
        written.append(stock_pass(writer, vocabulary, f"{' '.join(plan)} | {prompt}", record["sentences"])[0])
    found = means(task, model, task.micro_batches(draws(corpus)))
    expected = {"loss_lm": torch.cat(written).mean(), "loss_plan": torch.cat(planned).mean()}
    torch.testing.assert_close(found, expected)
    for term, other in (("loss_lm", model.planner), ("loss_plan", model.body)):
        reached = torch.autograd.grad(found[term], [*other.parameters()], allow_unused=True)
        assert all(gradient is None for gradient in reached)


def test_int8_rounds_the_planner_too(stored):
    teller = Storyteller.load(stored["plan-and-write"][2], precision="int8")
    assert teller.planner.model.body.output.rounded is not teller.model.body.output.rounded
    assert teller.planner.model.body.output.rounded and len(teller.generate(["Go."], max_tokens=9)) == 1


def test_a_story_follows_its_own_plan_whatever_the_batch(stored):
    _, model, folder = stored["plan-and-write"]
    teller, prompts = Storyteller.load(folder, device="cpu", precision="fp32"), ["Go.", "Go.", "", "We ran."]
    torch.testing.assert_close(teller.planner.model.body.state_dict(), model.planner.state_dict())
    torch.testing.assert_close(teller.model.body.state_dict(), model.body.state_dict())
    stories, sampling = teller.generate(prompts), teller.card.sampling
    assert stories == teller.generate(prompts, batch=1) != teller.generate(prompts, seed=1)
    assert stories[0] != stories[1]

    plans, writer = teller.plan(prompts, range(4), sampling), replace(teller.planner, model=teller.model)
    planned = [" ".join([*plan.sentences, "|", prompt]) for plan, prompt in zip(plans, prompts, strict=True)]
    assert max(len(plan.sentences) for plan in plans) > 1
    assert stories == writer.generate(planned, raw=True) != writer.generate(prompts)
    # The same planner, given the writer's random numbers.
    assert plans != teller.planner.sample(prompts, range(4), sampling)


def test_denoising_rebuilds_the_window_from_its_permuted_and_masked_sentences(tmp_path):
    window = ["A <mask>.", "Bb b.", "Cc.", "Dd dd d."]
    corpus = make_corpus(tmp_path, [{"prompt": window[0], "sentences": window[1:]}])
    plain, noisy = task_of(corpus, "denoising", baselines__masked_share=0), task_of(corpus, "denoising")
    stream, layout, orders = (
        training_stream(recipe_of(corpus, "denoising", batch=200), corpus),
        plain.layout,
        set(),
    )
    for draw, again in zip(stream.draws(1), stream.draws(1), strict=True):
        ((whole,), (masked,)) = plain.examples(draw), noisy.examples(again)
        assert whole.story.labels == masked.story.labels == layout.story("", window).labels
        text = layout.vocabulary.decode(whole.story.source)
        orders.add(order := tuple(sorted(window, key=text.index)))
        assert text == " ".join(order) and len(text) == 28
        assert layout.vocabulary.mask in masked.story.source
        rest, left = iter(text), layout.vocabulary.decode(masked.story.source)
        assert len(left) == 28 - 8 and all(character in rest for character in left)
    assert len(orders) == 24


def test_what_does_not_fit_is_in_neither_the_source_nor_the_plan(tmp_path):
    corpus = make_corpus(tmp_path, [{"prompt": "", "sentences": ["Red ox.", "Big yak.", "Too much zeal."]}])
    denoising = task_of(corpus, "denoising", max_tokens=24, baselines__masked_share=0)
    (batch,) = denoising.micro_batches(draws(corpus, 1))
    decode = denoising.layout.vocabulary.decode
    assert sorted(decode(batch.source.tokens.tolist())) == sorted("Red ox. Big yak.")
    assert batch.counts["truncated_texts"] == 1
    (batch,) = task_of(corpus, "plan-and-write", max_tokens=24).micro_batches(draws(corpus, 1))
    assert decode(batch.plan.labels.tolist()) == "ox yak" and batch.counts["truncated_texts"] == 1
    inserting = task_of(corpus, "denoising", max_tokens=24, baselines__mean_span=0.3)
    stream = training_stream(recipe_of(corpus, "denoising", batch=30), corpus)
    assert max(len(inserting.examples(draw)[0].story.source) for draw in stream.draws(1)) == 24


@pytest.mark.parametrize("name", TASKS)
def test_micro_batches_and_the_empty_batch_change_no_gradient(corpus, stored, name):
    task, model, _ = stored[name]
    trained, empty = [weight for weight in model.parameters() if weight.requires_grad], task.empty_batch()

    def gradient(micro_batch, *more):
        batches = task_of(corpus, name, micro_batch=micro_batch).micro_batches(draws(corpus, 5))
        assert len(batches) == -(-5 // micro_batch) and batches[0].counts.keys() == empty.counts.keys()
        found = means(task, model, [*batches, *more])
        return torch.autograd.grad(sum(task.terms[term] * found[term] for term in found), trained)

    torch.testing.assert_close(gradient(5), gradient(2, empty))
    sums = model(empty)
    assert not any(sums.values()) and not any(empty.counts.values())
    assert not any(part.any() for part in torch.autograd.grad(sum(sums.values()), trained))


@pytest.mark.parametrize("name", TASKS)
def test_an_export_resumes_whole_and_serves_as_any_story_model(corpus, stored, name):
    _, model, folder = stored[name]
    for task in (task_of(corpus, name, folder), task_of(corpus, name, init=folder)):
        torch.testing.assert_close(task.build_model().state_dict(), model.state_dict(), atol=0, rtol=0)
    for other in ("hint", *TASKS):
        body = task_of(corpus, other, init=folder).build_model().body
        torch.testing.assert_close(body.state_dict(), model.body.state_dict(), atol=0, rtol=0)
    assert Storyteller.load(folder, device="cpu").generate("Go.")


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_other_backbones_classify_and_plan_but_cannot_denoise(corpus, tmp_path, kind):
    keys = {"backbone": make_backbone(kind, tmp_path / kind), "max_tokens": 64}
    with pytest.raises(InputError, match="needs BART's <mask>"):
        task_of(corpus, "denoising", **keys)

    task = task_of(corpus, "multi-task", **keys)
    model = lively_model(task)
    stock = stock_model(save_model(task, model, tmp_path / "classifying"))
    texts = [text for draw in draws(corpus, 3) for text in task.examples(draw)]
    last = torch.stack([own_pass(stock, text.story.source, text.story.inputs)[1][-1] for text in texts])
    (batch,) = task.micro_batches(draws(corpus, 3))
    expected = F.cross_entropy(model.classifier(last), batch.classes, reduction="sum")
    torch.testing.assert_close(model(batch)["loss_classifier"], expected)

    task = task_of(corpus, "plan-and-write", **keys)
    model = lively_model(task)
    teller = Storyteller.load(save_model(task, model, tmp_path / "planning"), device="cpu", precision="fp32")
    (batch,) = task.micro_batches(draws(corpus, 3))
    torch.testing.assert_close(teller.planner.model(batch.plan)["loss_lm"], model(batch)["loss_plan"])
    prompts = ["Day began.", "We ran."]
    assert teller.generate(prompts, max_tokens=6) == teller.generate(prompts, max_tokens=6, batch=1)


def _narrowed(path):
    weights = {name: value[:1].clone() for name, value in load_file(path).items()}
    save_file(weights, path, metadata={"longloom-extra-weights": "1"})


@pytest.mark.parametrize("name", EXTRAS)
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (_narrowed, "does not belong"),
        (lambda path: shutil.copy(path.with_stem("heads"), path), "does not belong"),
        (lambda path: save_file(load_file(path), path, {"longloom-extra-weights": "2"}), "has version 2"),
    ],
)
def test_harmed_extra_weights_are_an_error(corpus, stored, tmp_path, name, harm, message):
    folder = shutil.copytree(stored[name][2], tmp_path / "model")
    harm(folder / f"{EXTRAS[name]}.safetensors")
    attempts = [
        lambda: task_of(corpus, name, folder).build_model(),
        lambda: task_of(corpus, name, init=folder).build_model(),
        *[lambda: Storyteller.load(folder, device="cpu")] * (name == "plan-and-write"),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=f"{EXTRAS[name]}.safetensors {message}"):
            attempt()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        *((name, {"hint__order_weight": 0.1}, "would ignore") for name in TASKS),
        ("denoising", {"hint__similarity_weight": 0.1}, "would ignore"),
        *(("denoising", {"baselines__mean_span": span}, "mean_span is") for span in (1e-9, 1e30)),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(corpus, name, keys, message):
    with pytest.raises(InputError, match=message):
        task_of(corpus, name, **keys)


def plain_losses(recipe, corpus):
    task = make_task(replace(recipe, micro_batch=None), corpus)
    model, stream = task.build_model(), training_stream(recipe, corpus)

    def loss_at(step):
        terms = means(task, model, task.micro_batches(stream.draws(step)))
        return sum(task.terms[name] * mean for name, mean in terms.items())

    return train_plainly(model, recipe, loss_at)


@pytest.mark.slow
def test_two_workers_at_stage_3_match_a_plain_loop_and_resume_exactly(shared_ray, corpus, tmp_path):
    # Three texts on two workers, one at a time: every step has an empty batch.
    keys = {"zero": 3, "batch": 3, "micro_batch": 1, "steps": 6, "checkpoint_every": 3, "validation_limit": 3}
    keys |= {"dropout": 0, "adam_epsilon": 1e-2, "lr": 0.02, "baselines__classifier_weight": 1}
    unbroken = [recipe_of(corpus, name, tmp_path / name, **keys) for name in TASKS]
    train_all(unbroken, 2, tmp_path)
    copies = [killed_after(tmp_path / name, tmp_path / f"resumed-{name}", 3) for name in TASKS]
    train_all([replace(r, out=str(copy)) for r, copy in zip(unbroken, copies, strict=True)], 2, tmp_path)
    for recipe, copy in zip(unbroken, copies, strict=True):
        assert losses(recipe.out) == pytest.approx(plain_losses(recipe, corpus), abs=1e-4)
        assert losses(copy) == losses(recipe.out)
        ours, theirs = (
            {
                file.stem: load_file(file)
                for file in RunFolder(run).checkpoints.folder(6).glob("*.safetensors")
            }
            for run in (copy, recipe.out)
        )
        assert EXTRAS.get(recipe.task, "model") in ours
        torch.testing.assert_close(ours, theirs, atol=0, rtol=0)
        assert isinstance(Storyteller.load(copy, device="cpu").generate("Go.", max_tokens=8), str)
