"""LR-n: the share of texts in which some 4-gram occurs at least n times."""

from longloom.data_shards.text.ngrams import count_ngrams
from longloom.eval.metrics.definition import Definition, MetricRows, Rows, Scale
from longloom.eval.metrics.texts import Stories

ORDER = 4


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    occurrences = [max(count_ngrams(text, ORDER).values(), default=0) for text in stories.tokens]
    # A text without a 4-gram is left out: lower is better, so it would reward writing nothing.
    rows: Rows = [[int(count >= metric.n), int(count > 0)] for count in occurrences]
    return MetricRows(rows, f"ngram:{ORDER}|{stories.token_settings}")


LEXICAL_REPETITION = Definition(
    "lr-N",
    "Lexical repetition: the share of texts in which some 4-gram occurs {n} times or more",
    lower_is_better=True,
    scale=Scale.SHARE,
    measure=_measure,
    why_missing="No text is long enough to have 4-grams.",
)
