import gzip
import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.prepare.pool import allot
from longloom.data_shards.prepare.stories import prepare_stories
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.english import SPLITTER
from longloom.errors import InputError


def story(number):
    return f"Boat {number} left. It sailed far. It came home."


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def write_pair(stem, numbers, suffixes=(".source", ".target")):
    return [
        write(stem.with_suffix(suffixes[0]), [f"Boat {number} left." for number in numbers]),
        write(stem.with_suffix(suffixes[1]), ["It sailed far. It came home." for _ in numbers]),
    ]


def numbers(corpus, split):
    return [int(record["prompt"].split()[1]) for record in corpus.records(split)]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def hundred(tmp_path):
    return write(tmp_path / "hundred.txt", map(story, range(100)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_drawn_splits_part_the_stories(hundred, out):
    corpus = prepare_stories([hundred], out, shard_size=40)
    assert corpus.splits == {"train": 90, "val": 5, "test": 5}
    assert sorted(n for split in corpus.splits for n in numbers(corpus, split)) == list(range(100))
    assert numbers(corpus, "train") != sorted(numbers(corpus, "train"))
    assert (corpus.kind, corpus.splitter, corpus.conventions) == ("stories", SPLITTER, Conventions())


def test_paths_order_and_teacher_leave_the_fingerprint_alone(tmp_path):
    first = write(tmp_path / "a.txt", map(story, range(30)))
    second = write(tmp_path / "b.txt", [story(number).upper() for number in range(20, 50)])
    one = prepare_stories([first, second], tmp_path / "one")
    two = prepare_stories([second, first.rename(tmp_path / "z.txt")], tmp_path / "two", teacher="other")
    assert (one.fingerprint, one.dropped["duplicates"], two.teacher) == (two.fingerprint, 10, "other")
    assert prepare_stories([second], tmp_path / "three").fingerprint != one.fingerprint


def test_the_fingerprint_is_the_same_on_every_machine(hundred, out):
    assert prepare_stories([hundred], out).fingerprint == "2d7f2840e9c23bd5"


def test_leaks_leave_train_and_given_files_keep_their_order(hundred, tmp_path, out):
    test = write(
        tmp_path / "test.txt",
        [story(7), story(500), "boat 3 left . it sailed far . it came home .", story(7)],
    )
    corpus = prepare_stories([hundred], out, test=[test], val=[write(tmp_path / "val.txt", [story(9)])])
    assert numbers(corpus, "test") == [7, 500, 3, 7]
    assert set(numbers(corpus, "train")) == set(range(100)) - {3, 7, 9}
    assert corpus.dropped == {"duplicates": 0, "leaks": 3, "empty": 0}


def test_an_empty_side_leaves_train_but_a_test_story_keeps_its_place(tmp_path, out):
    for name in ("train", "test"):
        write(tmp_path / f"{name}.source", [f"A {name}.", "", "No story.", f"Last {name}."])
        write(tmp_path / f"{name}.target", ["One.", "No prompt.", "", "Four."])
    corpus = prepare_stories([tmp_path], out, split="1/0/0")
    assert [record["prompt"] for record in corpus.records("test")] == ["A test.", "", "Last test."]
    assert (corpus.splits["train"], corpus.dropped["empty"]) == (2, 3)


def test_stories_of_any_length_are_kept_whole(tmp_path, out):
    path = write(tmp_path / "a.txt", ["It rained. " * count for count in (1, 2, 40)])
    corpus = prepare_stories([path], out, split="1/0/0")
    assert sorted(len(record["sentences"]) for record in corpus.records("train")) == [1, 1, 39]
    assert corpus.changed == {"stories_without_prompt": 1}


@pytest.mark.parametrize("suffixes", [(".source", ".target"), (".wp_source", ".wp_target")])
@pytest.mark.parametrize("named", [[0], [1], [0, 1], [1, 0], [0, 1, 0, 1]])
def test_a_pair_is_read_once_however_it_is_named(tmp_path, out, suffixes, named):
    train, test = (
        write_pair(tmp_path / "a", [1, 2, 3], suffixes),
        write_pair(tmp_path / "b", [5, 4], suffixes),
    )
    corpus = prepare_stories([train[i] for i in named], out, test=[test[i] for i in named], split="1/0/0")
    assert (corpus.splits["train"], corpus.dropped["duplicates"], numbers(corpus, "test")) == (3, 0, [5, 4])


def test_halves_may_differ_in_stem_or_compression(tmp_path):
    source, target = write_pair(tmp_path / "a", [1])
    target = target.rename(tmp_path / "b.target")
    one = prepare_stories([source, target], tmp_path / "one")
    (tmp_path / "a.target.gz").write_bytes(gzip.compress(target.read_bytes()))
    assert prepare_stories([source], tmp_path / "two").fingerprint == one.fingerprint


def test_the_authors_folder_supplies_all_splits(tmp_path):
    for name, members in {"train": [1, 2, 3], "val": [4], "test": [6, 5, 1]}.items():
        write_pair(tmp_path / name, members)
    write(tmp_path / "README.txt", ["About these files. They are stories."])
    for _ in range(2):  # The second time, the corpus itself lies in the folder.
        corpus = prepare_stories([tmp_path], tmp_path / "out")
        assert [sorted(numbers(corpus, "train")), numbers(corpus, "val")] == [[2, 3], [4]]
        assert numbers(corpus, "test") == [6, 5, 1]


@pytest.mark.parametrize(("limit", "kept"), [(None, 10), (3, 3), (0, 13)])
@pytest.mark.parametrize("form", ["raw", "json"])
def test_writing_prompts_are_cut_and_the_cut_is_counted(tmp_path, out, form, limit, kept):
    prompt, text = "[ WP ] Tell of rain .", "Rain <newline> <newline> " + "It fell <newline> hard . " * 12
    write(tmp_path / "a.wp_target", [text])
    raw = write(tmp_path / "a.wp_source", [prompt])
    path = (
        raw if form == "raw" else write(tmp_path / "a.jsonl", [json.dumps({"prompt": prompt, "story": text})])
    )
    corpus = prepare_stories([path], out, max_sentences=limit)
    assert list(corpus.records("train")) == [
        {"prompt": prompt, "sentences": ["Rain"] + ["It fell hard ."] * (kept - 1)}
    ]
    assert corpus.changed == ({"sentences_cut": 13 - kept, "stories_cut": 1} if kept < 13 else {})


@given(st.integers(0, 300), st.tuples(*[st.integers(0, 9)] * 3).filter(any))
def test_every_split_with_a_share_gets_one_if_there_are_enough(count, weights):
    shares = {
        name: Fraction(w, sum(weights))
        for name, w in zip(("train", "val", "test"), weights, strict=True)
        if w
    }
    counts = allot(count, shares)
    assert sum(counts.values()) == count
    assert counts.keys() == shares.keys()
    assert min(counts.values()) >= (count >= len(shares))
    assert all(abs(counts[name] - count * share) <= 2 for name, share in shares.items())


@pytest.mark.parametrize("split", ["90/10", "a/b/c", "0/0/0", "-1/1/1"])
def test_a_bad_split_is_refused(hundred, out, split):
    with pytest.raises(InputError, match="90/5/5"):
        prepare_stories([hundred], out, split=split)


def test_the_same_content_again_keeps_the_cache_and_repairs_shards(hundred, out):
    prepare_stories([hundred], out)
    write(out / "cache" / "embeddings", ["..."])
    before = snapshot(out)
    (out / "train-000000.tar").write_bytes(b"")
    prepare_stories([hundred], out)
    assert snapshot(out) == before


@pytest.mark.parametrize("change", [{"split": "8/1/1"}, {"teacher": "other"}])
def test_another_corpus_is_refused(hundred, out, change):
    prepare_stories([hundred], out)
    before = snapshot(out)
    with pytest.raises(InputError, match="--overwrite"):
        prepare_stories([hundred], out, **change)
    assert snapshot(out) == before


def test_overwriting_removes_only_what_belongs_to_the_old_corpus(hundred, out):
    prepare_stories([hundred], out, shard_size=10)
    write(out / "cache" / "embeddings", ["..."])
    write(out / "notes.txt", ["Mine."])
    prepare_stories([hundred], out, split="1/0/0", overwrite=True)
    assert {path.name for path in out.iterdir()} == {
        "cache",
        "manifest.json",
        "notes.txt",
        "train-000000.idx",
        "train-000000.tar",
    }


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_is_no_corpus_is_never_touched(hundred, out, name):
    write(out / name, ["{}"])
    before = snapshot(out)
    for target in (out, out / name):
        with pytest.raises(InputError, match="not a corpus"):
            prepare_stories([hundred], target, overwrite=True)
    assert snapshot(out) == before


@pytest.mark.parametrize("phase", ["reading", "writing"])
def test_ctrl_c_leaves_everything_as_it_was(hundred, tmp_path, out, phase):
    def interrupt(done, total, note):
        if phase in note:
            raise KeyboardInterrupt

    prepare_stories([hundred], out)
    before = snapshot(tmp_path)
    for target in (out, tmp_path / "new" / "corpus"):
        with pytest.raises(KeyboardInterrupt):
            prepare_stories([hundred], target, split="8/1/1", overwrite=True, progress=interrupt)
    assert snapshot(tmp_path) == before
