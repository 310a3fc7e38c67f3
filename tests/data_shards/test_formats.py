"""A format that one command reads, all read, from a path, an address or a pipe."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
import threading
from html import escape

import openpyxl
import pyarrow
import pytest
from pyarrow import feather, parquet

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.system_outputs.stories import read_prompts
from longloom.data_shards.translation_io.input import read_translation_input
from tests.data_shards.test_inputs import ENGLISH, GERMAN, TALES, pairs, stories
from tests.servers import WebServer, upload

PROMPTS, TEXTS = [tale[0] for tale in TALES], [" ".join(tale[1:]) for tale in TALES]
STORY_COLUMNS = {"id": [1, 2, 3, 4], "prompt": PROMPTS, "story": TEXTS}
PAIRS = sorted(zip(ENGLISH, GERMAN, strict=True))
SUFFIXES = ["csv", "tsv", "jsonl", "json", "jsonl.zst", "parquet", "arrow", "feather", "xlsx"]


def save(path, columns):
    """With the format's usual writer."""
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t")
            writer.writerows([list(columns), *(row.values() for row in rows)])
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    elif path.suffix in (".jsonl", ".zst"):
        with pyarrow.output_stream(path) as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
    elif path.suffix == ".parquet":
        parquet.write_table(pyarrow.table(columns), path, row_group_size=3)
    elif path.suffix == ".feather":
        feather.write_feather(pyarrow.table(columns), path)
    elif path.suffix == ".arrow":
        with pyarrow.ipc.new_stream(path, pyarrow.table(columns).schema) as writer:
            writer.write_table(pyarrow.table(columns))
    else:
        book = openpyxl.Workbook()
        for row in (list(columns), *(list(row.values()) for row in rows)):
            book.active.append(row)
        book.save(path)
    return path


def write(path, *lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stories_are_prepared_scored_and_prompted_from(prepared, cli, tmp_path, suffix):
    file = save(tmp_path / f"a.{suffix}", STORY_COLUMNS)
    assert stories(prepared("stories", file)) == sorted(TALES)
    assert read_prompts(File(file)) == PROMPTS
    plain = write(tmp_path / "plain.txt", *TEXTS)
    for scored, reference in ((file, plain), (plain, file)):
        result = cli("score", scored, "--ref", reference, "--json").json
        assert (result["kind"], result["metrics"]["b-2"]) == ("stories", pytest.approx(1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_pairs_are_prepared_scored_and_translated_from(prepared, cli, tmp_path, suffix):
    file = save(tmp_path / f"a.{suffix}", {"source": ENGLISH, "target": GERMAN, "hypothesis": GERMAN})
    assert pairs(prepared("parallel", file)) == PAIRS
    assert read_translation_input(File(file)).documents == [ENGLISH]
    result = cli("score", file, "--json").json
    assert (result["kind"], result["metrics"]["bleu"]) == ("translations", pytest.approx(100))


def test_the_references_are_the_column_in_the_outputs_language(cli, tmp_path):
    both = save(tmp_path / "a.parquet", {"translation": [{"de": de, "en": en} for en, de in PAIRS]})
    for name, side, options in (
        ("a.de", 1, []),
        ("a.en", 0, []),
        ("a.txt", 1, ["--language=de"]),
        ("b.txt", 1, []),
    ):
        output = write(tmp_path / name, *(pair[side] for pair in PAIRS))
        assert cli("score", output, "--ref", both, *options, "--json").json["metrics"][
            "bleu"
        ] == pytest.approx(100)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_columns_are_named_where_the_usual_names_fail(prepared, refused, cli, tmp_path, suffix):
    file = save(tmp_path / f"a.{suffix}", {"n": [1, 2, 3, 4], "tale": TEXTS, "cue": PROMPTS, "gold": TEXTS})
    assert "--columns" in refused("stories", file)
    assert "Did you mean 'tale'" in refused("stories", file, "--columns=tail")
    for columns in ("prompt=cue,story=tale", "cue,tale", "3,2"):
        assert stories(prepared("stories", file, "--columns", columns)) == sorted(TALES)
    result = cli("score", file, "--columns=text=tale,reference=gold", "--json").json
    assert result["metrics"]["b-1"] == pytest.approx(1)
    file = save(tmp_path / f"b.{suffix}", {"text_b": GERMAN, "text_a": ENGLISH})
    assert "--columns" in refused("parallel", file)
    for columns in ("target=text_b,source=text_a", "2,1"):
        assert pairs(prepared("parallel", file, "--columns", columns)) == PAIRS


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_books_come_as_rows_of_lines_or_of_whole_books(prepared, tmp_path, suffix):
    lines = save(tmp_path / f"lines.{suffix}", {"text": [sentence for tale in TALES for sentence in tale]})
    books = save(
        tmp_path / f"books.{suffix}", {"text": ["\n".join([*tale, "It was over."]) for tale in TALES]}
    )
    for file in (lines, books):
        assert stories(prepared("books", file, "--sentences=4")) == sorted(TALES)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx", "a.jsonl.zst"])
def test_standard_input_and_pipes(prepared, tmp_path, monkeypatch, name):
    content = save(tmp_path / name, STORY_COLUMNS).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert stories(prepared("stories", "-")) == sorted(TALES)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert stories(prepared("stories", pipe)) == sorted(TALES)


def test_the_copy_of_a_pipe_is_gone_when_the_command_ends(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "longloom", "score", "-", "--metrics=lr-2", "--json"]
    done = subprocess.run(
        command,
        input="\n".join(TEXTS),
        text=True,
        capture_output=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    assert (json.loads(done.stdout)["counts"]["texts"], list(scratch.iterdir())) == (4, [])


def test_a_pipe_is_scored_with_its_own_references(cli, monkeypatch):
    text = "".join(json.dumps({"translation": line, "target": line}) + "\n" for line in GERMAN)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text.encode()))))
    assert cli("score", "-", "--json").json["metrics"]["bleu"] == pytest.approx(100)


def data_set(folder, pattern):
    for split, rows in (("train", slice(2)), ("validation", slice(2, 3)), ("test", slice(3, 4))):
        save(folder / pattern.format(split), {name: values[rows] for name, values in STORY_COLUMNS.items()})
    for name in ("README.md", "dataset_dict.json", "train/state.json", "train/dataset_info.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        write(folder / name, '{"splits": ["train"]}')
    return folder


def assert_has_its_splits(corpus):
    assert stories(corpus) == sorted(TALES[:2])
    assert [[record["prompt"] for record in corpus.records(split)] for split in ("val", "test")] == [
        PROMPTS[2:3],
        PROMPTS[3:],
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        "data/{}-00000-of-00001.parquet",
        "{}/data-00000-of-00001.arrow",
        "default/{}/0000.parquet",
        "tales_{}.csv",
    ],
)
def test_a_data_set_keeps_its_splits(prepared, tmp_path, pattern):
    assert_has_its_splits(prepared("stories", data_set(tmp_path / "set", pattern), split=None))


def test_a_data_set_in_object_storage(prepared, refused, s3, tmp_path):
    upload(data_set(tmp_path / "set", "data/{}-00000-of-00001.parquet"), s3 / "set")
    assert_has_its_splits(prepared("stories", s3 / "set", split=None))
    assert read_prompts(File(f"{s3}/set/data/test-00000-of-00001.parquet")) == PROMPTS[3:]
    assert "does not exist" in refused("stories", s3 / "other.csv")


def test_a_file_on_a_web_server(prepared, tmp_path):
    save(tmp_path / "site/a.xlsx", STORY_COLUMNS)
    with WebServer(tmp_path / "site") as server:
        assert stories(prepared("stories", f"{server.url}/a.xlsx")) == sorted(TALES)


def test_a_data_set_with_several_configurations_is_refused(refused, tmp_path):
    for name in ("de-en", "fr-en"):
        save(tmp_path / f"set/{name}/train-00000-of-00001.parquet", {"source": ENGLISH, "target": GERMAN})
    assert "several data sets: de-en, fr-en" in refused("parallel", tmp_path / "set")


def test_a_workbook_with_several_tables_needs_its_sheet(prepared, refused, tmp_path):
    book = openpyxl.load_workbook(file := save(tmp_path / "a.xlsx", STORY_COLUMNS))
    book.create_sheet("Notes", 0).append(["Collected in May"])
    book.save(file)
    assert stories(prepared("stories", file)) == sorted(TALES)
    more = book.create_sheet("More")
    more.append(["text"])
    more.append(["It rained. We left."])
    book.save(file)
    assert "sheets Sheet, More" in refused("stories", file)
    assert stories(prepared("stories", f"{file}#More")) == [["It rained.", "We left."]]
    assert "Did you mean 'More'" in refused("stories", f"{file}#Mor")


@pytest.mark.parametrize(
    "layout",
    [
        "{}\n</s>\n",
        "<|startoftext|>{}<|endoftext|>\n",
        "{} <|endoftext|> ",
        "<BOS> {} <EOS>\n",
        "<story>\n{}\n</story>\n\n",
        "{}\n[END]\n",
        "{}\n<|sep|>\n",
        "{}\n\n=====\n\n",
    ],
)
def test_other_markers_part_stories(prepared, tmp_path, layout):
    text = "".join(layout.format("\n".join(tale)) for tale in TALES)
    assert stories(prepared("stories", write(tmp_path / "a.txt", text))) == sorted(TALES)


def test_any_line_can_be_named_as_the_marker(prepared, tmp_path):
    file = write(tmp_path / "a.txt", *("\n".join([*tale, "THE END."]) for tale in TALES))
    assert stories(prepared("stories", file, "--separator", "THE END.")) == sorted(TALES)


def test_a_chat_gives_its_first_exchange(prepared, tmp_path):
    def turn(role, text):
        return {"role": role, "content": [{"type": "text", "text": text}]}

    later = [turn("user", "Make it shorter."), turn("assistant", "No.")]
    chats = [
        [turn("system", "Be kind."), turn("user", p), turn("assistant", t), *later]
        for p, t in zip(PROMPTS, TEXTS, strict=True)
    ]
    corpus = prepared("stories", save(tmp_path / "a.parquet", {"messages": chats}))
    assert stories(corpus) == sorted(TALES)
    assert (corpus.dropped["system_turns"], corpus.dropped["other_turns"]) == (4, 8)
    halves = {"prompt": [chat[1:2] for chat in chats], "completion": [chat[2:3] for chat in chats]}
    assert stories(prepared("stories", save(tmp_path / "b.jsonl", halves))) == sorted(TALES)


def test_beside_an_instruction_the_template_is_not_the_story(prepared, tmp_path):
    columns = {"instruction": PROMPTS, "context": [None] * 4, "response": TEXTS, "text": ["### Task: x"] * 4}
    assert stories(prepared("stories", save(tmp_path / "a.parquet", columns))) == sorted(TALES)


def test_tmx_with_codes_notes_and_a_third_language(prepared, refused, tmp_path):
    units = [
        f'<tu><prop type="domain">village</prop><tuv xml:lang="de-DE"><seg><bpt i="1">&lt;b&gt;</bpt>'
        f'{escape(german)}<ept i="1">&lt;/b&gt;</ept></seg></tuv>'
        f'<tuv xml:lang="en-GB"><seg><hi>{english}</hi></seg></tuv></tu>'
        for english, german in PAIRS
    ]
    head, alone = (
        '<tmx><header srclang="en-GB"/><body>',
        '<tu><tuv xml:lang="en-GB"><seg>Alone.</seg></tuv></tu>',
    )
    corpus = prepared("parallel", write(tmp_path / "a.tmx", head, alone, *units, alone, "</body></tmx>"))
    assert (pairs(corpus), corpus.languages, corpus.dropped["empty"]) == (PAIRS, ["en_gb", "de_de"], 2)
    units = [unit.replace("</tu>", '<tuv xml:lang="fr"><seg>Oui.</seg></tuv></tu>') for unit in units]
    file = write(tmp_path / "b.tmx", head, *units, "</body></tmx>")
    assert "--languages" in refused("parallel", file)
    assert pairs(prepared("parallel", file, "--languages=en-de")) == PAIRS


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (['<doc docid="1" genre="lectures">', '<reviewer href="x">Nobody</reviewer>'], ["</doc>"]),
        (["<CHAPTER ID=1>", '<SPEAKER ID=1 NAME="Chair">'], ["<P>"]),
    ],
)
def test_other_tags_part_documents(prepared, tmp_path, opening, closing):
    files = [
        write(tmp_path / f"a.{code}", *opening, *lines[:5], *closing, *opening, *lines[5:], *closing)
        for code, lines in (("en", ENGLISH), ("de", GERMAN))
    ]
    corpus = prepared("parallel", *files)
    assert (pairs(corpus), corpus.parts("train")) == (PAIRS, {"documents": 2})
    assert read_translation_input(File(files[0])).documents == [ENGLISH[:5], ENGLISH[5:]]


def test_formatting_around_a_line_is_text(prepared, tmp_path):
    files = write(tmp_path / "a.en", "<i>Go.</i>", "Stay."), write(tmp_path / "a.de", "<i>Geh.</i>", "Bleib.")
    assert pairs(prepared("parallel", *files)) == [("<i>Go.</i>", "<i>Geh.</i>"), ("Stay.", "Bleib.")]
