"""D-n: distinct n-grams over all n-grams of a set of texts (Li et al., 2016)."""

from collections.abc import Iterable

from longloom.eval.metrics.tokens import NgramCounts


def distinct(ngrams_by_text: Iterable[NgramCounts]) -> float:
    """0 where no text is long enough to hold an n-gram."""
    seen: set[tuple[str, ...]] = set()
    total = 0
    for ngrams in ngrams_by_text:
        seen.update(ngrams)
        total += ngrams.total()
    return len(seen) / total if total else 0.0
