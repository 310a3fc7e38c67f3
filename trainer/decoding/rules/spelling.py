"""What tokens spell, and so where a story's words begin."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from longloom.data_shards.text.names import DEFAULT_NAMES
from longloom.data_shards.text.scripts import UNSPACED_LETTER
from longloom.trainer.decoding.rules.draft import Draft

# A token may hold some of a character's bytes, and is then decoded as the replacement character.
_LETTER = r"\w\ufffd"
_HAS_LETTER = regex.compile(rf"[{_LETTER}]")
# The brackets are those of a name placeholder. In a script without spaces, each piece counts as a word.
_JOINS_LEFT = regex.compile(rf"(?!{UNSPACED_LETTER})[{_LETTER}'’\-\]]")
_JOINS_RIGHT = regex.compile(rf"(?!{UNSPACED_LETTER})[{_LETTER}'’\-\[]\Z")
_LONGEST_PIECE = 16  # A poor model may write bytes that never make a character.


@dataclass(frozen=True)
class Piece:
    """What one token spells, or several if the first hold only a space or some of a character's bytes."""

    tokens: tuple[int, ...]
    text: str
    """Without case and spaces, so that a word is the same at the start of a story."""
    is_marker: bool
    is_punctuation: bool
    """True of a marker too."""
    joins_left: bool
    joins_right: bool


class Spelling(dict[tuple[int, ...], Piece]):
    """Each piece by its tokens, found when it is first needed."""

    def __init__(self, draft: Draft) -> None:
        self._decode, self._letter = draft.decode, draft.encode("a")
        names = (space + name for name in DEFAULT_NAMES for space in ("", " "))
        self.in_placeholders = {token for name in names for token in draft.encode(name)}

    def __missing__(self, tokens: tuple[int, ...]) -> Piece:
        # SentencePiece drops the space before a text's first token.
        text = self._decode([*self._letter, *tokens]).removeprefix(self._decode(self._letter))
        is_punctuation = not _HAS_LETTER.search(text) and not text.endswith("[")
        joins = bool(_JOINS_LEFT.match(text)), bool(_JOINS_RIGHT.search(text))
        self[tokens] = Piece(tokens, text.strip().casefold(), not text, is_punctuation, *joins)
        return self[tokens]

    def pieces(self, tokens: Sequence[int]) -> tuple[list[Piece], tuple[int, ...]]:
        """Without the markers, and then the last tokens if they leave a character unfinished."""
        pieces: list[Piece] = []
        unfinished: tuple[int, ...] = ()
        for token in tokens:
            piece = self[*unfinished, token]
            has_character = bool(piece.text) and not piece.text.endswith("\ufffd")
            is_whole = has_character or piece.is_marker or len(piece.tokens) == _LONGEST_PIECE
            unfinished = () if is_whole else piece.tokens
            if is_whole and not piece.is_marker:
                pieces.append(piece)
        return pieces, unfinished


def begins_word(pieces: Sequence[Piece], place: int) -> bool:
    """A punctuation mark counts as a word."""
    return place == 0 or not (pieces[place - 1].joins_right and pieces[place].joins_left)
