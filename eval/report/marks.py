"""What a text repeats: the 4-grams that LR-n counts, and the pair of sentences behind SR-1."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from longloom.data_shards.text.ngrams import count_ngrams
from longloom.data_shards.text.sentences import split_sentences
from longloom.eval.metrics.lexical_repetition import ORDER
from longloom.eval.metrics.semantic_repetition import Embed
from longloom.eval.metrics.tokens import tokenize

ANY_LANGUAGE = "und"  # Its tokens follow the script, which differs between a source and its translation.
_MOST_SENTENCES = 500  # A longer text would hold up the report.

Line = list[tuple[str, bool]]
"""Stretches of text, each with whether it is marked."""


def mark_repeats(lines: Sequence[str], language: str = ANY_LANGUAGE) -> list[Line]:
    """Mark every occurrence of a 4-gram that occurs twice or more, as LR-n counts them."""
    text = "\n".join(lines)
    tokens = tokenize(text, language)
    spans = []
    end = 0
    for token in tokens:
        start = text.index(token, end)
        end = start + len(token)
        spans.append((start, end))
    counts = count_ngrams(tokens, ORDER)
    marked = [False] * len(text)
    for first in range(len(tokens) - ORDER + 1):
        if counts[tuple(tokens[first : first + ORDER])] > 1:
            start, end = spans[first][0], spans[first + ORDER - 1][1]
            marked[start:end] = [True] * (end - start)
    starts = accumulate((len(line) + 1 for line in lines), initial=0)
    return [
        _stretches(line, marked[start : start + len(line)])
        for line, start in zip(lines, starts, strict=False)
    ]


def _stretches(text: str, marked: Sequence[bool]) -> Line:
    runs = groupby(zip(text, marked, strict=True), lambda pair: pair[1])
    return [("".join(character for character, _ in run), is_marked) for is_marked, run in runs]


@dataclass(frozen=True)
class AlikePair:
    cosine: float
    spans: list[tuple[int, int]]
    """Where those of the two sentences stand that are in the text, and not in the prompt."""


def most_alike(prompt: str, text: str, language: str, embed: Embed) -> AlikePair | None:
    """Among the sentences of the prompt and the text, as for SR-n. Of equal pairs, the first."""
    opening, own = split_sentences(prompt, language), split_sentences(text, language)
    if not 2 <= len(opening) + len(own) <= _MOST_SENTENCES:
        return None
    vectors = embed([*opening, *own])
    firsts, seconds = np.triu_indices(len(vectors), 1)
    cosines = (vectors @ vectors.T)[firsts, seconds]
    best = int(cosines.argmax())
    # The splitter changes only the spaces, so the other characters give each sentence's place.
    places = [index for index, character in enumerate(text) if not character.isspace()]
    ends = list(accumulate((len("".join(sentence.split())) for sentence in own), initial=0))
    numbers = [index - len(opening) for index in (firsts[best], seconds[best]) if index >= len(opening)]
    spans = [(places[ends[number]], places[ends[number + 1] - 1] + 1) for number in numbers]
    return AlikePair(min(1.0, float(cosines[best])), spans)


def cut_at(line: Line, spans: Sequence[tuple[int, int]]) -> list[tuple[Line, bool]]:
    """The line in parts, each with whether it is one of the spans."""
    text = "".join(stretch for stretch, _ in line)
    marked = [is_marked for stretch, is_marked in line for _ in stretch]
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [
        (_stretches(text[start:end], marked[start:end]), bool(index % 2))
        for index, (start, end) in enumerate(pairwise(edges))
        if start < end
    ]
