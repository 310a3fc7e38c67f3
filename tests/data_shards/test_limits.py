"""Input past a limit is refused in every format, by a process whose memory and time are capped."""

import gzip
import json
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, parquet

from longloom.data_shards.sources import files
from longloom.data_shards.sources.formats.json_values import read_json
from tests.data_shards.test_formats import STORY_COLUMNS, save

PROGRAM = """
import json, resource, sys
import pyarrow.parquet, openpyxl
from longloom.errors import InputError
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.ledger import Ledger
from longloom.data_shards.sources.stories.reader import read_stories

resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = f"{sum(1 for _ in read_stories(File(name), Ledger()))} stories"
    except InputError as error:
        found[name] = str(error)
print(json.dumps(found))
"""
LONG = 32_060_000


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(
        pyarrow.repeat(pyarrow.scalar(0, pyarrow.int32()), count), [text]
    )


def hostile_files(folder):
    """Each file, with a part of its message."""
    for name, text in (
        ("line.csv", "story\n" + "a" * LONG),
        ("cell.csv", 'story\n"' + ("a" * 999 + "\n") * (LONG // 1000)),
        ("value.json", '[{"story": "' + "a" * LONG + '"}]'),
        ("segment.tmx", '<tmx><tu><tuv xml:lang="en"><seg>' + "a" * 33_000_000),
        ("attribute.tmx", '<tmx><tu a="' + "a" * 33_000_000),
    ):
        (folder / name).write_text(text)
        yield folder / name, "32000000" if name == "cell.csv" else "32,000,000"
    (folder / "deep.tmx").write_text("<tmx>" + "<a>" * 200)
    yield folder / "deep.tmx", "100 deep"
    (folder / "entity.tmx").write_text('<!DOCTYPE tmx [<!ENTITY a "aa">]><tmx>&a;</tmx>')
    yield folder / "entity.tmx", "entity 'a'"
    (folder / "deep.json").write_text('{"a":' * 200 + "1" + "}" * 200)
    yield folder / "deep.json", "100 deep"
    (folder / "spaces.json.gz").write_bytes(gzip.compress(b" " * 10**7) * 500)
    yield folder / "spaces.json.gz", "200 times"

    megabyte = "It fell. " * 111_111
    in_a_row = pyarrow.ListArray.from_arrays([0, 20_000], repeated(megabyte, 20_000))
    nested = pyarrow.array(["a"])
    for _ in range(150):
        nested = pyarrow.ListArray.from_arrays([0, 1], nested)
    for name, column, message in (
        ("rows", repeated(megabyte, 20_000), "200 times"),
        ("row", in_a_row, "200 times"),
        ("cell", pyarrow.array(["a" * LONG]), "200 times"),
        ("deep", nested, "deep"),
    ):
        options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
        parquet.write_table(pyarrow.table({"story": column}), folder / f"{name}.parquet", **options)
        yield folder / f"{name}.parquet", message
        if name != "deep":
            feather.write_feather(
                pyarrow.table({"story": column}), folder / f"{name}.arrow", compression="zstd"
            )
            yield folder / f"{name}.arrow", message
    feather.write_feather(
        pyarrow.table({"story": ["a" * LONG]}), folder / "plain.arrow", compression="uncompressed"
    )
    yield folder / "plain.arrow", "32,000,000"

    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "story", "Far away."
    book.save(folder / "sparse.xlsx")
    yield folder / "sparse.xlsx", "line 1048576, has 16384 cells"
    with zipfile.ZipFile(save(folder / "bomb.xlsx", STORY_COLUMNS), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b" " * 10**7)
    yield folder / "bomb.xlsx", "200 times"


def test_each_limit_holds_in_each_format(tmp_path):
    expected = {str(path): message for path, message in hostile_files(tmp_path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM, *expected], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert {name: found[name] for name in expected if expected[name] not in found[name]} == {}


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather", "xlsx", "jsonl.zst"])
def test_a_damaged_binary_file_gives_a_result_or_a_clear_error(cli, tmp_path, suffix):
    sound = (file := save(tmp_path / f"a.{suffix}", STORY_COLUMNS)).read_bytes()
    for place in range(9, len(sound), len(sound) // 6):
        file.write_bytes(sound[:place] + b"\xff\x7f" + sound[place + 2 :])
        assert cli("prepare", "stories", file, "--dry-run").code in (0, 2)
    file.write_bytes(sound[: len(sound) // 2])
    assert cli("prepare", "stories", file, "--dry-run").code == 2


TEXT = st.text(max_size=30)
OBJECTS = st.dictionaries(
    TEXT, st.recursive(TEXT | st.integers() | st.none() | st.floats(0, 1), st.lists, max_leaves=4), max_size=3
)


@given(st.lists(OBJECTS, max_size=5), st.sampled_from([None, 1]), st.booleans(), st.integers(1, 40))
def test_streamed_json_equals_the_standard_parser(tmp_path_factory, objects, indent, is_array, chunk):
    text = (
        json.dumps(objects, indent=indent)
        if is_array
        else "\n".join(json.dumps(each, indent=indent) for each in objects)
    )
    (path := tmp_path_factory.getbasetemp() / "streamed.json").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK_BYTES", chunk)
        found = list(read_json(files.File(path)))
    assert [value for _, value in found] == objects
    assert all("{" in text.split("\n")[line - 1] for line, _ in found)
