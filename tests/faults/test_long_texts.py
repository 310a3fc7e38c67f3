"""What does not fit the window: which part is kept, and what it costs to find that part."""

import random

import numpy as np
import pytest
from tokenizers import Tokenizer

import longloom
from longloom.data_shards.corpus.pieces import Pieces
from longloom.data_shards.corpus.stream import Draw, Entry
from longloom.data_shards.text.conventions import Conventions
from longloom.eval.judges import load_judge
from longloom.trainer.backbones.files import find_backbone
from longloom.trainer.backbones.loading import open_backbone
from longloom.trainer.backbones.vocabulary import Vocabulary
from longloom.trainer.recipe import Chat
from longloom.trainer.tasks.hint.layout import StoryLayout
from longloom.trainer.tasks.judge.examples import JudgeLayout
from longloom.trainer.tasks.task import make_task
from tests.backbones import MAIN_KINDS, make_backbone
from tests.judges import lively_judge
from tests.samples import lively_model, save_model, tiny_recipe, translation_task

START = "We ran. " * 40
ENDS = "The cat sang.", "A boy fell."
HUGE = "The cat ate figs and " * 100_000 + "fell."
MOST_CHARACTERS = 30_000
NO_OBJECTIVES = {"hint__order_weight": 0, "hint__similarity_weight": 0}


def draw_of(record):
    entry = Entry(record, None, 0)
    return Draw(entry, entry, np.random.default_rng(0))


def story_task(corpus, name, **keys):
    return make_task(tiny_recipe(corpus, "unused", task=name, max_tokens=64, **NO_OBJECTIVES | keys), corpus)


class Counting:
    """A tokenizer that notes the length of each text that it is given."""

    def __init__(self, tokenizer):
        self.tokenizer, self.lengths = tokenizer, []

    def encode(self, text, **options):
        self.lengths.append(len(text))
        return self.tokenizer.encode(text, **options)

    def __getattr__(self, name):
        return getattr(self.tokenizer, name)


def counted(owner):
    owner._tokenizer = Counting(owner._tokenizer)
    return owner._tokenizer.lengths


@pytest.mark.parametrize("kind", ["random", *MAIN_KINDS])
@pytest.mark.parametrize("name", ["hint", "multi-task", "plan-and-write"])
def test_training_reads_the_end_of_a_long_prompt(corpus, tmp_path, name, kind):
    task = story_task(corpus, name, backbone=kind if kind == "random" else make_backbone(kind, tmp_path))
    example = task.examples(draw_of({"prompt": START + ENDS[0], "sentences": ["Bo ate figs."]}))[0]
    source = example.story.source
    read = task.layout.vocabulary.decode(source).strip()
    assert read.endswith(f"We ran. {ENDS[0]}") and len(source) == task.layout.prompt_limit
    assert read.startswith("figs |") == (name == "plan-and-write")


@pytest.mark.parametrize("name", ["hint", "plan-and-write"])
def test_long_prompts_that_end_differently_give_different_stories(corpus, tmp_path, caplog, name):
    task = story_task(corpus, name)
    model = lively_model(task)
    for weight in model.body.decoder.parameters():
        weight.data *= 3
    teller = longloom.load(save_model(task, model, tmp_path / "model"), precision="fp32")

    def stories(prompt):
        return teller.generate([prompt] * 8, max_tokens=20)

    assert stories(START + ENDS[0]) != stories(START + ENDS[1])
    assert stories(START + ENDS[0]) == stories("Long ago. " + START + ENDS[0])
    assert "8 of 8 prompts were cut to 64 tokens" in caplog.text


def test_a_plan_that_runs_on_leaves_half_of_the_window_to_the_prompt():
    layout = StoryLayout(Vocabulary.of_bytes(), 22)
    for prompt, read in (("Go.", "cat cat cat cat  Go."), (START + "Go.", "cat cat cae ran. Go.")):
        source, is_cut = layout.source(prompt, ["cat"] * 30)
        assert is_cut and layout.vocabulary.decode(source) == read


def test_denoising_rebuilds_the_part_of_a_long_sentence_that_it_reads(corpus):
    task = story_task(corpus, "denoising", baselines__masked_share=0)
    (example,) = task.examples(draw_of({"prompt": "", "sentences": [ENDS[0] + START]}))
    for side in (example.story.source, example.story.labels):
        assert task.layout.vocabulary.decode(side).startswith(ENDS[0])


def test_a_judge_reads_the_text_however_long_its_prompt_is(corpus, tmp_path):
    task, _ = lively_judge(corpus, tmp_path / "judge", max_tokens=42)
    first, second = load_judge(tmp_path / "judge", "relatedness").scores([START] * 2, ENDS)
    assert abs(first - second) > 1e-4

    def read(prompt, text):
        return Vocabulary.of_bytes().decode(task.layout.read(prompt, text).tokens)

    assert read("a" * 99 + "b", "Go.") == "a" * 35 + "b Go."
    assert read("a" * 99 + "b", "c" + "d" * 99) == "a" * 19 + "b c" + "d" * 18
    assert read("Go.", "c" + "d" * 99) == "Go. c" + "d" * 35


@pytest.mark.parametrize("name", ["hint", "multi-task", "denoising", "plan-and-write"])
def test_training_tokenises_no_more_of_a_huge_text_than_the_window_needs(corpus, name):
    task = story_task(corpus, name)
    lengths = counted(task.layout.vocabulary)
    for sentences in ([HUGE, "We ran."], ["We ran.", HUGE], ["We ran."] * 100_000):
        lengths.clear()
        (batch,) = task.micro_batches([draw_of({"prompt": HUGE, "sentences": sentences})])
        assert batch.counts["truncated_texts"] and sum(lengths) < MOST_CHARACTERS


def test_generate_styles_and_tokenises_no_more_of_a_huge_prompt(exported, monkeypatch):
    teller, styled, apply = longloom.load(exported, precision="fp32"), [], Conventions.apply
    monkeypatch.setattr(Conventions, "apply", lambda self, text: styled.append(text) or apply(self, text))
    lengths = counted(teller.layout.vocabulary)
    (story,) = teller.write([HUGE], max_tokens=4)
    assert story.prompt_cut and max(sum(lengths), sum(map(len, styled))) < MOST_CHARACTERS


@pytest.mark.parametrize("aspect", ["relatedness", "order"])
def test_a_judge_tokenises_no_more_of_a_huge_text(corpus, tmp_path, aspect):
    layout = lively_judge(corpus, tmp_path / "judge", max_tokens=64)[0].layout
    lengths = counted(layout)
    record = {"prompt": HUGE, "sentences": [f"The cat ate {number} figs." for number in range(3000)]}
    other = Entry({"prompt": "", "sentences": ["A boy saw rain.", HUGE]}, None, 0)
    assert layout.read(HUGE, HUGE).truncated and sum(lengths) < MOST_CHARACTERS
    layout.pair(Draw(Entry(record, None, 0), other, np.random.default_rng(0)), aspect)
    assert sum(lengths) < 2 * MOST_CHARACTERS


def test_translation_tokenises_no_more_of_a_huge_sentence(parallel, monkeypatch):
    task, lengths, encode = translation_task(parallel, max_tokens=32), [], Pieces.encode
    source, target = "one red cat " * 150_000, "Katze rot eins " * 150_000
    expected = [task.pieces.encode(source[:999])[:32]], [task.pieces.encode(target[:999])[:30]]
    monkeypatch.setattr(Pieces, "encode", lambda self, text: lengths.append(len(text)) or encode(self, text))
    passage = task.example({"source": [source], "target": [target]}, np.random.default_rng(0)).passage
    assert (passage.source, passage.target) == expected and sum(lengths) < MOST_CHARACTERS


def mixed_text(chance):
    """Long words, runs of spaces and scripts without spaces make a token stand for few characters or many."""
    parts = [
        "the ",
        "Unbelievably ",
        "isn't ",
        "1234567 ",
        "猫が走った",
        "🙂",
        "\n",
        " " * 60,
        "-" * 70 + " ",
        "é",
    ]
    weights = [chance.random() ** 3 for _ in parts]
    return "".join(chance.choices(parts, weights, k=chance.choice([5, 300, 1500])))


@pytest.mark.parametrize(
    "name",
    ["facebook/bart-base", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"],
)
@pytest.mark.slow
def test_what_is_kept_has_the_tokens_of_the_whole_text(name):
    check_kept_tokens(open_backbone(find_backbone(name, weights=False), weights=False, chat=Chat(False))[1])


@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_what_is_kept_has_the_tokens_of_the_whole_text_in_small_vocabularies(tmp_path, kind):
    check_kept_tokens(open_backbone(make_backbone(kind, tmp_path))[1])


def check_kept_tokens(vocabulary):
    chance, frame = random.Random(0), vocabulary.frame
    for _ in range(30):
        layout, text = StoryLayout(vocabulary, chance.randint(8, 32)), mixed_text(chance)
        story = layout.story(text, [text])
        room = layout.max_tokens - len(frame.before_prompt) - len(frame.after_prompt)
        assert story.source == [*frame.before_prompt, *vocabulary.encode(text)[-room:], *frame.after_prompt]
        words = vocabulary.encode(frame.space * frame.decoder_only + text)
        assert story.inputs[len(frame.opening) : -2] == words[: layout.max_tokens - len(frame.opening) - 2]


def test_a_judge_keeps_the_tokens_that_its_tokenizer_would(tmp_path):
    Vocabulary.of_bytes().save(tmp_path, 40)
    ours, stock = (Tokenizer.from_file(str(tmp_path / "tokenizer.json")) for _ in range(2))
    layout, chance = JudgeLayout(ours, Conventions(), 40), random.Random(0)
    stock.enable_truncation(40)
    for text in (mixed_text(chance) for _ in range(30)):
        assert layout.read("Go.", text).tokens == stock.encode(" ".join(f"Go. {text}".split())).ids
