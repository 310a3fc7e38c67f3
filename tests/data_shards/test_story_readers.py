import csv
import gzip
import io
import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.prepare.stories import prepare_stories
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError

STORIES = [
    ["Zoë opened the café.", "Nobody came, so she read.", '"Why?" she asked.'],
    ["The kite had a <mask>, </s> and ${x} on it.", "It was red; Tom drew ||| on it.", "It flew."],
    ["The dog dug a hole.", "Mr. Hale fell in.", "They both went home."],
]
RECORDS = [{"prompt": story[0], "sentences": story[1:]} for story in STORIES]
HEADER = ["sentence1", "sentence2", "sentence3"]
PAIRS = [[story[0], " ".join(story[1:])] for story in STORIES]
ROC = [["storyid", "storytitle", *HEADER], *([f"id{i}", "A title", *s] for i, s in enumerate(STORIES))]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(items):
    return "".join(item + "\n" for item in items)


@pytest.fixture
def read(tmp_path):
    """The records of a file, in its order."""

    def read(name, content, **reading):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        corpus = prepare_stories(
            [path],
            tmp_path / "out",
            test=[path],
            reading=Reading(allow=["losses"], **reading),
            overwrite=True,
        )
        return list(corpus.records("test"))

    return read


SAME_STORIES = {
    "roc.csv": table(ROC),
    "roc.csv.gz": gzip.compress(table(ROC).encode("utf-8-sig")),
    "semicolons.csv": ("sep=;\n" + table(ROC, delimiter=";")).encode("cp1252"),
    "excel.txt": table(ROC, delimiter="\t").encode("utf-16"),
    "titled.csv": table([["Story"], [], ["Sentence 1", " SENTENCE_2", "Sentence3"], ["", "", ""], *STORIES]),
    "reordered.csv": table(row[::-1] for row in ROC),
    "joined.csv": table(ROC[:2] + ROC[:1] + ROC[2:]),
    "extra.csv": table([["prompt", "story", "completion"], *([*pair, "Not this."] for pair in PAIRS)]),
    "mac.csv": "prompt,story\r" + "".join(table([[s[0], "\n".join(s[1:])]])[:-1] for s in STORIES),
    "column.csv": table([["text"], *([" ".join(story)] for story in STORIES)]),
    "bare.csv": table(STORIES),
    "quoted.tsv": table(STORIES, delimiter="\t"),
    "unquoted.tsv": lines("\t".join(story) for story in STORIES),
    "titled.tsv": "My stories\n\n" + lines("\t".join(story) for story in STORIES),
    "pairs.tsv": lines(map("\t".join, PAIRS)),
    "records.jsonl": lines(map(json.dumps, RECORDS)),
    "texts.jsonl": lines(json.dumps({"source": "web", "Text": " ".join(story)}) for story in STORIES),
    "lists.jsonl": lines(map(json.dumps, STORIES)),
    "array.json": json.dumps(RECORDS, indent=1),
    "compact.json": json.dumps(RECORDS),
    "json.txt": lines(json.dumps({"prompt": prompt, "story": story}) for prompt, story in PAIRS),
    "lines.txt": lines(map(" ".join, STORIES)),
    "spaced.txt": "My stories\n\n" + "\n\n".join(map(" ".join, STORIES)),
    "prompted.txt": lines(map("|||".join, PAIRS)),
}


@pytest.mark.parametrize("name", SAME_STORIES)
def test_every_format_gives_the_same_records(read, name):
    assert read(name, SAME_STORIES[name]) == RECORDS


def test_a_separator_inside_every_story_stays_text(read):
    records = read("a.txt", "He typed ||| and left. It broke.\nShe saw ||| there. It was odd.\n")
    assert [record["prompt"] for record in records] == ["He typed ||| and left.", "She saw ||| there."]


@pytest.mark.parametrize(
    ("name", "content", "message", "reading"),
    [
        (
            "a.csv",
            table([["cue", "tale"], *PAIRS]),
            "cue, tale",
            {"columns": {"prompt": ["cue"], "story": ["tale"]}},
        ),
        ("a.csv", table(ROC[1:]), "--columns", {"columns": {"story": ["3", "4", "5"]}}),
        (
            "a.csv",
            table([["a", "b"], *PAIRS]),
            "--columns",
            {"columns": {"prompt": ["1"], "story": ["2"]}},
        ),
        ("a.csv", lines(map(" ".join, STORIES)), "--format lines", {"format": "lines"}),
        ("a.txt", "\n".join(map(lines, STORIES)), "--format paragraphs", {"format": "paragraphs"}),
        (
            "a.jsonl",
            lines(json.dumps({"tale": s}) for s in STORIES),
            "line 1.*tale",
            {"columns": {"story": ["tale"]}},
        ),
    ],
    ids=["own names", "no header", "numbers", "not a table", "paragraphs", "own key"],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, name, content, message, reading):
    with pytest.raises(InputError, match=message):
        read(name, content)
    assert read(name, content, **reading) == RECORDS


def test_a_file_can_be_one_story(read):
    assert (
        read("a.txt", "The dog dug\na hole.\n\nMr. Hale fell in. They both\nwent home.", format="whole")
        == RECORDS[2:]
    )


@pytest.mark.parametrize(
    ("name", "content", "reading", "message"),
    [
        ("a.csv", "prompt,story\nA day.,It rained, so we left.\n", {}, "line 2, has 3 cells"),
        ("a.csv", 'prompt,story\nA day.,Fine.\nA night.,"Never closed.\nB.,C.\n', {}, "line 3.*double quote"),
        ("a.csv", table(ROC[:1]), {}, "holds no stories"),
        ("a.csv", table(ROC), {"columns": {"story": ["sentense1"]}}, "Did you mean 'sentence1'"),
        ("a.csv", table(STORIES), {"columns": {"story": ["9"]}}, "no column '9'"),
        ("a.jsonl", '{"story": "Fine."}\n{"story": \n', {}, "line 2"),
        ("a.jsonl", '{"story": 3}\n', {}, "line 1, has a story that is neither"),
        ("a.jsonl", '{"story": "\\ud800"}\n', {}, "ud800"),
        ("a.jsonl", "[" * 100_000, {}, "nested too deeply"),
        ("a.txt", "A.|||B.\nC.|||D.\nIt has none.\n", {}, "line 3.*--format lines"),
        ("a.txt", "A. B.", {"format": "json"}, "Did you mean 'jsonl'"),
        ("a.source", "A.\n", {}, "a.target is missing"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_are_named(read, tmp_path, name, content, reading, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **reading)
    assert not (tmp_path / "out").exists()


@given(
    st.sampled_from(["a.csv", "a.tsv", "a.jsonl", "a.txt"]),
    st.lists(st.sampled_from([*',;\t"\n\r[]{}: ', "story", "prompt", "sentence1", "It fell.", "|||", "1"])),
)
def test_any_text_gives_a_corpus_or_a_message(tmp_path_factory, name, pieces):
    folder = tmp_path_factory.getbasetemp()
    (folder / name).write_bytes("".join(pieces).encode())
    with suppress(InputError):
        prepare_stories([folder / name], folder / "fuzzed")
        shutil.rmtree(folder / "fuzzed")
