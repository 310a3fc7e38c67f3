"""The share of bigrams that repeat something within their sentence.

A bigram is a repeat if the sentence has had it before, or if its two tokens are the same ("ein ein"). So a
stutter counts once and a repeated phrase of n tokens n - 1 times, but an article that merely recurs does not.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

from longloom.eval.metrics.tally import Sentences, Tally, ratio
from longloom.eval.metrics.tokens import Tokens


def count_repeats(tokens: Tokens) -> tuple[int, int]:
    """A sentence's repeats, and all its bigrams."""
    bigrams = list(pairwise(tokens))
    fresh = {(first, second) for first, second in bigrams if first != second}
    return len(bigrams) - len(fresh), len(bigrams)


def repeated_ngrams(documents: Iterable[Sentences], tokenize: Callable[[str], str], tokenizer: str) -> Tally:
    rows = []
    for document in documents:
        # Without case, because a stutter on the first word is "Ein ein".
        counts = [count_repeats(tokenize(sentence).lower().split()) for sentence in document]
        rows.append((sum(repeats for repeats, _ in counts), sum(bigrams for _, bigrams in counts)))
    return Tally(rows, ratio, f"ngram:2|doubled:yes|within:sentence|case:lc|tok:{tokenizer}")
