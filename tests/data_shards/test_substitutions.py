"""The judges' negatives."""

import re
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.data_shards.text.substitutions import reordered, substituted

PROMPT = "Tom wanted a pet."
OWN = [
    "He walked to the shelter with his sister.",
    "An otter sniffed a basket, and he didn't mind.",
    "Then he carried it into the garden!",
    "They were happy.",
]
OTHER = [
    "Sue painted an engine in her kitchen.",
    'She yelled "Stop" at a plumber.',
    "The ceiling was damp, so she climbed on the ladder.",
]
OTHER_CONTENT = {"painted", "engine", "kitchen", "yelled", "plumber", "ceiling", "damp", "climbed", "ladder"}


def words(sentences):
    return re.findall(r"[\w']+", " ".join(sentences))


@pytest.fixture(scope="module")
def negatives():
    return [substituted(PROMPT, OWN, OTHER, np.random.default_rng(seed)) for seed in range(600)]


def test_the_three_kinds_are_equally_likely_and_each_brings_a_word_of_the_other_text(negatives):
    kinds = Counter(negative.kind for negative in negatives)
    assert set(kinds) == {"word", "phrase", "sentence"} and min(kinds.values()) > 165
    for negative in negatives:
        assert len(negative.sentences) == len(OWN) and set(words(negative.sentences)) & OTHER_CONTENT
        assert set(words(negative.sentences)) <= set(words(OWN + OTHER))


def test_only_content_words_are_swapped_and_all_between_them_stays(negatives):
    replaced = set()
    for negative in (negative for negative in negatives if negative.kind == "word"):
        before, after = (re.split(r"([\w']+)", " ".join(text)) for text in (OWN, negative.sentences))
        for old, new in zip(before, after, strict=True):
            if old != new:
                assert new in OTHER_CONTENT and old.endswith("ed") == new.endswith("ed")
                replaced.add(old)
    assert replaced == {
        "walked",
        "shelter",
        "sister",
        "otter",
        "sniffed",
        "basket",
        "carried",
        "garden",
        "happy",
    }


def test_neither_spacing_nor_case_nor_an_article_gives_a_negative_away(negatives):
    for negative in negatives:
        for sentence in negative.sentences:
            assert re.fullmatch(r"[A-Z]\S*( \S+)*\w[.!]", sentence) and not re.search(r" [A-Z,]", sentence)
            assert not re.search(r"\ba [aeiou]|\ban [^aeiou]", sentence, re.IGNORECASE)


def test_a_substituted_sentence_is_whole_and_some_of_the_text_stays(negatives):
    for negative in (negative for negative in negatives if negative.kind == "sentence"):
        new = [after for before, after in zip(OWN, negative.sentences, strict=True) if before != after]
        assert len(new) == len(set(new)) in (1, 2) and set(new) <= set(OTHER)


def test_placeholders_and_clitics_of_a_tokenised_corpus_stay_whole():
    own = ["[MALE] did n't like the well-known soup .", "[FEMALE] 's dog wo n't eat his bone ."]
    other = ["[NEUTRAL] ca n't drive the truck .", "[MALE] 'll sell her boat ."]
    allowed = set(" ".join(own + other).split())
    for seed in range(100):
        negative = substituted("", own, other, np.random.default_rng(seed))
        assert set(" ".join(negative.sentences).split(" ")) <= allowed


@pytest.mark.parametrize(
    "other", [[], OWN, ["It was a pet."], ["He is walking to the shelters."], ["[MALE] wasn't there."]]
)
def test_a_text_that_says_nothing_new_gives_no_negative(other):
    assert substituted(PROMPT, OWN, other, np.random.default_rng(0)) is None


TEXTS = st.lists(st.text("ab c.é'[]的", min_size=1, max_size=12), max_size=4)


@given(TEXTS, TEXTS, st.integers(0, 99))
def test_a_negative_is_never_the_original_and_depends_on_the_seed_alone(own, other, seed):
    for make in (lambda random: substituted("", own, other, random), lambda random: reordered(own, random)):
        negative = make(np.random.default_rng(seed))
        assert negative == make(np.random.default_rng(seed))
        assert negative is None or negative.sentences != own


@pytest.mark.parametrize("text", ["", "a", "aa", "ab", "aab", "abc"])
def test_shuffles_are_all_the_orders_that_read_differently(text):
    found = [reordered(list(text), np.random.default_rng(seed)) for seed in range(60)]
    assert {tuple(n.sentences) for n in found if n} == set(permutations(text)) - {tuple(text)}
    assert all(found) or not any(found)
