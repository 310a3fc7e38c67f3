"""The mean number of words in a text. Most other metrics move with it."""

from longloom.data_shards.text.languages import UNSPACED, base_language
from longloom.data_shards.text.spacing import remove_spaces
from longloom.eval.metrics.definition import Definition, MetricRows, Rows, Scale
from longloom.eval.metrics.texts import Stories


def _measure(stories: Stories, metric: Definition) -> MetricRows:
    is_unspaced = base_language(stories.language) in UNSPACED
    prose = stories.styled.texts
    if stories.styled.style.spaced_punctuation:  # It writes "did n't".
        prose = list(map(remove_spaces, prose))
    texts = stories.tokens if is_unspaced else [text.split() for text in prose]
    # A dash is no word.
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
