"""Prose that is to be translated is not split where a full stop may belong to an abbreviation."""

from longloom.data_shards.translation_io.input import read_prose


def test_an_abbreviation_or_a_lower_case_word_does_not_end_a_sentence():
    first, second = "The U.N. Security Council met.", "It bought apples, pears, misc. fruit and left."
    assert read_prose(f"{first} {second} Then it rained.", "en").documents == [
        [first, second, "Then it rained."]
    ]
    assert read_prose("it rained. we left.", "en").documents == [["it rained.", "we left."]]
