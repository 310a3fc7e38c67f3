"""Pretrained translators from text to text against `transformers`, and what they do when a model errs."""

import io
import json
import logging
import shutil
import sys
from functools import cache

import pytest
import torch

import longloom
from longloom.data_shards.corpus import write_corpus
from longloom.errors import InputError
from longloom.trainer.decoding.beam import Found
from longloom.trainer.tasks.pretrained_translation import translator as module
from longloom.trainer.tasks.pretrained_translation.sentences import halves
from tests.translators import ENGLISH, FAMILIES, GERMAN, POSITIONS, Stock, make_translator, taught_translator

SENTENCES = [ENGLISH[0], ENGLISH[2], "The cat is old."]
KINDS = [pytest.param(kind, marks=() if kind == "marian" else pytest.mark.slow) for kind in FAMILIES]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda kind: taught_translator(kind, tmp_path_factory.mktemp(kind)))


def load(folder):
    return longloom.load(folder, languages="en-de", device="cpu", precision="fp32")


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_translations_and_likelihoods_are_those_of_transformers(kind, folder_of):
    with torch.enable_grad():
        ours, stock = load(folder_of(kind)), Stock(kind, folder_of(kind))
    for beam, penalty in ((1, 1.0), (4, 1.0), (3, 0.3)):
        options = {"num_beams": beam, "length_penalty": penalty} if beam > 1 else {}
        expected = [stock.translate(sentence, **options) for sentence in SENTENCES]
        assert ours.translate(SENTENCES, beam=beam, length_penalty=penalty, context=0) == expected
        assert len(set(expected)) > 1

    first = stock.translate(ENGLISH[0], num_beams=4)
    second = stock.translate(f"{ENGLISH[0]} {ENGLISH[2]}", earlier=first, num_beams=4)
    [found] = ours.translate_documents([[ENGLISH[0], "", ENGLISH[2]]], beam=4, context=1)
    assert found.sentences == [first, "", second] and second == "Sie."

    whole = stock.log_probabilities(" ".join(ENGLISH[1:3]), " ".join(GERMAN[1:3]))
    expected = [
        stock.log_probabilities(ENGLISH[3], GERMAN[3]).sum(),
        whole[len(stock.target(GERMAN[1])) :].sum(),
    ]
    found = ours.log_probabilities([ENGLISH[3:], ENGLISH[1:3]], [GERMAN[3:], GERMAN[1:3]])
    assert found == pytest.approx(list(map(float, expected)), rel=1e-4)


@pytest.fixture(scope="module")
def untaught(tmp_path_factory):
    return make_translator("t5", tmp_path_factory.mktemp("untaught"))


@pytest.fixture
def scripted(untaught, monkeypatch):
    """A translator whose search is `write(source, prefix)`, on texts. By default it copies, in capitals."""
    translator, calls = load(untaught), []
    family = translator.family

    def with_search(write=lambda source, prefix: source.upper()[len(prefix) :]):
        def search(body, requests, *options):
            calls.append([])
            found = []
            for request in requests:
                assert len(request.prefix) + request.limit <= family.positions >= len(request.source)
                source = family.source_spelling.decode(request.source[len(family.before) :])
                calls[-1].append((source, family.target_spelling.decode(request.prefix)))
                tokens = family.target(write(*calls[-1][-1]))
                capped = len(tokens) >= request.limit
                found.append(Found(tokens[: request.limit], capped, None if capped else family.end))
            return found

        monkeypatch.setattr(module, "beam_search", search)
        return translator, calls

    return with_search


def test_each_sentence_has_those_before_it_and_stretches_advance_side_by_side(scripted):
    translator, calls = scripted()
    long = [f"Day {number}." for number in range(70)]
    documents, reports = [long, [], ["A cat.", " ", "A dog. It runs."]], []
    found = translator.translate(documents, context=2, report=reports.append)
    assert found == [[text.upper().strip() for text in document] for document in documents]
    asked = {call for batch in calls for call in batch}
    for place in range(70):
        earlier = " ".join(long[max(0, place - 2) : place])
        assert (f"{earlier} {long[place]}".strip(), earlier.upper()) in asked
    assert ("A cat. A dog. It runs.", "A CAT. A DOG.") in asked
    assert len(calls) == 34 and len(calls[0]) == 4


@pytest.mark.parametrize(
    "fault", ["", "A CAT.", "A", "DOG " * 100], ids=["ends at once", "repeats", "breaks off", "runs away"]
)
def test_a_sentence_that_goes_wrong_after_its_context_is_translated_alone(scripted, fault):
    translator, _ = scripted(lambda source, prefix: fault if prefix else source.upper())
    [found] = translator.translate_documents([["A cat.", "A dog."]], context=1)
    assert (found.sentences, found.redone, found.capped) == (["A CAT.", "A DOG."], 1, 0)


def test_context_is_dropped_before_the_sentence_and_a_sentence_too_long_is_split(scripted):
    translator, calls = scripted(lambda source, prefix: source[len(prefix) :])
    long, longer = ("The cat sleeps" + ", and a dog runs" * times + "." for times in (22, 300))
    size = len(translator.family.target(long))
    assert 1.5 * size < translator.family.positions < 2.5 * size
    document = [long, long, longer, "x" * 2000]
    [found] = translator.translate_documents([document], context=1)
    assert found.sentences[:3] == document[:3] and found.sentences[3].replace(" ", "") == document[3]
    assert calls[1][0] == (long, "") and not found.capped


def test_a_translation_that_overflows_the_window_is_made_in_halves(scripted):
    translator, _ = scripted(lambda source, prefix: source.replace("cat", "cat cat cat cat"))
    [found] = translator.translate_documents([["The cat " * 130]])
    assert found.sentences == [("The cat cat cat cat " * 130).strip()] and not found.capped


def test_a_long_sentence_that_the_model_breaks_off_is_made_in_halves(scripted):
    translator, _ = scripted(lambda source, prefix: source[:150])
    long = "The cat sleeps" + ", and a dog runs" * 12 + "."
    assert translator.translate([long]) == [long]


def test_nothing_goes_missing_without_a_warning(scripted, caplog):
    replies = {
        "Nothing.": "",
        "Again.": "no " * 99,
        "A \ufffd dog.": "Ein Hund.",
        "S\ufffdren.": "Herr Søren.",
    }
    translator, _ = scripted(lambda source, prefix: replies[source])
    with caplog.at_level(logging.WARNING):
        [found] = translator.translate_documents([["Nothing.", "Again.", "A {} dog.", "Søren."]])
    assert found.sentences[0] == "Nothing." and found.sentences[2:] == ["Ein Hund.", "Herr Søren."]
    assert "1 of 4 passages were stopped" in caplog.text and "1 sentence(s) stay as" in caplog.text
    assert "cannot spell '{}'. " in caplog.text


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a b c d, e f g h i j", ["a b c d,", "e f g h i j"]),
        ("a, b c d e f", ["a, b", "c d e f"]),
        ("ab", ["a", "b"]),
    ],
)
def test_halves_part_at_a_clause_or_a_word(text, parts):
    assert halves(text) == parts


def test_a_segment_is_split_into_sentences_where_that_is_sure(scripted):
    translator, calls = scripted(lambda source, prefix: source)
    sentences = ["We urged the U.N. Human Rights Council.", "Max IV. Joseph ran!", "It is old."]
    assert translator.translate([" ".join(sentences)]) == [" ".join(sentences)]
    assert [source for source, _ in calls[0]] == sentences


def test_bad_input_is_refused(folder_of):
    translator = load(folder_of("marian"))
    for options, message in (({"beam": 0}, "beam is 0"), ({"end_penalty": 0}, "no end_penalty")):
        with pytest.raises(InputError, match=message):
            translator.translate("A cat.", **options)
    with pytest.raises(InputError, match="Pair 2 does not fit"):
        translator.log_probabilities([["a"], ["cat " * POSITIONS]], [["a"], ["a"]])


def test_the_commands_take_a_folder_and_standard_input(cli, folder_of, tmp_path, monkeypatch):
    folder, options = folder_of("marian"), ("--beam=2", "--precision=fp32")
    stock = Stock("marian", folder)
    expected = [stock.translate(sentence, num_beams=2) for sentence in SENTENCES]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(SENTENCES).encode())))
    assert cli("translate", folder, "-", "--json", *options).json["documents"] == [expected]

    test = {"documents": [{"source": SENTENCES, "target": expected}]}
    corpus = write_corpus(tmp_path / "corpus", {"test": test}, kind="parallel", languages=["en", "de"])
    found = cli("evaluate", folder, corpus.path, "--cluster=none", "--actors=0", "--json", *options).json
    assert found["metrics"]["chrf"] == pytest.approx(100) and found["step"] == 0
    assert found["settings"]["decoding"] == {"beam": 2, "length_penalty": 1.0, "context": 0}
    (tmp_path / "in.txt").write_text("Die Katze schläft.")
    assert "translates en-de" in cli("translate", folder, tmp_path / "in.txt", "--languages=de-en").err


def test_sentences_that_were_joined_are_translated_apart_if_one_is_dropped(scripted):
    replies = {
        "Thanks for it. see you.": "Vielen Dank.",
        "Thanks for it.": "Vielen Dank.",
        "see you.": "Bis bald.",
        "We urged the U.N. The end.": "Wir baten um das Ende.",
        "We urged the U.N.": "Wir baten sie.",
        "The end.": "Das Ende.",
    }
    translator, _ = scripted(lambda source, prefix: replies[source])
    found = translator.translate(["Thanks for it. see you.", "We urged the U.N. The end."])
    assert found == ["Vielen Dank. Bis bald.", "Wir baten um das Ende."]


def test_a_copy_of_several_words_is_counted(scripted, caplog):
    translator, _ = scripted(lambda source, prefix: source.replace("cat", "Katze").replace("!", "."))
    [found] = translator.translate_documents([["STOP THE CAR!", "New York", "The cat is old.", "1 2 3"]])
    assert found.untranslated == 1 and "1 sentence(s) stay as they were" in caplog.text


def test_a_segment_without_a_letter_is_copied_and_is_no_context(scripted):
    translator, calls = scripted()
    signs = ["\u200b", "=" * 2000, "12:30"]
    [found] = translator.translate_documents([["A cat.", *signs, "A dog."]], context=1)
    assert found.sentences == ["A CAT.", *signs, "A DOG."] and not found.untranslated
    assert calls == [[("A cat.", "")], [("A cat. A dog.", "A CAT.")]]


def test_generators_are_read_and_other_things_refused(scripted):
    translator, _ = scripted()
    assert translator.translate(iter(["A cat.", "A dog."])) == ["A CAT.", "A DOG."]
    assert translator.translate_documents(iter([iter(["A cat."])]))[0].sentences == ["A CAT."]
    with pytest.raises(InputError, match="None cannot be translated"):
        translator.translate(None)


def test_options_that_cannot_work_are_named(scripted, untaught, caplog):
    with pytest.raises(InputError, match='one string, such as "en-de"'):
        longloom.load(untaught, languages=("en", "de"))
    translator, _ = scripted()
    translator.translate(["A cat."], length_penalty=2)
    translator.translate(["A cat."], beam=1)
    assert "no effect" not in caplog.text
    translator.translate(["A cat."], beam=1, length_penalty=2)
    assert "no effect without a beam" in caplog.text


def test_a_models_own_settings_are_applied_as_transformers_applies_them(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("marian"), tmp_path / "model")
    plain, file = load(folder), folder / "generation_config.json"
    banned = plain.family.target("Katze")
    own = {"early_stopping": True, "renormalize_logits": True, "forced_eos_token_id": plain.family.end}
    own["bad_words_ids"] = [[token] for token in (*banned, plain.family.opening[0])]
    file.write_text(json.dumps(json.loads(file.read_text()) | own | {"_from_model_config": False}))
    ours, stock = load(folder), Stock("marian", folder)
    assert (ours.search.early_stopping, ours.search.renormalize) == (True, True)
    assert ours.search.forced_end == ours.family.end and plain.search.forced_end is None
    expected = [stock.translate(sentence, num_beams=4) for sentence in SENTENCES]
    assert ours.translate(SENTENCES) == expected != plain.translate(SENTENCES)
    file.write_text("[]")
    with pytest.raises(InputError, match=r"generation_config\.json is damaged"):
        load(folder)
