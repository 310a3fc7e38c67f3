"""Penn Treebank spacing ("did n't go ."), in which the public story corpora are written, and back.

Other languages have only their punctuation set apart.
"""

import re
from functools import cache
from typing import Any

import regex

from longloom.data_shards.text.names import PLACEHOLDER

_STRAIGHT = str.maketrans("“”‘’", "\"\"''")
# The tokenizer would cut [MALE] in three, so its brackets pass as letters that no real text has.
_OPEN = "\U00010400"
_CLOSE = "\U00010401"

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


# Marks inside a word or a number, as in "l'eau" and "3,5", stay where they are.
_TOKEN = regex.compile(r"\w+(?:[-'’.]\w+|(?<=\d)[,:]\d+)*|\.+|\S")
_QUOTATION = regex.compile(r"""([„“”"«»]) ([^„“”"«»]*) ([“”"«»])""")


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


def set_punctuation_apart(sentence: str) -> str:
    """`add_spaces` without its English rules."""
    tokens: list[str] = []
    for piece in PLACEHOLDER.split(sentence):
        tokens += [piece] if PLACEHOLDER.fullmatch(piece) else _TOKEN.findall(piece)
    return " ".join(tokens)


def attach_punctuation(sentence: str, language: str) -> str:
    """`remove_spaces` without its English rules. French keeps a space before ; : ! ? and inside « »."""
    if language == "fr":
        return regex.sub(r" (?=[,.…)\]])|(?<=[(\[]) ", "", sentence)
    sentence = _QUOTATION.sub(r"\1\2\3", sentence)
    return regex.sub(r" (?=[\p{Terminal_Punctuation}…)\]])|(?<=[(\[„¿¡]) ", "", sentence)
