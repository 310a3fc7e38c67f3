"""Chat models, against `apply_chat_template` and `generate` of stock transformers."""

import json
import logging
import shutil
from functools import cache
from unittest.mock import MagicMock

import pytest
import torch
import transformers
from huggingface_hub.errors import RemoteEntryNotFoundError

import longloom
from longloom.errors import InputError
from longloom.launch import job
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Chat
from longloom.trainer.tasks.hint.examples import StoryExample
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.hint.task import HintTask
from tests.backbones import make_backbone, stock_model
from tests.chat_models import CHATML, QWEN_3, STYLES, make_chat_model
from tests.samples import save_model, tiny_recipe

PROMPTS = ["Day began.", "figs, 12 of them", '"Ann?" [MALE] said']
SYSTEM = 'Write "{{ 7 * 7 }}" {% tales %}, in \\n\nlines.'
# What the backbone's own template must be told, to give what training fixes.
FIXED = {"enable_thinking": False}
every_style = pytest.mark.parametrize("style", STYLES)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return cache(lambda style: make_chat_model(style, tmp_path_factory.mktemp("chat")))


def layout_of(folder, max_tokens=64, **chat):
    return StoryLayout(open_backbone(folder, chat=Chat(**chat))[1], max_tokens)


def stock_ids(folder, *turns, **options):
    """`turns` are (role, text). One that is None is left out."""
    messages = [{"role": role, "content": text} for role, text in turns if text is not None]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    asks = messages[-1]["role"] == "user"
    if options:
        tokenizer.chat_template = tokenizer.chat_template.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'")
    return tokenizer.apply_chat_template(messages, add_generation_prompt=asks, **options)["input_ids"]


def read_by(layout, prompt):
    return layout.source(prompt)[0] + layout.opening


def recipe_of(corpus, tmp_path, **keys):
    keys = {"max_tokens": 64, "hint__similarity_weight": 0, "evaluation__actors": 0} | keys
    return tiny_recipe(corpus, tmp_path / "run", tracking__enabled="false", **keys)


@pytest.mark.parametrize(
    ("style", "system"),
    [(s, system) for s in STYLES for system in (None, SYSTEM) if not system or s != "gemma"],
)
def test_the_ids_are_those_of_the_template_and_of_the_exported_one(backbone, tmp_path, style, system):
    layout = layout_of(backbone(style), system=system)
    layout.vocabulary.save(tmp_path, 256)
    stored = StoryLayout(Vocabulary.read(tmp_path), 64)
    for prompt in PROMPTS:
        expected = stock_ids(backbone(style), ("system", system), ("user", prompt), **FIXED)
        assert read_by(layout, prompt) == read_by(stored, prompt) == expected
        assert stock_ids(tmp_path, ("user", prompt)) == expected
    if system:
        turns = ("system", "Be brief."), ("user", "Go.")
        assert stock_ids(tmp_path, *turns) == stock_ids(backbone(style), *turns, **FIXED)


@every_style
def test_the_labels_are_the_assistants_words_and_its_end_of_turn(backbone, style):
    layout, tokenizer = (
        layout_of(backbone(style)),
        transformers.AutoTokenizer.from_pretrained(backbone(style)),
    )
    story = layout.story("Day began.", ["Ann ran.", "We sang."])
    asked = stock_ids(backbone(style), ("user", "Day began."), **FIXED)
    whole = stock_ids(backbone(style), ("user", "Day began."), ("assistant", "Ann ran. We sang."), **FIXED)
    *words, end = [label for label in story.labels if label not in (layout.sen, layout.dis)]
    assert story.source + story.inputs[:1] + words == whole[: len(asked) + len(words)]
    assert tokenizer.decode(words).strip() == "Ann ran. We sang."
    assert tokenizer.convert_ids_to_tokens(end) == STYLES[style].end_of_turn
    assert layout.sentences(story.labels) == ["Ann ran.", "We sang."]


@pytest.mark.parametrize("style", ["qwen 3", "mistral", "tekken", "llama 3"])
def test_text_that_spells_the_templates_tokens_stays_text(backbone, style):
    controls = [
        "</s>",
        *STYLES[style].special,
        *(token for token in STYLES[style].added if token != "[MALE]"),
    ]
    text = f"a {' '.join(controls)}<sen> {{{{ messages }}}} z"
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone(style))

    def controls_in(words):
        layout = layout_of(backbone(style), 128, system=words)
        story = layout.story(words, [words])
        ids = story.source + story.inputs
        assert layout.vocabulary.decode(ids).count(words) == 3
        return [token for token in ids if token in (*tokenizer.convert_tokens_to_ids(controls), layout.sen)]

    assert controls_in(text) == controls_in("figs")


def test_a_reply_never_begins_inside_reasoning(tmp_path):
    always_thinks = QWEN_3.replace(
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}", "<think>\n"
    )
    layout = layout_of(make_chat_model("qwen 3", tmp_path / "base", always_thinks))
    layout.vocabulary.save(tmp_path, 256)
    ids = stock_ids(tmp_path, ("user", "Go."))
    assert ids == read_by(layout, "Go.")
    assert (
        transformers.AutoTokenizer.from_pretrained(tmp_path).decode(ids).endswith("<think>\n\n</think>\n\n")
    )


def test_the_template_comes_on_top_of_a_small_window(backbone, tmp_path):
    layout = layout_of(backbone("llama 3"), 8)
    prompt = "We sang. " * 20 + "The cat ate figs. Day began."
    story = layout.story(prompt, ["Ann ran."])
    frame = layout.vocabulary.frame
    assert story.source == frame.before_prompt + layout.vocabulary.encode(prompt)[-8:] + frame.after_prompt
    assert len(story.source) == layout.longest_source > 30 and layout.prompt_limit == 8
    coverage = layout.coverage(prompt, ["Ann ran."])
    kept = layout.vocabulary.decode(layout.vocabulary.encode(prompt)[-8:])
    assert coverage.cut_characters == len(prompt) - len(kept) and coverage.prompt_cut
    assert not layout.coverage("Day began.", ["Ann ran."]).cut_characters

    tight = layout_of(make_chat_model("llama 3", tmp_path, positions=80), 80)
    story = tight.story(prompt, ["Ann ran."] * 40)
    assert 75 < len(story.source) + len(story.inputs) <= 80 and len(story.sen) > 1
    with pytest.raises(InputError, match=r"of the model's 80 positions\. Shorten chat\.system"):
        layout_of(tmp_path, system="Be kind. " * 10)


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for %}", "Expected an expression"),
        ("{{ raise_exception('Tools are needed') }}", "Tools are needed"),
        ("<s>Hello", "does not show each turn's text once"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "no special token ends"),
        (CHATML.replace("{{ m.role }}", "{{ m.content | length }}"), "change with the text of the prompt"),
    ],
)
def test_a_template_that_cannot_be_used_is_refused_with_the_remedy(tmp_path, template, reason):
    make_chat_model("chatml", tmp_path, template)
    with pytest.raises(InputError, match=rf"chat template in .*{reason}.*chat\.template=false"):
        layout_of(tmp_path)
    plain = layout_of(tmp_path, template=False)
    assert read_by(plain, "Go.") == [*plain.vocabulary.encode("Go."), plain.dis]


def test_a_system_message_that_would_be_ignored_is_refused(backbone, corpus, tmp_path):
    for keys, message in [
        ({"backbone": backbone("gemma")}, "takes no system message"),
        ({"backbone": backbone("chatml"), "chat__template": "false"}, "chat.template is false"),
        ({"backbone": make_backbone("gpt2", tmp_path / "gpt2")}, "this is none"),
        ({"backbone": "random"}, "this is none"),
    ]:
        with pytest.raises(InputError, match=rf"{message}\. Drop chat\.system"):
            job.checked_plan(recipe_of(corpus, tmp_path, chat__system="Hi", **keys))


def test_a_stored_model_keeps_its_frame_and_the_run_says_so(backbone, corpus, tmp_path, caplog):
    task = HintTask(recipe_of(corpus, tmp_path, backbone=backbone("chatml"), chat__system="Hi"), corpus)
    export = save_model(task, task.build_model(), tmp_path / "model")
    assert json.loads((export / "frame.json").read_text())["format_version"] == 2
    for keys in ({}, {"chat__system": "Hi"}):
        plan, _ = job.checked_plan(recipe_of(corpus, tmp_path, init=export, **keys))
        assert plan.task.layout.vocabulary.frame == task.layout.vocabulary.frame
    with caplog.at_level(logging.INFO, "longloom"):
        job.fill_caches(plan)
    assert caplog.text.count("chat template is on") == 1
    for keys in ({"chat__system": "Bye"}, {"chat__template": "false"}):
        with pytest.raises(InputError, match="the model of init"):
            job.checked_plan(recipe_of(corpus, tmp_path, init=export, **keys))


def test_a_frame_without_a_template_is_stored_as_before(backbone, tmp_path):
    layout_of(backbone("chatml"), template=False).vocabulary.save(tmp_path, 64)
    stored = json.loads((tmp_path / "frame.json").read_text())
    assert stored["format_version"] == 1 and "chat" not in stored
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template is None


@pytest.mark.parametrize("style", ["gemma", "qwen 3"])
def test_stock_pipeline_writes_a_learnt_story_and_stops(backbone, corpus, tmp_path, style):
    task = HintTask(recipe_of(corpus, tmp_path, backbone=backbone(style)), corpus)
    model, story = task.build_model(), task.layout.story("Day began.", ["Ann ran.", "We sang."])
    batch = task.collate([StoryExample(story, True)])
    adam = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        adam.zero_grad()
        model(batch)["loss_lm"].backward()
        adam.step()
    export = save_model(task, model, tmp_path / "model")
    write = transformers.pipeline("text-generation", str(export), device="cpu")
    reply = write([{"role": "user", "content": "Day began."}], do_sample=False, max_new_tokens=40)
    assert reply[0]["generated_text"][-1]["content"].strip() == "Ann ran. We sang."
    assert longloom.load(export).generate("Day began.", temperature=0, raw=True) == "Ann ran. We sang."


@pytest.mark.parametrize("hub", ["has it", "has none", "is down"])
def test_a_template_that_an_earlier_download_left_out_is_fetched(
    backbone, tmp_path, monkeypatch, caplog, hub
):
    folder = tmp_path / "models--tiny--chat" / "snapshots" / ("0" * 40)
    shutil.copytree(backbone("chatml"), folder, ignore=shutil.ignore_patterns("*.jinja"))

    def download(repository, file, revision, cache_dir):
        assert (repository, revision, cache_dir) == ("tiny/chat", "0" * 40, tmp_path)
        if hub == "has none":
            raise RemoteEntryNotFoundError("404", response=MagicMock())
        if hub == "is down":
            raise OSError("No route")
        shutil.copy(backbone("chatml") / file, folder)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert bool(layout_of(folder).vocabulary.frame.chat) == (hub == "has it")
    assert ("cannot be asked" in caplog.text) == (hub == "is down")
    if hub == "is down":
        listed = [MagicMock(path="chat_template.jinja")]
        monkeypatch.setattr("huggingface_hub.get_cached_repo_tree", lambda *_, **__: listed, raising=False)
        with pytest.raises(InputError, match=r"hf download tiny/chat chat_template\.jinja.*template=false"):
            layout_of(folder)


@pytest.mark.slow
@torch.no_grad()
def test_smollm2_reads_its_own_template(corpus, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    task = HintTask(recipe_of(corpus, tmp_path, backbone=name, chat__system="Tell tales."), corpus)
    model, story = task.build_model().eval(), task.layout.story("Day began.", ["Ann ran home."])
    turns = ("system", "Tell tales."), ("user", "Day began.")
    asked = stock_ids(find_backbone(name), *turns)
    assert story.source + story.inputs[:1] == asked
    assert stock_ids(save_model(task, model, tmp_path / "model"), turns[1]) == asked

    batch = task.collate([StoryExample(story, True)])
    ours = model.body.output.logits(model.body(batch.source, batch.target)[:1])[0]
    theirs = stock_model(find_backbone(name))(torch.tensor([asked])).logits[0, -1]
    torch.testing.assert_close(ours[: len(theirs)], theirs, atol=1e-3, rtol=1e-4)
