"""Stories as data sets and models leave them come out whole, or are refused with a remedy that works."""

import json

import pytest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.sources.system_outputs.stories import read_entries, read_prompts
from longloom.errors import InputError
from tests.data_shards.test_formats import PROMPTS, TEXTS, save, write
from tests.data_shards.test_inputs import TALES, stories

WHOLE = [" ".join(tale) for tale in TALES]
WRITTEN = [text.replace("The", "A") + " It rained." for text in TEXTS]
CHATS = [
    [{"role": "user", "content": prompt}, {"role": "assistant", "content": text}]
    for prompt, text in zip(PROMPTS, TEXTS, strict=True)
]


def texts(path, **reading):
    return [entry.text for entry in read_entries(File(path, Reading(**reading)))]


@pytest.mark.parametrize(
    ("gold", "name"),
    [
        ({"instruction": PROMPTS, "output": TEXTS}, "text"),
        ({"instruction": PROMPTS, "output": TEXTS}, "predict"),
        ({"messages": CHATS}, "generation"),
        ({"prompt": PROMPTS, "story": TEXTS}, "model_output"),
    ],
)
def test_the_gold_text_is_not_scored_in_place_of_the_output(tmp_path, gold, name):
    file = save(tmp_path / "a.jsonl", gold | {name: WRITTEN})
    with pytest.raises(InputError, match="--columns"):
        texts(file)
    assert texts(file, columns={"story": (name,)}) == WRITTEN


def test_a_reference_is_the_answer_and_not_its_template(tmp_path):
    file = save(tmp_path / "a.jsonl", {"instruction": PROMPTS, "output": TEXTS, "text": WHOLE})
    assert [entry.text for entry in read_entries(File(file), "reference")] == TEXTS


def test_the_keys_of_one_object_are_ids(cli, tmp_path):
    records = [(f"s{number}", {"text": text}) for number, text in enumerate(TEXTS)]
    first, second = (write(tmp_path / f"{step}.json", json.dumps(dict(records[::step]))) for step in (1, -1))
    assert "sort the files alike" in cli("score", first, "--ref", second).err


def test_keywords_with_commas_are_no_table(tmp_path):
    keywords = ["dog,frisbee,catch", "apple,bag,put", "rain,bus,coat"]
    assert read_prompts(File(write(tmp_path / "a.txt", *keywords))) == keywords


def test_an_opening_token_leaves_no_doubt(prepared, tmp_path):
    lines = [f"<|startoftext|>{text}<|endoftext|>" for text in (WHOLE[0].replace(". ", ".\n", 2), *WHOLE[1:])]
    assert stories(prepared("stories", write(tmp_path / "a.txt", *lines))) == sorted(TALES)


@pytest.mark.parametrize("layout", ["{}|||{}", "{} {}\n<|endoftext|>"])
def test_small_shards_that_show_their_layout_are_read(prepared, tmp_path, layout):
    for number in range(10):
        write(tmp_path / f"{number}.txt", *map(layout.format, PROMPTS, TEXTS))
    assert stories(prepared("stories", tmp_path, "--allow=losses")) == sorted(TALES)


def test_figures_about_an_output_are_no_rivals_to_it(tmp_path):
    columns = {"text": TEXTS, "output_tokens": [9] * 4, "generation_time": [0.1] * 4}
    assert texts(save(tmp_path / "a.jsonl", columns)) == TEXTS


@pytest.mark.parametrize(
    "columns",
    [
        {"instruction": PROMPTS, "story": TEXTS, "answer": ["42"] * 4},
        {"instruction": PROMPTS, "output": TEXTS, "text": WHOLE},
        {"prompt": PROMPTS, "text": TEXTS, "answer": ["42"] * 4},
    ],
)
def test_the_story_is_found_beside_an_answer_or_a_template(prepared, tmp_path, columns):
    assert stories(prepared("stories", save(tmp_path / "a.jsonl", columns))) == sorted(TALES)


def test_a_text_beside_a_prompt_and_its_completion_is_ambiguous(prepared, refused, tmp_path):
    file = save(tmp_path / "a.jsonl", {"prompt": PROMPTS, "completion": TEXTS, "text": WHOLE})
    assert "--columns" in refused("stories", file)
    assert stories(prepared("stories", file, "--columns=completion")) == sorted(TALES)


@pytest.mark.parametrize(("prompt", "story"), [("कहना", "कहानी"), ("_text", "text")])
def test_columns_with_similar_names_stay_apart(prepared, tmp_path, prompt, story):
    file = save(tmp_path / "a.csv", {prompt: PROMPTS, story: TEXTS})
    assert stories(prepared("stories", file, f"--columns={prompt},{story}")) == sorted(TALES)


def test_csv_needs_no_suffix(prepared, refused, tmp_path):
    broken = save(tmp_path / "a.csv", {"text": [text.replace(". ", ".\n", 2) for text in WHOLE]})
    assert stories(prepared("stories", broken.rename(tmp_path / "a"))) == sorted(TALES)
    numbered = save(tmp_path / "b.csv", {"id": range(4), "body": WHOLE}).rename(tmp_path / "b")
    assert "found: id, body" in refused("stories", numbered)
    assert stories(prepared("stories", write(tmp_path / "c", "Tales", *WHOLE))) == sorted(TALES)


@pytest.mark.parametrize(
    "content",
    [
        {"stories": WHOLE},
        {"prompt": dict(enumerate(PROMPTS)), "story": dict(enumerate(TEXTS))},
        {f"id{number}": {"text": text} for number, text in enumerate(WHOLE)},
    ],
    ids=["list", "pandas", "by id"],
)
def test_one_object_may_hold_all_stories(prepared, tmp_path, content):
    assert stories(prepared("stories", write(tmp_path / "a.json", json.dumps(content)))) == sorted(TALES)


def test_a_list_of_stories_is_not_one_story(prepared, refused, tmp_path):
    assert "in one list" in refused("stories", write(tmp_path / "a.json", json.dumps({"text": WHOLE})))
    assert (
        stories(prepared("stories", write(tmp_path / "b.json", json.dumps({"text": TALES[0]})))) == TALES[:1]
    )


@pytest.mark.parametrize(
    "lines",
    [
        [WHOLE[0], *(text + "</s>" for text in WHOLE[1:])],
        [" ".join(f"<s> {sentence} </s>" for sentence in tale) for tale in TALES],
    ],
    ids=["after most stories", "around each sentence"],
)
def test_tokens_in_lines_that_are_stories_neither_join_nor_cut_them(prepared, refused, tmp_path, lines):
    file = write(tmp_path / "a.txt", *lines)
    assert "--format lines --undo" in refused("stories", file)
    assert stories(prepared("stories", file, "--format=lines", "--undo")) == sorted(TALES)


def test_a_named_token_parts_stories_anywhere_in_a_line(prepared, tmp_path):
    file = write(
        tmp_path / "a.txt", WHOLE[0] + "</s>" + PROMPTS[1], TEXTS[1] + "</s>", "</s>".join(WHOLE[2:])
    )
    assert stories(prepared("stories", file, "--separator=</s>")) == sorted(TALES)


def test_titles_are_not_stories(prepared, refused, tmp_path):
    file = write(
        tmp_path / "a.txt", *(f"Tale {word}\n{text}\n" for word, text in zip("ABCD", WHOLE, strict=True))
    )
    assert "--format paragraphs" in refused("stories", file)
    expected = [[f"Tale {word}", *tale] for word, tale in zip("ABCD", TALES, strict=True)]
    assert stories(prepared("stories", file, "--format=paragraphs")) == expected
    spaced = write(tmp_path / "b.md", *(f"## Tale {number}\n\n{text}\n" for number, text in enumerate(WHOLE)))
    assert "with titles" in refused("stories", spaced)


def test_paragraphs_are_not_stories(prepared, refused, tmp_path):
    halves = [(" ".join(tale[:2]), " ".join(tale[2:])) for tale in TALES]
    file = write(tmp_path / "a.txt", *(line for own in halves for line in (*own, "")))
    assert "--format paragraphs" in refused("stories", file)
    (folder := tmp_path / "tales").mkdir()
    for number, own in enumerate(halves * 3):
        write(folder / f"{number}.txt", *own)
    assert "--format whole" in refused("stories", folder)
    assert stories(prepared("stories", folder, "--format=whole", "--allow=losses")) == sorted(TALES)


@pytest.mark.parametrize("rule", ["=" * 20, "======== SAMPLE {} ========"])
def test_rules_between_samples_are_not_scored(tmp_path, rule):
    lines = (line for number, text in enumerate(TEXTS) for line in (rule.format(number), text))
    assert texts(write(tmp_path / "a.txt", *lines)) == TEXTS
    assert len(texts(write(tmp_path / "b.txt", "The end", *TEXTS, "The end"))) == 6
    assert len(texts(write(tmp_path / "c.txt", *TEXTS, "* * *", *TEXTS, "* * *", *TEXTS))) == 14


@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>",
        "<s>[INST] {} [/INST] {} </s>",
        "### Human: {}### Assistant: {}",
    ],
)
@pytest.mark.parametrize("options", [[], ["--undo"]])
def test_a_chat_template_is_not_trained_on(refused, tmp_path, template, options):
    file = save(tmp_path / "a.jsonl", {"text": list(map(template.format, PROMPTS, TEXTS))})
    assert "a chat template" in refused("stories", file, *options)


def test_reasoning_is_no_part_of_a_story(prepared, refused, tmp_path):
    answers = [f"<think>\nA plan. A twist.\n</think>\n\n{text}" for text in TEXTS]
    file = save(tmp_path / "a.jsonl", {"prompt": PROMPTS, "response": answers})
    assert "--undo" in refused("stories", file)
    assert stories(prepared("stories", file, "--undo")) == sorted(TALES)
    assert texts(save(tmp_path / "b.jsonl", {"text": ["<think>A plan", "<think>A tw"]}), undo=True) == [
        "",
        "",
    ]


def test_chats_whose_stories_come_later_are_refused(refused, tmp_path):
    hello = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    file = save(tmp_path / "a.jsonl", {"messages": [hello + chat for chat in CHATS * 3]})
    assert "other_turns" in refused("stories", file)


def test_a_short_thai_story_is_no_title(prepared, tmp_path):
    lines = ["หมาวิ่งไปที่แม่น้ำ หมาเห็นเงาของตัวเอง", *(f"{n} " + "แมวไปตลาดกับเพื่อนของมัน " * 4 for n in range(3))]
    assert len(stories(prepared("stories", write(tmp_path / "a.txt", *lines)))) == 4


def test_a_bar_for_the_danda_makes_no_heading(prepared, tmp_path):
    lines = [f"वह दिन {number} को बहुत खुश हुआ और घर लौट आया|\n" for number in range(22)]
    assert len(stories(prepared("books", write(tmp_path / "a.txt", *lines)))) == 2


def test_a_token_after_each_paragraph_need_not_part_books(prepared, tmp_path):
    file = write(tmp_path / "a.txt", *(text + " <eos>" for text in WHOLE))
    corpus = prepared("books", file, "--format=paragraphs", "--undo", "--sentences=9")
    assert stories(corpus) == sorted([TALES[0] + TALES[1], TALES[2] + TALES[3]])


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train", "eval", "val"),
        ("training", "testing", "test"),
        ("train", "devtest", "test"),
        ("train", "tst2013", "test"),
        ("partial-train/0000", "partial-test/0000", "test"),
    ],
)
def test_held_out_files_stay_out_of_train(prepared, tmp_path, train, other, split):
    save(tmp_path / f"set/{train}.parquet", {"text": WHOLE[:3]})
    save(tmp_path / f"set/{other}.parquet", {"text": WHOLE[3:]})
    corpus = prepared("stories", tmp_path / "set")
    assert stories(corpus) == sorted(TALES[:3])
    assert [record["prompt"] for record in corpus.records(split)] == PROMPTS[3:]


def test_a_file_of_no_split_is_not_trained_on(refused, tmp_path):
    save(tmp_path / "set/train.jsonl", {"text": WHOLE[:3]})
    save(tmp_path / "set/heldout.jsonl", {"text": WHOLE[3:]})
    assert "heldout.jsonl belongs to no split" in refused("stories", tmp_path / "set")
