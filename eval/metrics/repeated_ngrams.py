"""The share of bigrams that repeat something within their sentence.

A bigram is a repeat if the sentence has had it before, or if its two tokens are the same ("ein ein"). So a
stutter counts once and a repeated phrase of n tokens n - 1 times, but an article that merely recurs does not.
"""

from collections.abc import Iterable
from itertools import chain, pairwise

from longloom.eval.metrics import sacre
from longloom.eval.metrics.definition import Definition, MetricRows, Rows, Scale
from longloom.eval.metrics.texts import Translations
from longloom.eval.metrics.tokens import Tokens


def count_repeats(tokens: Tokens) -> tuple[int, int]:
    """A sentence's repeats, and all its bigrams."""
    bigrams = list(pairwise(tokens))
    fresh = {(first, second) for first, second in bigrams if first != second}
    return len(bigrams) - len(fresh), len(bigrams)


def _measure(documents: Iterable[Iterable[str]], language: str) -> MetricRows:
    tokenize, tokenizer = sacre.tokenizer(language)
    rows: Rows = []
    for document in documents:
        # Without case, because a stutter on the first word is "Ein ein".
        counts = [count_repeats(tokenize(sentence).lower().split()) for sentence in document]
        rows.append([sum(repeats for repeats, _ in counts), sum(bigrams for _, bigrams in counts)])
    return MetricRows(rows, f"ngram:2|doubled:yes|within:sentence|case:lc|tok:{tokenizer}")


def _of_translations(texts: Translations, metric: Definition) -> MetricRows:
    return _measure(texts.documents, texts.language)


def _of_references(texts: Translations, metric: Definition) -> MetricRows:
    return _measure((chain(*own) for own in texts.references), texts.language)


OF_REFERENCES = Definition(
    "repeated-ngrams-reference",
    "The share of bigrams that repeat within a sentence of the references",
    scale=Scale.RESAMPLED,
    measure=_of_references,
    why_missing="No reference has two tokens.",
)
REPEATED_NGRAMS = Definition(
    "repeated-ngrams",
    "The share of bigrams that repeat within a translated sentence",
    lower_is_better=True,
    scale=Scale.RESAMPLED,
    measure=_of_translations,
    why_missing="No translated sentence has two tokens.",
    companion=OF_REFERENCES,
)
