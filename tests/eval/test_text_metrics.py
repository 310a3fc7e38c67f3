import math
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.tokenize import wordpunct_tokenize
from nltk.translate.bleu_score import corpus_bleu

from longloom.data_shards.teacher import DEFAULT_TEACHER, load_teacher
from longloom.eval.metrics import semantic_repetition
from longloom.eval.metrics.definition import add_rows
from longloom.eval.metrics.tokens import tokenize
from longloom.eval.scoring import score_texts

# Few words, so that n-grams do match.
WORDS = st.lists(st.sampled_from(["a", "A", "b", ".", "[MALE]"]), max_size=12)


def value(metric, texts, **options):
    return score_texts(texts, [metric], **options).metrics[metric]


def test_a_placeholder_is_one_token_even_beside_punctuation():
    assert tokenize('"[MALE]\'s [FEMALE]," said [NEUTRAL].') == [
        *['"', "[MALE]", "'", "s", "[FEMALE]", ',"', "said", "[NEUTRAL]", "."]
    ]
    assert tokenize("[sic] [male]") == ["[", "sic", "]", "[", "male", "]"]


@given(st.text())
def test_other_text_is_cut_as_nltk_cuts_it(text):
    assert tokenize(text) == wordpunct_tokenize(text)


def test_bleu_by_hand():
    # "the" is clipped to 2, so 3 of 4 unigrams match, and 1 of 3 bigrams; 4 tokens stand against 6.
    texts, references = ["the the the cat"], [["the cat is on the mat"]]
    penalty = math.exp(1 - 6 / 4)
    assert value("b-1", texts, references=references) == pytest.approx(penalty * 3 / 4)
    assert value("b-2", texts, references=references) == pytest.approx(penalty * math.sqrt(3 / 4 * 1 / 3))


def test_bleu_is_cased():
    assert value("b-1", ["The cat"], references=[["the cat"]]) == pytest.approx(0.5)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
@given(st.lists(st.tuples(WORDS, st.lists(WORDS, min_size=1, max_size=3)), min_size=1, max_size=6))
def test_bleu_equals_nltk(n, examples):
    texts, references = zip(*examples, strict=True)
    with warnings.catch_warnings(action="ignore"):
        expected = corpus_bleu(references, texts, weights=[1 / n] * n)
    joined = [[" ".join(words) for words in own] for own in references]
    found = value(f"b-{n}", [" ".join(words) for words in texts], references=joined)
    if found is None:
        assert expected == pytest.approx(0, abs=1e-12)
    else:
        assert found == pytest.approx(expected, abs=1e-12)


def test_lexical_repetition_by_hand():
    texts = ["a b c d x a b c d", "a b c x a b c", "go go go go go go", "a b c d"]
    scores = score_texts(texts, ["lr-2", "lr-3", "lr-4"])
    assert scores.metrics == {"lr-2": 2 / 4, "lr-3": 1 / 4, "lr-4": 0.0}


def test_a_name_and_one_word_are_no_repeated_4_gram():
    assert value("lr-2", ["[MALE] was late . [MALE] was sorry ."]) == 0.0


def test_distinct_pools_the_texts_but_never_crosses_them():
    assert value("d-4", ["a b c d e", "a b c d", "e f"]) == pytest.approx(2 / 3)
    assert value("d-1", ["a b", "b b"]) == 0.5


def test_semantic_repetition_by_hand(monkeypatch):
    monkeypatch.setattr(semantic_repetition, "_SENTENCES_AT_ONCE", 4)
    vectors = {"east": (1, 0), "north": (0, 1), "between": (0.6, 0.8), "west": (-1, 0)}

    def embed(sentences):
        return np.array([vectors[sentence] for sentence in sentences], dtype=np.float32)

    texts = [["east", "north", "between"], ["east"], ["east", "west"], ["north", "north"], []]
    cosines = list(semantic_repetition.largest_cosines(texts, embed, keep=2))
    assert [len(own) for own in cosines] == [2, 0, 1, 1, 0]
    assert add_rows(semantic_repetition.rows(cosines, 1)) == pytest.approx([0.8 - 1 + 1, 3])
    assert add_rows(semantic_repetition.rows(cosines, 2)) == pytest.approx([0.7 - 1 + 1, 3])


def test_semantic_repetition_equals_a_double_loop_over_the_teacher():
    stories = [
        ["Nora baked a pie.", "She burned the crust.", "The crust was burnt.", "Mr. Hale ate it anyway."],
        ["a prompt with no full stop", "he fell .", "it hurt .", "he fell ."],
        ["The bus was late.", "Ivan walked."],
    ]
    teacher = load_teacher(DEFAULT_TEACHER, "cpu")
    scores = score_texts(
        [*(" ".join(story[1:]) for story in stories), ""],
        ["sr-1", "sr-3", "sr-10"],
        prompts=[*(story[0] for story in stories), "Nothing follows this."],
        device="cpu",
    )
    for n in (1, 3, 10):
        means = []
        for story in stories:
            vectors = [teacher.embed([sentence])[0] for sentence in story]
            cosines = []
            for i in range(len(story)):
                for j in range(i + 1, len(story)):
                    cosines.append(float(vectors[i] @ vectors[j]))
            means.append(np.mean(sorted(cosines)[-n:]))
        assert scores.metrics[f"sr-{n}"] == pytest.approx(np.mean(means), abs=1e-5)
    assert scores.counts["under_two_sentences"] == 1
