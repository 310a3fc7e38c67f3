"""However a table or a test set was saved, the result is the clean file's, or a message."""

import gzip
import json

import pytest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.stories.reader import read_stories
from longloom.data_shards.sources.system_outputs.stories import read_entries
from longloom.errors import InputError
from tests.sources import sides_of

PAIRS = [("José left.", "José ging."), ("It’s a café.", "Es ist ein Café.")]


@pytest.fixture(params=["utf-16", "cp1252"])
def save(request, tmp_path):
    def save(name, *lines):
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress("\r\n".join(lines).encode(request.param)))
        return path

    return save


def stories(path):
    return [story.text for story in read_stories(File(path), Ledger())]


def source(path, **options):
    [side] = sides_of(path, "source", **options)
    return [document.sentences for document in side.documents] if side.mark else [side.sentences]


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


def test_a_title_above_pairs_without_a_header_is_no_pair(save):
    assert source(save("a.tsv", "My pairs", *map("\t".join, PAIRS))) == [[left for left, _ in PAIRS]]


def test_a_single_column_may_have_unquoted_commas(save):
    texts = ["José left, at last. She had 1,000 cats.", "He sat; she ran."]
    assert stories(save("a.csv", "My data", "Story", texts[0], f'"{texts[1]}"')) == texts
    with pytest.raises(InputError, match="has 2 cells"):
        stories(save("a.csv", "Story", "id,body", "1,José left."))


@pytest.mark.parametrize("read", [stories, source, lambda path: read_entries(File(path))])
def test_json_below_a_title_does_not_pass_for_plain_text(save, read):
    record = json.dumps({"text": "José left. " * 20, "source": "Go."}, ensure_ascii=False)
    with pytest.raises(InputError, match=r"line 1.*not JSON"):
        read(save("a.txt", "All of our data.", record, record))


def test_markup_below_a_title_does_not_pass_for_plain_text(save):
    assert source(save("a.txt", "Our set", "<doc>", "<seg>José left.</seg>", "</doc>")) == [["José left."]]
    with pytest.raises(InputError, match="above the first tag"):
        source(save("a.txt", "Our set", "<doc><src>", "<seg>José left.</seg>", "</src></doc>"))


@pytest.mark.parametrize("encoding", ["iso8859-2", "cp1250", "utf-16", "utf-8"])
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding):
    text = "Dobré ráno, pane řediteli, už jdu."
    content = f'<?xml version="1.0" encoding="{encoding}"?><doc><src><seg>{text}</seg></src></doc>'
    (path := tmp_path / "a.xml").write_bytes(content.encode(encoding))
    assert source(path) == [[text]]


def test_xml_that_declares_another_encoding_is_refused_until_its_own_is_named(tmp_path):
    content = '<?xml version="1.0" encoding="utf-8"?><doc><src><seg>It’s a café.</seg></src></doc>'
    (path := tmp_path / "a.xml").write_bytes(content.encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        source(path)
    assert source(path, encoding="cp1252") == [["It’s a café."]]
