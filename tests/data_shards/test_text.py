import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.sources import files
from longloom.data_shards.sources.files import File, read_aligned
from longloom.errors import InputError
from tests.sources import lines_of

LINES = ["Zoë’s café shut.", "", "“Why?” he asked — twice."]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        (tmp_path / "file").write_bytes(content)
        return list(lines_of(tmp_path / "file", encoding))

    return read


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("ends_last_line", [True, False])
def test_every_way_of_saving_gives_the_same_lines(read, encoding, ending, ends_last_line):
    assert read((ending.join(LINES) + ending * ends_last_line).encode(encoding)) == LINES


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_compression_is_recognised_by_content(read, packer):
    assert read(packer.compress(TEXT.encode("utf-16"))) == LINES


@pytest.mark.parametrize("odd", ["\r", "\u2028", "\x85", "\f"])
def test_odd_separators_leave_aligned_files_aligned(tmp_path, odd):
    (tmp_path / "a").write_bytes(f"one{odd}line\ntwo\n".encode())
    (tmp_path / "b").write_bytes(b"eins\nzwei\n\n\n")
    assert list(read_aligned(File(tmp_path / "a"), File(tmp_path / "b"))) == [
        (1, f"one{odd}line", "eins"),
        (2, "two", "zwei"),
    ]


def test_aligned_files_of_different_lengths_name_the_line(tmp_path):
    (tmp_path / "a").write_text("1\n2\n\n4\n")
    (tmp_path / "b").write_text("1\n2\n")
    with pytest.raises(InputError, match="part at line 3"):
        list(read_aligned(File(tmp_path / "a"), File(tmp_path / "b")))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", range(8))
def test_the_first_accent_may_come_late_and_across_chunks(read, monkeypatch, encoding, offset):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 8)
    lines = ["x" * offset, *["plain"] * 5, *LINES]
    assert read("\r\n".join(lines).encode(encoding)) == lines


def test_files_joined_with_cat_lose_every_mark(read):
    assert read(TEXT.encode("utf-8-sig") * 2) == LINES * 2


CZECH = ["Děti šly ráno do školy.", "Učitelka jim četla příběh o řece.", "Večer byly unavené."]


@pytest.mark.parametrize(
    ("lines", "encoding"),
    [
        (CZECH, "cp1250"),
        (["The dog ran home and slept."] * 100_000 + CZECH, "cp1250"),
        (["The dog ran home and slept. " * 50_000 + " ".join(CZECH)], "cp1250"),
        (["Кот спал дома.", "Утром дети пошли в школу, а вечером читали."], "cp1251"),
        (["Το παιδί πήγε στο σχολείο το πρωί.", "Η δασκάλα διάβασε μια ιστορία για το ποτάμι."], "cp1253"),
        (["我的姑妈养了七只母鸡。", "我们的火车晚点了很久。", "面包师天亮前就开门。"], "gbk"),
        (["子どもたちは朝、学校へ行きました。", "先生は川の話を読みました。"], "shift_jis"),
    ],
    ids=["czech", "after megabytes", "in one long line", "russian", "greek", "chinese", "japanese"],
)
def test_code_pages_are_found(read, lines, encoding):
    assert read("\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize(
    ("line", "encoding"),
    [("Zoë’s.", "mac_roman"), ("Il va à la gare avec son chien.", "cp1252"), ("Ő hazament.", "cp1250")],
)
def test_a_text_too_short_to_tell_is_refused_until_its_encoding_is_named(read, line, encoding):
    with pytest.raises(InputError, match=r"too short to be sure.*--encoding"):
        read(line.encode(encoding))
    assert read(line.encode(encoding), encoding) == [line]


def test_a_named_encoding_leaves_unicode_alone(read):
    assert read("\n".join(CZECH).encode(), "cp1250") == CZECH


def test_a_stray_byte_does_not_turn_utf8_into_a_code_page(read):
    line = "Die Fähre legt früh ab, und der Bäcker öffnet vor Tagesanbruch.\n".encode()
    with pytest.raises(InputError, match="line 301, is not valid utf-8"):
        read(line * 300 + b"caf\xe9\n" + line * 300)


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (TEXT.encode() + b"bad \xff byte\n", None, "line 4, is not valid utf-8"),
        (b"text\nmore text\n\0\1", None, "line 3, holds a NUL"),
        (b"PK\x03\x04...", None, "zip archive"),
        (gzip.compress(TEXT.encode())[:-9], None, "is damaged"),
        (b"text", "klingon", "Unknown encoding"),
        (b"text", "hex", "Unknown encoding"),
    ],
    ids=["stray byte", "binary", "zip", "cut gzip", "unknown encoding", "no text encoding"],
)
def test_unreadable_files_are_refused(read, content, encoding, message):
    with pytest.raises(InputError, match=message):
        read(content, encoding)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=r"does not exist|is a folder"):
            list(lines_of(path))


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARACTERS", 100)
    with pytest.raises(InputError, match="line 2, is longer"):
        read(gzip.compress(b"short\n" + b"x" * 100_000))


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0\ufeff"))))
def test_written_lines_come_back(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "lines.txt"
    path.write_bytes("".join(line + "\n" for line in lines).encode("utf-8-sig"))
    assert list(lines_of(path)) == lines
