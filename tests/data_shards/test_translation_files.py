import gzip
import logging
import textwrap
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.sources.system_outputs.translations import SystemFile, read_scored_translations
from longloom.data_shards.translation_io.input import read_prose, read_translation_input
from longloom.data_shards.translation_io.output import OUTPUT_FORMATS, format_translation
from longloom.errors import InputError
from tests.sources import sides_of

PARAGRAPHS = [
    [
        "Mr. Hale kept the only ferry on the river, and had kept it for thirty years.",
        "“Why hurry?” he asked.",
        "Nobody in Little Marsh had ever found an answer that would satisfy him.",
    ],
    [
        "The bridge came in the spring.",
        "By autumn he was selling tickets to see the old boat at its mooring.",
    ],
]
SENTENCES = [sentence for paragraph in PARAGRAPHS for sentence in paragraph]
LONG_LINES = [" ".join(paragraph) for paragraph in PARAGRAPHS]
SGML = """<srcset setid="news" srclang="en">
<doc sysid="ref" docid="x&amp;y" genre="talk"><p><seg id="4">One & two.</seg></p>
<p><seg id="7">Three.</seg><seg id="8">Four.</seg></p></doc></srcset>"""


@pytest.fixture
def read(tmp_path):
    def run(text, **options):
        (tmp_path / "source").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_translation_input(File(tmp_path / "source", Reading(**options)))

    return run


def shout(source, output_format="text", **options):
    translations = [[sentence.upper() for sentence in document] for document in source.documents]
    return format_translation(source, translations, output_format, **options)


@pytest.mark.parametrize("gap", ["\n", "\n\n", "\n\n\n"])
@pytest.mark.parametrize("width", [40, 55, 72, 1000])
def test_prose_is_one_document_that_keeps_its_paragraphs(read, gap, width):
    indent = "  " if gap == "\n" else ""
    source = read(gap.join(textwrap.fill(line, width, initial_indent=indent) for line in LONG_LINES))
    assert (source.format, source.documents) == ("prose", [SENTENCES])
    assert shout(source) == gap.join(LONG_LINES).upper() + "\n"
    assert shout(source, "lines").splitlines() == [sentence.upper() for sentence in SENTENCES]


def test_headings_and_list_items_stand_alone():
    text = f"The Ferry\n{textwrap.fill(LONG_LINES[0], 40)}\n- Oars\n- Rope\n"
    assert read_prose(text).documents == [["The Ferry", *PARAGRAPHS[0], "- Oars", "- Rope"]]


def test_prose_from_python():
    source = read_prose("Some prose that\r\nruns on. More.\r\n\r\nThe end.")
    assert shout(source) == "SOME PROSE THAT RUNS ON. MORE.\n\nTHE END.\n"
    assert (read_prose(" \n").documents, shout(read_prose(""))) == ([], "")


@given(st.text("ab A.?-\n \t“", max_size=200))
def test_prose_loses_nothing(text):
    assert shout(read_prose(text)).split() == text.upper().split()


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("A title\nOne. Two.\nThree.\nFour.\nFive.\n", [5]),
        ("\nOne.\nTwo.\n\n\nThree.\n\n", [2, 1]),
        ("<d>\nOne. Two.\n\nThree. Four.\n<d>\nFive. Six.\n", [3, 1]),
        ("so we went down to the river again\nand then we all came back up the hill\n" * 3, [6]),
    ],
)
def test_aligned_text_keeps_every_line(read, text, sizes):
    for saved in (text, text.replace("\n", "\r\n"), gzip.compress(text.encode())):
        source = read(saved)
        assert (source.format, [*map(len, source.documents)]) == ("lines", sizes)
        assert shout(source) == text.upper().replace("<D>", "<d>")


def test_only_a_detected_choice_is_logged(read, caplog):
    with caplog.at_level(logging.INFO):
        assert read("One. Two.\n", format="lines").documents == [["One. Two."]]
        assert read("One. Two.\n", marks="none").documents == [["One. Two."]]
        assert not caplog.messages
        read("One. Two.\n")
        read("One.\n")
    assert ["--format lines" in line for line in caplog.messages] == [True, False]


def test_wmts_formats_keep_ids_and_paragraphs(read, tmp_path):
    source = read(SGML)
    assert shout(source) == "ONE & TWO.\nTHREE.\nFOUR.\n"
    root = ElementTree.fromstring(shout(source, "xml", system='a "b"', languages=("en", "de")))
    assert (root.attrib, root[0].attrib) == ({"id": "news"}, {"id": "x&y", "genre": "talk"})
    assert root[0][1].attrib == {"system": 'a "b"', "lang": "de"}
    assert [[(seg.get("id"), seg.text) for seg in p] for p in root[0][1]] == [
        [("4", "ONE & TWO.")],
        [("7", "THREE."), ("8", "FOUR.")],
    ]
    (tmp_path / "out").write_text(shout(source, "sgml"))
    (document,) = sides_of(tmp_path / "out", "system")[0].documents
    assert (document.id, document.segment_ids, document.paragraphs) == ("x&y", ["4", "7", "8"], [1, 2])


PIECES = ["a", "ü", " ", "&", "<", ">", '"', "</seg>", "<!--", "&lt;", "]]>", "\u2028", "\x85", "😀", "\\"]
translated = st.lists(st.sampled_from(PIECES), max_size=5).map(lambda pieces: "".join(pieces).strip())


@pytest.mark.parametrize("output_format", OUTPUT_FORMATS)
@pytest.mark.parametrize("text", ["a\nb\n\nc\n", "<d>\na\nb\n<d>\nc\n"])
@given(first=translated, second=translated, third=translated)
def test_every_output_reads_back(tmp_path_factory, output_format, text, first, second, third):
    source, out = (tmp_path_factory.getbasetemp() / name for name in ("read-back-source", "read-back"))
    source.write_text(text)
    translations = [[first, second], [third]]
    out.write_bytes(
        format_translation(read_translation_input(File(source)), translations, output_format).encode()
    )
    scored = read_scored_translations([SystemFile(File(out, Reading(allow=["escapes"])))], [File(source)])
    assert scored.systems == [translations]


def test_what_a_format_cannot_hold_is_reported(read, caplog):
    source = read("a\x02\nb\n")
    assert format_translation(source, [["x\ny", "z\x01"]]) == "x y\nz\x01\n"
    assert "U+000A in sentence 1 of document 1" in caplog.text
    root = ElementTree.fromstring(format_translation(source, [["x", "z\x01"]], "xml"))
    assert [seg.text for seg in root.iter("seg")] == ["a\ufffd", "b", "x", "z\ufffd"]
    assert "U+0001" in caplog.text
    assert "U+0002" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "is empty"),
        ("a", {"format": "pros"}, "Did you mean 'prose'?"),
        ("a", {"format": "prose", "marks": "d"}, "--format lines"),
    ],
)
def test_bad_input_is_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)
