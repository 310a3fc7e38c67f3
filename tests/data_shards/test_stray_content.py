"""What editors and spreadsheets add to a text is mended and counted, or pointed out."""

import unicodedata

import pytest

from longloom.data_shards.prepare.parallel import prepare_parallel
from longloom.data_shards.prepare.stories import prepare_stories
from longloom.data_shards.sources.files import File
from longloom.data_shards.sources.system_outputs.stories import read_entries, read_prompts
from longloom.data_shards.translation_io.input import read_translation_input
from longloom.errors import InputError

STORY = "Zoë opened the café. Nobody came."
APART = unicodedata.normalize("NFD", STORY)


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def test_a_story_with_split_accents_is_the_same_story(write, tmp_path):
    files = [write("train.txt", STORY, "It rained. We left.")], tmp_path / "corpus"
    corpus = prepare_stories(*files, test=[write("test.txt", APART)], split="1/0/0")
    assert list(corpus.records("test")) == [{"prompt": "Zoë opened the café.", "sentences": ["Nobody came."]}]
    assert (corpus.changed["accents_joined"], corpus.dropped["leaks"]) == (1, 1)


def test_parallel_text_keeps_split_accents_with_a_warning(write, tmp_path, caplog):
    files = [write("a.en", "One.", "Two."), write("a.de", "Eins.", APART)]
    corpus = prepare_parallel(files, tmp_path / "corpus", split="1/0/0")
    assert [APART] in [record["target"] for record in corpus.records("train")]
    assert "a.de: 1 segment(s) have accents saved apart" in caplog.text
    read_translation_input(File(write("letter.txt", APART)))
    assert "letter.txt: 1 segment(s) have accents saved apart" in caplog.text


def test_an_empty_row_that_parts_documents_is_pointed_out(write, tmp_path, cli):
    pairs = write("a.csv", "source,target", "One.,Eins.", ",", "Two.,Zwei.")
    assert "Give --marks empty" in " ".join(cli("prepare", "parallel", pairs, "--dry-run").err.split())
    pairs = write("a.tsv", "My pairs\t", "\t", "One.\tEins.", "Two.\tZwei.")
    assert cli("prepare", "parallel", pairs, "--dry-run", "--json").json["parts"]["train"] == {"sentences": 1}
    pairs = write("a.tsv", "One.\tEins.", "Two.\tZwei.", "\t", "Three.\tDrei.")
    outcome = cli("prepare", "parallel", pairs, "--out", tmp_path / "corpus")
    assert "the first at line 3. They part documents" in " ".join(outcome.err.split())


def test_a_row_of_sums_is_no_story(write, tmp_path):
    table = write("a.csv", "story,words", "Total silence fell. We hid.,5", "Total,5")
    corpus = prepare_stories([table], tmp_path / "corpus", split="1/0/0")
    assert list(corpus.records("train")) == [{"prompt": "Total silence fell.", "sentences": ["We hid."]}]
    assert corpus.dropped["total_rows"] == 1


def test_prompts_keep_their_lines(write):
    prompts = read_prompts(File(write("a.txt", APART.replace(" ", "\xa0"), " Go. \r", "", "")))
    assert prompts == [STORY, "Go."]
    with pytest.raises(InputError, match=r"a\.txt, line 2: the prompt is empty"):
        read_prompts(File(write("a.txt", "Go.", "", "Stay.")))
    with pytest.raises(InputError, match="holds no prompt"):
        read_prompts(File(write("a.txt", " ")))


@pytest.mark.parametrize("read", [read_prompts, read_entries])
def test_a_title_above_aligned_lines_is_kept_and_pointed_out(read, write, caplog):
    assert len(read(File(write("a.txt", "A rainy day", "The lost key", "Dogs")))) == 3 and not caplog.text
    assert len(read(File(write("a.txt", "My prompts", STORY, STORY)))) == 3
    assert "a.txt, line 1: 'My prompts' counts as a" in caplog.text
