"""B-n: corpus BLEU (Papineni et al., 2002) with equal weights on orders 1 to n, as NLTK computes it."""

import math
from collections import Counter
from collections.abc import Sequence

from longloom.data_shards.text.ngrams import NgramCounts, count_ngrams
from longloom.eval.metrics.definition import Definition, MetricRows, Needs, Scale
from longloom.eval.metrics.texts import Stories
from longloom.eval.metrics.tokens import Tokens, tokenize


def count_matches(text: Tokens, references: Sequence[Tokens], n: int) -> list[float]:
    """A text's row: its length, its closest reference's, the matches of each order, and their totals."""
    matches, totals = [], []
    for order in range(1, n + 1):
        found = count_ngrams(text, order)
        allowed: NgramCounts = Counter()
        for reference in references:
            allowed |= count_ngrams(reference, order)
        matches.append((found & allowed).total())
        # NLTK charges a text that is too short for this order with one missed n-gram.
        totals.append(max(1, found.total()))
    closest = min(map(len, references), key=lambda length: (abs(length - len(text)), length))
    return [len(text), closest, *matches, *totals]


def has_ngrams(row: Sequence[float]) -> bool:
    """Whether a text and its references have n-grams of the highest order, so that some could match."""
    n = len(row) // 2 - 1
    return min(row[:2]) >= n or row[1 + n] > 0


def from_counts(counts: Sequence[float]) -> float:
    """The score of a sum of rows, from 0 to 1. There is no smoothing: an order without a match makes it 0."""
    length, reference_length = counts[:2]
    n = len(counts) // 2 - 1
    matches, totals = counts[2 : 2 + n], counts[2 + n :]
    if 0 in matches:
        return 0.0
    log_precision = math.fsum(math.log(hit / total) for hit, total in zip(matches, totals, strict=True))
    log_brevity_penalty = min(0.0, 1 - reference_length / length)
    return math.exp(log_brevity_penalty + log_precision / n)


def _reference_tokens(stories: Stories) -> list[list[list[str]]]:
    return [[tokenize(reference, stories.language) for reference in own] for own in stories.styled.references]


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    references = stories.once(_reference_tokens)
    rows = [count_matches(text, own, metric.n) for text, own in zip(stories.tokens, references, strict=True)]
    sizes = sorted(set(map(len, references))) or [0]
    each = str(sizes[0]) if len(sizes) == 1 else f"{sizes[0]}-{sizes[-1]}"
    return MetricRows(rows, f"references:{each}|smoothing:none|{stories.token_settings}")


BLEU = Definition(
    "b-N",
    "BLEU up to {n}-grams, from 0 to 1: the overlap of words with the human texts",
    lower_is_better=False,
    scale=Scale.SHARE,
    formula=from_counts,
    measure=_measure,
    needs=Needs.REFERENCES,
    is_measured=has_ngrams,
    why_missing="There are no {n}-grams to compare.",
    other_names=("bleu",),
)
