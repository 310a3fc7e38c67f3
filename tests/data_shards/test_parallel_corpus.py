import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.data_shards.prepare.parallel import prepare_parallel
from longloom.data_shards.sources.reading import Reading
from longloom.errors import InputError
from tests.data_shards.test_parallel_readers import XML


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def pair(write):
    """Aligned files, with | for a line's end. The target is the source in capitals unless it is given."""

    def pair(stem, source, target=None):
        texts = {"en": source, "de": source.upper() if target is None else target}
        return [write(f"{stem}.{name}", text.replace("|", "\n") + "\n") for name, text in texts.items()]

    return pair


@pytest.fixture
def prepare(tmp_path):
    def prepare(files, split="1/0/0", languages=("", ""), marks="auto", empty_segments=False, **options):
        reading = Reading(languages=languages, marks=marks, empty_segments=empty_segments, allow=["losses"])
        return prepare_parallel(
            files, tmp_path / "corpus", split=split, reading=reading, overwrite=True, **options
        )

    return prepare


def sources(corpus, split):
    found = ["|".join(record["source"]) for record in corpus.records(split)]
    return sorted(found) if split == "train" else found


def test_formats_mix_and_the_parts_stay_apart(prepare, pair, write):
    files = [
        *pair("a", "<d>|a|b|<d>|c"),
        write("b.de-en.tsv", "D\td\nE\te\n\t\nF\tf\n"),
        *pair("c", "g|h")[::-1],
        write("d.jsonl", '{"translation": {"de": "I", "en": "i"}}'),
        write("e.jsonl", '{"source": ["j", "k"], "target": ["J", "K"]}\n{"source": "l", "target": "L"}'),
    ]
    corpus = prepare(files, languages=("en", "de"))
    assert sources(corpus, "train") == ["a|b", "c", "d|e", "f", "g", "h", "i", "j|k", "l"]
    assert corpus.parts("train") == {"documents": 5, "sentences": 4}
    assert (corpus.pairs["train"], corpus.languages) == ({"documents": 8, "sentences": 4}, ["en", "de"])


@pytest.mark.parametrize("odd", ["\r", "\u2028", "\x85", "\f", "\t", "  ", "</s>"])
def test_text_is_stored_as_it_is(prepare, pair, odd):
    assert sources(prepare(pair("a", f"first| a{odd}b |c", "X|Y|Z")), "train") == [f"a{odd}b", "c", "first"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a|b|c", "A|B", "part at line 3"),
        ("a|b||c", "A||B|C", "part at line 2"),
        ("a||b|c||d", "A||B||C|D", "part at line 4"),
        ("a||b|c", "A|B|C", "first at line 2"),
        ("<d>|a|<d>|b|c", "<d>|A|B|<d>|C", "part at line 3"),
    ],
)
def test_files_that_part_are_refused(prepare, pair, tmp_path, source, target, message):
    with pytest.raises(InputError, match=message):
        prepare(pair("a", source, target))
    assert not (tmp_path / "corpus").exists()


def test_an_empty_side_leaves_train_and_keeps_its_place_in_test(prepare, pair):
    corpus = prepare(pair("a", "a|b|c||d", "A||C||D"), test=pair("t", "x||z|x", "X|Y|Z|X"))
    assert (sources(corpus, "train"), sources(corpus, "test")) == (["a|c", "d"], ["x", "", "z", "x"])
    assert (corpus.dropped["empty"], corpus.changed) == (1, {"empty_pairs_kept": 1})
    assert prepare(pair("a", "a|b||c", "A||B|C"), empty_segments=True).dropped["empty"] == 2


def test_a_stray_empty_line_makes_no_documents(prepare, pair):
    files = pair("a", "a|" * 5000 + "|b")
    with pytest.raises(InputError, match=r"line 5001\. Give --marks"):
        prepare(files)
    assert prepare(files, marks="none").parts("train") == {"sentences": 2}


def test_ids_find_their_text_by_stem_or_by_name(prepare, pair, write):
    files, test = pair("a", "a|b|c"), pair("t", "x||z")
    named = write("other", "p\nq\nq\n")
    ids = [write("a.ids", "news\t1\nnews\t1\nnews\t2\n"), f"{test[0]}={named}"]
    corpus = prepare(files, test=test, document_ids=ids)
    assert (sources(corpus, "train"), sources(corpus, "test")) == (["a|b", "c"], ["x", "|z"])
    assert [record["id"] for record in corpus.records("test")] == ["p", "q"]
    for text, line in (("1\n1\n", 3), ("1\n" * 4, 4)):
        with pytest.raises(InputError, match=f"part at line {line}"):
            prepare(files, document_ids=[write("a.ids", text)])
    with pytest.raises(InputError, match="TEXT=IDS"):
        prepare([*files, *test], document_ids=[write("other", "1")])


def test_directions_must_agree(prepare, pair):
    a, b = pair("a", "a"), pair("b", "b")
    with pytest.raises(InputError, match="is de-en, but"):
        prepare([*a, *b[::-1]])
    with pytest.raises(InputError, match="en on both sides"):
        prepare([a[0], b[0], a[1], b[1]])
    with pytest.raises(InputError, match="no partner"):
        prepare([*a, b[0]])


def test_xml_gives_further_references(prepare, pair, write):
    suite = '<doc id="b" testsuite="x"><src lang="en"><seg id="1">Alone</seg></src></doc></collection>'
    corpus = prepare(pair("a", "a"), test=[write("t.xml", XML.replace("</collection>", suite))])
    [record] = corpus.records("test")
    assert (record["id"], record["target"], record["references"]) == (
        "a",
        ["Salz & Brot", "Tür"],
        [["", "Tor"]],
    )
    assert corpus.dropped["documents_without_reference"] == 1


def test_sgml_documents_are_matched_by_id(prepare, pair, write):
    first, second = '<doc docid="1"><seg>a</seg><seg>b</seg></doc>', '<doc docid="2"><seg>c</seg></doc>'
    source, train = write("src.sgm", first + second), pair("a", "x")
    for target in (write("ref.sgm", (second + first).upper()), write("ref.txt", "A\nB\nC\n")):
        records = prepare(train, test=[source, target]).records("test")
        assert [record["target"] for record in records] == [["A", "B"], ["C"]]
    with pytest.raises(InputError, match=r"Document '1' has 1 segment\(s\) in \S+ref.sgm and 2"):
        prepare(train, test=[source, write("ref.sgm", first.replace("<seg>b</seg>", "") + second)])


def test_leaks_and_duplicates(prepare, pair):
    long = "a sentence that is much too long to recur by chance"
    documents = pair("a", f"p|q|thanks|{long}||r|p|q|s||t|thanks|u||v|{long}||w|x||W |x")
    corpus = prepare([*documents, *pair("b", "q|y|y")], test=pair("t", f"<d>|p|q|thanks|{long}"))
    assert [text.lower() for text in sources(corpus, "train")].count("w|x") == 1
    assert set(sources(corpus, "train")) - {"w|x", "W|x"} == {"r|s", "t|thanks|u", "v", "y"}
    assert corpus.dropped == {"duplicates": 2, "leaks": 2, "empty": 0, "leaked_pairs": 3}
    assert corpus.changed == {"stock_phrases_shared": 1}


def test_each_part_is_drawn_whole_and_the_files_order_plays_no_part(prepare, pair, monkeypatch):
    documents = pair("a", "||".join(f"a{n}|b{n}" for n in range(100)))
    lines = pair("b", "|".join(f"c{n}" for n in range(200)))
    corpus = prepare([*documents, *lines], None)
    assert corpus.pairs["val"] == corpus.pairs["test"] == {"documents": 10, "sentences": 10}
    assert prepare([*lines, *documents], None).fingerprint == corpus.fingerprint
    monkeypatch.setattr("longloom.data_shards.prepare.parallel.MAX_DRAWN_PAIRS", 4)
    assert prepare([*documents, *lines], None).parts("val") == {"documents": 2, "sentences": 4}
    assert prepare([*documents, *lines], "90/5/5").fingerprint == corpus.fingerprint


def test_pseudo_documents(prepare, pair, tmp_path):
    files = pair("a", "a|b|c|d|e")
    prepare(files)
    corpus = prepare(files, test=pair("t", "z|y|x"), pseudo_documents=2)
    assert (sources(corpus, "train"), sources(corpus, "test")) == (["a|b", "c|d", "e"], ["z|y", "x"])
    assert (corpus.parts("train"), corpus.pseudo_documents) == ({"documents": 3}, 2)
    assert not list((tmp_path / "corpus").glob("*sentences*"))


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=4), min_size=1, max_size=12))
def test_no_long_held_out_pair_is_trained_on(tmp_path_factory, documents):
    folder = tmp_path_factory.mktemp("drawn")
    texts = [[f"{number} " + "word " * 9 + "." for number in document] for document in documents]
    (folder / "a.jsonl").write_text("\n".join(json.dumps({"source": t, "target": t}) for t in texts))
    corpus = prepare_parallel(
        [folder / "a.jsonl"], folder / "corpus", split="2/1/1", reading=Reading(allow=["losses"])
    )
    train, val, test = ({s for r in corpus.records(name) for s in r["source"]} for name in corpus.splits)
    assert not train & (val | test)
    assert train | val | test == {sentence for text in texts for sentence in text}
