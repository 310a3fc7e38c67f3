"""The negatives of the judge of coherence, and the rewording that the objective against repeats shares."""

from collections import Counter

import numpy as np
import pytest

from longloom.data_shards.text.repetitions import repeated, reworded
from longloom.data_shards.text.substitutions import Perturbed, muddled
from longloom.trainer.tasks.judge.negatives import NEGATIVES, Original, target_of

PROMPT = "Tom wanted a new bike."
STORY = [
    "He went to the store with his mom.",
    "The bikes were very expensive.",
    "Tom did not have the money for a bike.",
    "He found a job at the farm on the hill.",
]
OTHER = [
    "Anna baked a cake for the party.",
    "Her sister carried it into the garden.",
    "Everyone sang loudly.",
]


def many(make, count=300):
    return [make(np.random.default_rng(seed)) for seed in range(count)]


def test_every_kind_of_fault_is_drawn_and_none_changes_the_number_of_sentences():
    found = many(lambda random: NEGATIVES["coherence"](Original(PROMPT, STORY, OTHER, "en", random)), 1000)
    kinds = Counter(negative.kind for negative in found)
    repeats, substitutions = {"copy", "paraphrase", "echo"}, {"word", "phrase", "sentence", "muddle"}
    assert kinds.keys() == {*repeats, *substitutions, "shuffle", "negation", "several"}
    assert kinds["several"] / len(found) == pytest.approx(0.5, abs=0.05)
    assert all(len(negative.sentences) == len(STORY) for negative in found)
    assert sum(negative.sentences == STORY for negative in found) <= 1  # One fault may undo another.


def test_a_negative_is_taught_as_less_human_the_more_of_its_sentences_are_changed():
    story = ["A."] * 6
    negatives = [Perturbed("word", ["B."] * count + story[count:]) for count in range(1, 7)]
    assert [target_of("coherence", story, negative) for negative in negatives] == [
        3 / 8,
        2 / 8,
        1 / 8,
        0,
        0,
        0,
    ]
    assert target_of("relatedness", story, negatives[0]) == target_of("order", story, negatives[0]) == 0


def test_a_muddled_story_has_only_its_own_words():
    words = set(" ".join(STORY).replace(".", "").split())
    for negative in filter(None, found := many(lambda random: muddled(STORY, random), 50)):
        assert (
            negative.sentences != STORY
            and set(" ".join(negative.sentences).replace(".", "").split()) <= words
        )
    assert sum(map(bool, found)) > 25


def test_other_languages_get_the_faults_that_need_no_grammar():
    story = ["Er ging in den Laden.", "Die Räder waren teuer.", "Er suchte Arbeit."]
    original = "Tom wollte ein Rad.", story, ["Anna buk einen Kuchen."], "de"
    found = many(lambda random: NEGATIVES["coherence"](Original(*original, random)), 100)
    assert {negative.kind for negative in found} == {"copy", "sentence", "shuffle", "several"}


@pytest.mark.parametrize("kind", ["copy", "paraphrase", "echo"])
def test_a_repeat_changes_one_sentence_with_words_that_came_before(kind):
    for negative in many(lambda random: repeated(kind, PROMPT, STORY, random), 60):
        [place] = [k for k, sentence in enumerate(negative.sentences) if sentence != STORY[k]]
        new, earlier = negative.sentences[place], [PROMPT, *STORY[:place]]
        assert (new in earlier) == (kind == "copy")
        if kind == "echo":
            words = Counter(" ".join([*earlier, new]).strip(".").replace(".", "").split())
            assert words[new.strip(".").split()[-1]] > 1 or " and " in new


@pytest.mark.parametrize(
    ("text", "context", "some"),
    [
        (
            "He quickly went to the store.",
            "Tom was hungry.",
            {"Tom quickly went to the store.", "He went to the store.", "He rapidly headed to the shop."},
        ),
        (
            "[FEMALE] ate a big apple at lunch .",
            "",
            {"she ate a big apple at lunch .", "[FEMALE] had eaten a big apple at lunch ."},
        ),
        ("They had a great day.", "", {"Then they had a great day.", "They had a wonderful day."}),
    ],
)
def test_rewording_by_hand(text, context, some):
    found = set(many(lambda random: reworded(text, context, random)))
    assert some <= found and text not in found


def test_rewording_keeps_a_negation_and_leaves_speech_alone():
    found = many(lambda random: reworded("She did not really like the gift.", "", random), 100)
    assert all(" not " in text for text in found)
    assert set(many(lambda random: reworded('"Go home!" he yelled.', "", random), 20)) == {None}
