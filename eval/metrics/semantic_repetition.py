"""SR-n: the mean over texts of the n largest teacher cosines between two of a text's sentences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from longloom.data_shards.teacher import fetch_teacher, load_teacher, teacher_identity
from longloom.data_shards.text.sentences import split_sentences, splitter_name
from longloom.errors import InputError
from longloom.eval.metrics.definition import Definition, MetricRows, Needs, Scale
from longloom.eval.metrics.texts import Stories

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

MOST_SENTENCES = 20_000
"""In one text. Every pair of them is compared, so the time grows with their square."""

# Enough to fill the teacher's batches, without holding a whole test set's embeddings.
_SENTENCES_AT_ONCE = 4096
_COSINES_AT_ONCE = 2**20
_LARGEST_N = 99
_PAPERS_TEACHER = "bert-base-nli-mean-tokens"


def check_length(number: int, sentences: Sequence[str]) -> None:
    if len(sentences) > MOST_SENTENCES:
        raise InputError(
            f"Text {number} has {len(sentences):,} sentences, and SR-n compares every pair of at most "
            f"{MOST_SENTENCES:,}. Give one story on each line, or drop sr-N from the metrics."
        )


def largest_cosines(texts: Sequence[Sequence[str]], embed: Embed, keep: int) -> Iterator[list[float]]:
    """For each text, given as sentences, the `keep` largest cosines of its pairs i < j, largest first."""
    for chunk in _chunks(texts):
        sentences = list(dict.fromkeys(sentence for text in chunk if len(text) > 1 for sentence in text))
        vectors = dict(zip(sentences, embed(sentences), strict=True)) if sentences else {}
        for text in chunk:
            yield _largest(np.stack([vectors[sentence] for sentence in text]), keep) if len(text) > 1 else []


def _chunks(texts: Sequence[Sequence[str]]) -> Iterator[Sequence[Sequence[str]]]:
    start = sentences = 0
    for end, text in enumerate(texts, 1):
        sentences += len(text)
        if sentences >= _SENTENCES_AT_ONCE or end == len(texts):
            yield texts[start:end]
            start, sentences = end, 0


def _largest(vectors: NDArray[np.float32], keep: int) -> list[float]:
    """A few rows of the matrix of cosines at a time, so that memory does not grow with its size."""
    largest = np.empty(0, vectors.dtype)
    step = max(1, _COSINES_AT_ONCE // len(vectors))
    for start in range(0, len(vectors), step):
        block = vectors[start : start + step] @ vectors[start:].T
        is_later = np.arange(block.shape[1]) > np.arange(len(block))[:, None]
        largest = np.concatenate([largest, block[is_later]])
        if len(largest) > keep:
            largest = np.partition(largest, -keep)[-keep:]
    # Rounding takes a repeated sentence's cosine just past 1.
    return np.sort(largest.clip(-1, 1))[::-1].tolist()


def rows(cosines_by_text: Sequence[Sequence[float]], n: int) -> list[list[float]]:
    """A text with fewer than n pairs gives the mean of those it has.

    One with no pair is left out: lower is better, so a 0 would reward a system for writing nothing.
    """
    return [[fmean(cosines[:n]), 1] if cosines else [0.0, 0] for cosines in cosines_by_text]


def _cosines(stories: Stories, teacher: str) -> list[list[float]]:
    """Enough of them for any N, so that the teacher runs once."""
    texts = []
    for prompt, text in zip(stories.styled.prompts, stories.styled.texts, strict=True):
        # Split apart, because a prompt need not end in a full stop.
        texts.append([*split_sentences(prompt, stories.language), *split_sentences(text, stories.language)])
        check_length(len(texts), texts[-1])
    embed = load_teacher(teacher, stories.device).embed
    return list(largest_cosines(texts, embed, _LARGEST_N))


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    teacher = metric.model or stories.teacher
    cosines = stories.once(_cosines, teacher)
    models = f"teacher:{teacher_identity(teacher)}|splitter:{splitter_name(stories.language)}"
    return MetricRows(
        rows(cosines, metric.n),
        f"{models}|{stories.style_settings}|{stories.prompt_settings}",
        {"under_two_sentences": sum(not own for own in cosines)},
    )


def _unlike_paper(settings: Mapping[str, str], records: int | None) -> str:
    teacher = settings.get("teacher", "")
    if teacher.partition("@")[0].rpartition("/")[2] == _PAPERS_TEACHER:
        return ""
    return f"the paper's teacher is {_PAPERS_TEACHER} and ours is {teacher}"


SEMANTIC_REPETITION = Definition(
    "sr-N",
    "Semantic repetition: the mean similarity of a text's {n} most alike pair(s) of sentences",
    lower_is_better=True,
    scale=Scale.COSINE,
    measure=_measure,
    needs=Needs.TEACHER | Needs.PROMPTS,
    why_missing="No text has two sentences to compare, its prompt included.",
    fetch_model=fetch_teacher,
    unlike_paper=_unlike_paper,
)
