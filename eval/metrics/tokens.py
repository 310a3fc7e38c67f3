"""The tokens and n-grams that B-n, LR-n and D-n count."""

import re
from collections import Counter
from collections.abc import Sequence

TOKENIZER = "wordpunct+placeholders"

Tokens = Sequence[str]
NgramCounts = Counter[tuple[str, ...]]

_PLACEHOLDER = re.compile(r"(\[(?:MALE|FEMALE|NEUTRAL)\])")


def tokenize(text: str) -> list[str]:
    """NLTK's `wordpunct_tokenize`, cased, with each name placeholder as one token.

    Cut into three tokens, a placeholder and any one word beside it would make a whole 4-gram.
    """
    from nltk.tokenize import wordpunct_tokenize

    tokens: list[str] = []
    for piece in _PLACEHOLDER.split(text):
        tokens += [piece] if _PLACEHOLDER.fullmatch(piece) else wordpunct_tokenize(piece)
    return tokens


def count_ngrams(tokens: Tokens, order: int) -> NgramCounts:
    return Counter(tuple(tokens[start : start + order]) for start in range(len(tokens) - order + 1))
