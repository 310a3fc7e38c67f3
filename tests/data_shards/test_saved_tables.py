"""However a table or a test set was saved, the result is the clean file's, or a message."""

import gzip
import json
from collections import Counter

import pytest

from longloom.data_shards.errors import InputError
from longloom.data_shards.readers.documents import read_sides
from longloom.data_shards.readers.output_files import Source, read_entries
from longloom.data_shards.readers.pair_table import PairTable
from longloom.data_shards.readers.story import Reading
from longloom.data_shards.readers.story_files import StoryFile, read_stories

PAIRS = [("Zoë left.", "Zoë ging."), ("It’s a café.", "Es ist ein Café.")]


@pytest.fixture(params=["utf-16", "cp1252"])
def save(request, tmp_path):
    def save(name, *lines):
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress("\r\n".join(lines).encode(request.param)))
        return path

    return save


def stories(path):
    return [story.text for story in read_stories(StoryFile(path), Reading(), Counter())]


def source(path):
    return [document.sentences for side in read_sides(path, "source") for document in side.documents]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", ["Source|TARGET", "EN|De", "English|German"])
@pytest.mark.parametrize("above", [["Export of May 3, 2020"], ["Exported|2020"], ["Notes|", *"|" * 12]])
def test_titles_and_empty_rows_around_pairs_change_nothing(save, delimiter, header, above):
    lines = [*above, header, "|", *map("|".join, PAIRS), "|", ""]
    path = save("a.csv", *(line.replace("|", delimiter) for line in lines))
    assert source(path) == [[left for left, _ in PAIRS]]


def test_below_a_pair_codes_are_words_but_names_are_a_header(save):
    assert source(save("a.tsv", "dog\tHund", "it\tes")) == [["dog", "it"]]
    assert source(save("a.tsv", "Made by\tAnn", "English\tGerman", "dog\tHund")) == [["dog"]]


def test_a_title_above_pairs_without_a_header_is_named(save):
    with pytest.raises(InputError, match=r"line 1.*a title"):
        list(PairTable(save("a.tsv", "My pairs", *map("\t".join, PAIRS)), None).rows())


def test_a_single_column_may_have_unquoted_commas(save):
    texts = ["Zoë left, at last. She had 1,000 cats.", "He sat; she ran."]
    assert stories(save("a.csv", "My data", "Story", texts[0], f'"{texts[1]}"')) == texts
    with pytest.raises(InputError, match="has 2 cells"):
        stories(save("a.csv", "Story", "id,body", "1,Zoë left."))


@pytest.mark.parametrize("read", [stories, source, lambda path: read_entries(Source(path))])
def test_json_below_a_title_does_not_pass_for_plain_text(save, read):
    record = json.dumps({"text": "Zoë left. " * 20, "source": "Go."}, ensure_ascii=False)
    with pytest.raises(InputError, match=r"line 1.*not JSON"):
        read(save("a.txt", "All of our data.", record, record))


def test_markup_below_a_title_does_not_pass_for_plain_text(save):
    assert source(save("a.txt", "Our set", "<doc>", "<seg>Zoë left.</seg>", "</doc>")) == [["Zoë left."]]
    with pytest.raises(InputError, match="text above its first tag"):
        source(save("a.txt", "Our set", "<doc><src>", "<seg>Zoë left.</seg>", "</src></doc>"))


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("ISO-8859-2", "iso8859-2", "Dobré ráno, pane řediteli."),
        ("ISO-8859-2", "utf-8", "Dobré ráno, pane řediteli."),
        ("ISO-8859-1", "cp1252", "It’s a café."),
        ("unheard-of", "cp1252", "It’s a café."),
    ],
)
def test_a_declared_code_page_counts_unless_the_file_is_utf8(tmp_path, declared, actual, text):
    content = f'<?xml version="1.0" encoding="{declared}"?><doc><src><seg>{text}</seg></src></doc>'
    (path := tmp_path / "a.xml").write_bytes(content.encode(actual))
    assert source(path) == [[text]]
