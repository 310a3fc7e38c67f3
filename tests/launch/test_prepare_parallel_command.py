import pytest


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.en").write_text("".join(f"Door {n}.\n" for n in range(40)))
    (tmp_path / "a.de").write_text("".join(f"Tür {n}.\n" for n in range(40)), encoding="utf-8")
    return tmp_path / "a.en", tmp_path / "a.de"


def test_a_line_that_may_be_a_misplaced_break_is_named(cli, files, tmp_path):
    files[0].write_text("A1\n\nB1\nB2\n\nC1\nC2\n")
    files[1].write_text("a1\nb1\nb2\nc1\n\nc2\nc3\n")
    command = ["prepare", "parallel", *files, "--split=1/0/0", "--overwrite", "--out", tmp_path / "corpus"]
    assert "Line 2 is empty in only one" in cli(*command).err
    assert "Line 2" not in cli(*command, "--empty-segments").err


def test_prepare_then_inspect(cli, files, tmp_path):
    out = tmp_path / "corpus"
    prepared = cli("prepare", "parallel", *files, "--pseudo-documents", 4, "--out", out, "--json").json
    assert prepared["splits"] == {"train": 9, "val": 1, "test": 1}
    assert prepared["dropped"] == {"duplicates": 0, "leaks": 0, "empty": 0}
    assert (prepared["parts"]["train"], prepared["pairs"]["train"]) == ({"documents": 9}, {"documents": 36})
    inspected = cli("inspect", out, "--json").json
    assert inspected.pop("statistics")["train"]["max_sentences"] == 4
    assert inspected == prepared
    shown = cli("inspect", out).out
    assert "pseudo-documents of 4" in shown
    assert "en into de" in shown


@pytest.mark.parametrize("size", [0, 4])
def test_a_dump_can_be_prepared_again(cli, files, tmp_path, size):
    options = ["--split", "1/0/0", "--pseudo-documents", size, "--json", "--out"]
    first = cli("prepare", "parallel", *files, *options, tmp_path / "a").json
    (tmp_path / "dump.jsonl").write_text(
        cli("inspect", tmp_path / "a", "--dump", "train").out, encoding="utf-8"
    )
    second = cli("prepare", "parallel", tmp_path / "dump.jsonl", *options, tmp_path / "b").json
    assert second["fingerprint"] == first["fingerprint"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--languages", "english"], "en-de"),
        (["--languages", "en-fr"], "--languages is en-fr"),
        (["--marks", "emty"], "'empty'"),
        (["--marks", "d"], "no <d> line"),
        (["--format", "sgm"], "'sgml'"),
        (["--val", "missing.en"], "does not exist"),
        (["--document-ids", "missing.ids"], "does not exist"),
    ],
)
def test_bad_input_exits_with_a_message(cli, files, tmp_path, options, message):
    outcome = cli("prepare", "parallel", *files, *options, "--out", tmp_path / "corpus")
    assert outcome.code == 2
    assert message in outcome.err
