from itertools import count

import pytest

from longloom.data_shards.corpus import Corpus


@pytest.fixture
def prepared(cli, tmp_path):
    """Runs `prepare`, and gives the corpus. Every character of the input must be accounted for."""
    numbers = count()

    def run(kind, *arguments, split="100/0/0"):
        out = tmp_path / f"corpus-{next(numbers)}"
        outcome = cli("prepare", kind, *arguments, "--out", out, *(["--split", split] if split else []))
        assert outcome.code == 0, outcome.err
        text = Corpus(out).text
        assert text["read"] == text["in_records"] + sum(text["left_out"].values())
        assert "unexplained" not in text["left_out"]
        return Corpus(out)

    return run


@pytest.fixture
def refused(cli, tmp_path):
    """Runs `prepare`, and gives the message with which it stops."""

    def run(kind, *arguments):
        outcome = cli("prepare", kind, *arguments, "--out", tmp_path / "refused")
        assert outcome.code == 2 and not (tmp_path / "refused").exists(), outcome.out
        return " ".join(outcome.err.split())

    return run
