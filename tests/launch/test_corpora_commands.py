import json

import pytest

from longloom.data_shards.corpus import Corpus


@pytest.fixture
def stories(tmp_path):
    path = tmp_path / "stories.txt"
    path.write_text("".join(f"Zed found {n} shells. Ida didn't care.\n" for n in [*range(20), 0]))
    return path


def test_prepare_then_inspect(cli, stories, tmp_path):
    out = tmp_path / "corpus"
    prepared = cli("prepare", "stories", stories, "--out", out, "--teacher", "mine", "--json").json
    assert prepared["splits"] == {"train": 18, "val": 1, "test": 1}
    assert prepared["dropped"] == {"duplicates": 1, "leaks": 0, "empty": 0}
    inspected = cli("inspect", out, "--json").json
    assert inspected.pop("statistics")["train"] == {
        "shards": 1,
        "mean_sentences": 1,
        "max_sentences": 1,
        "mean_words": 3,
    }
    assert inspected == prepared
    shown = cli("inspect", out).out
    assert all(word in shown for word in (prepared["fingerprint"], "duplicates", "mine"))


def test_a_dump_can_be_prepared_again(cli, stories, tmp_path):
    first = cli("prepare", "stories", stories, "--split", "1/0/0", "--out", tmp_path / "a", "--json").json
    (tmp_path / "dump.jsonl").write_text(cli("inspect", tmp_path / "a", "--dump", "train").out)
    second = cli(
        "prepare", "stories", tmp_path / "dump.jsonl", "--split", "1/0/0", "--out", tmp_path / "b", "--json"
    )
    assert second.json["fingerprint"] == first["fingerprint"]
    assert len(cli("inspect", tmp_path / "a", "--dump", "train", "--limit", 2, "--json").json["records"]) == 2


def test_names_and_the_papers_style_are_applied_and_stored(cli, stories, tmp_path):
    (tmp_path / "male.txt").write_text("Zed\n")
    (tmp_path / "female.txt").write_text("Ida\n")
    style = [
        "--male-names",
        tmp_path / "male.txt",
        "--female-names",
        tmp_path / "female.txt",
        "--paper-style",
    ]
    result = cli("prepare", "stories", stories, *style, "--out", tmp_path / "corpus", "--json").json
    assert result["changed"] == {"names_replaced": 42}
    record = json.loads(cli("inspect", tmp_path / "corpus", "--dump", "test").out)
    assert record["sentences"] == ["[FEMALE] did n't care ."]
    assert Corpus(tmp_path / "corpus").conventions.apply("Zed ran.") == ("[MALE] ran .", {"[MALE]": "Zed"})


def test_prepare_books(cli, stories, tmp_path):
    outcome = cli("prepare", "books", stories, "--sentences", 3, "--out", tmp_path / "corpus", "--json")
    assert outcome.json["splits"] == {"train": 8, "val": 1, "test": 1}
    assert outcome.json["dropped"]["leftover_sentences"] == 2
    assert "contiguous blocks" in outcome.err


@pytest.mark.parametrize("kind", ["stories", "books"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--test", "absent.txt"], "absent.txt"),
        (["--male-names", "absent.txt"], "absent.txt"),
        (["--split", "half"], "90/5/5"),
        (["--format", "docx"], "Choose from"),
        (["--encoding", "morse"], "morse"),
        (["--shard-size", "0"], "shard-size"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, stories, tmp_path, kind, options, message):
    outcome = cli("prepare", kind, stories, *options, "--out", tmp_path / "corpus")
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not (tmp_path / "corpus").exists()


def test_inspect_finds_a_damaged_shard(cli, stories, tmp_path):
    cli("prepare", "stories", stories, "--out", tmp_path / "corpus")
    (tmp_path / "corpus" / "val-000000.tar").write_bytes(b"")
    outcome = cli("inspect", tmp_path / "corpus")
    assert outcome.code == 2
    assert "val-000000.tar" in outcome.err
