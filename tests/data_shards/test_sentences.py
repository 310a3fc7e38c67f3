import random

import nltk
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.text import english
from longloom.data_shards.text.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "“Why?” he asked.",
        '"Why?" Tom asked. | Nobody knew.',
        "“Stop!” | The cart rolled on.",
        "Mr. Darcy bowed. | Mrs. Hale did not.",
        "he fell . | it hurt .",
        "he fell. | it hurt.",
        "[MALE] fell . | [FEMALE] laughed ! | was it funny ? | no .",
        "`` why ? '' [MALE] asked . | `` go home . '' | she went .",
        '" go . " | she went . | " now ? " he asked .',
        "mr. hale came . | mr . hale left .",
        "So did I. | Tom stayed.",
        "He was 5. | Tom was 6.",
        "it was 1999. | he left.",
        "We met at 5 p.m. | He was late.",
        "We met at 5 p.m. on Monday.",
        "J. A. Hale lived at No. 5 for $4.50 a week.",
        "Well... perhaps not.",
        "Oh! what a day it was.",
        "(It rained.) | We stayed in.",
        "_Never!_ | She left.",
        "A <mask>, </s>, ${x} and ||| stay. | So does this",
    ],
)
def test_breaks_fall_at_the_bars(marked):
    assert split_sentences(marked.replace(" | ", " ")) == marked.split(" | ")


def test_a_wrapped_line_is_joined_and_an_empty_line_breaks():
    assert split_sentences("A title\n \nThe tide\nwent  out.\r\n") == ["A title", "The tide went out."]


def test_no_text_gives_no_sentences():
    assert split_sentences(" \n\n ") == []


def test_no_nltk_data_is_needed(monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [])
    english._punkt.cache_clear()
    assert split_sentences("We met at 5 p.m. He left.") == ["We met at 5 p.m.", "He left."]


def test_the_shortcut_proposes_the_stops_that_punkt_does():
    rng = random.Random(0)
    words = [
        "home",
        "The",
        "he",
        "Tom",
        "Mr",
        "etc",
        "p.m",
        "ex-gov",
        "J",
        "a",
        "5",
        "1,5",
        "é",
        "[MALE]",
        "",
    ]
    marks = ["", "", "", ".", ".", ".", "?", "!", "...", "?!", ",", '."', '".', ".)", "'", "--", ":", ".'"]
    openings = ["", "", "", "", "", "", '"', "(", ".", "-", "`"]
    for _ in range(3000):
        tokens = ["".join(map(rng.choice, (openings, words, marks))) for _ in range(rng.randrange(12))]
        text = " ".join(filter(None, tokens))
        spans = list(english._punkt().span_tokenize(text, realign_boundaries=False))
        assert list(english._proposed_stops(text)) == [stop for _, stop in spans[:-1]], text


@given(
    st.lists(st.sampled_from([*".?!\"'“”)_ \n", " ", "Mr", "he", "I", "The", "5", "''", "[MALE]"])).map(
        "".join
    )
)
def test_no_text_is_lost_or_added(text):
    pieces = split_sentences(text)
    assert all(pieces)
    assert " ".join(pieces) == " ".join(text.split())
