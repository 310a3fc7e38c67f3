"""The commands with marked files and the metrics that are not in the default, on a small random model."""

import io
import json
import sys

import pytest
import sacrebleu

from longloom.data_shards.corpus.pieces import END_OF_SLOT
from longloom.trainer.tasks.translation.translator import Translated, Translator
from tests.marked import SAMPLES, structure
from tests.samples import lively_model, save_model, translation_task


@pytest.fixture(scope="module")
def model(parallel, tmp_path_factory):
    task = translation_task(parallel)
    lively = lively_model(task)
    lively.body.output.bias[END_OF_SLOT] += 2
    return save_model(task, lively, tmp_path_factory.mktemp("translator") / "model")


@pytest.mark.parametrize("suffix", ["srt", "html"])
def test_a_file_on_standard_input_comes_back_in_its_format(cli, model, monkeypatch, tmp_path, suffix):
    text = "\ufeff" + SAMPLES[suffix].replace("\n", "\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    options = "--end-penalty=50", "--max-iterations=2"
    assert cli("translate", model, "-", "--out", tmp_path / "out", *options).code == 0
    written = (tmp_path / "out").read_bytes().decode()
    assert structure(written, suffix) == structure(text, suffix)
    assert written[0] == "\ufeff" and written.count("\n") == written.count("\r\n")
    assert "bridge" not in written and "easy" not in written


def test_phrases_place_the_marks_and_stay_out_of_the_results(cli, model, monkeypatch, tmp_path):
    german = {"He has deleted X1 today.": "Er hat X1 heute gelöscht.", "deleted": "Gelöscht"}
    real = Translator.translate_documents

    def translate_documents(self, documents, **options):
        found: list[Translated] = real(self, documents, **options)
        for document, translated in zip(documents, found, strict=True):
            translated.sentences[:] = map(german.get, document)
        return found

    monkeypatch.setattr(Translator, "translate_documents", translate_documents)
    (tmp_path / "in.md").write_text("He has **deleted** `a.txt` today.\n")
    assert cli("translate", model, tmp_path / "in.md").out == "Er hat `a.txt` heute **gelöscht**.\n"
    found = cli("translate", model, tmp_path / "in.md", "--json").json
    assert found["documents"] == [["Er hat a.txt heute gelöscht."]]


def test_a_file_of_code_alone_comes_back(cli, model, tmp_path):
    (tmp_path / "in.md").write_text("    ls\n")
    assert cli("translate", model, tmp_path / "in.md").out == "    ls\n"


def test_evaluate_gives_ter_chrf_with_words_and_term_consistency(cli, model, parallel, tmp_path):
    options = "--actors=0", "--metrics=chrf++,ter,term-consistency", "--end-penalty=3", "--json"
    found = cli("evaluate", model, parallel.path, "--out", tmp_path / "out.jsonl", *options).json
    samples = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    written, wanted = (
        [each for sample in samples for each in sample[key]] for key in ("translation", "target")
    )
    assert found["metrics"]["ter"] == pytest.approx(sacrebleu.corpus_ter(written, [wanted]).score)
    assert {"chrf++", "term-consistency", "term-consistency-reference"} < found["metrics"].keys()
    assert cli("score", tmp_path / "out.jsonl", options[1], "--json").json["metrics"] == found["metrics"]
