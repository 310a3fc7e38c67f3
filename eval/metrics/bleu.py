"""B-n: corpus BLEU (Papineni et al., 2002) with equal weights on orders 1 to n, as NLTK computes it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from longloom.eval.metrics.tally import add_rows
from longloom.eval.metrics.tokens import NgramCounts, Tokens, count_ngrams


@dataclass(frozen=True)
class Overlap:
    """One text against its references. `matches` and `totals` have an entry for each order."""

    matches: tuple[int, ...]
    totals: tuple[int, ...]
    length: int
    reference_length: int

    @property
    def row(self) -> list[float]:
        return [self.length, self.reference_length, *self.matches, *self.totals]


def overlap(text: Tokens, references: Sequence[Tokens], n: int) -> Overlap:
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
    return Overlap(tuple(matches), tuple(totals), len(text), closest)


def corpus_bleu(overlaps: Sequence[Overlap]) -> float:
    return from_counts(add_rows([text.row for text in overlaps]))


def has_ngrams(row: Sequence[float]) -> bool:
    """Whether a text and its references have n-grams of the highest order, so that some could match."""
    n = len(row) // 2 - 1
    return min(row[:2]) >= n or row[1 + n] > 0


def from_counts(counts: Sequence[float]) -> float:
    """The score of a sum of rows, from 0 to 1. There is no smoothing: an order without a match makes it 0."""
    (length, reference_length), n = counts[:2], len(counts) // 2 - 1
    matches, totals = counts[2 : 2 + n], counts[2 + n :]
    if 0 in matches:
        return 0.0
    log_precision = math.fsum(math.log(hit / total) for hit, total in zip(matches, totals, strict=True))
    log_brevity_penalty = min(0.0, 1 - reference_length / length)
    return math.exp(log_brevity_penalty + log_precision / n)
