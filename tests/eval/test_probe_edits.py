"""Each edit of Table 9, with its expected text written out."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from longloom.data_shards.sources.word_lists import read_word_lists
from longloom.data_shards.teacher import DEFAULT_TEACHER, load_teacher
from longloom.data_shards.text.clauses import Sentence
from longloom.data_shards.text.conventions import Conventions
from longloom.data_shards.text.negation import Negation
from longloom.errors import InputError
from longloom.eval.probes.links import Links
from longloom.eval.probes.movers import greatest_similarity, movers_distance, story_similarities
from longloom.eval.probes.relatedness import Relatedness
from longloom.eval.probes.repetition import repetitions

LISTS, ROC = read_word_lists(), Conventions(True, True, True)
EDITORS = {"negation": Negation(LISTS), **{name: Links(name, LISTS, True) for name in ("cause", "time")}}


def edits(editor, text, seed=0):
    found = editor.edits(text.split("|"), np.random.default_rng(seed))
    return {kind: "|".join(story) for kind, story in found.items()}


@pytest.mark.parametrize(
    ("aspect", "kind", "before", "after"),
    [
        ("negation", "insert", "The man went home.", "The man did not go home."),
        ("negation", "insert", "She likes figs!", "She does not like figs!"),
        ("negation", "insert", "At noon, Tom was hungry.", "At noon, Tom was not hungry."),
        ("negation", "insert", "He had a dog.", "He did not have a dog."),
        ("negation", "insert", "He had lost it.", "He had not lost it."),
        ("negation", "insert", "They had all planned it.", None),
        ("negation", "delete", "He was paid almost nothing.", None),
        ("negation", "insert", "Did he go?", None),
        ("negation", "insert", "He never went.", None),
        ("negation", "delete", "It didn't stop.", "It stopped."),
        ("negation", "delete", "She does not try.", "She tries."),
        ("negation", "delete", "We can't swim.", "We can swim."),
        ("negation", "delete", "We won't swim.", "We will swim."),
        ("negation", "delete", "He wasn't there.", "He was there."),
        ("negation", "delete", "Nobody came.", "Everybody came."),
        ("negation", "delete", "He was unable to go.", "He was able to go."),
        ("negation", "delete", "He did not eat anything.", None),
        ("cause", "sentences", "He needed a rest.|So he took one.", "He took one.|So he needed a rest."),
        ("cause", "sentences", "Tom fell.|As a result, I ran.", "I ran.|As a result, Tom fell."),
        ("cause", "clauses", "It rained, so Bill left.", "Bill left, so it rained."),
        ("cause", "clauses", "Bill left because it rained.", "It rained because Bill left."),
        ("cause", "clauses", "Because it rained, we left.", "Because we left, it rained."),
        ("cause", "clauses", "He saved so he could travel.", None),
        ("cause", "antonym", "It rained, so we left.", "It rained, because we left."),
        ("cause", "antonym", "That was the reason.", "That was the result."),
        ("cause", "antonym", "He was so glad.", None),
        ("time", "sentences", "She fell.|Then she cried!", "She cried!|Then she fell."),
        ("time", "sentences", "She fell.|The boy then cried.", "The boy cried.|Then she fell."),
        ("time", "clauses", "He ate and then slept.", "He slept and then ate."),
        ("time", "clauses", "I ate before she came.", "She came before I ate."),
        ("time", "clauses", "I ate just before she came.", None),
        ("time", "clauses", "It hid and then left, so I went.", None),
        ("negation", "delete", "He ate nothing but figs.", None),
        ("time", "antonym", "After lunch we left.", "Before lunch we left."),
        ("time", "antonym", "After two hours we left.", None),
    ],
)
def test_an_edit_in_prose_and_in_the_papers_style(aspect, kind, before, after):
    assert edits(EDITORS[aspect], before).get(kind) == after

    def styled(text):
        return text and "|".join(ROC.restyle(text.split("|"))[0])

    editor = Negation(LISTS) if aspect == "negation" else Links(aspect, LISTS, False)
    assert edits(editor, styled(before)).get(kind) == styled(after)


@pytest.mark.parametrize(
    ("text", "aspects"),
    [
        ("He was so glad to note it.", []),
        ("He didn’t go, so I went.", ["negation", "cause"]),
        ("Then he left.", ["time"]),
    ],
)
def test_a_story_is_selected_by_a_word_in_its_role(text, aspects):
    assert [name for name, editor in EDITORS.items() if editor.selects([text])] == aspects


@pytest.mark.parametrize(("size", "changed"), [(1, 1), (4, 1), (10, 2), (40, 8)])
def test_a_fifth_of_the_sentences_is_negated(size, changed):
    assert edits(EDITORS["negation"], "|".join(["He went."] * size))["insert"].count("not") == changed


def test_nouns_and_verbs_come_from_other_stories_and_keep_their_role():
    story = "He ate a pear.|She fed the cats."
    editor = Relatedness([story.split("|"), ["We lost an oar.", "I met the kings."]])
    found = [edits(editor, story, seed) for seed in range(80)]
    assert {own["words"] for own in found} == {
        *(story.replace(verb, other) for verb in ("ate", "fed") for other in ("lost", "met")),
        story.replace("a pear", "an oar"),
        story.replace("cats", "kings"),
    }
    assert len({own["sentence"] for own in found}) == 4
    assert edits(Relatedness([story.split("|")]), story) == {}


WORDS = [
    "he",
    "Tom",
    "[MALE]",
    "the",
    "dog",
    "a",
    "ran",
    "was",
    "did",
    "not",
    "n't",
    "so",
    "then",
    "and",
    "after",
    "because",
    ",",
    ".",
    "!",
    "?",
    '"',
    "'s",
    "no",
    "one",
    "İ",
    "故",
]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=9).map(" ".join), min_size=1, max_size=3))
def test_any_text_gives_edits_of_as_many_sentences_and_a_reversal_keeps_its_words(story):
    story = [f"{text} ." for text in story]
    for editor in (*EDITORS.values(), Relatedness([story, ["He ate the pear."]])):
        for kind, changed in editor.edits(story, np.random.default_rng(0)).items():
            assert len(changed) == len(story)
            if kind in ("sentences", "clauses"):
                assert Counter(Sentence(" ".join(changed)).words) == Counter(Sentence(" ".join(story)).words)


def test_a_users_list_replaces_the_bundled_one_and_a_bad_one_is_named(tmp_path):
    (file := tmp_path / "time-antonyms.txt").write_text('# Mine\r\n"Soon";" Never"\r\n', encoding="utf-16")
    editor = Links("time", read_word_lists(tmp_path), True)
    assert edits(editor, "Soon we left after lunch.") == {"antonym": "Never we left after lunch."}
    file.write_text("soon, never\nlater\n")
    with pytest.raises(InputError, match=r"time-antonyms.txt, line 2"):
        read_word_lists(tmp_path)
    file.rename(tmp_path / "time-antonym.txt")
    with pytest.raises(InputError, match=r"Did you mean 'time-antonyms.txt'"):
        read_word_lists(tmp_path)


def test_a_paraphrase_follows_its_sentence_and_is_no_copy_and_no_stranger():
    said = {
        "John didn't like Ken.": "John disliked Ken.",
        "It rained.": "it rained!",
        "We sang.": "Taxes rose.",
    }
    stories = [["it rained .", "[MALE] did n't like Ken ."], ["we sang ."], ["it rained ."]]
    steps = [
        lambda texts, report: [t[::-1] for t in texts],
        lambda texts, report: [said[t[::-1]] for t in texts],
    ]
    for seed in range(3):
        randoms = [np.random.default_rng(seed) for _ in stories]
        found = repetitions(stories, randoms, steps, load_teacher(DEFAULT_TEACHER), ROC, lambda *_: None)
        assert found == {0: [*stories[0], "[MALE] disliked ken ."]}


def drawn_sentence(random):
    """With weights in twelfths, so that moving them is an assignment of twelve units."""
    vectors = random.normal(size=(random.integers(1, 6), 3))
    units = random.multinomial(12, np.ones(len(vectors)) / len(vectors))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), units / 12


@pytest.mark.parametrize("seed", range(10))
def test_the_movers_distance_is_the_cheapest_assignment(seed):
    random, distances = np.random.default_rng(seed), []
    sentences = [drawn_sentence(random) for _ in range(4)]
    for pair in combinations(sentences, 2):
        one, other = (np.repeat(vectors, np.rint(12 * weights).astype(int), 0) for vectors, weights in pair)
        costs = np.linalg.norm(one[:, None] - other, axis=2)
        distances.append(costs[linear_sum_assignment(costs)].mean())
        assert movers_distance(*pair) == pytest.approx(distances[-1])
    assert greatest_similarity(sentences) == pytest.approx(1 - min(distances))


def test_a_story_that_repeats_itself_is_the_most_related():
    stories = [
        ["A cat sat.", "A cat sat."],
        ["A cat sat.", "The cat slept."],
        ["We sang.", "Oil fell."],
        ["Hi.", "!"],
    ]
    same, near, far, lone = story_similarities(stories, load_teacher(DEFAULT_TEACHER), lambda done: None)
    assert same == pytest.approx(1, abs=1e-2) and same > near > far and lone is None
