import gzip
import json

import pytest

from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.reading import Reading
from longloom.data_shards.sources.system_outputs.stories import read_system_output
from longloom.errors import InputError


@pytest.fixture
def source(tmp_path):
    def write(name, *lines, layout=None):
        text = "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return File(tmp_path / name, Reading(layout))

    return write


def numbered(count):
    return [f"prompt {number}|||story {number}" for number in range(1, count + 1)]


def test_an_empty_line_keeps_its_place(source):
    output = read_system_output(source("out", "one", "", "three", ""), [source("ref", *"abcd")])
    assert output.texts == ["one", "", "three", ""]
    assert output.references == [("a",), ("b",), ("c",), ("d",)]
    assert output.prompts is None


@pytest.mark.parametrize(
    "content",
    [
        "café\u2028one\ntwo".encode(),
        "café\u2028one\r\ntwo\r\n".encode("utf-8-sig"),
        "café\u2028one\r\ntwo\r\n".encode("utf-16"),
        "cafe\u0301\u2028one \n two\n".encode(),
    ],
)
@pytest.mark.parametrize("name", ["out.txt", "out.txt.gz"])
def test_files_read_the_same_however_they_were_saved(tmp_path, content, name):
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    texts = read_system_output(File(tmp_path / name)).texts
    assert [text.split() for text in texts] == [["café", "one"], ["two"]]


def test_prompted_lines_part_at_the_first_separator(source):
    output = read_system_output(source("out", "p ||| a|||b", "q|||", "", "|||c"))
    assert output.texts == ["a|||b", "", "", "c"]
    assert output.prompts == ["p", "q", "", ""]


@pytest.mark.parametrize("first", ["a ||| b", "[MALE] ran .", "{sighs} he left", '["Run"] she said'])
def test_text_that_resembles_another_layout_stays_text(source, first):
    assert read_system_output(source("out", first, "c", "d")).texts == [first, "c", "d"]


def test_the_layout_settles_what_is_ambiguous(source):
    lines = ["a|||b", "c", "d|||e"]
    for layout in (None, "prompted"):
        with pytest.raises(InputError, match=r"line 2, has no '\|\|\|'.*--format lines"):
            read_system_output(source("out", *lines, layout=layout))
    assert read_system_output(source("out", *lines, layout="lines")).texts == lines


@pytest.mark.parametrize("name", ["out.jsonl", "out.txt"])
def test_json_lines(source, name):
    output = read_system_output(
        source(
            name,
            {"prompt": "p", "text": "a|||b", "sentences": ["unused"], "reference": "r", "id": 1},
            "",
            {"Prompt": "q", "sentences": ["One.", "Two."], "references": ["s", "t"]},
            {"prompt": "", "sentences": [], "reference": "u"},
        )
    )
    assert output.texts == ["a|||b", "One. Two.", ""]
    assert output.prompts == ["p", "q", ""]
    assert output.references == [("r",), ("s", "t"), ("u",)]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"text": "cut', "line 2, is not JSON"),
        ({"body": "b"}, r"line 2: .*found: body.*--columns"),
        ({"story": "b", "completion": "c"}, "line 2: it is not clear which"),
        ({"text": None}, "line 2, has no value"),
        ({"text": 5}, "line 2, has a story that is neither text"),
        ({"text": "\ud83d"}, r"line 2, holds \\ud83d"),
        ('{"text": "b", "text": "c"}', "line 2, has the key 'text' twice"),
        ({"text": "b", "reference": "c"}, "line 1: no 'reference', though line 2"),
        ({"text": "b", "prompt": "c"}, "line 1: no 'prompt', though line 2"),
    ],
)
def test_a_bad_record_is_named(source, second, message):
    with pytest.raises(InputError, match=message):
        read_system_output(source("out.jsonl", {"text": "a"}, second))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("out.csv", ["prompt,text", "p,a"]),
        ("out.txt", ["[", ' {"text": "a"}', "]"]),
        ("out.txt", ['["a"]']),
        ("out.txt", ["{", ' "text": "a"', "}"]),
    ],
)
def test_other_kinds_of_file_are_not_scored_as_lines(source, name, lines):
    assert read_system_output(source(name, *lines)).texts == ["a"]


def test_an_empty_file_is_refused(source):
    with pytest.raises(InputError, match="is empty"):
        read_system_output(source("out.txt"))


def test_reference_files_replace_the_records_own(source):
    generations = source("out", {"text": "a", "reference": "own"})
    dump = source("dump", {"prompt": "p", "sentences": ["B.", "C."]})
    output = read_system_output(generations, [dump, source("ref", "d")])
    assert (output.references, output.prompts) == ([("B. C.", "d")], ["p"])


@pytest.mark.parametrize("line", ["p", "p|||story", {"prompt": "p"}])
def test_prompts_come_in_any_layout(source, line):
    assert read_system_output(source("out", "a"), prompts=source("prompts", line)).prompts == ["p"]


def test_an_empty_generation_takes_its_prompt_from_another_file(source):
    output = read_system_output(source("out", "p|||a", ""), [source("ref", "P|||b", "q|||c")])
    assert (output.prompts, output.other_prompts) == (["p", "q"], 0)


def test_empty_lines_at_the_end_count_only_if_they_may_be_texts(source, caplog):
    assert read_system_output(source("out", "", "b", "", " "), [source("ref", "a", "b")]).texts == ["", "b"]
    assert read_system_output(source("out", "a", ""), [source("ref", "a", "b", "")]).texts == ["a", ""]
    assert not caplog.text
    assert read_system_output(source("out", "a", "")).texts == ["a", ""]
    assert "out ends in an empty line, which counts as a text" in caplog.text


def test_different_lengths_are_refused(source):
    with pytest.raises(
        InputError, match=r"line 3 of \S+ref has no partner. An empty line, such as its line 2"
    ):
        read_system_output(source("out", "a", "b"), [source("ref", "a", "", "b")])
    with pytest.raises(InputError, match=r"line 2 of \S+out has no partner"):
        read_system_output(source("out", "a", "b"), prompts=source("prompts", "p"))


def test_disagreeing_prompts_are_refused_unless_allowed(source):
    files = source("out", "p|||a", "q|||b"), [source("ref", "p|||a", "other|||b")]
    with pytest.raises(InputError, match=r"out, line 2 has 'q' where \S+ref, line 2 has 'other'"):
        read_system_output(*files)
    assert read_system_output(*files, allow_other_prompts=True).other_prompts == 1


def test_a_rare_rewording_is_counted_but_a_swap_is_refused(source):
    references, lines = [source("ref", *numbered(100))], numbered(100)
    lines[9] = "prompt 10, reworded|||story"
    output = read_system_output(source("out", *lines), references)
    assert (output.other_prompts, output.prompts[9]) == (1, "prompt 10, reworded")
    lines[49], lines[50] = lines[50], lines[49]
    with pytest.raises(InputError, match="line 50 has 'prompt 51'"):
        read_system_output(source("out", *lines), references)
