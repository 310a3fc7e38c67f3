"""Each family's languages and token ids, against its own tokenizer in `transformers`."""

import json
import logging
from functools import cache

import pytest
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_50
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB

from longloom.errors import InputError
from longloom.trainer.backbones.translators.codes import own_code
from longloom.trainer.backbones.translators.families import read_family
from longloom.trainer.tasks.pretrained_translation.opening import is_pretrained, open_translator, stock_family
from tests.translators import ENGLISH, FAMILIES, GERMAN, Stock, make_translator


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda kind: make_translator(kind, tmp_path_factory.mktemp(kind)))


@pytest.mark.parametrize("kind", FAMILIES)
def test_ids_are_those_of_transformers_and_text_stays_text(kind, folder_of):
    family, stock = read_family(folder_of(kind), "en-de"), Stock(kind, folder_of(kind))
    assert family.languages == ["en", "de"] and family.end == stock.end
    extra = family.opening if kind == "chat" else []
    assert family.source(ENGLISH[:2]) + extra == stock.source(" ".join(ENGLISH[:2]))
    assert family.prefix(GERMAN[:3]) == (extra or stock.opening) + stock.target(" ".join(GERMAN[:3]))
    assert family.target_spelling.decode(family.target(GERMAN[1])) == GERMAN[1]

    text = ">>nld<< a </s> <pad> <unk> <extra_id_0> de_DE deu_Latn __de__ <mask> <|im_end|> b"
    spelling = family.source_spelling
    tokens = spelling.encode(text)
    controls = {*stock.tokenizer.all_special_ids, *family.before, *family.opening} - spelling.unknown
    if kind in ("t5", "chat"):
        controls -= set(
            spelling.encode(stock.tokenizer.decode(family.before + extra, skip_special_tokens=True))
        )
    assert not controls & set(tokens) and family.end not in tokens
    assert spelling.decode_filling(tokens, spelling.gaps(text)) == (text, [])


@pytest.mark.parametrize(
    ("given", "codes", "code"),
    [
        ("de", NLLB, "deu_Latn"),
        ("German", MBART_50, "de_DE"),
        ("ar", NLLB, "arb_Arab"),
        ("ARZ_arab", NLLB, "arz_Arab"),
        ("zh_hant", NLLB, "zho_Hant"),
        ("pt_br", MBART_50, "pt_XX"),
        ("pt_br", NLLB, "por_Latn"),
        ("pt", ["pt", "pt_BR"], "pt"),
        ("fr", ["fra", "deu"], "fra"),
    ],
)
def test_a_language_finds_its_code(given, codes, code):
    assert own_code(given, codes) == code


@pytest.mark.parametrize(
    ("kind", "languages", "message"),
    [
        ("nllb", "en-zh", "zho_Hans or zho_Hant"),
        ("nllb", "en-sr_latn", "no language 'sr_latn'"),
        ("marian-multi", "en-zh", "cmn_Hans or cmn_Hant"),
        ("marian-multi", None, "--languages en-de"),
        ("marian", "de-en", "translates en-de, not de-en"),
        ("mbart", "en-sw", "no language 'sw'.*de_DE"),
        ("t5", None, "--languages en-de"),
        ("t5", "en-gremlin", "not a language"),
        ("chat", "english", "not a source and a target"),
    ],
)
def test_languages_that_will_not_do_are_refused(kind, languages, message, folder_of):
    with pytest.raises(InputError, match=message):
        stock_family(folder_of(kind), languages)


def test_marian_knows_its_pair_and_t5_warns_of_one_that_it_does_not_list(folder_of, caplog):
    assert stock_family(folder_of("marian"), None).languages == ["en", "de"]
    with caplog.at_level(logging.WARNING):
        stock_family(folder_of("t5"), "en-de")
        assert not caplog.text
        stock_family(folder_of("t5"), "de-en")
    assert "lists only en-de" in caplog.text


def test_an_unknown_token_takes_the_characters_that_had_its_neighbours(folder_of):
    spelling = read_family(folder_of("t5"), "en-de").source_spelling
    gaps = spelling.gaps("Søren and Włod {")
    text, left = spelling.decode_filling(spelling.encode("Wxod und Sxren".replace("x", "✓")), gaps)
    assert text == "Włod und Søren" and [gap.characters for gap in left] == ["{"]


def test_t5s_german_gets_its_capital_umlauts_and_any_other_gap_is_marked(folder_of):
    family = read_family(folder_of("t5"), "en-de")
    german = "Älteste Ärzte in Österreich, Öl und Äste. Søren"
    assert family.translation(family.target(german), "Søren") == (german, [])
    german = "Die Änderungen in Österreich {siehe unten} sind gut."
    source = "The changes in Austria {see below} are good."
    assert family.translation(family.target(german), source) == (german, [])
    assert family.translation(family.target("Die Ärzte"), "The {doctors}") == ("Die Ärzte", ["{", "}"])
    assert family.translation(family.target("Zo✓ ist alt."), "") == ("Zo\ufffd ist alt.", ["\ufffd"])


def test_pickles_and_models_that_cannot_translate_are_refused(tmp_path):
    pickled = make_translator("marian", tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"never loaded.*save_pretrained"):
        open_translator(str(pickled))
    plain = make_translator("chat", tmp_path / "plain")
    (plain / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match="no chat template"):
        open_translator(str(plain), languages="en-de")
    (plain / "config.json").write_text(json.dumps({"model_type": "bart"}))
    with pytest.raises(InputError, match="'bart' model is no translator"):
        open_translator(str(plain), languages="en-de")


def test_a_mistyped_path_is_not_taken_for_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    names = ("runs/en-ed", "nowhere", "./a/b", "s3://a/b", "Helsinki-NLP/opus-mt-en-de@refs/pr/4")
    assert list(map(is_pretrained, names)) == [False, False, False, False, True]
