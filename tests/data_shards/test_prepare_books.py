import re
import textwrap

import pytest

from longloom.data_shards.prepare import pool
from longloom.data_shards.prepare.books import prepare_books
from longloom.data_shards.sources.books import read_passages
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.errors import InputError

NOVEL = """The Project Gutenberg eBook of The Ferry

*** START OF THE PROJECT GUTENBERG EBOOK THE FERRY, OR
A LONG TITLE ***

Produced by Volunteers.

THE FERRY

Contents

 Chapter 1. The Quay
 Chapter 2. Who Rows?

CHAPTER I.
The Quay

Mr. Hale came down to the quay before the sun was up, and he
found that the ferry had gone. “Why?” he asked. It was not a
question that the gulls could answer, so he put it again to

[Illustration:

The gulls.

[_Copyright 1901._]]

Mrs. Hale, who was _never_ at a loss.

      *      *      *

“Row!”

Part one of the plan had failed. [Illustration] They walked.

End of the Project Gutenberg EBook of The Ferry

*** END OF THE PROJECT GUTENBERG EBOOK THE FERRY ***
This licence is no part of the story.
"""
SENTENCES = [
    "Mr. Hale came down to the quay before the sun was up, and he found that the ferry had gone.",
    "“Why?” he asked.",
    "It was not a question that the gulls could answer, so he put it again to "
    "Mrs. Hale, who was never at a loss.",
    "“Row!”",
    "Part one of the plan had failed.",
    "They walked.",
]


def read(tmp_path, text):
    (tmp_path / "book.txt").write_text(text, encoding="utf-8")
    ledger = Ledger()
    books = read_passages(File(tmp_path / "book.txt"), "en", ledger)
    found = [[sentence for passage in book for sentence in passage.sentences()] for book in books]
    return found, +ledger.dropped, ledger.changed


def sentences(book, count):
    return [f"In book {book} bell {index} reverberated." for index in range(count)]


def write_book(folder, book, count):
    folder.mkdir(exist_ok=True)
    (folder / f"{book}.txt").write_text(textwrap.fill(" ".join(sentences(book, count)), 70))
    return folder / f"{book}.txt"


def windows(corpus, split):
    """Each window's book and first sentence, once it is seen to be eleven sentences in a row."""
    found = []
    for record in corpus.records(split):
        book, first = map(int, re.findall(r"\d+", record["prompt"]))
        assert record["sentences"] == sentences(book, first + 11)[first + 1 :]
        found.append((book, first))
    return found


def test_only_the_story_is_left_of_a_gutenberg_book(tmp_path):
    books, dropped, changed = read(tmp_path, NOVEL)
    assert books == [SENTENCES]
    assert dropped == {"gutenberg_lines": 7, "heading_lines": 7, "bracketed_notes": 2}
    assert changed == {"italics_marks_removed": 2}


def test_gutenberg_books_in_one_file_stay_apart(tmp_path):
    assert read(tmp_path, NOVEL * 2)[0] == [SENTENCES] * 2


def test_a_note_that_never_closes_costs_one_line(tmp_path):
    assert read(tmp_path, "It rang.\n\n[Illustration: a bell\n\nWe left.\n")[0] == [["It rang.", "We left."]]


@pytest.mark.parametrize(
    "layout", ["wrapped", "double-spaced", "paragraphs", "parted paragraphs", "sentences"]
)
def test_every_layout_gives_the_same_sentences(tmp_path, layout):
    expected = sentences(1, 30)
    paragraphs = [" ".join(expected[start : start + 5]) for start in range(0, 30, 5)]
    wrapped = "\n\n".join(textwrap.fill(paragraph, 60) for paragraph in paragraphs)
    text = {
        "wrapped": wrapped,
        "double-spaced": wrapped.replace("\n", "\n\n"),
        "paragraphs": "\n".join(paragraphs),
        "parted paragraphs": "\n\n".join(paragraphs),
        "sentences": "\n".join(expected),
    }[layout]
    assert read(tmp_path, text)[0] == [expected]


def test_lines_of_one_sentence_are_trusted(tmp_path):
    lines = [*(line.lower().replace(".", " .") for line in sentences(1, 30)), "`` no . never . ''"]
    assert read(tmp_path, "\n".join(lines))[0] == [lines]


@pytest.mark.parametrize("count", [3, 6])
def test_books_are_dealt_whole_and_windows_do_not_overlap(tmp_path, count):
    files = [write_book(tmp_path / "in", book, 58) for book in range(count)]
    corpus = prepare_books([tmp_path / "in"], tmp_path / "out")
    found = {split: windows(corpus, split) for split in corpus.splits}
    assert [len({book for book, _ in split}) for split in found.values()] == [count - 2, 1, 1]
    assert sorted(w for split in found.values() for w in split) == [
        (b, 11 * i) for b in range(count) for i in range(5)
    ]
    assert found["train"] != sorted(found["train"])
    assert (corpus.kind, corpus.dropped["leftover_sentences"]) == ("books", 3 * count)
    assert prepare_books(files[::-1], tmp_path / "again").fingerprint == corpus.fingerprint


@pytest.mark.parametrize("files", [1, 3])
def test_a_file_without_boundaries_is_split_in_blocks(tmp_path, monkeypatch, files):
    monkeypatch.setattr(pool, "MAX_BOOK_RECORDS", 100 if files == 1 else 19)
    paths = [tmp_path / f"{book}.txt" for book in range(files)]
    for book, path in enumerate(paths):
        path.write_text("\n".join(sentences(book, 220)))
    corpus = prepare_books(paths, tmp_path / "out", split="80/10/10")
    for split, block in {"train": range(16), "val": [16, 17], "test": [18, 19]}.items():
        assert sorted(windows(corpus, split)) == [(book, 11 * i) for book in range(files) for i in block]


def test_copies_of_a_book_are_duplicates_or_leaks(tmp_path):
    files = [write_book(tmp_path / "a", book, 22) for book in range(3)]
    copies = [write_book(tmp_path / "b", book, 22) for book in (0, 1)]
    corpus = prepare_books([*files, copies[0]], tmp_path / "out", test=copies[1:])
    assert corpus.splits == {"train": 2, "val": 2, "test": 2}
    assert (corpus.dropped["duplicates"], corpus.dropped["leaks"]) == (2, 2)


def test_short_files_are_counted_and_cannot_make_a_corpus_alone(tmp_path):
    short = write_book(tmp_path, 0, 10)
    with pytest.raises(InputError, match="11 sentences"):
        prepare_books([short], tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert prepare_books([short, write_book(tmp_path, 1, 33)], tmp_path / "out").dropped["short_files"] == 1
