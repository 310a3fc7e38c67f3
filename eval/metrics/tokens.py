"""The tokens that B-n, LR-n and D-n count."""

from collections.abc import Sequence

import regex

from longloom.data_shards.text.languages import ENGLISH, UNSPACED, base_language, is_english
from longloom.data_shards.text.names import PLACEHOLDER
from longloom.data_shards.text.scripts import WORD

Tokens = Sequence[str]

_TOKEN = regex.compile(rf"{WORD}|[^\w\s]+")


def tokenize(text: str, language: str = ENGLISH) -> list[str]:
    """Words and runs of punctuation, cased, with each name placeholder as one token.

    Cut into three tokens, a placeholder and any one word beside it would make a whole 4-gram. English has
    NLTK's `wordpunct_tokenize`, which would cut a Hindi word at each vowel and take a Chinese clause for one.
    """
    from nltk.tokenize import wordpunct_tokenize

    cut = wordpunct_tokenize if is_english(language) else _TOKEN.findall
    tokens: list[str] = []
    for piece in PLACEHOLDER.split(text):
        tokens += [piece] if PLACEHOLDER.fullmatch(piece) else cut(piece)
    return tokens


def tokenizer_name(language: str) -> str:
    if is_english(language):
        return "wordpunct+placeholders"
    return "characters" if base_language(language) in UNSPACED else "unicode-words"
