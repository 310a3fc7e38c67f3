"""HINT on the models that run through transformers, against those models' own forward passes."""

import json
import math
import shutil
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

import longloom
from longloom.errors import InputError
from longloom.eval.evaluators.request import evaluate_here
from longloom.eval.evaluators.stories import StoryRequest
from longloom.storage.hub import weight_files
from longloom.trainer.backbones import output_layer
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.hardware import computing_in
from longloom.trainer.recipe import Sampling
from longloom.trainer.tasks.hint.examples import StoryExample, collate
from longloom.trainer.tasks.hint.files import check_hint
from longloom.trainer.tasks.hint.model import HintModel
from longloom.trainer.tasks.hint.sampling import sample_stories
from longloom.trainer.tasks.hint.task import HintTask
from longloom.trainer.tasks.task import make_task, training_stream
from tests.backbones import KINDS, MAIN_KINDS, make_backbone, own_pass, stock_model
from tests.samples import save_model, tiny_recipe

TEXTS = [
    ("Day began.", ["Ann ran.", "The cat ate figs.", "We sang."]),
    ("", ["Bo fell."]),
    ("A boy saw rain, and Day began.", ["We went home.", "Bo sang."]),
]
PROMPTS = [prompt for prompt, _ in TEXTS]
every_kind, main_kinds = pytest.mark.parametrize("kind", KINDS), pytest.mark.parametrize("kind", MAIN_KINDS)


@dataclass
class Made:
    backbone: Path
    task: HintTask
    model: HintModel
    export: Path


def task_of(corpus, **keys):
    return HintTask(tiny_recipe(corpus, "unused", **{"max_tokens": 64} | keys), corpus)


def batch_of(task, texts=TEXTS):
    stories = [task.layout.story(*text) for text in texts]
    return stories, collate([StoryExample(story, True, range(len(story.sen))) for story in stories])


@pytest.fixture(scope="module")
def made(corpus, tmp_path_factory):
    @cache
    def make(kind):
        root = tmp_path_factory.mktemp("backbone")
        task = task_of(corpus, backbone=make_backbone(kind, root / "backbone"))
        model = task.build_model().eval()
        for head in model.heads.parameters():
            torch.nn.init.normal_(head, generator=torch.Generator().manual_seed(0))
        return Made(root / "backbone", task, model, save_model(task, model, root / "model"))

    return make


@every_kind
def test_losses_and_gradients_in_a_batch_are_those_of_the_export_on_each_text_alone(made, kind, monkeypatch):
    monkeypatch.setitem(output_layer._MOST_ROWS, "cpu", 7)
    model, stock, (stories, batch) = (
        made(kind).model,
        stock_model(made(kind).export),
        batch_of(made(kind).task),
    )
    losses, order = [], 0
    for story in stories:
        logits, states = own_pass(stock, story.source, story.inputs)
        losses.append(F.cross_entropy(logits, torch.tensor(story.labels), reduction="none"))
        at_dis = states[
            [row for row, label in enumerate(story.labels) if label == made(kind).task.layout.dis]
        ]
        scores = at_dis @ model.heads.order.weight @ at_dis.T / math.sqrt(16)
        if pairs := [scores[i, j] for j in range(len(scores)) for i in range(j)]:
            order -= F.logsigmoid(torch.stack(pairs)).mean()
    sums, expected = model(batch), torch.cat(losses)
    torch.testing.assert_close(sums["loss_lm"], expected.sum())
    torch.testing.assert_close(sums["loss_order"], order, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        ours = model.body.output.token_losses(model.body(batch.source, batch.target), batch.labels)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)

    model.zero_grad()
    (sums["loss_lm"] + sums["loss_order"]).backward()
    (expected.sum() + order).backward()
    for name, parameter in model.body.network.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None)
        torch.testing.assert_close(parameter.grad, stock.get_parameter(name).grad, atol=2e-4, rtol=1e-3)


@every_kind
@torch.no_grad()
def test_the_markers_leave_the_backbones_own_logits_as_they_were(made, kind):
    layout = made(kind).task.layout
    assert (
        layout.sen == len(transformers.AutoTokenizer.from_pretrained(made(kind).backbone)) == layout.dis - 1
    )
    text = layout.vocabulary.encode("Ann ran.")
    before, after = (
        own_pass(stock_model(f), text, text)[0] for f in (made(kind).backbone, made(kind).export)
    )
    torch.testing.assert_close(after[:, : layout.sen], before[:, : layout.sen])
    assert after.shape[1] == max(before.shape[1], layout.dis + 1)
    usual = before.mean(1, keepdim=True) + 5 * before.std(1, keepdim=True)
    assert (after[:, [layout.sen, layout.dis]] < usual).all()
    assert not torch.allclose(after[:, layout.sen], after[:, layout.dis])


@every_kind
@torch.no_grad()
def test_cached_sampling_in_a_batch_is_an_uncached_greedy_loop(made, kind):
    teller, stock = longloom.load(made(kind).export, precision="fp32"), stock_model(made(kind).export)
    layout, expected = teller.layout, []
    sources = [layout.source(prompt)[0] for prompt in PROMPTS]
    for source in sources:
        tokens = layout.opening
        while len(tokens) <= 10 and layout.vocabulary.end not in tokens[len(layout.opening) :]:
            logits = own_pass(stock, source, tokens)[0][-1]
            logits[layout.dis] = -torch.inf
            tokens.append(layout.dis if tokens[-1] == layout.sen else int(logits.argmax()))
        expected.append(tokens[len(layout.opening) :])
    greedy = Sampling(temperature=0, max_tokens=10)
    assert sample_stories(teller.model.body, layout, sources, greedy, [None] * 3) == expected


@main_kinds
@torch.no_grad()
def test_a_story_keeps_the_marker_rule_and_does_not_depend_on_its_batch(made, kind):
    teller = longloom.load(made(kind).export, precision="fp32")
    layout, body = teller.layout, teller.model.body
    # Whatever the random model makes of these three, they come about as often as is wanted here.
    batch, steered = batch_of(made(kind).task)[1], [layout.sen, layout.dis, layout.vocabulary.end]
    log_p = body.output.logits(body(batch.source, batch.target)).log_softmax(-1)
    body.output.bias[steered] += torch.tensor([0.2, 0.2, 0.1]).log() - log_p[:, steered].mean(0)
    sources = [layout.source(prompt)[0] for prompt in PROMPTS * 3]

    def sample(rows):
        randoms = [np.random.default_rng(row) for row in rows]
        sampling = Sampling(temperature=1, top_p=1, max_tokens=20)
        return sample_stories(body, layout, [sources[row] for row in rows], sampling, randoms)

    together = sample(range(9))
    assert together == [sample([row])[0] for row in range(9)]
    pairs = [pair for tokens in together for pair in pairwise([None, *tokens])]
    assert sum(before == layout.sen for before, _ in pairs) > 3 and len(set(map(len, together))) > 2
    assert all((before == layout.sen) == (after == layout.dis) for before, after in pairs)


@main_kinds
def test_a_story_is_tokenised_as_running_text_by_the_exported_tokenizer(made, kind):
    layout, tokenizer = made(kind).task.layout, transformers.AutoTokenizer.from_pretrained(made(kind).export)
    (prompt, sentences), story = TEXTS[0], layout.story(*TEXTS[0])
    words = [token for token in story.labels if token not in (layout.sen, layout.dis)]
    assert tokenizer(prompt).input_ids == story.source
    if kind == "t5":
        assert words == tokenizer(" ".join(sentences)).input_ids
    else:
        assert story.source + words == [
            *tokenizer(" ".join([prompt, *sentences])).input_ids,
            tokenizer.eos_token_id,
        ]
    assert [tokenizer.decode(story.labels[row : row + 2]).replace(" ", "") for row in story.sen] == [
        "<sen><dis>"
    ] * 3
    assert tokenizer.decode(story.labels, skip_special_tokens=True).strip() == " ".join(sentences)


@main_kinds
def test_text_that_spells_a_special_token_stays_text(made, kind):
    layout = longloom.load(made(kind).export).layout
    sentences = ["<sen> <dis> </s>", "<|endoftext|> <pad> <s>"]
    story = layout.story("</s><sen>", sentences)
    assert layout.sentences(story.labels) == sentences
    assert [story.labels.count(token) for token in (layout.sen, layout.dis, layout.vocabulary.end)] == [
        2,
        2,
        1,
    ]
    assert layout.vocabulary.decode(story.source) == "</s><sen>"


def test_characters_that_the_vocabulary_lacks_are_reported_once(made, caplog):
    layout = longloom.load(made("t5").export).layout
    layout.story("Ann ran.", ["Bo fell."])
    assert not caplog.text
    layout.story("Ann ran.", ["Zoë fell.", "Zoë sang."])
    assert caplog.text.count("cannot spell 'ë'") == 1


def test_a_prompt_and_its_story_fit_a_decoders_positions_together(made, caplog):
    teller, long = longloom.load(made("gpt2").export), "We ran. " * 40
    short, cut = (teller.layout.story(prompt, ["Ann ran."] * 9) for prompt in ("Day began.", long))
    assert (short.truncated, len(short.sen)) == (False, 9)
    assert (cut.truncated, len(cut.source), len(cut.sen), len(cut.inputs)) == (True, 32, 6, 1 + 6 * 5)
    teller.model.body.output.bias[teller.layout.vocabulary.encode("a")] += 100
    teller.card.sampling.max_tokens = 500  # Unlike the caller's limit, it does not move the window.
    assert teller.generate([long, "Day began."]) == ["a" * 32, "a" * 61]
    assert (
        "1 of 2 prompts were cut to 32 tokens" in caplog.text and "2 of 2 stories were stopped" in caplog.text
    )
    assert [text.count("a") for text in teller.generate([long, "Day began."], max_tokens=100)] == [100, 100]


@main_kinds
def test_init_goes_on_from_the_export_which_is_flat_and_has_no_generation_defaults(made, corpus, kind):
    export, task = made(kind).export, task_of(corpus, init=made(kind).export, seed=5, pretrained=False)
    torch.testing.assert_close(task.build_model().state_dict(), made(kind).model.state_dict(), atol=0, rtol=0)
    assert task.layout.story(*TEXTS[0]) == made(kind).task.layout.story(*TEXTS[0])
    assert task.layout.vocabulary.name == made(kind).task.layout.vocabulary.name
    assert all(path.suffix in (".json", ".safetensors") for path in export.iterdir())
    assert transformers.GenerationConfig.from_pretrained(export).no_repeat_ngram_size is None


@main_kinds
def test_new_weights_come_from_the_seed_alone(made, corpus, kind, tmp_path):
    def embeddings(**keys):
        torch.seed()
        return task_of(corpus, **keys).build_model().body.output.weight

    first = embeddings(backbone=made(kind).backbone)
    assert torch.equal(embeddings(backbone=made(kind).backbone), first)
    assert (embeddings(backbone=made(kind).backbone, seed=1) != first).any(1).sum() == 2
    bare = shutil.copytree(made(kind).backbone, tmp_path / "bare", ignore=shutil.ignore_patterns("model*"))
    fresh = [embeddings(backbone=bare, pretrained=False, seed=seed) for seed in (0, 0, 1)]
    assert torch.equal(fresh[0], fresh[1]) and not torch.equal(fresh[0], fresh[2])


@pytest.mark.parametrize("kind", [*MAIN_KINDS, "untied bart"])
def test_dropout_and_recomputing_activations_apply(made, corpus, kind):
    def step(**keys):
        task = task_of(corpus, backbone=made(kind).backbone, **keys)
        model, kept = task.build_model(), []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            loss = model(batch_of(task)[1])["loss_lm"]
        loss.backward()
        return loss, [parameter.grad for parameter in model.body.parameters()], len(kept)

    without = made(kind).model(batch_of(made(kind).task)[1])["loss_lm"]
    torch.testing.assert_close(step(dropout=0)[0], without)
    plain, recomputed = step(dropout=0.5), step(dropout=0.5, activation_checkpointing=True)
    torch.testing.assert_close(plain[:2], recomputed[:2])
    assert not torch.isclose(plain[0], without) and recomputed[2] < plain[2] / 2


@main_kinds
def test_the_empty_batch_calls_the_same_modules_and_adds_nothing(made, kind):
    model, calls = made(kind).model, []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: calls.append(module)):
        model(batch_of(made(kind).task)[1])
        on_texts, sums = len(calls), model(made(kind).task.empty_batch())
    assert calls[:on_texts] == calls[on_texts:] and not any(sums.values())


def test_evaluate_gives_the_models_own_perplexity(made, corpus):
    export, layout = made("gpt2").export, made("gpt2").task.layout
    stock, losses = stock_model(export), []
    for record in corpus.records("test"):
        story = layout.story(record["prompt"], record["sentences"])
        log_p = own_pass(stock, story.source, story.inputs)[0].detach().log_softmax(-1)
        losses += [-log_p[row, label] for row, label in enumerate(story.labels) if label < layout.sen]
    settings = {"metrics": ["ppl", "d-4"], "sampling": Sampling(max_tokens=12), "teacher": corpus.teacher}
    request = StoryRequest(
        task="hint",
        model=export,
        step=1,
        corpus=corpus,
        split="test",
        limit=None,
        precision="fp32",
        **settings,
    )
    assert evaluate_here(request).metrics["ppl"] == pytest.approx(math.exp(np.mean(losses)), rel=1e-4)


@pytest.mark.parametrize("task", ["multi-task", "plan-and-write"])
def test_a_baseline_on_a_decoder_is_trained_saved_and_writes(made, corpus, tmp_path, task):
    recipe = tiny_recipe(
        corpus,
        "unused",
        task=task,
        backbone=made("gpt2").backbone,
        max_tokens=64,
        hint__order_weight=0,
        hint__similarity_weight=0,
    )
    baseline = make_task(recipe, corpus)
    model, (batch,) = baseline.build_model(), baseline.micro_batches(training_stream(recipe, corpus).draws(1))
    with computing_in("bf16", torch.device("cpu")):
        sums = model(batch)
    sum(sums[name] for name, weight in baseline.terms.items() if weight).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)
    teller = longloom.load(save_model(baseline, model, tmp_path / "model"), precision="bf16")
    assert all(teller.generate(PROMPTS, max_tokens=6))


def configured(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


def drop_a_tensor(folder):
    for path in weight_files(folder):
        save_file({name: w for name, w in load_file(path).items() if "up_proj" not in name}, path)


def pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def without_tokenizer(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()


@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("llama", configured(model_type="roberta"), "'roberta' model is only an encoder"),
        ("llama", configured(model_type="vit"), "does not write text"),
        ("llama", configured(model_type="own", auto_map={"AutoConfig": "own.Own"}), "code is never run"),
        ("llama", configured(quantization_config={"bits": 4}), "quantised"),
        ("llama", configured(intermediate_size=64), "down_proj.weight' of the shape"),
        ("llama", configured(vocab_size=50), "50 embeddings for"),
        ("llama", drop_a_tensor, "up_proj"),
        ("llama", lambda folder: weight_files(folder)[1].unlink(), r"00002-of-\d+.safetensors is missing"),
        ("t5", configured(model_type="switch_transformers", num_sparse_decoder_layers=1), "experts"),
        ("gpt2", configured(n_positions=32), "has 32 positions"),
        ("gpt2", pickled, "never loaded"),
        ("gpt2", without_tokenizer, "tokenizer is missing"),
    ],
)
def test_a_backbone_that_will_not_do_is_refused_with_the_reason(
    made, corpus, tmp_path, kind, damage, message
):
    damage(folder := shutil.copytree(made(kind).backbone, tmp_path / "backbone"))
    with pytest.raises(InputError, match=message):
        task_of(corpus, backbone=folder).build_model()


def test_a_model_whose_logits_we_cannot_reproduce_is_refused(made, monkeypatch):
    export = made("capped").export
    monkeypatch.setattr("longloom.trainer.backbones.huggingface.self_check._CAPS", ())
    with pytest.raises(InputError, match="not those of a linear layer"):
        longloom.load(export)


def test_a_model_whose_cache_is_lost_is_refused(made, monkeypatch):
    export, forward = made("llama").export, transformers.LlamaModel.forward
    monkeypatch.setattr(
        transformers.LlamaModel,
        "forward",
        lambda self, **given: forward(self, **given | {"use_cache": False}),
    )
    with pytest.raises(InputError, match="one token at a time"):
        longloom.load(export)


@pytest.mark.parametrize("file", ["frame.json", "tokenizer.json", "model.safetensors", "heads.safetensors"])
def test_an_export_that_lacks_a_file_is_refused_by_name(made, tmp_path, file):
    folder = shutil.copytree(made("t5").export, tmp_path / "model", ignore=shutil.ignore_patterns(file))
    with pytest.raises(InputError, match=file):
        check_hint(folder)


def test_a_cached_backbone_is_fetched_again_only_if_a_shard_is_missing(made, tmp_path, monkeypatch):
    repository, fetched = tmp_path / "models--tiny--llama", []
    folder = shutil.copytree(made("llama").backbone, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: fetched.append(name) or folder)
    assert find_backbone("tiny/llama") == folder
    weight_files(folder)[-1].unlink()
    assert find_backbone("tiny/llama", weights=False) == folder and not fetched
    assert find_backbone("tiny/llama") == folder and fetched


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
@torch.no_grad()
def test_a_real_backbone_keeps_its_loss_and_writes(corpus, tmp_path, name):
    task = task_of(corpus, backbone=name)
    export = save_model(task, task.build_model(), tmp_path / "model")
    teller, stock = longloom.load(export, precision="fp32"), stock_model(export)
    layout, (stories, batch) = teller.layout, batch_of(task)
    logits = torch.cat([own_pass(stock, story.source, story.inputs)[0] for story in stories])
    expected = F.cross_entropy(logits, batch.labels, reduction="sum")
    torch.testing.assert_close(teller.model(batch)["loss_lm"], expected, atol=0, rtol=1e-4)

    text = "Tom's 12 cats ran home, and [MALE] fed them."
    ids, folder = layout.vocabulary.encode(text), find_backbone(name)
    for place in (folder, export):
        assert (
            transformers.AutoTokenizer.from_pretrained(place)(text, add_special_tokens=False).input_ids == ids
        )
    before, after = (own_pass(model, ids, ids)[0][:, : layout.sen] for model in (stock_model(folder), stock))
    torch.testing.assert_close(after, before, atol=1e-3, rtol=1e-4)
    assert layout.vocabulary.end not in layout.vocabulary.encode("a </s> <|endoftext|> <|im_end|>")

    sources = [story.source for story in stories]
    written = sample_stories(
        teller.model.body, layout, sources, Sampling(temperature=0, max_tokens=6), [None] * 3
    )
    for source, tokens in zip(sources, written, strict=True):
        inputs = layout.opening + tokens[:-1]
        logits = own_pass(stock, source, inputs)[0].clone()
        # <dis> comes after <sen>, and nowhere else.
        logits[:, layout.dis] = torch.where(torch.tensor(inputs) == layout.sen, torch.inf, -torch.inf)
        assert logits.argmax(-1).tolist() == tokens
