"""A long text is scored whole, in memory that grows no faster than the text."""

import tracemalloc

import numpy as np
import pytest

from longloom.errors import InputError
from longloom.eval import scoring
from longloom.eval.judges import load_judge
from longloom.eval.metrics import semantic_repetition
from longloom.trainer.recipe import Judges
from tests.judges import counted_stories, lively_judge
from tests.samples import make_corpus


def unit_vectors(count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def largest(vectors, keep):
    text = [str(row) for row in range(len(vectors))]
    (found,) = semantic_repetition.largest_cosines([text], lambda rows: vectors[[*map(int, rows)]], keep)
    return found


@pytest.mark.parametrize(("count", "keep"), [(2, 5), (9, 99), (1500, 1), (2500, 99)])
def test_the_largest_cosines_are_those_of_the_whole_matrix(count, keep):
    vectors = unit_vectors(count, seed=count)
    expected = np.sort((vectors @ vectors.T)[np.triu_indices(count, 1)])[::-1][:keep]
    assert largest(vectors, keep) == pytest.approx(expected, abs=1e-5)


def test_semantic_repetition_never_holds_all_pairs_of_sentences():
    vectors = unit_vectors(6000)
    tracemalloc.start()
    try:
        largest(vectors, 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * 6000**2 / 5  # A fifth of the matrix of cosines.


def test_a_text_past_the_limit_is_refused_before_the_teacher_is_loaded():
    with pytest.raises(InputError, match=r"Text 2 has 20,001 sentences.*at most 20,000"):
        scoring.score_texts(["It rains.", "It rains. " * 20_001], ["sr-1"], teacher="/no/such/teacher")


@pytest.mark.parametrize("aspect", ["relatedness", "order"])
def test_a_judge_reads_the_end_of_a_text_that_overflows_its_window(tmp_path, aspect):
    folder = tmp_path / "judge"
    lively_judge(make_corpus(tmp_path / "corpus", counted_stories(8)), folder, aspect=aspect, max_tokens=64)
    first, last = "The sea was calm that day. We sailed far out.", "Then fog came. Nobody saw the zip again."
    scores = scoring.score_texts(
        [f"{first} {last}"], [aspect], prompts=["At sea."], judges=Judges(**{aspect: str(folder)})
    )
    lead_in = "We sailed far out." if aspect == "order" else "At sea."
    halves = load_judge(folder, aspect).scores(["At sea.", lead_in], [first, last])
    assert scores.metrics[aspect] == pytest.approx(
        np.average(halves, weights=[len(first), len(last)]), abs=1e-5
    )
    assert f"cut_for_{aspect}" not in scores.counts
    whole = load_judge(folder, aspect).scores(["At sea."], [f"{first} {last}"])
    assert whole == pytest.approx([scores.metrics[aspect]], abs=1e-5)
