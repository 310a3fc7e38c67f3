"""The mean number of words in a text. Most other metrics move with it."""

from longloom.data_shards.text.languages import UNSPACED, base_language
from longloom.eval.metrics.definition import Definition, MetricRows, Rows, Scale
from longloom.eval.metrics.texts import Stories


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    is_unspaced = base_language(stories.language) in UNSPACED
    texts = stories.tokens if is_unspaced else [text.split() for text in stories.styled.texts]
    # Some styles set punctuation apart, and it is no word.
    rows: Rows = [[sum(any(map(str.isalnum, piece)) for piece in pieces), 1] for pieces in texts]
    unit = "characters" if is_unspaced else "words"
    return MetricRows(rows, f"unit:{unit}|{stories.style_settings}|prompts:no")


LENGTH = Definition(
    "length",
    "The mean number of words in a text, or of characters in a script without spaces",
    scale=Scale.POSITIVE,
    measure=_measure,
    decimals=1,
    other_names=("len", "words"),
)
