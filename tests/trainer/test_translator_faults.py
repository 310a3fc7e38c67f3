"""What translators do with numbers, bare signs, and names that mean nothing."""

import pytest

import longloom
from longloom.errors import InputError
from longloom.trainer.backbones import files
from longloom.trainer.backbones.translators.families import read_family
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained
from tests.samples import lively_model, save_model, translation_task
from tests.translators import make_translator


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    return read_family(make_translator("marian", tmp_path_factory.mktemp("marian")), None)


@pytest.mark.parametrize(
    ("source", "written", "expected", "lost"),
    [
        ("Add 1½ cups and ¼ cup.", "11⁄2 Tassen und 1⁄4 Tasse.", "1½ Tassen und ¼ Tasse.", []),
        ("Add ½ cup.", "1/2 Tasse.", "½ Tasse.", []),
        ("It is 10⁻³ or 10⁶.", "106 oder 10−3.", "10⁶ oder 10⁻³.", []),
        ("106 is not 10⁶.", "106 ist nicht 106.", "106 ist nicht 10⁶.", []),
        ("2 rooms of 12 m² hold CO₂.", "2 mit 12 m2 und CO2.", "2 mit 12 m² und CO₂.", []),
        ("Add 1½ cups.", "11,2 Tassen.", "11,2 Tassen.", ["1½"]),
        ("It is 10⁶.", "Es ist 1060.", "Es ist 1060.", ["10⁶"]),
        ("The 1º of １２.", "Der 1. von 12.", "Der 1. von 12.", []),
    ],
)
def test_a_number_that_the_tokenizer_flattens_is_put_back_or_counted(marian, source, written, expected, lost):
    assert marian.translation(marian.target(written), source) == (expected, lost)


def test_our_own_translator_copies_bare_signs_and_reads_generators(parallel, tmp_path):
    task = translation_task(parallel, task="big-bird", max_tokens=128)
    translator = longloom.load(save_model(task, lively_model(task), tmp_path / "model"), precision="fp32")
    first, second = translator.translate(["red cat", "old dog"])
    found = translator.translate(iter(["red cat", "=====", "\u200b", "old dog"]))
    assert first + second and found == [first, "=====", "\u200b", second]


@pytest.mark.parametrize("name", ["runs/roc", "facebook/nowhere", "t5-nowhere"])
def test_a_model_that_is_not_found_gets_both_readings_of_its_name(name, tmp_path, monkeypatch):
    def fetch(*given):
        raise OSError("No network")

    monkeypatch.setattr(files, "fetch_backbone", fetch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "facebook").mkdir()
    with pytest.raises(InputError, match=r"no such folder\. Give a run folder.*OWNER/NAME@main"):
        longloom.load(name)
    assert is_pretrained("facebook/nowhere@main")
