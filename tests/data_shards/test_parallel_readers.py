import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.parallel.tables import FORMATS, pair_format
from longloom.errors import InputError
from tests.sources import sides_of

SGML = """<refset setid="toy" srclang="any" trglang="de">
<DOC sysid="first" sysid="ref" docid="a" origlang=en>
<p>
<seg id="1">Salz & Brot &amp; 1 < 2</seg>
<seg id="2"></seg>
</p>
<p><seg id="3">Ein <b>Wort</b>
   mehr</seg></p>
</doc>
<!-- <seg>no</seg> -->
<doc sysid="second" docid="a"><seg id="1">Anders</seg></doc>
</refset>
"""
XML = """<?xml version="1.0" encoding="utf-8"?>
<dataset id="toy"><collection id="news"><doc id="a" origlang="en">
<src lang="en"><p><seg id="1">Salt &amp; bread</seg><seg id="2">Door</seg></p></src>
<ref lang="de" translator="A"><p><seg id="1">Salz &amp; Brot</seg><seg id="2">T&#252;r</seg></p></ref>
<ref lang="de" translator="B"><p><seg id="2">Tor</seg></p></ref>
<hyp system="mine" language="de"><p><seg id="1">Salz</seg><seg id="2"/></p></hyp>
</doc></collection></dataset>
"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, role="source", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return sides_of(tmp_path / name, role, **options)

    return read


def sentences(side):
    return [document.sentences for document in side.documents] if side.mark else [side.sentences]


def test_sgml_that_is_not_well_formed(read):
    first, second = read("ref.sgm", SGML, "reference")
    assert sentences(first) == [["Salz & Brot & 1 < 2", "", "Ein <b>Wort</b> mehr"]]
    assert (first.name, first.language, first.attributes["setid"]) == ("first", "de", "toy")
    [document] = first.documents
    assert (document.id, document.segment_ids, document.paragraphs) == ("a", ["1", "2", "3"], [2, 1])
    assert document.attributes["origlang"] == "en"
    assert (second.name, sentences(second)) == ("second", [["Anders"]])


@given(st.lists(st.sampled_from(["&", "amp;", "quot;", "lt;", "gt;", "apos;", "#39;", "a", " ", "&amp;"])))
def test_sgml_gives_the_tokens_that_sacrebleu_finds_in_the_raw_segment(tmp_path_factory, pieces):
    raw, path = "".join(pieces), tmp_path_factory.mktemp("sgml") / "ref.sgm"
    path.write_text(f'<doc docid="a">\n<seg id="1">{raw}</seg>\n</doc>')
    [[text]] = sentences(sides_of(path, "reference", allow=["escapes"])[0])
    assert Tokenizer13a()(text) == Tokenizer13a()(raw)


def test_xml_has_a_side_for_each_hand(read):
    assert sentences(read("a.xml", XML)[0]) == [["Salt & bread", "Door"]]
    references = {side.name: sentences(side) for side in read("a.xml", XML, "reference")}
    assert references == {"A": [["Salz & Brot", "Tür"]], "B": [["Tor"]]}
    [system] = read("a.xml", XML, "system")
    assert (system.name, system.language, sentences(system)) == ("mine", "de", [["Salz", ""]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", '<!DOCTYPE d [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><dataset>&b;</dataset>', "entity 'a'"),
        ("a.xml", '<!DOCTYPE d [<!ENTITY a SYSTEM "other.txt">]><dataset>&a;</dataset>', "entity 'a'"),
        ("a.xml", '<!DOCTYPE d SYSTEM "other.dtd"><dataset>&a;</dataset>', "entity 'a'"),
        ("a.xml", "<dataset>" * 200, "100 deep"),
        ("a.xml", XML.replace("&amp;", "&"), "line 3, is not well-formed"),
        ("a.sgm", SGML.replace("2</seg>", "2"), "line 4, opens a <seg>"),
        ("a.sgm", SGML[: SGML.index("</doc>")], "cut off"),
        ("a.tsv", "a\tb\nc\td\nc\td\te\n", "line 3, has 3 column"),
        ("a.tsv", "a\tb\nc\n", "line 2, has 1 column"),
        ("a.tsv", "doc_id\ttarget\nd\tb\n", "--columns"),
        ("a.jsonl", '{"source": "a"}\n{"body": "b"}', "line 2: .*found: body"),
    ],
)
def test_faults_are_named(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(name, text)


@pytest.mark.parametrize(
    ("text", "marks", "mark", "expected"),
    [
        ("a\nb\n\n\nc\n\n", "auto", "empty", [["a", "b"], ["c"]]),
        ("<d>\na\n\nb\n<d>\nc\n\n", "auto", "d", [["a", "", "b"], ["c"]]),
        ("a\n\nb\n", "none", "", [["a", "", "b"]]),
        ("a\nb\n", "auto", "", [["a", "b"]]),
        ("a\nb\n", "empty", "empty", [["a", "b"]]),
    ],
)
def test_marks(read, text, marks, mark, expected):
    [side] = read("a.en", text, marks=marks)
    assert (side.mark, sentences(side), side.language) == (mark, expected, "en")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"Go."\t"Geh."\nNo.\tNein.\n', [['"Go."', "No."]]),
        ('"We go.\t„Wir gehen.\nNow."\tJetzt.“\n', [['"We go.', 'Now."']]),
        ('"""Go,"" he said."\tGeh.\n"Two\nlines"\tZwei\n', [['"Go," he said.', "Two lines"]]),
        ("a\tb\tep-00-01-17\t1\tX\nc\td\tep-00-01-17\t2\tY\n", [["a"], ["c"]]),
        ("a\tb\tep-00-01-17\t1\nc\td\tep-00-01-17\t2\n\t\t\t\ne\tf\tep-00-01-18\t1\n", [["a", "c"], ["e"]]),
        ("My title\n\nTarget;Doc ID;Source\nb;1;a\nd;1;c\nf;2;e\n", [["a", "c"], ["e"]]),
        ("English\tGerman\na\tb\n", [["a"]]),
        ("1\tGo on.\tGeh.\n2\tNo.\tNein.\n", [["Go on.", "No."]]),
    ],
)
def test_tables(read, text, expected):
    assert sentences(read("a.tsv", text)[0]) == expected


def test_json_keys_by_role(read):
    line = json.dumps({"source": ["a"], "target": ["b"], "translation": ["c"], "references": [["d"]]})
    found = [
        [sentences(s) for s in read("a.jsonl", line, role)] for role in ("source", "reference", "system")
    ]
    assert found == [[[["a"]]], [[["b"]], [["d"]]], [[["c"]]]]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
    ],
)
@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("sgml", SGML),
        ("xml", XML.partition("\n")[2]),
        ("table", "Door\tTür\n\t\nGreen\tGrün\n"),
        ("jsonl", '{"source": "Door", "target": "Tür"}\n'),
        ("text", "<d>\nTür\n"),
    ],
)
def test_the_way_of_saving_plays_no_part(read, tmp_path, format, text, save):
    assert read("data", text, "reference") == read("data", save(text), "reference")
    assert pair_format(File(tmp_path / "data")) == format


PIECES = [
    *(
        "<doc>",
        "</doc>",
        "<seg>",
        "</seg>",
        "<p>",
        "<src>",
        "</src>",
        "<dataset>",
        "</dataset>",
        "<!--",
        "<d>",
    ),
    *('{"source":', '"target":', '{"translation":', "source", "en", "de", *'\n\t",;[]{}<&a1'),
]


@pytest.mark.parametrize("format", FORMATS)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_gives_a_result_or_a_clear_error(tmp_path_factory, format, pieces):
    path = tmp_path_factory.mktemp("any") / "data"
    path.write_text("".join(pieces))
    with suppress(InputError):
        assert sides_of(path, "source", format=format)
