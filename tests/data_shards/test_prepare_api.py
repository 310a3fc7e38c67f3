"""`longloom.prepare`: values in place of flags, and records in place of files."""

import gc
import inspect
import json
import os
import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import longloom
from longloom import Corpus, InputError
from longloom.launch.cli import corpora

STORIES = [
    {"id": n, "prompt": f"Zed found {n} shells.", "story": f"Ida didn't want {n * 7}. They went home."}
    for n in range(20)
]
RECORDS = {
    "stories": STORIES,
    "books": [
        {"text": f"Tale {n} opens here.\nThen came day {n}. It ended at {n} o'clock."} for n in range(9)
    ],
    "parallel": [
        {"translation": {"en": f"I see {n} houses.", "de": f"Ich sehe {n} Häuser."}, "doc": n // 2}
        for n in range(20)
    ],
    "acceptability": [{"sentence": f"He has {n} hats.", "label": n % 2} for n in range(20)],
}


def saved(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def prepare(tmp_path):
    """Into a new folder each time."""
    return lambda kind, sources, **options: longloom.prepare(
        kind, sources, out=Path(tempfile.mkdtemp(dir=tmp_path)), **options
    )


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("form", [list, iter, pd.DataFrame, pa.Table.from_pylist])
def test_records_give_what_the_command_makes_of_them_in_a_file(cli, prepare, tmp_path, kind, form):
    flags, options = (["--sentences", 2], {"sentences": 2}) if kind == "books" else ([], {})
    file = saved(tmp_path / "rows.jsonl", RECORDS[kind])
    printed = cli("prepare", kind, file, "--split", "6/2/2", *flags, "--out", tmp_path / "c", "--json").json
    corpus = prepare(kind, form(RECORDS[kind]), split=(6, 2, 2), **options)
    assert corpus.to_json() == printed
    for key in printed.keys() - {"parts", "conventions"}:
        assert getattr(corpus, key) == printed[key]


def test_each_split_may_be_records_or_files_and_is_iterated_once(prepare, tmp_path):
    class Once:
        passes = 0

        def __iter__(self):
            self.passes += 1
            return iter(STORIES)

    lines = tmp_path / "test.txt"
    lines.write_text("A kite rose. It fell.\n")
    train = Once()
    corpus = prepare("stories", train, val=iter(STORIES[:3]), test=lines, format="lines")
    assert train.passes == 1
    assert corpus.splits == {"train": 17, "val": 3, "test": 1} and corpus.dropped["leaks"] == 3
    assert [record["prompt"] for record in corpus.records("val")] == [row["prompt"] for row in STORIES[:3]]


def test_a_record_is_let_go_before_the_next_but_one_is_asked_for(prepare):
    class Row(dict):
        alive = 0

        def __del__(self):
            Row.alive -= 1

    def rows():
        for story in STORIES:
            Row.alive += 1
            assert Row.alive <= 3  # The first, by which records are told from paths, the last and this one.
            yield Row(story)

    assert prepare("stories", rows()).splits["train"] == 18


def test_the_values_of_pandas_and_numpy_are_read_as_they_are_meant(prepare):
    frame = pd.DataFrame(
        {
            "sentences": [np.array(["It rained.", "We ran."]), ("He sat.",), None],
            "prompt": pd.array(["A wet day.", "A chair.", pd.NA], dtype="string"),
            "score": [0.5, np.nan, 1],
            "when": [pd.Timestamp("2020-01-01"), pd.NaT, pd.NaT],
            "picture": [b"\xff", object(), None],
        }
    )
    corpus = prepare("stories", frame, split="1/0/0")
    assert sorted(record["sentences"] for record in corpus.records("train")) == [
        ["He sat."],
        ["It rained.", "We ran."],
    ]
    assert corpus.dropped["empty"] == 1
    days = [
        {"source": f"Day {n}.", "target": f"Tag {n}.", "doc": date(2020, 1, 1 + n // 2)} for n in range(4)
    ]
    documents = prepare("parallel", days, split="1/0/0").records("train")
    assert sorted(document["id"] for document in documents) == ["2020-01-01", "2020-01-02"]


def circular():
    record = {"story": "A loop."}
    record["self"] = record
    return [record]


@pytest.mark.parametrize(
    ("sources", "said"),
    [
        ([*STORIES[:2], {"prompt": "A.", "story": 5}], "`sources`, record 3, has a story that is neither"),
        (
            [*STORIES[:2], {"prompt": "A.", "story": b"raw"}],
            "`sources`, record 3, has a story that is neither",
        ),
        ([STORIES[0], {"story": "Half \ud83d."}], "`sources`, record 2, holds \\ud83d"),
        ([STORIES[0], {}], "`sources`, record 2, has an empty object"),
        ([STORIES[0], "A text."], "`sources`, record 2, is of the type str, and not a dict"),
        ([("A prompt.", "A story.")], "`sources`, record 1, is of the type tuple"),
        ([{"a": "One.", "b": "Two."}] * 2, "`sources`, record 1: it is not clear which columns"),
        (circular(), "`sources`, record 1, is nested too deeply"),
        (pd.DataFrame([["A.", "B."]], columns=["story", "story"]), "two columns named 'story'"),
        (iter([]), "`sources` is empty"),
        ({"train": STORIES}, 'give data["train"]'),
        (None, "no files"),
        (5, "is of the type int"),
        (["Once there was a fox. It ran."], '[{"story": text} for text in texts]'),
        (["从前有一只狐狸。"], "looks like a text"),
        (pd.Series(["word " * 5000]), "looks like a text"),
        (["my four best short stories.txt"], "does not exist"),
        ([__file__, STORIES[0]], "Give only paths"),
    ],
)
def test_bad_sources_are_refused_by_their_number_and_leave_nothing(tmp_path, scratch, sources, said):
    with pytest.raises(InputError) as refusal:
        longloom.prepare("stories", sources, out=tmp_path / "corpus")
    assert said in str(refusal.value) and str(scratch) not in str(refusal.value)
    assert not (tmp_path / "corpus").exists() and not list(scratch.iterdir())


def test_the_error_of_a_generator_reaches_its_caller_as_it_is(prepare, scratch):
    def rows():
        yield STORIES[0]
        raise FileNotFoundError("mine")

    with pytest.raises(FileNotFoundError, match="mine"):
        prepare("stories", rows())
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("kind", "options", "said"),
    [
        ("storys", {}, "Did you mean 'stories'?"),
        ("stories", {"max_sentence": 3}, "'max_sentence' is unknown. Did you mean 'max_sentences'?"),
        ("stories", {"sentences": 10}, "applies to books, not to stories. Did you mean 'max_sentences'?"),
        ("parallel", {"language": "de"}, "stories and books, not to parallel. Did you mean 'languages'?"),
        ("acceptability", {"cluster": "local"}, "not to acceptability"),
        ("stories", {"columns": {"storys": "body"}}, "Did you mean 'story'?"),
        ("stories", {"columns": {"story": None}}, "Give its name"),
        ("stories", {"split": (90, 10)}, "three numbers"),
        ("stories", {"split": (90, -5, 5)}, "not the shares"),
        ("stories", {"split": {"trian": 1}}, "Did you mean 'train'?"),
        ("stories", {"allow": "loses"}, "Did you mean 'losses'?"),
        ("stories", {"shard_size": 0}, "1 or more"),
        ("stories", {"max_sentences": 2.5}, "whole number"),
        ("stories", {"overwrite": "no"}, "True or False"),
        ("stories", {"language": 5}, "Give a string"),
        ("stories", {"male_names": ["Zed", 7]}, "male_names, item 2"),
        ("parallel", {"languages": ["en"]}, "the source and the target"),
        ("stories", {"out": None}, "--out"),
        ("stories", {"out": Path(__file__).parent}, "is not a corpus"),
    ],
)
def test_bad_options_are_refused_before_a_generator_is_used_up(tmp_path, kind, options, said):
    rows = iter(STORIES)
    with pytest.raises(InputError) as refusal:
        longloom.prepare(kind, rows, **{"out": tmp_path / "corpus", **options})
    assert said in str(refusal.value)
    assert list(rows) == STORIES


def test_values_mean_what_their_flags_do(cli, prepare, tmp_path):
    file = saved(tmp_path / "rows.jsonl", [{"a": row["prompt"], "b": row["story"]} for row in STORIES])
    (tmp_path / "men.txt").write_text("Zed\n")
    flags = ["--columns", "prompt=a,story=b", "--male-names", tmp_path / "men.txt", "--paper-style"]
    printed = cli("prepare", "stories", file, *flags, "--split", "8/1/1", "--dry-run", "--json").json
    assert printed["changed"] == {"names_replaced": 20}
    for options in (
        {"columns": {"prompt": "a", "story": "b"}, "split": (0.8, 0.1, 0.1)},
        {"columns": ["a", "b"], "split": {"train": 8, "val": 1, "test": 1}},
        {"prompt_column": 1, "story_column": [2], "split": np.array([80, 10, 10]), "cluster": "none"},
    ):
        assert (
            prepare("stories", [file], male_names={"zed"}, paper_style=True, **options).to_json() == printed
        )
    assert prepare("stories", STORIES, draw=(10, 2, 0), seed=3).splits == {"train": 10, "val": 2, "test": 0}


def test_languages_and_document_ids_as_values(prepare, tmp_path):
    for name, text in {
        "a.de": "Eins.\nZwei.\nDrei.\n",
        "a.en": "One.\nTwo.\nThree.\n",
        "x": "p\np\nq\n",
    }.items():
        (tmp_path / name).write_text(text)
    corpus = prepare(
        "parallel",
        sorted(tmp_path.glob("a.*")),
        languages=("en", "German"),
        document_ids={tmp_path / "a.en": tmp_path / "x"},
        split=(1, 0, 0),
    )
    assert corpus.languages == ["en", "de"]
    assert {each["id"]: each["source"] for each in corpus.records("train")} == {
        "p": ["One.", "Two."],
        "q": ["Three."],
    }


@pytest.mark.parametrize("kind", RECORDS)
def test_every_option_of_a_command_is_a_documented_keyword(kind):
    flags = inspect.signature(getattr(corpora, kind)).parameters.keys() - {"files", "as_json"}
    assert flags < inspect.signature(longloom.prepare).parameters.keys()
    assert all(f"  {name}: " in longloom.prepare.__doc__ for name in flags)


def test_a_dry_run_can_be_read_and_goes_with_its_result(tmp_path, scratch):
    corpus = longloom.prepare("stories", STORIES, out=tmp_path / "unused", dry_run=True)
    assert len(list(corpus.records("train"))) == 18
    del corpus
    gc.collect()
    assert not list(scratch.iterdir()) and not (tmp_path / "unused").exists()


def test_a_corpus_stands_for_its_path_and_shows_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    corpus = longloom.prepare("stories", STORIES, out="~/<b>&")
    assert Path(corpus) == tmp_path / "<b>&" and "manifest.json" in os.listdir(corpus)  # noqa: PTH208
    assert Corpus(corpus).fingerprint == Corpus(f"{corpus}").fingerprint == corpus.fingerprint
    assert "stories" in repr(corpus) and "train=18, val=1, test=1" in repr(corpus)
    html = corpus._repr_html_()
    assert "&lt;b&gt;&amp;" in html and "<b>" not in html and corpus.fingerprint in html


def test_no_cluster_means_no_ray(tmp_path):
    program = (
        f"import sys, longloom; longloom.prepare('stories', {STORIES}, out=sys.argv[1], cluster='none'); "
        "assert not {'ray', 'torch', 'typer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "corpus"], check=True)


def test_a_corpus_in_s3_stands_for_its_address(prepare, s3):
    corpus = longloom.prepare("stories", iter(STORIES), out=s3 / "corpus")
    assert os.fspath(corpus) == str(corpus) == f"{s3}/corpus"
    assert Corpus(corpus).to_json() == prepare("stories", STORIES).to_json()


def test_the_teacher_leaves_the_settings_of_transformers_as_they_were(prepare):
    from transformers.utils import logging

    from longloom.data_shards.teacher import Teacher

    before = logging.get_verbosity()
    logging.set_verbosity_info()
    try:
        Teacher(prepare("stories", STORIES).teacher, "cpu").embed(["A fox ran."])
        assert logging.get_verbosity() == logging.INFO
    finally:
        logging.set_verbosity(before)
