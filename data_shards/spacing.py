"""Penn Treebank spacing ("did n't go ."), in which the public story corpora are written, and back."""

import re
from functools import cache
from typing import Any

from longloom.data_shards.names import PLACEHOLDER

_STRAIGHT = str.maketrans("“”‘’", "\"\"''")
# The tokenizer would cut [MALE] in three, so its brackets pass as letters that no real text has.
_OPEN, _CLOSE = "\U00010400", "\U00010401"

# NLTK's detokenizer needs the quotes to be paired, which those of a generated sentence seldom are.
_JOINS = [
    (re.compile(pattern, re.IGNORECASE), joined)
    for pattern, joined in [
        (r"(?<=\S) (n['’]t|['’](?:s|m|d|re|ve|ll))\b", r"\1"),
        (r"(?<=\w) ’ (t|s|m|d|re|ve|ll)\b", r"’\1"),
        (r"\b(can) (not)\b", r"\1\2"),
        (r"\b(gon|wan) (na)\b", r"\1\2"),
        (r"\b(got) (ta)\b", r"\1\2"),
        (r" (?=[,;:!?%)\]}”’]|\.(?!\w)|'(?![\w']))", ""),
        (r"(?<=[(\[{“‘]) |(?<=[$£€#]) (?=\d)", ""),
    ]
]
_DOUBLE_QUOTE = re.compile(r"""( ?)(``|''|(?<!\S)"(?!\S))( ?)""")


@cache
def _tokenizer() -> Any:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer()


def add_spaces(sentence: str) -> str:
    """Set the punctuation and clitics of one sentence apart. One that is already so stays as it is."""
    masked = PLACEHOLDER.sub(lambda match: _OPEN + match[0][1:-1] + _CLOSE, sentence.translate(_STRAIGHT))
    tokens = _tokenizer().tokenize(masked)
    if len(tokens) == len(sentence.split()):
        return sentence
    return re.sub(f"{_OPEN}([A-Z]+){_CLOSE}", r"[\1]", " ".join(tokens))


def remove_spaces(sentence: str) -> str:
    is_open = False

    def quote(match: re.Match[str]) -> str:
        nonlocal is_open
        # The ROC files write `` on both sides of a quotation.
        is_open = not is_open and match[2] != "''" and match.end() < len(match.string)
        return match[1] + '"' if is_open else '"' + match[3]

    sentence = _DOUBLE_QUOTE.sub(quote, sentence)
    for pattern, joined in _JOINS:
        sentence = pattern.sub(joined, sentence)
    return sentence
