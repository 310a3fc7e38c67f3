"""Tokenising only as much of a text as a window can hold. A tokenizer needs about 400 bytes a character.

A piece of the text is tokenised, and doubled until it gives enough tokens and some to spare. The spare
ones lie at the cut, so those that are kept are the whole text's own, unless one word outlasts them all.
"""

from collections.abc import Callable, Sequence

Encode = Callable[[str], list[int]]

_SPARE_TOKENS = 128
_CHARACTERS_IN_A_TOKEN = 8  # Twice the usual number, so that the first piece is nearly always enough.


def start_of(text: str, count: int, encode: Encode) -> str:
    """A start of the text that has its first `count` tokens, and more if the text has more."""
    return _long_enough(lambda size: text[:size], len(text), count, encode)


def end_of(text: str, count: int, encode: Encode) -> str:
    """An end of the text that has its last `count` tokens, and more if the text has more."""
    return _long_enough(lambda size: text[-size:], len(text), count, encode)


def leading_sentences(sentences: Sequence[str], count: int, encode: Encode) -> list[str]:
    """The sentences that begin in `start_of` their text, none of them longer than that."""
    reach = len(start_of(" ".join(sentences), count, encode))
    found = []
    place = 0
    for sentence in sentences:
        if place > reach:
            break
        found.append(sentence[:reach])
        place += len(sentence) + 1
    return found


def _long_enough(piece: Callable[[int], str], length: int, count: int, encode: Encode) -> str:
    wanted = max(count, 0) + _SPARE_TOKENS
    size = _CHARACTERS_IN_A_TOKEN * wanted
    while size < length and len(encode(piece(size))) < wanted:
        size *= 2
    return piece(size)
